"""Feeds the training loop from the examples topic, or from pages joined out of files."""

import contextlib
import logging
import time
from collections.abc import Iterable

from clickloop.announcer import Announcer
from clickloop.kafka import Kafka
from clickloop.reader import PageReader
from clickloop.records import Page
from clickloop.signals import Signals
from trainer import metrics
from trainer.distributed.shared_reader import SharedReader
from trainer.distributed.shares import merged
from trainer.folder import Unreachable
from trainer.manifest import Cursor, topic_source
from trainer.registry import DamagedVersion, Registry
from trainer.training import Training

_CHECK_ORDERS = 2.0  # seconds between two looks for a rollback
_CHECK_STOP = 200  # pages of files between two looks for a signal

_log = logging.getLogger("clickloop")


def train_on_pages(training: Training, pages: Iterable[Page], signals: Signals) -> None:
    """The same pages in the same order take up where an earlier run stopped.

    Of several ranks, each gives the pages of its own users.
    """
    ranks = training.ranks
    done = cursor.sequence if (cursor := training.position.cursors.get(0)) else 0
    last = training.position.last
    for number, page in enumerate(merged(pages, ranks) if ranks.size > 1 else pages, 1):
        if number % _CHECK_STOP == 1 and ranks.any(signals.stop)[0]:
            signals.stop = True
            break
        key = page.time, page.request_id  # surer than a count, which join.exclude changes
        if key > last if last[0] and key != last else number > done:
            training.add(page, 0, Cursor(0, number, 0))
        else:
            training.skipped += len(page.labels)
    training.finish()


def train_on_topic(training: Training, kafka: Kafka, registry: Registry, signals: Signals) -> bool:
    """Returns true if it stopped because of a rollback, which a new `Training` must take up."""
    ranks = training.ranks
    ranks.from_first(lambda: _announce_versions(training, kafka, registry), None)
    training.read_from(topic_source(kafka.topic_id(kafka.topic("examples"))))
    cursors = training.position.cursors
    offsets = {p: cursor.offset for p, cursor in cursors.items()}
    reader = (
        SharedReader(kafka, offsets, ranks) if ranks.size > 1 else PageReader(kafka, Page, offsets)
    )
    checked = time.monotonic()
    try:
        while not reader.stopped:
            rewinds = training.rewinds
            if ranks.first and time.monotonic() - checked > _CHECK_ORDERS:
                checked = time.monotonic()
                with contextlib.suppress(Unreachable):
                    rewinds = len(registry.orders().rewinds)
            stop, drain, back = ranks.any(signals.stop, signals.drain, rewinds != training.rewinds)
            if stop:
                break
            if back:
                training.publisher.wait()
                return True
            if drain:
                reader.stop_at_present_end()
            received = reader.read()
            for _, _, partition, offset, timestamp, page in received:
                cursor = cursors.get(partition)
                if cursor and offset == cursor.offset and page.sequence <= cursor.sequence:
                    continue  # the last run stopped within this bundle
                if cursor and (lost := page.sequence - cursor.sequence - 1):
                    _log.warning("Kafka deleted %d pages before they were learned", lost)
                    metrics.LOST.inc(max(0, lost))
                training.add(page, partition, Cursor(offset, page.sequence, timestamp))
            metrics.LAG.set(reader.lag())
            if reader.feed_ended:
                training.finish()
            elif not received:
                training.publish_if_due()
        training.finish()
    finally:
        reader.close()
    return False


def _announce_versions(training: Training, kafka: Kafka, registry: Registry) -> None:
    """Those there are, and from now on each new one."""
    kafka.ensure_topics()
    announcer = Announcer(kafka, "models")
    for version in registry.versions():  # a crash may have come between publishing and announcing
        if str(version) not in announcer:
            with contextlib.suppress(DamagedVersion):
                announcer.announce(str(version), registry.manifest(version))
    training.publisher.live = True
    training.publisher.on_version = lambda new: announcer.announce(str(new.version), new)
