"""Picks, from the columns that hold times, the one that says when the event happened."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stream.files.cells import MILLISECONDS_IN
from stream.files.lookup import by_key, finder
from stream.guess import names
from stream.guess.column import Column
from stream.guess.draft import Draft
from stream.guess.roles import Roles
from stream.guess.sample import Sample
from stream.guess.times import Spelling, spelling, with_clock


class EventTime(NamedTuple):
    column: Column
    clock: Column | None  # with the time of day, if that stands apart
    spelling: Spelling
    times: list[int | None]
    doubt: str  # whether it is the right column

    def describe(self, draft: Draft, table: str) -> None:
        found = self.spelling
        if not found.settled:
            draft.set(f"{table}.time_format", None, "must be set: see above")
        elif (time_format := self.format) != draft.get("source.time_format", ""):
            draft.set(f"{table}.time_format", time_format)
        if found.origin:
            draft.set("source.time_origin", found.origin, "what the times count from")
        if found.doubt:
            draft.doubt(f"{table}.time_format", found.doubt)
        if self.doubt:
            draft.doubt(f"{table}.time", f"took {self.column.name!r}, but {self.doubt}")

    @property
    def format(self) -> str:
        """Empty for what needs no setting."""
        plain = self.spelling.format == "ms" and not self.spelling.origin
        return "" if plain else self.spelling.format or ""


def guess_time(roles: Roles) -> None:
    columns, draft = roles.free(False), roles.draft
    if not (found := event_time(columns, roles.sample, of_clicks=False)):
        draft.set("source.time", "", "none: rows are taken in the files' order")
        for column in columns:
            if names.TIME.fullmatch(column.words) and len(column.counts) > min(
                31, len(column.texts) / 2
            ):
                doubt = f"{column.name!r} has {column.example!r}: set this and source.time_format"
                draft.doubt("source.time", f"{doubt} if that is a time")
        return
    roles.take("time", found.column)
    roles.times = found.times
    if found.clock:
        roles.take("time_of_day", found.clock)
    found.describe(draft, "source")
    if len(found.times) >= 100 and all(
        time % MILLISECONDS_IN["d"] == 0 for time in found.times if time
    ):
        why = "a day's pages are then held in memory, and have no history within it"
        draft.doubt("source.time", f'{found.column.name!r} has only dates, so {why}; or set ""')
    if found.spelling.format not in MILLISECONDS_IN:
        draft.set("source.time_zone", "UTC", "of times that name none")


def event_time(columns: Sequence[Column], sample: Sample, of_clicks: bool) -> EventTime | None:
    def unlikely(column: Column) -> tuple[bool, ...]:
        words = column.words
        own = (names.CLICK if of_clicks else names.SHOWN).search(words)
        other = names.OTHER_TIME.search(words) or names.AFTERWARDS.search(words)
        other = other or (None if of_clicks else names.CLICK.search(words))
        return bool(other), not names.TIME.search(words), not own and words != "time"

    def more(column: Column) -> Iterable[Any]:
        return () if sample.whole else _values(sample, column.name)

    found = [
        column
        for column in columns
        if column.filled >= 0.6
        and not names.NEVER_THE_TIME.search(column.words)
        and (read := spelling(column))
        and (of_clicks or not names.CLICK.search(column.words) or _on_every_row(column, read))
    ]
    if not found:
        return None
    best, *others = sorted(found, key=lambda c: (*unlikely(c)[:2], _coarse(c), *unlikely(c)[2:]))
    clock, whole = with_clock(best, columns) or (None, best)
    if not (read := spelling(whole, lambda: more(best))):
        clock, whole, read = None, best, spelling(best, lambda: more(best))
    assert read
    doubtful = any(unlikely(best)[:2]) and not sample.source.columns
    rivals = [c for c in others if unlikely(c) == unlikely(best) and _coarse(c) == _coarse(best)]
    doubt = f"it could be {rivals[0].name!r}" if rivals else "it may be another time" * doubtful
    known = {value: read.read(value) for value in set(whole.values)}
    return EventTime(best, clock, read, [known[value] for value in whole.values], doubt)


def _on_every_row(column: Column, read: Spelling) -> bool:
    """A click's time is not, though a stand-in such as 0 may fill the gaps."""
    return len(read.times(column.values[:300])) >= 0.99 * len(column.values[:300])


def _coarse(column: Column) -> bool:
    """A date, or an hour, that stands beside an exact time."""
    return len(column.counts) < min(32, len(column.values) / 10)


def _values(sample: Sample, name: str) -> Iterator[Any]:
    find = finder(name)
    return (find(by_key(row)) for row in sample.read())
