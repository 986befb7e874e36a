"""Kafka clients, and the topics that clickloop uses."""

import logging
import time
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from clickloop.config import Config
from clickloop.duration import UNITS
from clickloop.errors import ClickloopError

LOCAL_PORT = 19092
MAX_MESSAGE_BYTES = 8 * 2**20
TOMBSTONE_RETENTION = 7 * UNITS["d"]
TIMEOUT = 15.0  # seconds, for one request

Stream = Literal["examples", "auctions", "histories", "changelog", "rejects", "models", "verdicts"]
T = TypeVar("T")

_log = logging.getLogger("clickloop.kafka")


class Kafka:
    """One cluster, as the configuration describes it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.inputs = (config.kafka.impressions, config.kafka.clicks)
        self.brokers = config.kafka.brokers or _local_address(config)
        self.join_group = f"{config.kafka.prefix}-join"
        self._admin: AdminClient | None = None

    def topic(self, stream: Stream) -> str:
        return f"{self._config.kafka.prefix}-{stream}"

    def _client(self, kind: Any, settings: dict[str, Any]) -> Any:
        shared = {"bootstrap.servers": self.brokers, "logger": _log, "log_level": 2}
        try:
            settings = shared | settings | self._config.kafka.client
            return kind({key: value for key, value in settings.items() if value is not None})
        except KafkaException as error:
            raise ClickloopError(f"kafka.client: {error.args[0].str()}") from None

    def producer(self, settings: dict[str, Any] | None = None) -> Producer:
        defaults = {
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": 20,
            "message.max.bytes": MAX_MESSAGE_BYTES,
        }
        producer: Producer = self._client(Producer, defaults | (settings or {}))
        return producer

    def consumer(self, settings: dict[str, Any] | None = None) -> Consumer:
        """A consumer of committed records that reports each partition's end and commits nothing."""
        defaults = {
            "group.id": f"{self._config.kafka.prefix}-reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 20,
        }
        consumer: Consumer = self._client(Consumer, defaults | (settings or {}))
        return consumer

    @property
    def admin(self) -> AdminClient:
        if self._admin is None:
            self._admin = self._client(AdminClient, {})
        assert self._admin is not None
        return self._admin

    def partition_counts(self) -> dict[str, int]:
        try:
            topics = self.admin.list_topics(timeout=TIMEOUT).topics
        except KafkaException as error:
            raise ClickloopError(
                f"no Kafka answers at {self.brokers} ({error.args[0].str()}): "
                "start one with `clickloop broker`, or set kafka.brokers"
            ) from None
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def topic_id(self, topic: str) -> str:
        """Differs between two topics of one name, as when a cluster is wiped."""
        described = self.admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT)
        return str(described[topic].result().topic_id)

    def offsets(
        self, specs: dict[tuple[str, int], Any], timeout: float = TIMEOUT, committed: bool = False
    ) -> dict[tuple[str, int], int]:
        """The offset for each partition's `OffsetSpec`. Open transactions count, by default."""
        if not specs:
            return {}
        futures = self.admin.list_offsets(
            {TopicPartition(*place): spec for place, spec in specs.items()},
            isolation_level=IsolationLevel["READ_COMMITTED" if committed else "READ_UNCOMMITTED"],
            request_timeout=timeout,
        )
        try:
            return {(p.topic, p.partition): found.result().offset for p, found in futures.items()}
        except KafkaException:
            self._admin = None  # it would go on believing that a partition has no leader
            raise

    def ends(
        self, places: list[tuple[str, int]], timeout: float = TIMEOUT, committed: bool = False
    ) -> dict[tuple[str, int], int]:
        return self.offsets(dict.fromkeys(places, OffsetSpec.latest()), timeout, committed)

    def places(self, *topics: str) -> list[tuple[str, int]]:
        """Every partition of some topics."""
        counts = self.partition_counts()
        return [(topic, number) for topic in topics for number in range(counts.get(topic, 0))]

    def joined_offsets(self) -> list[TopicPartition]:
        """How far the workers have committed in the input topics."""
        request = ConsumerGroupTopicPartitions(self.join_group)

        def ask() -> list[TopicPartition]:
            futures = self.admin.list_consumer_group_offsets([request], request_timeout=TIMEOUT)
            return list(futures[self.join_group].result().topic_partitions)

        return _patiently(ask)

    def unjoined(self, ends: dict[tuple[str, int], int]) -> dict[str, int]:
        """How many offsets of each input topic, before `ends`, the workers have yet to commit."""
        committed = {
            (place.topic, place.partition): place.offset for place in self.joined_offsets()
        }
        lags = dict.fromkeys(self.inputs, 0)
        for place, start in self.offsets(dict.fromkeys(ends, OffsetSpec.earliest())).items():
            lags[place[0]] += max(0, ends[place] - max(start, committed.get(place, 0)))
        return lags

    def ensure_topics(self) -> int:
        """Makes the missing topics. Returns the partition count that the join's topics share."""
        counts = self.partition_counts()
        shared = next((counts[t] for t in self.inputs if t in counts), None)
        shared = shared or self._config.kafka.partitions
        wanted = self._topics(shared)
        missing = [
            NewTopic(name, count, config=settings)
            for name, (count, settings) in wanted.items()
            if name not in counts
        ]
        if missing:
            self._create(missing)
        for name, (count, _) in wanted.items():
            if count == shared and counts.get(name, count) != count:
                raise ClickloopError(
                    f"topic {name} has {counts[name]} partitions and the input has {shared}, so a "
                    "user's records would not meet: give both input topics the same count, and "
                    "after changing it set a new kafka.prefix"
                )
        return shared

    def _topics(self, count: int) -> dict[str, tuple[int, dict[str, str]]]:
        retention = self._config.kafka.retention
        log = {
            "retention.ms": str(retention),
            "max.message.bytes": str(MAX_MESSAGE_BYTES),
            "message.timestamp.type": "CreateTime",
        }
        table = log | {
            "cleanup.policy": "compact",
            "delete.retention.ms": str(TOMBSTONE_RETENTION),
            "segment.bytes": str(128 * 2**20),
        }
        expiring = table | {
            "cleanup.policy": "compact,delete",
            "retention.ms": str(retention + self._config.join.history_age),
        }
        return {
            **dict.fromkeys(self.inputs, (count, log)),
            self.topic("examples"): (count, log),
            self.topic("auctions"): (count, log),
            self.topic("rejects"): (count, log),
            self.topic("histories"): (count, expiring),
            self.topic("changelog"): (count, table),
            self.topic("models"): (1, table),
            self.topic("verdicts"): (1, table),
        }

    def _create(self, topics: list[NewTopic]) -> None:
        for name, future in self.admin.create_topics(topics, request_timeout=2 * TIMEOUT).items():
            try:
                future.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise ClickloopError(f"cannot make {name}: {error.args[0].str()}") from None
        # A new topic is listed a moment before its partitions can be used.
        places = [(t.topic, p) for t in topics for p in range(t.num_partitions)]
        _patiently(lambda: self.ends(places))


def _patiently(ask: Callable[[], T]) -> T:
    """The admin client does not wait for a leader or a coordinator that is still being chosen."""
    deadline = time.monotonic() + 2 * TIMEOUT
    while True:
        try:
            return ask()
        except KafkaException as error:
            if time.monotonic() > deadline or "AUTHORIZATION" in error.args[0].name():
                raise
            time.sleep(0.1)


def _local_address(config: Config) -> str:
    address = config.home / "kafka" / "address"
    return address.read_text() if address.exists() else f"127.0.0.1:{LOCAL_PORT}"
