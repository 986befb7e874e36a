"""Whether a row is one shown ad or a page of them, and where its ads and its labels are."""

import re
from dataclasses import dataclass, field
from typing import Any

from stream.files.cells import FLAGS, parse_id, parse_list
from stream.guess import names
from stream.guess.column import Column, columns_of, ranked

SEPARATORS = "|;, "

_LABELLED = re.compile(r"\S+([-:])[01]")


@dataclass
class Shape:
    columns: list[Column]
    rows: list[int]  # for each shown ad, the row that it is in
    ads: Column | None = None  # a list of maps
    candidates: Column | None = None
    ids: Column | None = None  # a list of ids
    label: Column | None = None  # that lists the clicked ids, or flags
    separator: str | None = None  # in cells that hold lists as text
    label_separator: str = ""  # as in "a7-1"
    in_text: set[str] = field(default_factory=set)  # the columns that hold lists as text

    @property
    def listed(self) -> bool:
        """Whether a row is a page."""
        return bool(self.ads or self.ids)

    def of_ads(self, column: Column) -> list[Any]:
        """Its values, one for each shown ad."""
        return column.texts if column.per_ad else [column.texts[row] for row in self.rows]


def guess_shape(columns: list[Column]) -> Shape:
    rows = list(range(len(columns[0].values)))
    scalars = [c for c in ranked(columns, "ad_id") if c.could_be_id and not _lists(c, "|;,")]
    lone_ad = any(c.filled > 0.9 and c.surely("ad_id") for c in scalars)
    others = [c for c in columns if names.BEFOREHAND.search(c.words) or names.CLICK.search(c.words)]
    maps = [c for c in columns if c.holds_maps and c not in others]
    losers = ranked(maps, "candidates") if len(maps) > 1 else []
    shown = [c for c in ranked(maps, "shown") + maps if c not in losers]
    if shown and not lone_ad:
        return _of_maps(columns, shown[0], losers[0] if losers else None)
    order = ranked(columns, "shown") + ranked(columns, "ad_id") + columns
    for column in dict.fromkeys(c for c in order if c not in others and not c.holds_maps):
        named = any(column.rank(role) is not None for role in ("shown", "ad_id", "candidates"))
        for separator in SEPARATORS:
            if not (lists := _lists(column, separator)) or column.filled < 0.9:
                continue
            shape = _of_lists(columns, column, lists, separator)
            plain = column.is_list or column.example.startswith("[") or column.words.endswith("s")
            plain = plain or column.rank("ad_id") is None
            if shape.ids and (shape.label or (named and plain and not lone_ad)):
                return shape
    return Shape(columns, rows)


def _lists(column: Column, separators: str) -> list[list[Any]] | None:
    """Its cells as lists, if some are lists."""
    for separator in separators:
        texts = [value for value in column.some if isinstance(value, str)]
        if column.is_list or any(separator in t or t[:1] + t[-1:] == "[]" for t in texts):
            return _split(column, separator)
    return None


def _split(column: Column, separator: str) -> list[list[Any]]:
    lists = (parse_list(value, separator) for value in column.values)
    return [
        items if isinstance(items, list) else [] if items is None else [items] for items in lists
    ]


def _of_maps(columns: list[Column], ads: Column, candidates: Column | None) -> Shape:
    lists = [value if isinstance(value, list) else [] for value in ads.values]
    found = [(row, ad) for row, items in enumerate(lists) for ad in items if isinstance(ad, dict)]
    others = [column for column in columns if column not in (ads, candidates)]
    own = columns_of([ad for _, ad in found], per_ad=True)
    return Shape(others + own, [row for row, _ in found], ads, candidates)


def _of_lists(columns: list[Column], ids: Column, lists: list[list[Any]], separator: str) -> Shape:
    shape = Shape([], [row for row, items in enumerate(lists) for _ in items], separator=separator)
    items = [item for items in lists for item in items]
    flat = Column(ids.name, items, per_ad=True)
    if not flat.could_be_id or len(items) <= 1.2 * sum(map(bool, lists)) * (not ids.is_list):
        return shape
    if not ids.is_list:
        shape.in_text.add(ids.name)
    if flat.share(_LABELLED.fullmatch) > 0.99 and (tail := _LABELLED.fullmatch(flat.some[0])):
        shape.label_separator = tail[1]
        flat = Column(ids.name, [item and item[:-2] for item in items], per_ad=True)
        shape.label = Column(ids.name, [item and item[-1] for item in items], per_ad=True)
    shape.ids = flat
    for column in columns:
        if column is ids:
            shape.columns.append(flat)
            continue
        own = _split(column, separator)
        pairs = [(mine, theirs) for mine, theirs in zip(own, lists, strict=True) if mine]
        in_step = pairs and sum(len(a) == len(b) for a, b in pairs) >= 0.95 * len(pairs)
        in_step = in_step and (column.is_list or any(len(mine) > 1 for mine, _ in pairs))
        among = pairs and _among(pairs) and not column.is_flag
        flags = in_step and all(str(item).lower() in FLAGS for item in pairs[0][0])
        hinted = names.CLICK.search(column.words) or column.rank("clicked") is not None
        if (among or flags) and not names.BEFOREHAND.search(column.words):
            nameless = column.words.startswith("column") or (among and column.is_list)
            if not shape.label and (hinted or nameless):
                shape.label = column
        if (in_step or column is shape.label) and not column.is_list and _lists(column, separator):
            shape.in_text.add(column.name)
        if in_step and column is not shape.label and not column.holds_maps:
            values = [
                mine[place] if len(mine) == len(theirs) else None
                for mine, theirs in zip(own, lists, strict=True)
                for place in range(len(theirs))
            ]
            column = Column(column.name, values, per_ad=True)
        shape.columns.append(column)
    return shape


def _among(pairs: list[tuple[list[Any], list[Any]]]) -> bool:
    def ids(items: list[Any]) -> set[str]:
        return {str(parse_id(item)) for item in items}

    return sum(ids(mine) <= ids(theirs) for mine, theirs in pairs) >= 0.9 * len(pairs)
