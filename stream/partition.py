"""One partition of the join: records in, and everything that one transaction must write out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from clickloop.bundle import Bundle, Pack
from clickloop.config import JoinConfig
from clickloop.events import END_MARKER, FORGET_MARKER, PAGES, PULSE_MARKER
from clickloop.records import Flow, Reject, Tick, Write, encode
from stream.arrivals import Arrival, PageArrival
from stream.clock import Clock, ClockState
from stream.history import Histories
from stream.intake import Intake
from stream.join import Join
from stream.journal import Journal

_PROGRESS = b"progress"
_MOST_PAGES = 40_000  # in one transaction, from one partition
_REJECTED_BYTES = 4 * 2**20  # of one record: more would not fit in a message
_SWEPT_USERS = 50  # in each checkpoint, and two more for each newcomer


class Table(Protocol):
    """Keys and values, as of the last checkpoint."""

    def get(self, key: bytes) -> bytes | None: ...

    def items(self, start: bytes = b"") -> Iterable[tuple[bytes, bytes]]: ...


class Progress(msgspec.Struct, tag_field="format", tag="progress/1"):
    """All of a partition's state but its users and its pending events."""

    positions: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # the next offsets
    topic_ids: list[str] = msgspec.field(default_factory=lambda: ["", ""])
    clock: ClockState = msgspec.field(default_factory=ClockState)
    time: int = 0
    closed: int = 0
    arrivals: int = 0
    segments: int = 0
    sequence: int = 0
    flow: Flow = "running"
    swept: bytes = b""  # the user from whom the search for idle ones goes on


@dataclass
class Checkpoint:
    examples: list[Write] = field(default_factory=list)
    auctions: list[Write] = field(default_factory=list)
    rejects: list[Write] = field(default_factory=list)
    histories: list[Write] = field(default_factory=list)
    changelog: list[Write] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class Partition:
    def __init__(
        self, config: JoinConfig, intake: Intake, changelog: Table, histories: Table, users: int
    ) -> None:
        """Takes up from the two tables, and keeps about `users` histories in memory."""
        self._intake = intake
        self._cached_users = users
        self._saved = changelog.get(_PROGRESS)
        progress = msgspec.msgpack.decode(self._saved, type=Progress) if self._saved else Progress()
        self.progress = progress
        self._histories = histories

        self._users = Histories(config, lambda user_id: histories.get(user_id.encode()))
        self.join = join = Join(config, self._users)
        join.time, join.closed, join.arrivals = progress.time, progress.closed, progress.arrivals
        self._journal = Journal(join, changelog.get, progress.segments)
        self._journal.restore(changelog.items())
        self.clock = Clock(config, join, progress.clock)
        self.pulses = 0  # of the adapter, since the caller last reset this
        self._forgotten: dict[str, int] = {}
        self._leaving: list[PageArrival] = []  # closed, and judged by the clock
        self._unlabelled: set[int] = set()  # numbers among them
        self._ended = progress.flow == "ended"

    def add(
        self,
        kind: int,
        records: Sequence[bytes],
        origin: Callable[[int], str],
        watch: Callable[[list[Arrival]], None] | None = None,
    ) -> None:
        """Takes a topic's next values. `origin` names one by its place among them.

        `watch` is shown the readable events.
        """
        join, sifted = self.join, self._intake.sift(kind, records, origin)
        readable = [arrival for arrival in sifted if not isinstance(arrival, str)]
        if watch is not None:
            watch(readable)
        for place, fault in join.add(kind, sifted):
            if not self._obey(kind, data := records[place]):
                join.rejects.append(Reject(fault, origin(place), data[:_REJECTED_BYTES]))
        self.clock.saw(kind, [arrival.time for arrival in readable])
        if self._forgotten:
            join.forget(self._forgotten)
            self._forgotten = {}

    def _obey(self, kind: int, data: bytes) -> bool:
        """Acts on a marker. Returns false if the record is none."""
        if data.startswith(END_MARKER) and (time := data[len(END_MARKER) :][:16]).isdigit():
            self.clock.saw_end(kind, int(time))
        elif data.startswith(FORGET_MARKER) and (user_id := data[len(FORGET_MARKER) :]):
            self._forgotten[user_id.decode(errors="replace")] = self.join.arrivals
        elif data == PULSE_MARKER:
            self.pulses += 1
        else:
            return False
        return True

    def advance(self, now: int) -> bool:
        """Joins as far as the clock allows. Returns false if it needs a checkpoint to go on."""
        if end := self.clock.feed_end:
            if not self.join.drain(end, _MOST_PAGES):
                return False
            self.clock.state.ends = [0, 0]
            self._ended = True
        done = self.join.advance(self.clock.time(now), _MOST_PAGES)
        self._journal.pack()
        return done

    def emit(self, least: int = 0) -> Checkpoint:
        """The pages that have closed. They belong in one transaction with the next checkpoint.

        If there have to be at `least` so many, those of a pack that is still open wait too.
        """
        out = Checkpoint()
        if finished := self.join.finished:
            clock = self.clock
            clock.judge_gaps()
            if clock.state.blind:
                self._unlabelled |= {p.number for p in finished if not clock.labelled(p.time)}
            self._leaving += finished
            finished.clear()
        if len(leaving := self._leaving) >= least:
            count = self._journal.whole(leaving) if least else len(leaving)
            self._emit_pages(leaving[:count], out)
            del leaving[:count]
            if not leaving:
                self._unlabelled = set()
        return out

    def checkpoint(self) -> Checkpoint | None:
        """What has happened since the last one. If it is not committed, drop this partition."""
        join, progress = self.join, self.progress
        out = self.emit()
        out.counts = join.counts
        self._emit_time(out)
        out.rejects = [(reject.origin.encode(), encode(reject)) for reject in join.rejects]
        out.counts["rejects"] = len(join.rejects)
        if join.closed != progress.closed:
            self._expire_users()
        out.histories = [(user.encode(), h or None) for user, h in self._users.changed.items()]
        out.changelog = list(self._journal.checkpoint())
        join.rejects, join.counts, self._users.changed = [], Counter(), {}
        if len(self._users.users) > self._cached_users:
            self._users.users.clear()
        progress.time, progress.closed, progress.arrivals = join.time, join.closed, join.arrivals
        progress.segments = self._journal.segments
        saved, self._saved = self._saved, encode(progress)
        if saved == self._saved and not (out.changelog or out.histories or out.rejects):
            return None
        out.changelog.append((_PROGRESS, self._saved))
        return out

    def _expire_users(self) -> None:
        """Goes round the stored users faster than new ones come, so idle ones cannot pile up."""
        histories, progress = self._users, self.progress
        stored = self._histories.items(progress.swept)
        progress.swept = b""
        for count, (key, value) in enumerate(stored):
            if count >= _SWEPT_USERS + 2 * histories.newcomers:
                progress.swept = key
                break
            idle = histories.is_idle(value, self.join.closed)
            if idle and (user_id := key.decode()) not in histories.changed:
                histories.forget(user_id)
        histories.newcomers = 0

    def _emit_pages(self, leaving: list[PageArrival], out: Checkpoint) -> None:
        join, progress, lost = self.join, self.progress, self._unlabelled
        for pages, pack in self._journal.release(leaving):
            labels = [page.labels for page in pages]
            unlabelled = [n for n, page in enumerate(pages) if page.number in lost] if lost else []
            bundle = Bundle(progress.sequence + 1, labels, unlabelled, pack)
            out.auctions.append((b"", encode(bundle)))
            bundle.pack = Pack(pack.pages)
            out.examples.append((b"", encode(bundle)))
            progress.sequence += len(pages)
            examples = sum(map(len, labels))
            join.counts.update(pages=len(pages), examples=examples, unlabelled=len(unlabelled))

    def _emit_time(self, out: Checkpoint) -> None:
        join, progress = self.join, self.progress
        flow: Flow = "running"
        emitted = join.counts["pages"]
        if join.open or join.buffer.lane(PAGES):
            self._ended = False
        elif self._ended:
            flow = "ended"
        elif self.clock.pages_quiet or (progress.flow == "idle" and not emitted):
            flow = "idle"
        moved = flow == "running" and join.closed != progress.closed
        if emitted or moved or flow != progress.flow:
            progress.flow = flow
            tick = (b"", encode(Tick(join.closed, flow)))
            out.examples.append(tick)
            out.auctions.append(tick)
