"""Drives the join's partitions from Kafka, exactly once.

The commit order, on which everything rests:

1. Produce each partition's checkpoint: outputs, changed users and the changelog. The changelog
   holds the input positions, so state and offsets cannot part.
2. Flush, so that whoever takes over sees an open transaction and waits for its outcome.
3. Add the offsets under this member's generation, which fences a worker that was replaced.
4. Commit, and only then write the same state to RocksDB.

After any failure of Kafka or RocksDB, memory is dropped and the worker joins the group afresh.
"""

import contextlib
import itertools
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import msgspec
from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.events import CLICKS, PAGES
from clickloop.kafka import TIMEOUT, Kafka, Stream
from clickloop.reader import end_offset, read_to_end
from clickloop.records import unreadable
from stream import metrics
from stream.intake import Intake
from stream.journal import Write
from stream.partition import Checkpoint, Partition
from stream.placement import Placement
from stream.store import Store, StoreFailed

_BATCH = 5000  # records
_READ_AHEAD = 20_000  # buffered events of one partition, past which the topic ahead is paused
_CACHED_USERS = 200_000
_WATCHED = 50  # records of a batch's partition whose placement is checked
_OUTPUTS: tuple[Stream, ...] = ("examples", "auctions", "rejects", "histories", "changelog")

_log = logging.getLogger("clickloop")


class Batch(NamedTuple):
    assignment: int  # counts assignments: an earlier one's records are read again, so are stale
    messages: list[Message]


@dataclass
class _Owned:
    partition: Partition
    stores: dict[Stream, Store]
    paused: int | None = None
    delivered: dict[str, int] = field(default_factory=dict)  # the next offset in each store's topic


class Worker:
    """Call `poll`, `process` and `commit` from one thread."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._kafka = Kafka(config)
        self._intake = Intake(config.features, config.kafka.format)
        self._count = self._kafka.ensure_topics()
        self._placement = Placement(self._kafka.inputs, self._count)
        self._folder, self._lock = _claim_folder(config.home / "state")
        self._owned: dict[int, _Owned] = {}
        self._assignment = 0
        self._messages: list[Message] = []
        self._clients: tuple[Consumer, Producer] | None = None
        self._generation: Any = None
        self._store_failures = 0
        self._recounted = time.monotonic()

    def poll(self, timeout: float) -> Batch:
        messages = self._messages = []
        with self._recovering():
            poll = (self._clients or self._connect())[0].poll
            # One by one: a batch from `consume` can span a rebalance.
            message = poll(timeout)
            while message is not None:
                messages.append(message)
                message = poll(0) if len(messages) < _BATCH else None
        return Batch(self._assignment, messages)

    def process(self, batch: Batch) -> None:
        if batch.assignment != self._assignment:
            return
        runs: dict[tuple[Any, Any], list[Message]] = defaultdict(list)
        for message in batch.messages:
            runs[message.topic(), message.partition()].append(message)
        with self._recovering():
            for (topic, number), messages in runs.items():
                if number in self._owned and topic in self._kafka.inputs:
                    self._add(topic, number, messages)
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
                clients[1].abort_transaction(2)
            with contextlib.suppress(KafkaException):
                clients[0].close()

    def _connect(self) -> tuple[Consumer, Producer]:
        group = self._kafka.join_group
        producer = self._kafka.producer(
            {
                # Kept across restarts, so that a transaction left open is aborted at once.
                "transactional.id": f"{group}-{_identity(self._folder)}",
                "transaction.timeout.ms": 10_000,
                "queue.buffering.max.messages": 0,
                "queue.buffering.max.kbytes": 2**31 - 1,
                "retry.backoff.ms": 10,
            }
        )
        producer.init_transactions(TIMEOUT)
        consumer = self._kafka.consumer(
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "range",  # keeps the two topics' partitions paired
                "session.timeout.ms": 8000,
                "heartbeat.interval.ms": 1000,
                "max.poll.interval.ms": 3_600_000,  # restoring counts against it
            }
        )
        self._clients = consumer, producer
        consumer.subscribe(
            list(self._kafka.inputs),
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=lambda *_: self._drop_partitions(),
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
        self._drop_partitions()
        # Taken now: once evicted, the client reports a blank generation, which fences no one.
        self._generation = consumer.consumer_group_metadata()
        self._check_counts()
        numbers = sorted({place.partition for place in assigned})
        started = time.monotonic()
        changelog, histories = (self._restore(s, numbers) for s in ("changelog", "histories"))
        topic_ids = [self._kafka.topic_id(topic) for topic in self._kafka.inputs]
        users = _CACHED_USERS // max(1, len(numbers))
        try:
            for n in numbers:
                try:
                    partition = Partition(
                        self._config.join, self._intake, changelog[n], histories[n], users
                    )
                except msgspec.DecodeError as error:
                    raise unreadable(f"{self._kafka.topic('changelog')}[{n}]", error) from None
                progress = partition.progress
                for kind in (PAGES, CLICKS):
                    if progress.topic_ids[kind] != topic_ids[kind]:
                        progress.topic_ids[kind], progress.positions[kind] = topic_ids[kind], 0
                stores: dict[Stream, Store] = {"changelog": changelog[n], "histories": histories[n]}
                self._owned[n] = _Owned(partition, stores)
        except BaseException:
            for store in (*changelog.values(), *histories.values()):
                store.close()
            raise
        consumer.assign(self._positions())
        consumer.resume(self._positions())  # a pause outlives the assignment that it was made in
        metrics.RESTORE_SECONDS.set(time.monotonic() - started)
        _log.info("partitions %s restored in %.1f s", numbers, time.monotonic() - started)

    def _restore(self, stream: Stream, numbers: list[int]) -> dict[int, Store]:
        if not numbers:
            return {}
        topic, config = self._kafka.topic(stream), self._config
        topic_id, ends = (
            self._kafka.topic_id(topic),
            self._kafka.ends([(topic, n) for n in numbers]),
        )
        expiry = config.kafka.retention + config.join.history_age if stream == "histories" else None
        stores: dict[int, Store] = {}
        pending: dict[int, list[Write]] = defaultdict(list)
        size = 0
        try:
            for n in numbers:
                stores[n] = Store(self._folder / f"{stream}-{n}", topic_id, ends[topic, n], expiry)
            positions = {n: store.position for n, store in stores.items()}
            for message in read_to_end(self._kafka, topic, dict(positions)):
                number, offset = message.partition(), message.offset()
                assert number is not None and offset is not None
                pending[number].append((message.key() or b"", message.value()))
                positions[number] = offset + 1
                size += 100 + len(message)
                if size > 2**23:
                    for n in list(pending):
                        stores[n].write(pending.pop(n), positions[n])
                    size = 0
            for n, store in stores.items():
                store.write(pending[n], positions[n])
        except BaseException:
            for store in stores.values():
                store.close()
            raise
        return stores

    def _revoked(self, *_: object) -> None:
        try:
            if self._owned:
                self._commit()
        finally:
            self._drop_partitions()

    def _drop_partitions(self) -> None:
        for owned in self._owned.values():
            for store in owned.stores.values():
                store.close()
        self._owned = {}
        self._assignment += 1
        self._messages.clear()
        metrics.forget_partitions()

    def _positions(self) -> list[TopicPartition]:
        return [
            TopicPartition(topic, number, position)
            for number, owned in self._owned.items()
            for topic, position in zip(
                self._kafka.inputs, owned.partition.progress.positions, strict=True
            )
        ]

    def _add(self, topic: str, number: int, messages: list[Message]) -> None:
        kind, partition = self._kafka.inputs.index(topic), self._owned[number].partition
        records: list[Any] = [(m.offset(), m.value() or b"") for m in messages if not m.error()]
        positions = partition.progress.positions
        place, watch = f"{topic}[{number}]", self._placement.watcher(number)
        partition.add(kind, place, records[:_WATCHED], watch)
        partition.add(kind, place, records[_WATCHED:])
        if records:
            positions[kind] = records[-1][0] + 1
        if len(records) < len(messages):  # the end may lie past markers and aborted records
            positions[kind] = max(
                positions[kind], *(end_offset(m) or 0 for m in messages if m.error())
            )
        metrics.RECORDS.labels(("impressions", "clicks")[kind]).inc(len(records))

    def _advance(self) -> None:
        for number, owned in self._owned.items():
            partition = owned.partition
            while not partition.advance(_now()):
                self._commit()
            ahead = partition.clock.leader() if len(partition.join.buffer) > _READ_AHEAD else None
            if ahead != owned.paused and (ahead is not None or self._caught_up(owned)):
                assert self._clients is not None
                if owned.paused is not None:
                    self._clients[0].resume([self._input(owned.paused, number)])
                if ahead is not None:
                    self._clients[0].pause([self._input(ahead, number)])
                owned.paused = ahead

    def _caught_up(self, owned: _Owned) -> bool:
        partition = owned.partition
        return partition.clock.leader() != owned.paused or (
            len(partition.join.buffer) < _READ_AHEAD // 2
        )

    def _input(self, kind: int, number: int) -> TopicPartition:
        return TopicPartition(self._kafka.inputs[kind], number)

    def _probe(self) -> None:
        """Asks the broker where the inputs end: only its word shows that a topic is quiet."""
        now, inputs = _now(), self._kafka.inputs
        try:
            ends = self._kafka.ends(list(itertools.product(inputs, self._owned)), timeout=2)
        except KafkaException:
            ends = {}
        for number, owned in self._owned.items():
            partition = owned.partition
            positions = partition.progress.positions
            lags = [ends.get((t, number), -1) - p for t, p in zip(inputs, positions, strict=True)]
            partition.clock.tick(now, (bool(ends) and lags[0] <= 0, bool(ends) and lags[1] <= 0))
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
        producer = self._clients[1]
        checkpoints: dict[int, Checkpoint] = {}
        stamp, started = _now(), time.monotonic()
        for number, owned in self._owned.items():
            if checkpoint := owned.partition.checkpoint():
                checkpoints[number] = checkpoint
        if not checkpoints:
            return
        producer.begin_transaction()
        for number, checkpoint in checkpoints.items():
            self._produce(producer, number, checkpoint, stamp)
        producer.flush(TIMEOUT)
        producer.send_offsets_to_transaction(self._positions(), self._generation, TIMEOUT)
        producer.commit_transaction(TIMEOUT)
        metrics.count(sum((checkpoint.counts for checkpoint in checkpoints.values()), Counter()))
        for number, checkpoint in checkpoints.items():
            owned = self._owned[number]
            for stream, store in owned.stores.items():
                if writes := getattr(checkpoint, stream):
                    store.write(writes, owned.delivered[self._kafka.topic(stream)])
        self._store_failures = 0
        metrics.COMMIT_SECONDS.observe(time.monotonic() - started)

    def _produce(self, producer: Producer, number: int, checkpoint: Checkpoint, stamp: int) -> None:
        delivered = self._owned[number].delivered

        def note(error: object, message: Any) -> None:
            if error is None:
                delivered[message.topic()] = message.offset() + 1

        produce = producer.produce
        for stream in _OUTPUTS:
            topic, writes = self._kafka.topic(stream), getattr(checkpoint, stream)
            # A page has one timestamp in `examples` and `auctions`, by which replay finds it.
            for key, value in writes[:-1]:
                produce(topic, value, key, number, None, None, stamp)
            for key, value in writes[-1:]:
                produce(topic, value, key, number, on_delivery=note, timestamp=stamp)


def _now() -> int:
    return time.time_ns() // 10**6


def _claim_folder(root: Path) -> tuple[Path, filelock.BaseFileLock]:
    """The first state folder that no other worker on this machine holds."""
    for number in itertools.count():
        folder = root / f"worker-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock", blocking=False, thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            return folder, lock
    raise AssertionError


def _identity(folder: Path) -> str:
    path = folder / "identity"
    with contextlib.suppress(OSError, ValueError):
        return uuid.UUID(path.read_text()).hex
    path.write_text(identity := uuid.uuid4().hex)
    return identity
