"""Announces versions and verdicts on Kafka. The registry holds them; the topics spread the news."""

import msgspec

from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka, Stream
from clickloop.reader import read_to_end


class Announcer:
    """Writes JSON to a compacted topic, once for each key, across restarts."""

    def __init__(self, kafka: Kafka, stream: Stream) -> None:
        self._topic = kafka.topic(stream)
        self._producer = kafka.producer({"message.timeout.ms": 0})
        self._announced = {message.key() for message in read_to_end(kafka, self._topic)}

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._announced

    def announce(self, key: str, news: object) -> None:
        """If Kafka is away, the news stays queued, and the caller carries on."""
        if key not in self:
            self._producer.produce(
                self._topic, msgspec.json.encode(news), key, on_delivery=self._delivered
            )
            self._announced.add(key.encode())
            self._producer.flush(5)

    def _delivered(self, error: object, _: object) -> None:
        if error is not None:
            raise ClickloopError(f"cannot write to {self._topic}: {error}")
