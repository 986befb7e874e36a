"""Sends an ad server's impressions and clicks to Kafka."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

import msgpack
import msgspec
from confluent_kafka import KafkaError, Message

from clickloop import events
from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.duration import wall_time
from clickloop.errors import BadRecord, ClickloopError
from clickloop.kafka import Kafka


class Producer:
    """Checks, keys and sends events. Threads can share one.

        with Producer() as producer:
            producer.impression({"request_id": "r1", "user_id": "u1", "ads": [{"ad_id": "a7"}]})
            producer.click({"request_id": "r1", "user_id": "u1", "ad_id": "a7"})

    An event with no `time` is stamped now. One that the join could not read raises `BadRecord`.
    Sending does not wait for Kafka unless the queue is full; `flush` does, and raises if any event
    was not delivered.
    """

    def __init__(self, config: Config | None = None) -> None:
        config = config or load_config()
        self._kafka = Kafka(config)
        self._partitions = self._kafka.ensure_topics()
        self._json = config.kafka.format == "json"
        self._decoders: tuple[events.Decoder[Any], ...] = (
            events.Decoder(events.Impression, config.kafka.format),
            events.Decoder(events.Click, config.kafka.format),
        )
        self._failures: list[str] = []
        self._producer = self._kafka.producer(
            {"on_delivery": self._failed, "delivery.report.only.error": True}
        )

    def impression(self, event: Mapping[str, Any]) -> None:
        self.send(events.PAGES, event)

    def click(self, event: Mapping[str, Any]) -> None:
        self.send(events.CLICKS, event)

    def send(self, kind: int, event: Mapping[str, Any]) -> None:
        """Sends an event of either kind: `events.PAGES` or `events.CLICKS`."""
        data = self._pack({"time": wall_time(), **event})
        checked = self._decoders[kind](data)
        events.event_time(checked.time)
        key = events.partition_key(checked.user_id, checked.request_id)
        self.produce(self._kafka.inputs[kind], data, key=key)

    def end_feed(self, last_time: int) -> None:
        """Says that no more clicks will come for pages up to `last_time`, so they close at once."""
        self._broadcast(self._kafka.inputs, events.END_MARKER + b"%d" % last_time)

    def forget(self, user_id: str | int) -> None:
        """Has the workers erase a user's history, and drop the user's open pages."""
        self._broadcast(self._kafka.inputs[:1], events.FORGET_MARKER + str(user_id).encode())

    def _broadcast(self, topics: tuple[str, ...], marker: bytes) -> None:
        self.flush()
        for topic in topics:
            for partition in range(self._partitions):
                self.produce(topic, marker, partition=partition)
        self.flush()

    def produce(self, topic: str, data: bytes, **options: Any) -> None:
        """Queues bytes for any topic, waiting for room if it has to."""
        while True:
            try:
                self._producer.produce(topic, data, **options)
                return
            except BufferError:
                self._producer.poll(0.05)

    def flush(self, timeout: float = 60.0) -> None:
        waiting = self._producer.flush(timeout)
        failures, self._failures = self._failures, []
        if failures:
            raise ClickloopError(f"{len(failures):,} events were not delivered: {failures[0]}")
        if waiting:
            raise ClickloopError(
                f"{waiting:,} events are still waiting for Kafka at {self._kafka.brokers}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def _pack(self, event: Mapping[str, Any]) -> bytes:
        try:
            if self._json:
                return msgspec.json.encode(event, enc_hook=_plain)
            packed: bytes = msgpack.packb(event, default=_plain)
        except (TypeError, ValueError) as error:
            raise BadRecord(str(error)) from None
        return packed

    def _failed(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failures.append(f"{message.topic()}: {error.str()}")


def _plain(value: Any) -> Any:
    """What an ad server may hold that has no form on the wire."""
    if isinstance(value, int):  # wider than 64 bits
        return str(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    return msgspec.to_builtins(value)
