"""Sends the server's pages and clicks to Kafka without ever waiting, and counts what is lost."""

import logging
import time

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from clickloop.config import Config
from clickloop.kafka import Kafka
from serving import metrics

_HELD_KILOBYTES = 512 * 1024  # while Kafka is away
_WARNING_INTERVAL = 10.0  # seconds

_log = logging.getLogger("clickloop")


class Outbox:
    def __init__(self, config: Config) -> None:
        self._kafka = Kafka(config)
        self._warned = -_WARNING_INTERVAL
        self._broken = False
        self._producer = self._connect()

    def _connect(self) -> Producer:
        return self._kafka.producer(
            {
                "on_delivery": self._delivered,
                "delivery.report.only.error": True,
                "message.timeout.ms": 0,
                "queue.buffering.max.kbytes": _HELD_KILOBYTES,
                "queue.buffering.max.messages": 2_000_000,
                "reconnect.backoff.max.ms": 1000,
                "logger": None,  # it cannot be called during a fatal error
            }
        )

    def send(self, kind: int, key: bytes, data: bytes) -> bool:
        """Returns whether the event is on its way."""
        try:
            self._producer.produce(self._kafka.inputs[kind], data, key)
        except BufferError:
            self._lose(1, "Kafka is away or too slow, and no more can be held")
        except KafkaException as error:
            self._broken |= error.args[0].code() == KafkaError._FATAL
            self._lose(1, error.args[0].str())
        else:
            return True
        return False

    def tend(self) -> None:
        """Call it now and then, from one thread."""
        try:
            self._producer.poll(0)
        except KafkaException:
            self._broken = True
        if self._broken:
            old, self._producer, self._broken = self._producer, self._connect(), False
            self._lose(len(old), "the producer failed, and was made anew")
        metrics.WAITING.set(len(self._producer))

    def close(self, patience: float = 10.0) -> int:
        """Returns how many events had to be left unsent."""
        left: int = self._producer.flush(patience)
        self._warned = -_WARNING_INTERVAL
        self._lose(left, "the server stopped before Kafka took them")
        return left

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self._lose(1, error.str())

    def _lose(self, count: int, why: str) -> None:
        metrics.UNLOGGED.inc(count)
        if count and time.monotonic() - self._warned > _WARNING_INTERVAL:
            self._warned = time.monotonic()
            _log.warning(
                "%s could not be logged: %s", f"{count:,} events" if count > 1 else "events", why
            )
