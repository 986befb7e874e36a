"""Which column says what was clicked."""

import contextlib
import functools
import re

from clickloop.errors import BadRecord
from stream.files.cells import parse_flag, parse_list
from stream.files.dates import Ambiguous
from stream.files.labels import Labels
from stream.guess import names
from stream.guess.column import Column, ranked
from stream.guess.leaks import named_for_afterwards
from stream.guess.roles import Roles

_KEY = "source.clicked"
_SUMS = re.compile(
    r"(metrics |num |n |total |sum )?(impr|impressions?|imps|views|shows)( count| cnt)?"
)


def guess_label(roles: Roles, needed: bool) -> None:
    """It is not `needed` where clicks have rows of their own."""
    shape, draft = roles.shape, roles.draft
    if shape.label_separator:
        draft.set("source.label_separator", shape.label_separator, "between an id and its label")
    elif shape.label:
        roles.take("clicked", shape.label)
    elif named := [c for c in _named(roles) if needed or (_of_clicks(c) and c.is_flag)]:
        roles.take("clicked", named[0], [c for c in named[1:] if c.is_flag])
    elif needed and (unnamed := _by_values(roles)):
        roles.take("clicked", unnamed[0], unnamed[1:])
        if len(unnamed) == 1 and not _of_clicks(unnamed[0]):
            draft.doubt(_KEY, f"took {unnamed[0].name!r}, the only column of 0 and 1")
    elif needed:
        draft.doubt(_KEY, "no label was found: name it, or give --clicks FILE")
    if label := roles.taken.get("clicked"):
        _check(label, roles)


def _of_clicks(column: Column) -> bool:
    return bool(names.CLICK.search(column.words)) and not names.BEFOREHAND.search(column.words)


def _readable(roles: Roles) -> list[Column]:
    return [c for c in roles.free(True) if c.share(lambda text: _flag(text) is not None) >= 0.9]


def _named(roles: Roles) -> list[Column]:
    named = ranked(_readable(roles), "clicked")
    named = [c for c in named if _of_clicks(c) or c.is_flag or c.share(_flag) < 0.5]
    if roles.shape.ads:  # or the page may list its clicked ids
        pages = [c for c in roles.free(False) if c.is_list or c.could_be_id]
        named += (ranked(pages, "clicked") + list(filter(_of_clicks, pages)))[:1]
    return named


def _by_values(roles: Roles) -> list[Column]:
    """A click's time will do. Failing that: a rare flag, and best the first or last column."""
    own, ends = _readable(roles), (roles.shape.columns[0], roles.shape.columns[-1])
    found = [c for c in own if _of_clicks(c) and (c.is_flag or c.filled * c.share(_flag) < 0.9)]
    flags = [c for c in own if c.is_flag and c.filled > 0.9 and len(c.counts) > 1]
    flags.sort(key=lambda c: (named_for_afterwards(c.words), c.share(_flag) > 0.4, c not in ends))
    return found or flags


def _check(label: Column, roles: Roles) -> None:
    if label.filled < 0.99 and label.is_flag and label.share(_flag) < 1:
        share = 1 - label.filled
        roles.draft.doubt(_KEY, f"{share:.0%} of the labels are empty, and count as no click")
    for column in roles.free(True):
        if _SUMS.fullmatch(column.words) and (
            column.share(lambda text: text.isdecimal() and text not in ("0", "1")) > 0.2
        ):
            doubt = (
                f"each row counts as one shown ad, but {column.name!r} suggests that it is a sum"
            )
            roles.draft.doubt(_KEY, doubt)


def sample_labels(roles: Roles) -> list[bool]:
    """For each shown ad."""
    shape, column = roles.shape, roles.taken.get("clicked", roles.shape.label)
    if not column:
        return [False] * len(shape.rows)
    if column.per_ad or not shape.listed:
        return [bool(_flag(text)) for text in column.texts]
    pages: dict[int, list[str]] = {}
    for row, ad_id in zip(shape.rows, roles.taken["ad_id"].texts, strict=True):
        pages.setdefault(row, []).append(ad_id or "")
    labels, read = [], Labels(column.name)
    for row, ad_ids in pages.items():
        label, clicked = column.values[row], []
        if column.name in shape.in_text:
            label = parse_list(label, shape.separator or ",")
        with contextlib.suppress(BadRecord, Ambiguous):
            clicked = [] if label is None else read.of_page(label, ad_ids)
        labels += [ad_id in clicked for ad_id in ad_ids]
    return labels


@functools.lru_cache(64)
def _flag(text: str | None) -> bool | None:
    try:
        return parse_flag(text, "")
    except BadRecord:
        return None
