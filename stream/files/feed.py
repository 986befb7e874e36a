"""Sends a finite run of events into Kafka."""

from collections.abc import Callable, Iterable
from typing import Self

import msgspec

from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.kafka import Kafka
from clickloop.producer import Producer
from clickloop.records import Reject, encode
from stream.files.logs import Event
from stream.files.written import decode_event


class Feed:
    def __init__(self, config: Config, on_reject: Callable[[Reject], None]) -> None:
        self._producer = Producer(config)
        self._rejects = Kafka(config).topic("rejects")
        self._on_reject = on_reject
        self.sent = [0, 0]  # pages and clicks

    def send(self, events: Iterable[Event]) -> None:
        """Sends the events, and then the marker that lets their pages close."""
        last = 0
        for event in events:
            try:
                self._producer.send(event.kind, decode_event(event.data))
            except BadRecord as error:
                self.reject(Reject(str(error), event.origin, event.data))
            else:
                self.sent[event.kind] += 1
                last = max(last, event.time)
        if last:
            self._producer.end_feed(last)

    def reject(self, reject: Reject) -> None:
        """Puts a record that never made an event beside those that the worker refuses."""
        self._on_reject(reject)
        reject = msgspec.structs.replace(reject, data=reject.data[: 2**22])
        self._producer.produce(self._rejects, encode(reject), key=reject.origin.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.flush()
