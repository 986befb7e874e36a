"""Drives the join's partitions from Kafka, exactly once.

The commit order, on which everything rests:

1. Produce pages as they close, and then each partition's checkpoint: changed users and the
   changelog. The changelog holds the input positions, so state and offsets cannot part.
2. Flush, so that whoever takes over sees an open transaction and waits for its outcome.
3. Add the offsets under this member's generation, which fences a worker that was replaced.
4. Commit, and only then write the same state to RocksDB.

After any failure of Kafka or RocksDB, memory is dropped and the worker joins the group afresh.
"""

import contextlib
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.errors import ClickloopError
from clickloop.kafka import TIMEOUT, Kafka
from clickloop.reader import end_offset
from clickloop.store import StoreFailed, claim_folder
from stream import metrics
from stream.intake import Intake
from stream.partition import Checkpoint
from stream.placement import Placement
from stream.restore import Restored, restore
from stream.transactions import Writer

_BATCH = 15_000  # records
_BACKLOG = 5000  # in one batch
_READ_AHEAD = 20_000  # buffered events of one partition, past which the topic ahead is paused
_MANY_OPEN_PAGES = 200_000
_EMITTED = 1000  # closed pages of one partition that are sent without waiting for the commit
_PULSE = 3000  # ms that an adapter's word holds for

_log = logging.getLogger("clickloop")


class _Run:
    """One input partition's records, in a batch."""

    def __init__(self) -> None:
        self.offsets: list[Any] = []
        self.values: list[bytes] = []
        self.end = 0  # of the partition, if it was reached: past any markers and aborted records


class Batch(NamedTuple):
    assignment: int  # counts assignments: an earlier one's records are read again, so are stale
    runs: dict[tuple[Any, Any], _Run]  # by topic and partition


class Worker:
    """Call `poll`, `process` and `commit` from one thread."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._kafka = Kafka(config)
        self._intake = Intake(config, config.kafka.format)
        self._count = self._kafka.ensure_topics()
        self._placement = Placement(self._kafka.inputs, self._count)
        self._folder, self._lock = claim_folder(config.home / "state", "worker")
        self._owned: dict[int, Restored] = {}
        self._paused: dict[int, int | None] = {}  # the topic that is ahead, in each partition
        self._pulsed: dict[int, int] = {}  # when each partition last heard from the adapter
        self._assignment = 0
        self._polled: dict[tuple[Any, Any], _Run] = {}
        self._clients: tuple[Consumer, Writer] | None = None
        self._generation: Any = None
        self._behind = False  # whether the last poll found a backlog
        self._store_failures = 0
        self._recounted = time.monotonic()

    @property
    def commit_interval(self) -> float:
        """Seconds. Under a backlog, larger commits write less, as far as memory allows them."""
        if not self._behind:
            return 0.5
        open_pages = sum(len(partition.join.open) for partition, _ in list(self._owned.values()))
        return 5.0 if open_pages < _MANY_OPEN_PAGES else 1.0

    def poll(self, timeout: float) -> Batch:
        runs = self._polled = defaultdict(_Run)
        with self._recovering():
            poll = (self._clients or self._connect())[0].poll
            for _ in range(_BATCH):  # one by one: a batch from `consume` can span a rebalance
                if (message := poll(timeout)) is None:
                    break
                run, timeout = runs[message.topic(), message.partition()], 0
                if message.error():
                    run.end = max(run.end, end_offset(message) or 0)
                else:
                    run.offsets.append(message.offset())
                    run.values.append(message.value() or b"")
        self._behind = sum(len(run.values) for run in runs.values()) >= _BACKLOG
        return Batch(self._assignment, runs)

    def process(self, batch: Batch) -> None:
        if batch.assignment != self._assignment:
            return
        with self._recovering():
            for (topic, number), run in batch.runs.items():
                if number in self._owned and topic in self._kafka.inputs:
                    self._add(topic, number, run)
            self._advance()

    def commit(self) -> None:
        """Lets time pass on quiet topics, and commits whatever has changed."""
        with self._recovering():
            if self._owned:
                self._probe()
                self._advance()
                self._commit()
            metrics.UP_TO_DATE.set_to_current_time()

    def close(self) -> None:
        """Leaves the group. What is not committed will be read again."""
        self._drop_partitions()
        clients, self._clients = self._clients, None
        if clients is not None:
            with contextlib.suppress(KafkaException):
                clients[1].abort()
            with contextlib.suppress(KafkaException):
                clients[0].close()

    def _connect(self) -> tuple[Consumer, Writer]:
        group = self._kafka.join_group
        # The id is kept across restarts, so that a transaction left open is aborted at once.
        writer = Writer(self._kafka, f"{group}-{_identity(self._folder)}")
        consumer = self._kafka.consumer(
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "range",  # keeps the two topics' partitions paired
                "fetch.min.bytes": 2**18,  # or live events come a few at a time, at twice the cost
                "session.timeout.ms": 8000,
                "heartbeat.interval.ms": 1000,
                "max.poll.interval.ms": 3_600_000,  # restoring counts against it
            }
        )
        self._clients = consumer, writer
        consumer.subscribe(
            list(self._kafka.inputs),
            on_assign=_callback(self._assigned),
            on_revoke=_callback(self._revoked),
            on_lost=_callback(self._lost),
        )
        return self._clients

    @contextlib.contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except StoreFailed as error:
            self._store_failures += 1
            if self._store_failures > 2 * self._count + 1:
                raise ClickloopError(f"cannot keep local state in {error}") from None
            metrics.RECOVERIES.inc()
            self.close()
        except KafkaException as error:
            if "AUTHORIZATION" in error.args[0].name():
                raise ClickloopError(f"Kafka refused the worker: {error.args[0].str()}") from None
            _log.warning("starting again from the last commit: %s", error.args[0].str())
            metrics.RECOVERIES.inc()
            self.close()

    def _assigned(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        self._lost()
        # Taken now: once evicted, the client reports a blank generation, which fences no one.
        self._generation = consumer.consumer_group_metadata()
        self._check_counts()
        numbers = sorted({place.partition for place in assigned})
        started = time.monotonic()
        if numbers:
            assert self._clients is not None
            self._clients[1].evict(numbers)
            self._owned = restore(self._config, self._kafka, self._intake, self._folder, numbers)
            consumer.commit(offsets=self._positions(), asynchronous=False)  # names the new owner
        consumer.assign(self._positions())
        consumer.resume(self._positions())  # a pause outlives the assignment that it was made in
        metrics.PARTITIONS.set(len(numbers))
        metrics.RESTORE_SECONDS.set(time.monotonic() - started)
        _log.info("partitions %s restored in %.1f s", numbers, time.monotonic() - started)

    def _revoked(self, *_: object) -> None:
        try:
            if self._owned:
                self._commit()
        finally:
            self._lost()

    def _lost(self, *_: object) -> None:
        self._drop_partitions()
        if self._clients is not None:
            self._clients[1].abort()

    def _drop_partitions(self) -> None:
        for owned in self._owned.values():
            for store in owned.stores.values():
                store.close()
        self._owned, self._paused = {}, {}
        self._assignment += 1
        self._polled.clear()
        metrics.forget_partitions()

    def _positions(self) -> list[TopicPartition]:
        assert self._clients is not None
        return [
            TopicPartition(topic, number, partition.progress.positions[kind], self._clients[1].id)
            for number, (partition, _) in self._owned.items()
            for kind, topic in enumerate(self._kafka.inputs)
        ]

    def _add(self, topic: str, number: int, run: _Run) -> None:
        kind, partition = self._kafka.inputs.index(topic), self._owned[number].partition
        watch, positions = partial(self._placement.watch, number), partition.progress.positions
        partition.add(kind, run.values, lambda n: f"{topic}[{number}]@{run.offsets[n]}", watch)
        positions[kind] = max(run.offsets[-1] + 1 if run.offsets else positions[kind], run.end)
        metrics.RECORDS.labels(("impressions", "clicks")[kind]).inc(len(run.values))

    def _advance(self) -> None:
        for number, (partition, _) in self._owned.items():
            while not partition.advance(wall_time()):
                self._commit()
            assert self._clients is not None
            self._clients[1].write(number, partition.emit(_EMITTED))
            paused = self._paused.get(number)
            room = _READ_AHEAD if paused is None else _READ_AHEAD // 2
            ahead = partition.clock.leader() if len(partition.join.buffer) > room else None
            if ahead != paused:
                if paused is not None:
                    self._clients[0].resume([self._input(paused, number)])
                if ahead is not None:
                    self._clients[0].pause([self._input(ahead, number)])
                self._paused[number] = ahead

    def _input(self, kind: int, number: int) -> TopicPartition:
        return TopicPartition(self._kafka.inputs[kind], number)

    def _probe(self) -> None:
        """Asks the broker where the inputs end: only its word shows that a topic is quiet."""
        now, inputs = wall_time(), self._kafka.inputs
        try:
            ends = self._kafka.ends(list(product(inputs, self._owned)), timeout=2)
        except KafkaException:
            ends = {}
        for number, owned in self._owned.items():
            partition = owned.partition
            positions = partition.progress.positions
            lags = [ends.get((t, number), -1) - p for t, p in zip(inputs, positions, strict=True)]
            if partition.pulses:
                partition.pulses, self._pulsed[number] = 0, now
            # Behind an adapter that is down or waiting, more events may lie upstream.
            fed = not self._config.adapter.topics or now - self._pulsed.get(number, 0) < _PULSE
            sure = bool(ends) and fed
            partition.clock.tick(now, (sure and lags[0] <= 0, sure and lags[1] <= 0))
            metrics.watch_partition(number, partition, lags if ends else None)
        if ends and time.monotonic() - self._recounted > 5:
            self._check_counts()

    def _check_counts(self) -> None:
        self._recounted = time.monotonic()
        topics = self._kafka.admin.list_topics(timeout=TIMEOUT).topics
        for topic in self._kafka.inputs:
            if topic in topics and len(topics[topic].partitions) > self._count:
                raise ClickloopError(
                    f"topic {topic} has gone from {self._count} partitions to "
                    f"{len(topics[topic].partitions)}, so users have moved away from their state: "
                    "send to new input topics of equal size, and set a new kafka.prefix"
                )

    def _commit(self) -> None:
        assert self._clients is not None
        checkpoints: dict[int, Checkpoint] = {}
        started = time.monotonic()
        for number, owned in self._owned.items():
            if checkpoint := owned.partition.checkpoint():
                self._clients[1].write(number, checkpoint)  # now, so that its memory is reused
                checkpoints[number] = checkpoint
        if not checkpoints:
            return
        ends = self._clients[1].commit(self._positions(), self._generation)
        metrics.count(sum((checkpoint.counts for checkpoint in checkpoints.values()), Counter()))
        for number, checkpoint in checkpoints.items():
            for stream, store in self._owned[number].stores.items():
                if writes := getattr(checkpoint, stream):
                    store.write(writes, [ends[self._kafka.topic(stream), number]])
        self._store_failures = 0
        metrics.COMMIT_SECONDS.observe(time.monotonic() - started)


def _callback(work: Callable[..., None]) -> Callable[..., None]:
    """An error that no Python has yet caught would leave the client as a bare `KafkaError`."""

    def call(*arguments: object) -> None:
        try:
            work(*arguments)
        except KafkaException as error:
            raise KafkaException(*error.args) from None

    return call


def _identity(folder: Path) -> str:
    path = folder / "identity"
    with contextlib.suppress(OSError, ValueError):
        return uuid.UUID(path.read_text()).hex
    path.write_text(identity := uuid.uuid4().hex)
    return identity
