"""The adapter without Kafka: records in, and everything that one transaction must write out."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import msgpack
import msgspec

from clickloop.config import Config
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject, Write, encode
from stream.adapter import mapping
from stream.adapter.gather import Gatherer, Ready
from stream.adapter.lanes import Lane, Lanes
from stream.files.blocks import BLOCK_ROWS

PROGRESS = b"progress"

_OVERHEAD = 500  # bytes of memory for a held event, beside its data


class Progress(msgspec.Struct, tag_field="format", tag="adapter/1"):
    owner: str = ""  # the process that wrote it
    lanes: list[Lane] = msgspec.field(default_factory=list)
    retired: list[Lane] = msgspec.field(default_factory=list)  # of topics that may be named again
    unanswered: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    ended: int = 0  # the time in the last end-of-feed marker


class Checkpoint(NamedTuple):
    events: list[Ready]  # in `kafka.format`
    end_of_feed: int  # a time for the marker that follows them, or 0
    rejects: list[Reject]
    state: list[Write]
    counts: Counter[str]


def read_progress(stored: Mapping[bytes, bytes]) -> Progress:
    saved = stored.get(PROGRESS)
    return msgspec.msgpack.decode(saved, type=Progress) if saved else Progress()


class Reshaper:
    def __init__(self, config: Config, stored: Mapping[bytes, bytes], lanes: list[Lane]) -> None:
        """Takes up from the stored state. Of `lanes`, those that it has no record of are new."""
        self._config = config
        self._mapping = mapping.Mapping(config)
        self._saved = stored.get(PROGRESS)
        self.progress = progress = read_progress(stored)
        known = {lane.identity: lane for lane in progress.retired + progress.lanes}
        progress.lanes = [known.pop(lane.identity, lane) for lane in lanes]
        progress.retired = list(known.values())
        if not config.adapter.clicks:
            progress.unanswered = [0, 0]
        self.clock = Lanes(config.join, progress.lanes, progress.unanswered)
        self.gatherer = Gatherer(config, stored)
        self._end_of_feed = 0

    def add(self, lane: Lane, records: Iterable[mapping.Record], now: int) -> None:
        gatherer, topic = self.gatherer, self._config.adapter.topics[lane.kind]
        events, times, size, grace = [], [], 0, self._config.join.grace
        for some in batched(records, BLOCK_ROWS):
            lane.position = some[-1].offset + 1
            gatherer.counts["records"] += len(some)
            events += self._mapping.events(lane.kind, topic, lane.partition, some)
        for event in events:
            if isinstance(event, Reject):
                gatherer.rejects.append(event)
                continue
            lane.saw(event.time, event.request_id)
            times.append(event.time)
            if event.partial:  # if it was written late, so were the other ads of its page
                event.turn = max(event.time, lane.heard - grace)
            gatherer.add(event)
            size += _OVERHEAD + len(event.data)
        if times:
            self.clock.saw(lane.kind, times, now)
            lane.ahead.append((lane.time, size))

    def advance(self, now: int) -> int:
        """Lets go of what it can, and returns the event time."""
        self.gatherer.release(time := self.clock.time(now))
        return time

    def probe(self, now: int, ends: Sequence[int]) -> None:
        """Takes where the brokers said, after `now`, that the lanes end."""
        self.clock.probe(now, ends)
        self.advance(now)
        self.gatherer.expire(self.clock.settled(PAGES, now), self.clock.settled(CLICKS, now))

    def finish(self, now: int) -> bool:
        """Just after a probe: lets everything go and returns true, if the topics seem complete."""
        join, rest = self._config.join, self.clock.rest
        latest = max(self.clock.latest(PAGES), self.clock.latest(CLICKS))
        if rest is None or max(rest, now - latest) <= join.grace + self._config.adapter.gather:
            return False
        self.gatherer.release(math.inf)
        self.gatherer.expire(math.inf, 0)
        end = min(latest, now - join.window - join.grace)  # newer pages may yet be clicked
        if end > self.progress.ended:
            self._end_of_feed = self.progress.ended = end
        return True

    def checkpoint(self) -> Checkpoint | None:
        """What has happened since the last one. If it is not committed, drop this object."""
        gatherer = self.gatherer
        events, rejects, counts = gatherer.ready, gatherer.rejects, gatherer.counts
        gatherer.ready, gatherer.rejects, gatherer.counts = [], [], Counter()
        end, self._end_of_feed = self._end_of_feed, 0
        saved, self._saved = self._saved, encode(self.progress)
        state = gatherer.checkpoint()
        if saved == self._saved and not (state or events or rejects):
            return None
        if self._config.kafka.format == "msgpack":
            events = [Ready(kind, key, _as_msgpack(data)) for kind, key, data in events]
        counts["rejects"] = len(rejects)
        return Checkpoint(events, end, rejects, [*state, (PROGRESS, self._saved)], counts)


def _as_msgpack(data: bytes) -> bytes:
    packed: bytes = msgpack.packb(msgspec.json.decode(data), default=str)  # for wide integers
    return packed
