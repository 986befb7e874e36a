"""Which column is the request, the user, the time, the ad and the label."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields

from clickloop.errors import BadRecord, ClickloopError
from clickloop.source_config import SourceConfig
from stream.cells import EVENTS, parse_flag, parse_list, parse_user
from stream.dates import Ambiguous
from stream.guess import names
from stream.guess.column import Column, columns_of, ranked
from stream.guess.draft import Draft, Use
from stream.guess.event_time import event_time
from stream.guess.leaks import named_for_afterwards
from stream.guess.requests import request_columns
from stream.guess.sample import Sample
from stream.guess.shape import guess_shape
from stream.labels import Labels
from stream.lookup import column_key
from stream.placeholders import placeholders

_MEANINGS = {
    "request_id": "the request: rows that share one make a page",
    "user_id": "the user",
    "time": "the time",
    "ads": "the list of shown ads",
    "candidates": "the list of ads that lost",
    "ad_id": "the ad",
    "clicked": "the label",
    "event": "whether the row is an impression or a click",
    "slot": "the ad's place on the page",
    "bid": "the bid, per click",
    "price": "the price paid, per click",
    "floor": "the least price, per click",
    "pctr": "the score that the auction used",
    "shadow_pctr": "an outside model's score",
    "campaign": "the campaign",
    "budget": "the campaign's daily budget",
    "propensity": "the chance that the ad had of being shown there",
}


class Roles:
    def __init__(self, sample: Sample, click_sample: Sample | None, draft: Draft) -> None:
        self.sample, self.click_sample, self._draft = sample, click_sample or sample, draft
        self.taken: dict[str, Column] = {}
        self._maybe_user: Column | None = None
        columns = columns_of(sample.rows)
        self.clicks = columns_of(click_sample.rows) if click_sample else []
        if not self.clicks:
            columns = self._without_click_rows(columns)
        self.shape = shape = guess_shape(columns)
        for role, column in (("ads", shape.ads), ("candidates", shape.candidates)):
            if column:
                self.take(role, column)
        self._find_time()
        self._find_user()
        self._find_request()
        self._find_label()
        self._find_ad()
        self._find_placeholders()
        listed = shape.ads or shape.ids
        draft.summary.append("a row for each page" if listed else "a row for each shown ad")

    def free(self, per_ad: bool | None = None) -> list[Column]:
        """Columns with no role yet: all, or those that an ad has, or those that a page has."""
        taken = set(self.taken.values()) | {self.time.clock if self.time else None}
        listed = self.shape.ads or self.shape.ids
        return [
            column
            for column in self.shape.columns
            if column not in taken
            and (per_ad is None or column.per_ad == (per_ad and bool(listed)))
        ]

    def take(self, role: str, column: Column, rivals: Sequence[Column] = ()) -> None:
        self.taken[role] = column
        self._draft.set(f"source.{role}", column.name, _MEANINGS[role])
        self._draft.uses.append(Use(column.name, f"{role} ({_MEANINGS[role]})", column.example))
        if rivals:
            others = " or ".join(repr(rival.name) for rival in rivals[:3])
            self._draft.doubt(f"source.{role}", f"took {column.name!r}, but it could be {others}")

    def _without_click_rows(self, columns: list[Column]) -> list[Column]:
        """One log may hold both kinds of event. Its clicks then repeat their pages' requests."""
        for column in columns:
            kinds = [EVENTS.get(column_key(text or "")) for text in column.texts]
            if len(column.counts) > 8 or not {True, False} <= set(kinds):
                continue
            pages, clicks = (
                columns_of([r for r, k in zip(self.sample.rows, kinds, strict=True) if k is kind])
                for kind in (False, True)
            )
            ids = [c for c in clicks if c.distinct > 0.5 and c.rank("request_id") is not None]
            if any(
                mine.name == theirs.name and mine.share(theirs.counts.__contains__) > 0.5
                for mine in ids
                for theirs in pages
            ):
                self.clicks = [c for c in clicks if c.counts]
                self.take("event", next(c for c in pages if c.name == column.name))
                return pages
        return columns

    def _find_time(self) -> None:
        columns = [column for column in self.shape.columns if not column.per_ad]
        self.time = event_time(columns, self.sample, of_clicks=False)
        if not self.time:
            self._draft.set("source.time", "", "none: rows are taken in the files' order")
            for column in (
                c for c in columns if names.TIME.fullmatch(c.words) and c.distinct > 0.1
            ):
                doubt = f"{column.name!r} has {column.example!r}: set this and source.time_format"
                self._draft.doubt("source.time", f"{doubt} if that is a time")
            return
        self.take("time", self.time.column)
        self.time.describe(self._draft, "source")
        if clock := self.time.clock:
            self._draft.uses.append(Use(clock.name, "time_of_day", clock.example))
        if self.time.spelling.format not in ("s", "ms", "us", "ns", "d"):
            self._draft.set("source.time_zone", "UTC", "of times that name none")

    def _find_user(self) -> None:
        fit = [c for c in self.free(False) if c.could_be_id and not c.is_flag]
        if found := ranked(fit, "user_id"):
            self.take("user_id", found[0], _close(found, "user_id"))
            return
        self._draft.set("source.user_id", None, "none was found, so pages have no history")
        crowds = [c for c in fit if len(c.counts) >= 10 and 0.02 < c.distinct < 0.95]
        nameless = self.sample.source.columns and not self.sample.layout
        if crowds := [c for c in crowds if nameless or names.is_id(c.name)]:
            crowds = [c for c in crowds if c.rank("ad_id") is c.rank("request_id") is None]
        if crowds:
            likeliest = self._maybe_user = max(crowds, key=lambda column: column.distinct)
            self._draft.doubt("source.user_id", f"none was found; is it {likeliest.name!r}?")

    def _find_request(self) -> None:
        times = self.time.times if self.time else None
        found = request_columns(self.free(False), self.taken.get("user_id"), times, self.clicks)
        if found:
            self.take(
                "request_id", found[0], [c for c in found[1:] if c.distinct < found[0].distinct]
            )
            return
        self._draft.set("source.request_id", "", "none: each row is a page")
        if self.clicks:
            self._draft.doubt("source.request_id", "no column ties clicks to pages: name the one")

    def _find_label(self) -> None:
        shape, draft = self.shape, self._draft
        if shape.label_separator:
            draft.set(
                "source.label_separator", shape.label_separator, "between an id and its label"
            )
            return None
        if shape.label:
            return self.take("clicked", shape.label)
        free = [c for c in self.free() if c.counts and not names.BEFOREHAND.search(c.words)]
        own = [c for c in free if c in self.free(True) and c.share(_is_label) >= 0.9]
        named = ranked(own, "clicked") or ranked(
            (c for c in self.free(True) if c.is_flag), "clicked"
        )
        about_clicks = [c for c in free if names.CLICK.search(c.words)]
        if shape.ads:
            about_clicks += ranked(free, "clicked")
            named += [c for c in about_clicks if not c.per_ad and (c.is_list or c.could_be_id)][:1]
        if self.clicks:
            named = [c for c in named if c in about_clicks and c.is_flag]
        if named:
            return self.take("clicked", named[0], [c for c in named[1:] if c.is_flag])
        if self.clicks:
            return None
        flags = [c for c in own if c.is_flag and c.filled > 0.9 and len(c.counts) > 1]
        ends = (shape.columns[0], shape.columns[-1])
        flags.sort(
            key=lambda c: (named_for_afterwards(c.words), c.share(_is_yes) > 0.4, c not in ends)
        )
        guesses = [c for c in own if c in about_clicks and (c.is_flag or c.filled < 0.9)] + flags
        if not guesses:
            return draft.doubt(
                "source.clicked", "no label was found: name it, or give --clicks FILE"
            )
        self.take("clicked", guesses[0], [c for c in guesses[1:] if c is not guesses[0]])
        if len(guesses) == 1 and guesses[0] not in about_clicks:
            draft.doubt("source.clicked", f"took {guesses[0].name!r}, the only column of 0 and 1")
        return None

    def _find_ad(self) -> None:
        if self.shape.ids:
            return self.take("ad_id", self.shape.ids)
        fit = [c for c in self.free(True) if c.could_be_id and c.filled >= 0.6]
        found = ranked((c for c in fit if not named_for_afterwards(c.words)), "ad_id")
        if self.shape.ads:
            found = sorted(found, key=lambda c: c.name.count("."))
            found = [c for c in fit if c.words == "id" and not _close(found, "ad_id", 8)] + found
        if found:
            return self.take("ad_id", found[0], _close(found, "ad_id"))
        fit = [c for c in fit if not named_for_afterwards(c.words) and not c.is_flag] or fit
        if not fit:
            raise ClickloopError(f"no column of {self._draft.files[0]} could be the ad's id")
        fit = [c for c in fit if c.filled == 1 and not names.NUMBER.search(c.words)] or fit
        fit = [c for c in fit if 1 < len(c.counts) <= len(c.values) / 5] or fit
        self.take("ad_id", best := max(fit, key=self._like_an_ad))
        doubt = f"no column is named for the ad, so {best.name!r} stands in"
        return self._draft.doubt("source.ad_id", doubt)

    def _like_an_ad(self, column: Column) -> tuple[int, ...]:
        """An ad differs from the others on its page, and other columns follow from it."""
        keys, request = column.texts[:2000], self.taken.get("request_id")
        varies = bool(request and (column.depends_on(request.texts) or 0) < 0.5)
        follow = sum((other.depends_on(keys) or 0) > 0.99 for other in self.free(True)[:60])
        named = bool(names.OF_THE_AD.search(column.words))
        unlikely = bool(names.NOT_THE_AD.search(column.words)) or column is self._maybe_user
        return varies, named, not unlikely, len(column.counts) >= 5, follow

    def _find_placeholders(self) -> None:
        if not (user := self.taken.get("user_id")):
            return
        request = self.taken.get("request_id")
        pages = set(zip(request.texts if request else range(2**62), user.texts, strict=False))
        counts = Counter(text for _, text in pages if text and parse_user(text))
        if found := placeholders(counts):
            share = sum(counts[text] for text in found) / len(pages)
            self._draft.set("source.anonymous", found, f"on {share:.0%} of the pages: not one user")
            doubt = (
                f"{', '.join(map(repr, found))}, on {share:.0%} of the pages, is taken for no user"
            )
            self._draft.doubt("source.anonymous", doubt)

    def labels(self) -> list[bool]:
        """For each shown ad."""
        shape, column = self.shape, self.taken.get("clicked", self.shape.label)
        if not column:
            return [False] * len(shape.rows)
        if column.per_ad or not (shape.ads or shape.ids):
            return [_is_yes(text) for text in column.texts]
        pages: dict[int, list[str]] = {}
        for row, ad_id in zip(shape.rows, self.taken["ad_id"].texts, strict=True):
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

    def disown_others(self) -> None:
        """A column that merely has a setting's default name must not be read as that setting."""
        present = {column_key(c.name) for c in self.shape.columns}
        for setting in fields(SourceConfig):
            if setting.name == setting.default and setting.name in present - set(self.taken):
                comment = "that column means something else here"
                self._draft.set(f"source.{setting.name}", "", comment)


def _close(found: Sequence[Column], role: str, top: int | None = None) -> list[Column]:
    """The runners-up, unless the first has the very name for the role."""
    if top is not None:
        return [column for column in found if (column.rank(role) or 0) < top]
    return (
        []
        if (found[0].rank(role) or 0) < 2
        else [c for c in found[1:] if c.texts != found[0].texts]
    )


def _is_label(text: str) -> bool:
    try:
        parse_flag(text, "")
    except BadRecord:
        return False
    return True


def _is_yes(text: str | None) -> bool:
    return text is not None and _is_label(text) and parse_flag(text, "")
