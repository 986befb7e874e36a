"""Reads the topics that clickloop writes."""

import heapq
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from clickloop.bundle import unbundle
from clickloop.kafka import Kafka
from clickloop.records import Auction, Flow, Page, Tick, unreadable

READ_AHEAD = 10_000  # pages of one partition, while another is behind
_READ = 2000  # pages in one call, or a bundle more


def end_offset(message: Message) -> int | None:
    """The next offset, if a message with an error only marks its partition's end."""
    error = message.error()
    assert error is not None
    if error.code() == KafkaError._PARTITION_EOF:
        return message.offset()
    if error.fatal() or "AUTHORIZATION" in error.name():
        raise KafkaException(error)
    return None  # the client retries by itself


def read_to_end(
    kafka: Kafka, topic: str, starts: Mapping[int, int] | None = None, committed: bool = False
) -> Iterator[Message]:
    """The committed records of a topic, or of some partitions from some offsets, up to now.

    It waits for open transactions, since they may yet commit (KAFKA-10167); with `committed`, it
    stops short of them.
    """
    if starts is None:
        starts = {number: 0 for _, number in kafka.places(topic)}
    places = kafka.ends([(topic, p) for p in starts], committed=committed)
    ends = {p: end for (_, p), end in places.items() if end > starts[p]}
    if not ends:
        return
    consumer = kafka.consumer()
    try:
        consumer.assign([TopicPartition(topic, p, starts[p] or OFFSET_BEGINNING) for p in ends])
        while ends:
            for message in consumer.consume(2000, 0.05):
                partition, offset = message.partition(), message.offset()
                assert partition is not None and offset is not None
                if message.error():
                    position = end_offset(message) or 0
                else:
                    position = offset + 1
                    if position <= ends.get(partition, 0):
                        yield message
                if position >= ends.get(partition, math.inf):
                    del ends[partition]
    finally:
        consumer.close()


Place = tuple[int, int, int]
"""Where a page is in a topic: its partition, its record's offset, and its sequence number."""


class Received[R: (Page, Auction)](NamedTuple):
    time: int
    request_id: str
    partition: int
    offset: int  # of a record that may hold other pages, before and after it
    timestamp: int
    record: R

    @property
    def place(self) -> Place:
        return self.partition, self.offset, _page(self.record).sequence


def _page(record: Page | Auction) -> Page:
    return record if isinstance(record, Page) else record.page


def take_before[R: (Page, Auction)](
    horizon: float, queues: Iterable[deque[Received[R]]]
) -> list[Received[R]]:
    """The earlier pages of several ordered queues, merged."""
    runs: list[list[Received[R]]] = []
    for queue in queues:
        runs.append([])
        while queue and queue[0].time < horizon:
            runs[-1].append(queue.popleft())
    return list(heapq.merge(*runs))


@dataclass
class _Lane[R: (Page, Auction)]:
    position: int
    waiting: deque[Received[R]] = field(default_factory=deque)
    time: int = 0
    flow: Flow = "running"
    at_end: bool = False
    paused: bool = False
    stop: float = math.inf

    @property
    def horizon(self) -> float:
        """No page before this time is still to be read."""
        resting = self.at_end and self.flow != "running"
        return math.inf if resting or self.position >= self.stop else self.time


class PageReader[R: (Page, Auction)]:
    """The partitions of `examples` or `auctions`, merged in order of event time."""

    def __init__(self, kafka: Kafka, kind: type[R], offsets: Mapping[int, int]) -> None:
        self._kafka = kafka
        self._topic = kafka.topic("examples" if kind is Page else "auctions")
        count = kafka.partition_counts()[self._topic]
        self._lanes: list[_Lane[R]] = [_Lane(offsets.get(p, 0)) for p in range(count)]
        self._pages_a_record = 1.0  # lately
        self._consumer = kafka.consumer()
        self._consumer.assign(
            [TopicPartition(self._topic, p, offsets.get(p, OFFSET_BEGINNING)) for p in range(count)]
        )

    def stop_at_present_end(self) -> None:
        if self._lanes[0].stop == math.inf:
            places = [(self._topic, p) for p in range(len(self._lanes))]
            for (_, partition), end in self._kafka.ends(places).items():
                self._lanes[partition].stop = end

    @property
    def horizon(self) -> float:
        return min(lane.horizon for lane in self._lanes)

    @property
    def stopped(self) -> bool:
        return all(lane.position >= lane.stop and not lane.waiting for lane in self._lanes)

    @property
    def feed_ended(self) -> bool:
        return all(ln.flow == "ended" and ln.at_end and not ln.waiting for ln in self._lanes)

    def lag(self) -> int:
        """About how many pages are yet to be handed out, by the ends that the last fetches saw."""
        lag = 0
        for number, lane in enumerate(self._lanes):
            place = TopicPartition(self._topic, number)
            _, end = self._consumer.get_watermark_offsets(place, cached=True)
            lag += round(max(0, end - lane.position) * self._pages_a_record) + len(lane.waiting)
        return lag

    def read(self, timeout: float = 0.2) -> list[Received[R]]:
        """The next pages that no partition can still come before."""
        deadline, taken = time.monotonic() + timeout, 0
        while taken < _READ and (message := self._poll(deadline)) is not None:
            taken += self._take(message) or 1
        pages = take_before(horizon := self.horizon, (lane.waiting for lane in self._lanes))
        for number, lane in enumerate(self._lanes):
            ahead = len(lane.waiting) > READ_AHEAD and lane.horizon > horizon
            if ahead != lane.paused:
                lane.paused = ahead
                switch = self._consumer.pause if ahead else self._consumer.resume
                switch([TopicPartition(self._topic, number)])
        return pages

    def _poll(self, deadline: float) -> Message | None:
        return self._consumer.poll(max(0, deadline - time.monotonic()))

    def _take(self, message: Message) -> int:
        """Returns how many pages it held."""
        partition, offset = message.partition(), message.offset()
        if message.error():
            if partition is not None and (end := end_offset(message)) is not None:
                lane = self._lanes[partition]
                lane.at_end, lane.position = True, max(lane.position, end)
            return 0
        assert partition is not None and offset is not None
        lane = self._lanes[partition]
        if offset < lane.position:
            return 0
        lane.at_end, lane.position = False, offset + 1
        if offset >= lane.stop:
            return 0
        try:
            found = unbundle(message.value() or b"")
        except ValueError as error:
            raise unreadable(f"{self._topic}[{partition}]@{offset}", error) from None
        count = 0 if isinstance(found, Tick) else len(found)
        self._pages_a_record += (count - self._pages_a_record) / 100
        if isinstance(found, Tick):
            lane.time, lane.flow = found.time, found.flow
            return 0
        origin = partition, offset, message.timestamp()[1]
        for record in found:
            page = _page(record)
            lane.time, lane.flow = page.time, "running"
            lane.waiting.append(Received(page.time, page.request_id, *origin, record))
        return count

    def close(self) -> None:
        self._consumer.close()
