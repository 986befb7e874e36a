"""Saves the events that the join is not done with, in large segments rather than one by one.

Each checkpoint writes what was touched since the last, and a later copy of an event replaces an
earlier one. A segment is deleted once every window in it has closed. The bulk of a saved page
leaves memory, and is read back from its segment when the page closes.

Pages that open before any checkpoint has saved them, as in a backlog, are packed at once. If they
then close together, their pack goes out as it was saved.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec import Raw

from clickloop.bundle import Pack, compress
from clickloop.records import Auction, Write, encode
from stream.arrivals import DONE, NO_PAST, Arrival, PageArrival
from stream.join import Join
from stream.segments import Bulk, Loose, Packed, Segment, decode_segment

_PREFIX = b"segment/"
_SEGMENT_BYTES = 500_000  # before compression
_PACK_BYTES = 200_000
_FEWEST_PACKED = 20  # pages: fewer would compress badly

Run = tuple[list[PageArrival], Pack]


def _key(segment: int) -> bytes:
    return b"%s%020d" % (_PREFIX, segment)


def _pack_of(page: PageArrival) -> Any:
    """The number of the segment that it is packed in, or None."""
    return page.body if page.past is None else None


class Journal:
    def __init__(self, join: Join, read: Callable[[bytes], bytes | None], segments: int) -> None:
        self._join = join
        self._read = read
        self.segments = segments  # made so far
        self._saved = join.arrivals  # events numbered above it are in no checkpoint
        self._latest: dict[int, int] = {}  # the latest event time in each segment
        self._packed: dict[int, int] = {}  # how many pages each packed segment holds
        self._unsaved: dict[int, bytes] = {}
        self._cache: dict[int, Bulk] = {}  # segments read since the last checkpoint
        self._previous: dict[int, Bulk] = {}  # and before it

    def restore(self, stored: Iterable[tuple[bytes, bytes]]) -> None:
        """Fills the join from stored keys and values, given in order of key."""
        pending: dict[int, Arrival] = {}
        shared: dict[Any, Any] = {}  # one copy of each ad, as there was before
        for key, value in stored:
            if key.startswith(_PREFIX):
                number, segment = int(key.removeprefix(_PREFIX)), decode_segment(value)
                arrivals = segment.arrivals()
                self._latest[number] = max(arrival.time for arrival in arrivals)
                if isinstance(segment, Packed):
                    self._packed[number] = len(arrivals)
                for arrival in arrivals:
                    pending[arrival.number] = arrival
                    if isinstance(arrival, PageArrival):
                        arrival.ad_ids = tuple(map(shared.setdefault, *[arrival.ad_ids] * 2))
                        arrival.ads = tuple(map(shared.setdefault, *[arrival.ads] * 2))
                        arrival.labels = shared.setdefault(arrival.labels, arrival.labels)
        closed = self._join.closed
        self._join.restore(a for a in pending.values() if a.stage != DONE and a.time >= closed)

    def pack(self) -> None:
        """Puts the pages that have just opened in segments, while the processor has them cached."""
        join, closed = self._join, self._join.closed
        fresh = [page for page in join.opened if type(page.body) is Auction and page.time >= closed]
        join.opened.clear()
        for pages, pack in self._runs(fresh if len(fresh) >= _FEWEST_PACKED else []):
            segment = self._number(pages[-1].time)
            for page in pages:
                page.body, page.past = segment, None
            numbers = [page.number for page in pages]
            self._unsaved[segment] = encode(Packed(compress(pages), numbers, pack))
            self._packed[segment] = len(pages)

    def checkpoint(self) -> Iterator[Write]:
        """The writes that save the join's events as they stand."""
        join, closed = self._join, self._join.closed
        self._previous = {s: bulk for s, bulk in self._cache.items() if self._latest[s] >= closed}
        self._cache = {}
        for segment in [s for s, latest in self._latest.items() if latest < closed]:
            del self._latest[segment]
            self._packed.pop(segment, None)
            if not self._unsaved.pop(segment, None):
                yield _key(segment), None
        for segment in list(self._unsaved):
            yield _key(segment), self._unsaved.pop(segment)
        arrivals: list[Arrival] = []
        bulk, size = Bulk({}, {}), 0
        for number, arrival in join.touched.items():
            if arrival.time < closed or (arrival.stage == DONE and not self._has(arrival)):
                continue
            arrivals.append(arrival)
            if isinstance(arrival, PageArrival):
                size += arrival.size
                if type(body := arrival.body) is Auction:
                    bulk.bodies[number], arrival.body = body, self.segments
                if type(past := arrival.past) is bytes and past != NO_PAST:
                    bulk.pasts[number], arrival.past = past, self.segments
                    size += len(past)
            else:
                size += 100 + 2 * len(arrival.data)
            if size >= _SEGMENT_BYTES:
                yield self._seal(arrivals, bulk)
                arrivals, bulk, size = [], Bulk({}, {}), 0
        if arrivals:
            yield self._seal(arrivals, bulk)
        join.touched.clear()
        self._saved = join.arrivals

    def whole(self, finished: list[PageArrival]) -> int:
        """How many finished pages come before a pack whose other pages have yet to close."""
        number, run = next(groupby(reversed(finished), _pack_of))
        closed = 0 if number is None else len(list(run))
        return len(finished) - (closed if closed < self._packed.get(number, 0) else 0)

    def release(self, finished: list[PageArrival]) -> Iterator[Run]:
        """Finished pages in runs, each with its pack. The journal then lets go of them."""
        loose: list[PageArrival] = []
        for number, run in groupby(finished, _pack_of):
            pages = list(run)
            if number is not None and len(pages) == self._packed[number]:
                segment = self._segment(number)
                assert isinstance(segment, Packed)
                yield from self._runs(loose)
                yield pages, segment.pack
                loose = []
            else:
                loose += pages
        yield from self._runs(loose)

    def _runs(self, pages: list[PageArrival]) -> Iterator[Run]:
        """Packs pages with their pasts, taking both from wherever they are."""
        touched, start, size = self._join.touched, 0, 0
        bodies: list[Any] = []
        for page in pages:
            touched.pop(page.number, None)
            body, past = page.body, page.past
            if isinstance(body, int):
                body = (self._cache.get(body) or self._load(body)).bodies.pop(page.number)
            if isinstance(past, int):
                past = (self._cache.get(past) or self._load(past)).pasts.pop(page.number)
            if isinstance(past, bytes):
                body.page.past = Raw(past)  # type: ignore[assignment]
                size += len(past)
            bodies.append(body)
            size += page.size
            if size >= _PACK_BYTES or page is pages[-1]:
                yield pages[start : (start := start + len(bodies))], Pack.of(bodies)
                bodies, size = [], 0

    def _has(self, arrival: Arrival) -> bool:
        packed = isinstance(arrival, PageArrival) and _pack_of(arrival) is not None
        return packed or arrival.number <= self._saved

    def _number(self, latest: int) -> int:
        segment, self.segments = self.segments, self.segments + 1
        self._latest[segment] = latest
        return segment

    def _seal(self, arrivals: list[Arrival], bulk: Bulk) -> Write:
        segment = self._number(max([arrival.time for arrival in arrivals]))
        return _key(segment), encode(Loose.of(arrivals, bulk))

    def _segment(self, number: int) -> Segment:
        return decode_segment(self._unsaved.get(number) or self._read(_key(number)) or b"")

    def _load(self, number: int) -> Bulk:
        bulk = self._previous.pop(number, None) or self._segment(number).bulk()
        self._cache[number] = bulk
        return bulk
