"""Holds events in a temporary file, to give them back in order of time."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clickloop.errors import ClickloopError
from clickloop.events import CLICKS, MAX_ADS

PART, LEFT_OUT = 2, 3
"""Kinds of row beside PAGES and CLICKS: one ad of a page, and a page that is not wanted."""


class Staged(NamedTuple):
    time: int  # 0 for a click that has none of its own
    kind: int
    request_id: str
    user_id: str
    origin: str
    data: bytes  # JSON
    clicked: bytes = b""  # a JSON list of the ads that the row labels as clicked


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise ClickloopError(f"cannot sort the logs ({error}): give TMPDIR more room") from None


class Stage:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a temporary file, used once memory fills
        self._db.execute("pragma page_size = 32768")
        self._db.execute("pragma journal_mode = off")
        self._db.execute("pragma cache_size = -65536")
        for table in ("events", "clicks"):
            self._db.execute(f"create table {table} ({', '.join(Staged._fields)})")

    def add(self, rows: Iterable[Staged], hold_clicks: bool = False) -> None:
        """Clicks that are held wait for `held_clicks`, by when all their pages are here."""
        rows = iter(rows)
        with _on_disk():
            while batch := list(itertools.islice(rows, 256)):
                for held, run in itertools.groupby(batch, lambda row: row.kind == CLICKS):
                    table = "clicks" if held and hold_clicks else "events"
                    self._db.executemany(f"insert into {table} values (?, ?, ?, ?, ?, ?, ?)", run)

    def held_clicks(self, index: bool) -> Iterator[Staged]:
        """`index` prepares for calls of `pages`."""
        with _on_disk():
            if index:
                self._db.execute(
                    f"create index pages on events (request_id, time) where kind != {CLICKS}"
                )
        return self._select("clicks")

    def pages(self, request_id: str, start: int, end: int) -> list[Staged]:
        """The rows of a request's pages between two times."""
        where = f"kind != {CLICKS} and request_id = ? and time between ? and ?"
        query = f"events where {where} order by time limit {MAX_ADS}"
        return list(self._select(query, request_id, start, end))

    def in_order(self) -> Iterator[Staged]:
        return self._select(
            f"events where kind != {LEFT_OUT} order by time, kind = {CLICKS}, rowid"
        )

    def _select(self, query: str, *values: object) -> Iterator[Staged]:
        with _on_disk():
            yield from map(Staged._make, self._db.execute(f"select * from {query}", values))
