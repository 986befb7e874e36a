"""Saves the events that the join is not done with, in large segments rather than one by one.

Each checkpoint writes what was touched since the last, and a later copy of an event replaces an
earlier one. A segment is deleted once every window in it has closed. The bulk of a saved page
leaves memory, and is read back from its segment when the page closes.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from clickloop.records import Write, encode
from stream.arrivals import DONE, NO_PAST, Arrival, Body, PageArrival
from stream.join import Join

_PREFIX = b"segment/"
_SEGMENT_BYTES = 500_000

_Bulk = tuple[dict[int, Body], dict[int, bytes]]


class _Segment(msgspec.Struct, array_like=True, tag="segment/2"):
    """`Raw`, so that a reader decodes only the parts that it needs."""

    arrivals: msgspec.Raw
    bodies: msgspec.Raw
    pasts: msgspec.Raw


_decode_segment = msgspec.msgpack.Decoder(_Segment).decode
_decode_arrivals = msgspec.msgpack.Decoder(list[Arrival]).decode
_decode_bodies = msgspec.msgpack.Decoder(dict[int, Body]).decode
_decode_pasts = msgspec.msgpack.Decoder(dict[int, bytes]).decode


def _key(segment: int) -> bytes:
    return b"%s%020d" % (_PREFIX, segment)


class Journal:
    def __init__(self, join: Join, read: Callable[[bytes], bytes | None], segments: int) -> None:
        self._join = join
        self._read = read
        self.segments = segments  # written so far
        self._saved = join.arrivals  # events numbered above it are in no segment
        self._latest: dict[int, int] = {}  # the latest event time in each segment
        self._cache: dict[int, _Bulk] = {}  # segments read since the last checkpoint
        self._previous: dict[int, _Bulk] = {}  # and before it

    def restore(self, stored: Iterable[tuple[bytes, bytes]]) -> None:
        """Fills the join from stored keys and values, given in order of key."""
        pending: dict[int, Arrival] = {}
        shared: dict[Any, Any] = {}  # one copy of each ad, as there was before
        for key, value in stored:
            if key.startswith(_PREFIX):
                arrivals = _decode_arrivals(_decode_segment(value).arrivals)
                self._latest[int(key.removeprefix(_PREFIX))] = max(a.time for a in arrivals)
                for arrival in arrivals:
                    pending[arrival.number] = arrival
                    if isinstance(arrival, PageArrival):
                        arrival.ad_ids = tuple(map(shared.setdefault, *[arrival.ad_ids] * 2))
                        arrival.ads = tuple(map(shared.setdefault, *[arrival.ads] * 2))
                        arrival.labels = shared.setdefault(arrival.labels, arrival.labels)
        closed = self._join.closed
        self._join.restore(a for a in pending.values() if a.stage != DONE and a.time >= closed)

    def checkpoint(self) -> Iterator[Write]:
        """The writes that save the join's events as they stand."""
        join = self._join
        closed, saved = join.closed, self._saved
        self._previous = {s: bulk for s, bulk in self._cache.items() if self._latest[s] >= closed}
        self._cache = {}
        for segment in [s for s, latest in self._latest.items() if latest < closed]:
            del self._latest[segment]
            yield _key(segment), None
        arrivals: list[Arrival] = []
        bodies: dict[int, Body] = {}
        pasts: dict[int, bytes] = {}
        size = 0
        for number, arrival in join.touched.items():
            if arrival.time < closed or (arrival.stage == DONE and number > saved):
                continue
            arrivals.append(arrival)
            if isinstance(arrival, PageArrival):
                size += arrival.size
                if type(body := arrival.body) is Body:
                    bodies[number], arrival.body = body, self.segments
                    size += len(body.front) + len(body.back)
                if type(past := arrival.past) is bytes and past != NO_PAST:
                    pasts[number], arrival.past = past, self.segments
                    size += len(past)
            else:
                size += 100 + 2 * len(arrival.data)
            if size >= _SEGMENT_BYTES:
                yield self._seal(arrivals, bodies, pasts)
                arrivals, bodies, pasts, size = [], {}, {}, 0
        if arrivals:
            yield self._seal(arrivals, bodies, pasts)
        join.touched.clear()
        self._saved = join.arrivals

    def _seal(
        self, arrivals: list[Arrival], bodies: dict[int, Body], pasts: dict[int, bytes]
    ) -> Write:
        segment, self.segments = self.segments, self.segments + 1
        self._latest[segment] = max([arrival.time for arrival in arrivals])
        return _key(segment), encode(_Segment(arrivals, bodies, pasts))  # type: ignore[arg-type]

    def release(self, page: PageArrival) -> tuple[Body, bytes]:
        """A finished page's body and past, which the journal then lets go of."""
        self._join.touched.pop(page.number, None)
        body, past = page.body, page.past
        if isinstance(body, int):
            body = (self._cache.get(body) or self._load(body))[0].pop(page.number)
        if isinstance(past, int):
            past = (self._cache.get(past) or self._load(past))[1].pop(page.number)
        return body, past

    def _load(self, number: int) -> _Bulk:
        bulk = self._previous.pop(number, None)
        if bulk is None:
            segment = _decode_segment(self._read(_key(number)) or b"")
            bulk = _decode_bodies(segment.bodies), _decode_pasts(segment.pasts)
        self._cache[number] = bulk
        return bulk
