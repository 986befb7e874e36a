"""Feeds the training loop from the examples topic, or from pages joined out of files."""

import logging
from collections.abc import Iterable

from clickloop.announcer import Announcer
from clickloop.kafka import Kafka
from clickloop.reader import PageReader
from clickloop.records import Page
from clickloop.signals import Signals
from trainer import metrics
from trainer.manifest import Cursor, topic_source
from trainer.registry import Registry
from trainer.training import Training

_log = logging.getLogger("clickloop")


def train_on_pages(training: Training, pages: Iterable[Page], signals: Signals) -> None:
    """The same pages in the same order take up where an earlier run stopped."""
    done = cursor.sequence if (cursor := training.position.cursors.get(0)) else 0
    for number, page in enumerate(pages, 1):
        if signals.stop:
            break
        if number > done:
            training.add(page, 0, Cursor(0, number, 0))
        else:
            training.skipped += len(page.labels)
    training.publish()


def train_on_topic(training: Training, kafka: Kafka, registry: Registry, signals: Signals) -> None:
    kafka.ensure_topics()
    announcer = Announcer(kafka, "models")
    for version in registry.versions():  # a crash may have come between publishing and announcing
        if str(version) not in announcer and training.newest and version <= training.newest.version:
            announcer.announce(str(version), registry.manifest(version))
    training.on_version = lambda manifest: announcer.announce(str(manifest.version), manifest)
    training.read_from(topic_source(kafka.topic_id(kafka.topic("examples"))))
    cursors = training.position.cursors
    reader = PageReader(kafka, Page, {p: cursor.offset for p, cursor in cursors.items()})
    try:
        while not (signals.stop or reader.stopped):
            if signals.drain:
                reader.stop_at_present_end()
            received = reader.read()
            for _, _, partition, offset, timestamp, page in received:
                if partition in cursors and (
                    lost := page.sequence - cursors[partition].sequence - 1
                ):
                    _log.warning("Kafka deleted %d pages before they were learned", lost)
                    metrics.LOST.inc(max(0, lost))
                training.add(page, partition, Cursor(offset + 1, page.sequence, timestamp))
            metrics.LAG.set(reader.lag())
            if reader.feed_ended:
                training.publish()
            elif not received:
                training.publish_if_due()
        training.publish()
    finally:
        reader.close()
