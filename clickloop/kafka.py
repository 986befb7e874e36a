"""Kafka clients, and what the services ask of the cluster."""

import contextlib
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from confluent_kafka import (
    Consumer,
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
from clickloop.controller import answered, uncut, waiting
from clickloop.errors import ClickloopError
from clickloop.fatal import CandidProducer
from clickloop.login import Login
from clickloop.topics import (
    MAX_MESSAGE_BYTES,
    TOMBSTONE_RETENTION,
    Shape,
    Stream,
    topic_name,
    topic_shapes,
)

__all__ = ["LOCAL_PORT", "TIMEOUT", "TOMBSTONE_RETENTION", "Kafka", "KafkaAway", "Stream"]

LOCAL_PORT = 19092
TIMEOUT = 15.0  # seconds, for one request

_SEE_CHECK = "`clickloop check` lists the topics and permissions to ask for"


class KafkaAway(ClickloopError):
    """No broker answers, and one may well do so again."""


class Kafka:
    """One cluster, as the configuration describes it. Making a client waits for no broker."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.inputs = (config.kafka.impressions, config.kafka.clicks)
        self.brokers = config.kafka.brokers or _local_address(config)
        self.join_group = f"{config.kafka.prefix}-join"
        self.reader_group = f"{config.kafka.prefix}-reader"
        self._login = Login(config.kafka)
        self._admin: AdminClient | None = None

    def topic(self, stream: Stream) -> str:
        return topic_name(self._config, stream)

    def _client(self, kind: Any, settings: dict[str, Any]) -> Any:
        login = self._login
        shared = {
            "bootstrap.servers": self.brokers,
            "allow.auto.create.topics": False,  # a broker would give them its own defaults
            "logger": login,
            "log_level": 2,
            "error_cb": login.warn,
        }
        settings = shared | settings | login.settings()
        try:
            return kind({key: value for key, value in settings.items() if value is not None})
        except KafkaException as error:
            raise ClickloopError(f"kafka.client: {login.redact(error.args[0].str())}") from None
        except (TypeError, ValueError) as error:
            raise ClickloopError(f"kafka.client: {login.redact(str(error))}") from None

    def producer(self, settings: dict[str, Any] | None = None) -> Producer:
        defaults = {
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": 20,
            "message.max.bytes": MAX_MESSAGE_BYTES,
        }
        login = self._login
        producer: CandidProducer = self._client(CandidProducer, defaults | (settings or {}))
        producer.last_words = lambda: login.fatal
        return producer

    def consumer(self, settings: dict[str, Any] | None = None) -> Consumer:
        """A consumer of committed records that reports each partition's end and commits nothing."""
        defaults = {
            "group.id": self.reader_group,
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
            self._admin = self._client(AdminClient, {"error_cb": self._login.note})
        assert self._admin is not None
        return self._admin

    def partition_counts(self) -> dict[str, int]:
        """Of the topics that this client may see."""
        try:
            topics = uncut(lambda: self._logged_in().list_topics(timeout=TIMEOUT)).topics
        except KafkaException as error:
            raise KafkaAway(self._unanswered(error.args[0].str())) from None
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def _logged_in(self) -> AdminClient:
        """Asks something small whose answer can be watched for, so as not to wait out a refusal."""
        admin, login = self.admin, self._login
        reached = admin.describe_cluster(request_timeout=TIMEOUT)
        for _ in waiting(admin, [reached]):
            admin.poll(0)
            if login.refusal:
                break
        refusal, login.refusal = login.refusal, None
        if not futures.wait([reached], 1).done:  # the refusal may have been an old one
            self._admin = None  # it would not report the same error twice
            raise ClickloopError(f"cannot log in to Kafka at {self.brokers}: {refusal}")
        reached.result()
        return admin

    def _unanswered(self, error: str) -> str:
        cause = self._login.trouble or error
        remedy = "check kafka.brokers, and that security.protocol in kafka.client is their port's"
        if "Connection refused" in cause or not self._config.kafka.brokers:
            remedy = "start one with `clickloop broker`, or set kafka.brokers"
        return f"no Kafka answers at {self.brokers} ({cause}): {remedy}"

    def topic_id(self, topic: str) -> str:
        """Differs between two topics of one name, as when a cluster is wiped."""
        return str(self.describe_topic(topic).result().topic_id)

    def describe_topic(self, topic: str, allowed: bool = False) -> futures.Future[Any]:
        """Done. It can have the operations that this client is `allowed` on the topic."""
        admin, topics = self.admin, TopicCollection([topic])
        options: Any = {"include_authorized_operations": allowed, "request_timeout": TIMEOUT}
        return answered(admin, lambda: admin.describe_topics(topics, **options))[topic]

    def offsets(
        self, specs: dict[tuple[str, int], Any], timeout: float = TIMEOUT, committed: bool = False
    ) -> dict[tuple[str, int], int]:
        """The offset for each partition's `OffsetSpec`. Open transactions count, by default.

        Unless it is given a short `timeout`, it waits out a change of leader.
        """
        if not specs:
            return {}
        level = IsolationLevel["READ_COMMITTED" if committed else "READ_UNCOMMITTED"]

        def ask() -> dict[tuple[str, int], int]:
            wanted = {TopicPartition(*place): spec for place, spec in specs.items()}
            found = self.admin.list_offsets(wanted, isolation_level=level, request_timeout=timeout)
            try:
                return {(p.topic, p.partition): own.result().offset for p, own in found.items()}
            except KafkaException:
                self._admin = None  # it would keep its old idea of the leaders
                raise

        return _patiently(ask) if timeout >= TIMEOUT else ask()

    def ends(
        self, places: list[tuple[str, int]], timeout: float = TIMEOUT, committed: bool = False
    ) -> dict[tuple[str, int], int]:
        return self.offsets(dict.fromkeys(places, OffsetSpec.latest()), timeout, committed)

    def places(self, *topics: str) -> list[tuple[str, int]]:
        """Every partition of some topics."""
        counts = self.partition_counts()
        return [(topic, number) for topic in topics for number in range(counts.get(topic, 0))]

    def describe_group(self, group: str) -> Any:
        """With the operations that this client is allowed on it."""

        def ask() -> Any:
            return self.admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=TIMEOUT
            )[group].result()

        return _patiently(ask)

    def joined_offsets(self) -> list[TopicPartition]:
        """How far the workers have committed in the input topics."""
        # Not the admin client's request for this, which crashes if the coordinator is not ready.
        places = [TopicPartition(*place) for place in self.places(*self.inputs)]
        settings = {"group.id": self.join_group, "isolation.level": "read_uncommitted"}
        with contextlib.closing(self.consumer(settings)) as consumer:
            return _patiently(lambda: list(consumer.committed(places, TIMEOUT)))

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
        shapes = topic_shapes(self._config, counts)
        if missing := {name: shape for name, shape in shapes.items() if name not in counts}:
            self._create(missing)
        for name, (count, _, paired) in shapes.items():
            if paired and counts.get(name, count) != count:
                raise ClickloopError(
                    f"topic {name} has {counts[name]} partitions and the input has {count}, so a "
                    "user's records would not meet: give both input topics the same count, and "
                    "after changing it set a new kafka.prefix"
                )
        return shapes[self.inputs[0]].partitions

    def refusals(self, shapes: dict[str, Shape], rehearse: bool = False) -> dict[str, str]:
        """Makes topics, or only asks whether it could. Returns the reason for each that fails."""
        if not self._config.kafka.create_topics:
            return dict.fromkeys(shapes, "kafka.create_topics is off")
        topics = [NewTopic(name, s.partitions, config=s.settings) for name, s in shapes.items()]
        options: Any = {"request_timeout": 2 * TIMEOUT, "validate_only": rehearse}
        made = answered(admin := self.admin, lambda: admin.create_topics(topics, **options))
        failures = {name: answer.exception() for name, answer in made.items()}
        errors = {name: failure.args[0] for name, failure in failures.items() if failure}
        return {
            name: f"Kafka will not make it: {error.str().rstrip('.')}"
            for name, error in errors.items()
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS
        }

    def _create(self, shapes: dict[str, Shape]) -> None:
        if refused := self.refusals(shapes):
            name, reason = next(iter(refused.items()))
            more = f" (and {len(refused) - 1} more)" * (len(refused) > 1)
            raise ClickloopError(
                f"topic {name}{more} is missing or hidden at {self.brokers}, and {reason}. "
                f"{_SEE_CHECK}"
            )
        # A new topic is listed a moment before its partitions can be used.
        places = [(name, p) for name, shape in shapes.items() for p in range(shape.partitions)]
        _patiently(lambda: self.ends(places))


def _patiently[T](ask: Callable[[], T]) -> T:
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
