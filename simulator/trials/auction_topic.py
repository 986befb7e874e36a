"""Reads the auctions topic: what some versions have not learned, or a span of time."""

import contextlib
from collections.abc import Callable, Generator, Sequence

from confluent_kafka.admin import OffsetSpec

from clickloop.errors import require
from clickloop.events import MAX_CLOCK_LEAD
from clickloop.kafka import Kafka
from clickloop.reader import PageReader, Place
from clickloop.records import Auction, Page
from trainer.manifest import Position, topic_source

_LAST_TICK = 2  # offsets before a partition's end: its transaction's marker comes after it


class UnseenAuctions:
    def __init__(self, kafka: Kafka, positions: Sequence[Position]) -> None:
        """Starts near the first position."""
        self._positions = positions
        self._source = topic_source(kafka.topic_id(kafka.topic("examples")))
        self.reader = _reader_from(kafka, self._written)
        self.auctions: list[Auction] = []
        self.places: list[Place] = []

    def read(self, most: int) -> None:
        for received in self.reader.read():
            page = received.record.page
            wanted = page.labelled and len(self.auctions) < most
            if wanted and not any(
                self._knows(p, page, received.partition) for p in self._positions
            ):
                self.auctions.append(received.record)
                self.places.append(received.place)

    def _written(self, partition: int) -> int:
        """A Kafka timestamp that no unseen page comes before."""
        position = self._positions[0]
        if position.source != self._source:
            return max(0, position.last[0] - MAX_CLOCK_LEAD)
        return cursor.timestamp if (cursor := position.cursors.get(partition)) else 0

    def _knows(self, position: Position, page: Page, partition: int) -> bool:
        key = (page.time, page.request_id)
        if position.source != self._source:
            return key <= position.last
        cursor = position.cursors.get(partition)
        return key <= position.floor or (cursor is not None and page.sequence <= cursor.sequence)


def auctions_between(kafka: Kafka, start: int, end: int) -> Generator[Auction, None, None]:
    """At least those of a span of event time, as far as the topic has them now."""
    topic = kafka.topic("auctions")
    require(bool(kafka.places(topic)), f"{kafka.brokers} has no topic {topic}: check kafka.prefix")
    reader = _reader_from(kafka, lambda _: max(0, start - MAX_CLOCK_LEAD))
    with contextlib.closing(reader):
        reader.stop_at_present_end()
        while not reader.stopped:
            for received in reader.read():
                if received.time >= end:
                    return
                yield received.record


def auctions_at(kafka: Kafka, places: Sequence[Place], wanted: Callable[[], bool]) -> list[Auction]:
    """Those at some places, or none once they are no longer `wanted`."""
    topic, found = kafka.topic("auctions"), {}
    starts = {number: end for (_, number), end in kafka.ends(kafka.places(topic)).items()}
    starts |= {number: offset for number, offset, _ in sorted(places, reverse=True)}
    missing = set(places)
    with contextlib.closing(PageReader(kafka, Auction, starts)) as reader:
        reader.stop_at_present_end()
        while missing:
            if not wanted():
                return []
            require(not reader.stopped, f"{topic} lacks the trial's auctions: check kafka.prefix")
            for received in reader.read():
                if (place := received.place) in missing:
                    missing.remove(place)
                    found[place] = received.record
    return [found[place] for place in places]


def reader_from_now(kafka: Kafka) -> PageReader[Auction]:
    """With each partition's last tick, which may say that the feed has ended."""
    ends = kafka.ends(kafka.places(kafka.topic("auctions")))
    starts = {number: max(0, end - _LAST_TICK) for (_, number), end in ends.items()}
    return PageReader(kafka, Auction, starts)


def _reader_from(kafka: Kafka, written: Callable[[int], int]) -> PageReader[Auction]:
    """Starts each partition at a Kafka timestamp."""
    places = kafka.places(kafka.topic("auctions"))
    ends = kafka.ends(places)
    starts = kafka.offsets({p: OffsetSpec.for_timestamp(written(p[1])) for p in places})
    return PageReader(
        kafka, Auction, {p[1]: starts[p] if starts[p] >= 0 else ends[p] for p in places}
    )
