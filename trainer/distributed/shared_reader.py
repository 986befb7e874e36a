"""Reads the examples topic as one of several ranks, each of which has every n-th partition."""

import logging
import sys
from collections import deque
from collections.abc import Mapping

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from clickloop.kafka import Kafka
from clickloop.reader import READ_AHEAD, PageReader, Received, take_before
from clickloop.records import Page
from trainer.distributed.ranks import Ranks
from trainer.distributed.shares import Outline, outlines

_WAIT = 0.2  # seconds, for a page

_log = logging.getLogger("clickloop")


class _Partitions(PageReader[Page]):
    """A rank's own, if it has any. The others count as read to their ends."""

    def __init__(self, kafka: Kafka, offsets: Mapping[int, int], ranks: Ranks) -> None:
        super().__init__(kafka, Page, offsets)
        count = len(self._lanes)
        if ranks.size > count:
            _log.warning(
                "%s has %d partitions, so %d of %d ranks have nothing to read: start fewer",
                *(self._topic, count, ranks.size - count, ranks.size),
            )
        own = range(ranks.rank, count, ranks.size)
        self._consumer.assign(
            [TopicPartition(self._topic, p, offsets.get(p, OFFSET_BEGINNING)) for p in own]
        )
        for number, lane in enumerate(self._lanes):
            if number not in own:
                lane.position, lane.flow, lane.at_end = sys.maxsize, "ended", True


class _Report(msgspec.Struct, array_like=True):
    places: list[tuple[int, int, int]]  # each page's partition, offset and Kafka timestamp
    outlines: list[Outline]
    horizon: float
    lag: int
    stopped: bool
    feed_ended: bool


class SharedReader:
    """Gives every rank the same answers as a `PageReader`, but outlines for the others' pages."""

    def __init__(self, kafka: Kafka, offsets: Mapping[int, int], ranks: Ranks) -> None:
        self._ranks = ranks
        self._own = _Partitions(kafka, offsets, ranks)
        self._waiting: list[deque[Received[Page]]] = [deque() for _ in range(ranks.size)]
        self._horizon = 0.0
        self._lag = 0
        self._busy = self.stopped = self.feed_ended = False

    def stop_at_present_end(self) -> None:
        self._own.stop_at_present_end()

    def lag(self) -> int:
        return self._lag

    def read(self) -> list[Received[Page]]:
        own, rank = self._own, self._ranks.rank
        ahead = len(self._waiting[rank]) > READ_AHEAD and own.horizon > self._horizon
        # While any rank has pages coming, one with none must not keep it waiting.
        received = [] if ahead else own.read(0 if self._busy else _WAIT)
        report = _Report(
            [(each.partition, each.offset, each.timestamp) for each in received],
            outlines([each.record for each in received]),
            *(own.horizon, own.lag(), own.stopped, own.feed_ended),
        )
        reports = self._ranks.gather(report, _Report)
        self._horizon = min(report.horizon for report in reports)
        for waiting, theirs in zip(self._waiting, reports, strict=True):
            waiting.extend(received if theirs is report else _received(theirs))
        pages = take_before(self._horizon, self._waiting)
        self._busy = any(report.places for report in reports)
        self._lag = sum(report.lag for report in reports) + sum(map(len, self._waiting))
        self.stopped = all(report.stopped for report in reports)
        self.feed_ended = all(report.feed_ended for report in reports)
        return pages

    def close(self) -> None:
        self._own.close()


def _received(report: _Report) -> list[Received[Page]]:
    places = zip(report.outlines, report.places, strict=True)
    return [Received(page.time, page.request_id, *place, page) for page, place in places]
