"""Event time over all the partitions that the adapter reads, each of which is a lane.

It is the lowest lane's time. As in the join, a lane at its end stops holding time back only once
it has stayed so for `join.quiet` after the other lanes' records were written.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from clickloop.config import JoinConfig
from clickloop.events import CLICKS, MAX_ADS, PAGES

READ_AHEAD = 32 * 2**20  # bytes, over all lanes, that may wait for a lane that is behind
SILENCE = 20_000  # records of one topic past the other's last, after which time is held

_VOTERS = 7  # a lane's latest requests. Five wrong clocks among them would move its time on.
_SURPRISE = 30  # records of one topic past the other's last, after which nothing is forgotten


class Lane(msgspec.Struct, array_like=True, tag="lane/1"):
    kind: int
    topic_id: str
    partition: int
    position: int = 0  # the next offset
    seen: int = 0  # usable records
    request_id: str = ""
    run: int = 0  # records in a row with that request_id, which have one vote between them
    recent: list[int] = msgspec.field(default_factory=list)
    heard: int = 0  # the time that its records agree on
    floor: int = 0  # the time that its silence vouches for
    ahead: list[tuple[int, int]] = msgspec.field(default_factory=list)  # batches' times and bytes

    @property
    def identity(self) -> tuple[int, str, int]:
        return self.kind, self.topic_id, self.partition

    @property
    def time(self) -> int:
        return max(self.heard, self.floor)

    @property
    def latest(self) -> int:
        return max(self.recent, default=0)

    def saw(self, time: int, request_id: str) -> None:
        self.seen += 1
        self.run += 1
        self.floor = min(self.floor, time)
        if request_id != self.request_id or self.run > MAX_ADS:
            self.request_id, self.run = request_id, 0
            self.recent = recent = [*self.recent[1 - _VOTERS :], time]
            if len(recent) > 1:
                self.heard = sorted(recent)[(len(recent) - 1) // 3]


class _Mark(NamedTuple):
    wall: int
    ends: Sequence[int]
    seen: list[int]
    heard: list[int]


class Lanes:
    """All times are epoch milliseconds. `now` is the wall clock."""

    def __init__(self, config: JoinConfig, lanes: list[Lane], unanswered: list[int]) -> None:
        """`unanswered` counts, for pages and for clicks, the other's records since its last."""
        self._config = config
        self.lanes = lanes
        self.unanswered = unanswered
        self.waits_out_silence = True
        self._of_kind = [[lane for lane in lanes if lane.kind == kind] for kind in (PAGES, CLICKS)]
        self._answered = [0, 0]  # wall time
        self._marks: deque[_Mark] = deque()
        self._quiet: list[int] = []  # lanes that had no record from the first mark to the last
        self._rest = 0

    def saw(self, kind: int, times: list[int], now: int) -> None:
        """Takes note of a batch of one topic."""
        if times:
            self.unanswered[kind], self._answered[kind] = 0, now
            if self._of_kind[1 - kind]:
                latest = self.latest(1 - kind)
                self.unanswered[1 - kind] += sum(time > latest for time in times)

    def latest(self, kind: int) -> int:
        return max((lane.latest for lane in self._of_kind[kind]), default=0)

    def probe(self, now: int, ends: Sequence[int]) -> None:
        """Takes where the brokers said, after `now`, that the lanes end."""
        marks, lanes = self._marks, self.lanes
        self._answered = [wall or now for wall in self._answered]
        self._quiet, self._rest = [], 0
        if marks:
            # Judged by the probe before, since a busy lane is never at the newest end.
            last, since = marks[-1], marks[-1].wall - self._config.quiet
            while len(marks) > 1 and marks[1].wall <= since:
                marks.popleft()
            if marks[0].wall <= since:
                self._quiet = [n for n, lane in enumerate(lanes) if lane.position >= last.ends[n]]
                self._rest = last.wall - max(self._answered)
        marks.append(_Mark(now, ends, [ln.seen for ln in lanes], [ln.heard for ln in lanes]))

    @property
    def rest(self) -> int | None:
        """For how long every lane has been at its end, if all are quiet."""
        if len(self._still_quiet()) < len(self.lanes):
            return None
        ends = zip(self.lanes, self._marks[-1].ends, strict=True)
        return self._rest if all(lane.position >= end for lane, end in ends) else None

    def holding(self, kind: int, now: int) -> bool:
        """Whether a topic's silence looks like an outage, so that time waits for it."""
        return self.waits_out_silence and self._missing(kind, now, SILENCE)

    def time(self, now: int) -> int:
        """No event before it is still to be read, unless it is late."""
        limits = [
            min(now, self.latest(kind) + self._config.window) if self.holding(kind, now) else now
            for kind in (PAGES, CLICKS)
        ]
        if quiet := self._still_quiet():
            mark = self._marks[0]
            written = max(  # the time of what was in Kafka by the first mark
                lane.heard if lane.position <= end else heard
                for lane, end, heard in zip(self.lanes, mark.ends, mark.heard, strict=True)
            )
            for lane in quiet:
                lane.floor = max(lane.floor, min(written, limits[lane.kind]))
        time = min(lane.time for lane in self.lanes)
        if len(quiet) == len(self.lanes):  # it runs at the wall clock's pace until a record comes
            time = max(time, min(max(map(self.latest, (PAGES, CLICKS))) + self._rest, *limits))
        return min(time, now) - self._config.grace

    def settled(self, kind: int, now: int) -> int:
        """Just after a probe: a more cautious time, before which a topic's events are forgotten."""
        lanes = zip(self.lanes, self._marks[-1].ends, strict=True)
        times = [lane.heard for lane, end in lanes if lane.position < end]
        times.append(max(lane.heard for lane in self.lanes) + (self.rest or 0))
        given_up = self.unanswered[kind] >= SILENCE and not self.holding(kind, now)
        if self._missing(kind, now, _SURPRISE) and not given_up:
            times.append(max((lane.heard for lane in self._of_kind[kind]), default=0))
        return min(self.time(now), min(times) - self._config.grace)

    def too_far_ahead(self, lane: Lane, slowest: int, paused: bool) -> bool:
        """Whether to read no more of a lane until the slowest, whose time is given, catches up."""
        lane.ahead = [batch for batch in lane.ahead if slowest < min(batch[0], lane.time)]
        room = READ_AHEAD // len(self.lanes) // (2 if paused else 1)
        return sum(size for _, size in lane.ahead) > room

    def _still_quiet(self) -> list[Lane]:
        return [self.lanes[n] for n in self._quiet if self.lanes[n].seen == self._marks[0].seen[n]]

    def _missing(self, kind: int, now: int, records: int) -> bool:
        silence = now - (self._answered[kind] or now)
        return self.unanswered[kind] >= records and silence < self._config.outage
