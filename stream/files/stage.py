"""Holds events in temporary files, to give them back in order of time or by request."""

import contextlib
import heapq
import itertools
import sqlite3
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import astuple

from clickloop.errors import ClickloopError
from clickloop.events import MAX_ADS

PART, LEFT_OUT = 2, 3
"""Kinds of row beside PAGES and CLICKS: one ad of a page, and a page that is not wanted."""

_RUN_BYTES = 2**23
_BLOCK_BYTES = 2**15  # a merge holds one block of each run
_INDEX_BYTES = 2**26
_ROW_BYTES = 300  # of memory, beside a row's data


class Staged(msgspec.Struct, array_like=True, gc=False):
    time: int  # 0 for a click that has none of its own
    kind: int
    request_id: str
    user_id: str
    origin: str
    data: bytes  # JSON
    clicked: bytes = b""  # a JSON list of the ads that the row labels as clicked
    lacking: bool = False  # for a click with no user, time or ad, which its page may give


_time = attrgetter("time")
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(list[Staged]).decode


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise ClickloopError(f"cannot sort the logs ({error}): give TMPDIR more room") from None


def in_order(streams: Iterable[Iterable[Staged]]) -> Iterator[Staged]:
    """At equal times, an earlier stream's rows come first."""
    return iter(heapq.merge(*streams, key=_time))


class Stage:
    """Sorts rows by time, in runs that fit in memory. Equal times keep their order."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_RUN_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])  # of each block, and of the next
        self._starts = [0]  # the first block of each run, and the next block
        self._last = 2**63  # the time at which the last run ends
        self._new: list[Staged] = []
        self._size = 0

    def add(self, rows: Sequence[Staged]) -> None:
        self._new += rows
        self._size += sum([len(row.data) for row in rows]) + _ROW_BYTES * len(rows)
        if self._size > _RUN_BYTES:
            self._store()

    def __iter__(self) -> Iterator[Staged]:
        self._store()
        runs = itertools.starmap(self._blocks_between, itertools.pairwise(self._starts))
        return in_order(map(itertools.chain.from_iterable, runs))

    def _store(self) -> None:
        if not (rows := sorted(self._new, key=_time)):
            return
        step = max(1, len(rows) * _BLOCK_BYTES // self._size)
        starts = range(0, len(rows), step)
        with _on_disk():
            self._file.seek(end := self._offsets[-1])
            for start in starts:
                self._offsets.append(
                    end := end + self._file.write(_encode(rows[start : start + step]))
                )
            self._file.flush()
        if rows[0].time < self._last:  # or it only lengthens the last run
            self._starts.append(self._starts[-1])
        self._starts[-1] += len(starts)
        self._new, self._size, self._last = [], 0, rows[-1].time

    def _blocks_between(self, start: int, end: int) -> Iterator[list[Staged]]:
        with _on_disk():
            for number in range(start, end):
                first, last = self._offsets[number : number + 2]
                self._file.seek(first)
                yield _decode(self._file.read(last - first))


class PageIndex:
    def __init__(self, pages: Iterable[Staged]) -> None:
        self._db = sqlite3.connect("")  # in a file, once its cache is full
        self._db.execute("pragma page_size = 32768")
        self._db.execute("pragma journal_mode = off")
        self._db.execute(f"pragma cache_size = -{_INDEX_BYTES // 1024}")
        self._db.execute(f"create table rows ({', '.join(Staged.__struct_fields__)})")
        values = ", ".join("?" * len(Staged.__struct_fields__))
        with _on_disk():
            self._db.executemany(f"insert into rows values ({values})", map(astuple, pages))
            self._db.execute("create index pages on rows (request_id, time)")

    def pages(self, request_id: str, start: int, end: int) -> list[Staged]:
        """The rows of a request's pages between two times."""
        where = f"request_id = ? and time between ? and ? order by time limit {MAX_ADS}"
        with _on_disk():
            found = self._db.execute(f"select * from rows where {where}", (request_id, start, end))
            return list(itertools.starmap(Staged, found))
