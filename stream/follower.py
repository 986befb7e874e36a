"""Reads the examples in a consumer group, for a user's own agent."""

import contextlib

from confluent_kafka import KafkaException

from clickloop.bundle import unbundled
from clickloop.config import Config
from clickloop.kafka import Kafka
from clickloop.reader import end_offset
from clickloop.records import Page

_RECORDS = 50  # in one call, each of up to some hundreds of pages


class Follower:
    def __init__(self, config: Config, name: str) -> None:
        kafka = Kafka(config)
        kafka.ensure_topics()
        self._consumer = kafka.consumer(
            {
                "group.id": f"{config.kafka.prefix}-follow-{name}",
                "enable.partition.eof": False,
                "session.timeout.ms": 8000,
                "heartbeat.interval.ms": 1000,
            }
        )
        self._consumer.subscribe([kafka.topic("examples")])
        self._handed_out = False

    def next_pages(self) -> list[Page]:
        """Calling it again says that the last call's pages have been dealt with."""
        if self._handed_out:
            with contextlib.suppress(KafkaException):  # a rebalance: the pages will come again
                self._consumer.commit(asynchronous=False)
        messages = []
        for message in self._consumer.consume(_RECORDS, 0.2):
            if message.error():
                end_offset(message)  # raises if Kafka refuses this reader
            else:
                messages.append(message)
        self._handed_out = bool(messages)
        return list(unbundled(message.value() for message in messages))
