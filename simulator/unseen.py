"""Reads the auctions that some versions have not learned."""

from collections.abc import Sequence

from confluent_kafka.admin import OffsetSpec

from clickloop.events import MAX_CLOCK_LEAD
from clickloop.kafka import Kafka
from clickloop.reader import PageReader
from clickloop.records import Auction, Page
from trainer.manifest import Position, topic_source


class UnseenAuctions:
    def __init__(self, kafka: Kafka, positions: Sequence[Position]) -> None:
        """Starts near the first position."""
        self._positions = positions
        self._source = topic_source(kafka.topic_id(kafka.topic("examples")))
        places = kafka.places(kafka.topic("auctions"))
        ends = kafka.ends(places)
        starts = kafka.offsets({p: OffsetSpec.for_timestamp(self._written(p[1])) for p in places})
        offsets = {p[1]: starts[p] if starts[p] >= 0 else ends[p] for p in places}
        self.reader = PageReader(kafka, Auction, offsets)
        self.auctions: list[Auction] = []

    def read(self, most: int) -> None:
        for received in self.reader.read():
            page = received.record.page
            wanted = page.labelled and len(self.auctions) < most
            if wanted and not any(
                self._knows(p, page, received.partition) for p in self._positions
            ):
                self.auctions.append(received.record)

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
