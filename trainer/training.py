"""The training loop: pages in, versions out. It neither knows nor cares where pages come from.

Of several ranks, each runs all of it on the same pages, some of which it has only in outline.
"""

import copy
import logging
import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.errors import require
from clickloop.features import Fields
from clickloop.records import Page
from trainer import metrics
from trainer.curve import Curve
from trainer.distributed.ranks import ALONE, Ranks
from trainer.guard import ClickRate
from trainer.lineup import Lineup, Scores
from trainer.manifest import Cursor, Manifest, Position
from trainer.orders import Orders
from trainer.publisher import Publisher
from trainer.registry import Registry
from trainer.resume import newest_sound

_POINTS = 5  # of the learning curve, from one version to the next
_MOST_PAGES = 4096  # in a batch, unless `train.batch` is more

_log = logging.getLogger("clickloop")

OnScores = Callable[[Sequence[Page], NDArray[np.float32]], None]
"""Is given pages, and the logits [models, examples] that they got before they were learned."""


class Training:
    """Resumes from the registry's newest sound version."""

    def __init__(self, config: Config, registry: Registry, ranks: Ranks = ALONE) -> None:
        self.ranks = ranks
        self._config = config.train
        self._fields = Fields.of(config.features)
        self._pages_fields = str(self._fields)
        self.lineup = Lineup(config, ranks)
        self.publisher = Publisher(config.train, registry, ranks)
        self.on_scores: OnScores | None = None
        orders = ranks.from_first(registry.orders, Orders)
        self.rewinds = len(orders.rewinds)
        self._skips = [rewind.skip for rewind in orders.rewinds if rewind.skip]

        self.newest: Manifest | None = None
        self.position, self.click_rate, self.examples = Position(), ClickRate(), 0
        kind = tuple[Manifest, dict[str, bytes]] | None
        if found := ranks.from_first(lambda: newest_sound(registry, orders), kind):
            newest = self.newest = found[0]
            _log.info("resuming from version %d", newest.version)
            self.lineup.load(*found)
            self.position, self.click_rate = copy.deepcopy((newest.position, newest.click_rate))
            self.examples = newest.examples
        self.clickless = 0  # examples before the first click, which alone make no version
        self.skipped = 0  # examples that earlier sources had covered
        self.dropped = 0  # examples that came while the click rate was not to be believed
        self._pages: list[Page] = []
        self._size = 0.0  # what is left of their examples after sampling
        self._held: list[list[Page]] = []
        self._in_flight: tuple[list[Page], int, Scores] | None = None
        self._curve = Curve(self.lineup.learners)
        self._published = time.monotonic()

    def read_from(self, source: str) -> None:
        """Says where pages will come from. In a new source, what is not newer has been learned."""
        self.ranks.require_same(source, "logs")
        if source != self.position.source:
            self.position = Position(source, {}, self.position.last, self.position.last)

    def read_timeless(self, sources: Sequence[str]) -> None:
        """For logs with no times. Each source is the one before it, with another file added."""
        self.ranks.require_same(sources[-1], "logs")
        cursors = self.position.cursors if self.position.source in sources else {}
        if self.newest and not cursors:
            _log.warning("these logs have no times, and differ from the last: all will be learned")
        self.position = Position(sources[-1], cursors)

    def add(self, page: Page, partition: int, cursor: Cursor) -> None:
        """Takes the next page, which `cursor` marks the place of."""
        labels, config = page.labels, self._config
        size = len(labels) - (1 - config.negatives) * labels.count(0)
        if self._size + size > config.batch or len(self._pages) >= max(_MOST_PAGES, config.batch):
            self._submit()
            self.publish_if_due()
        position, key = self.position, (page.time, page.request_id)
        position.cursors[partition] = cursor
        if key <= position.floor:
            if not self.skipped:
                _log.warning("skipping pages no later than those learned from another source")
            metrics.SKIPPED.inc(len(labels))
            self.skipped += len(labels)
        elif self._skips and any(start <= page.time < end for start, end in self._skips):
            metrics.SKIPPED.inc(len(labels))
        elif page.labelled and labels:
            if page.fields != self._pages_fields:
                self._meet_fields(page.fields)
            position.last = max(position.last, key)
            self._pages.append(page)
            self._size += size

    def publish_if_due(self) -> None:
        if not (self._unpublished or self._pages or self._held):
            self._published = time.monotonic()  # or a lull would end in a version of one batch
        waited = (time.monotonic() - self._published) * 1000
        due = self._unpublished >= self._gap or waited >= self._config.publish_interval
        due = not self.publisher.postpones and due and self.ranks.first  # whose clock counts
        if self.ranks.any(due)[0]:
            self._submit()
            if not self._held:
                self._publish()

    def finish(self) -> None:
        """Learns what is waiting and, if anything is new, makes a version and waits for it."""
        self._submit()
        if self.click_rate.alarm:
            self.click_rate.held_examples = self.click_rate.held_clicks = 0
            self._drop_held()
        else:
            self.click_rate.accept()
            self._learn_held()
        self._publish()
        self.publisher.wait()

    def _publish(self) -> None:
        self._collect()
        self._published = time.monotonic()
        if not self._unpublished:
            return
        self._plot()
        accuracy = self._curve.accuracy()
        if not self.newest and not any(own.clicks for own in accuracy.values()):
            self.clickless = self.examples
            _log.warning("none of %s examples was clicked: no version yet", f"{self.examples:,}")
            return
        self.publisher.wait()
        with metrics.PAUSE.time():
            manifest = Manifest(
                format=3,
                version=self.publisher.last_version + 1,
                parent=self.newest.version if self.newest else None,
                published=wall_time(),
                blueprints=self.lineup.blueprints,
                position=copy.deepcopy(self.position),
                examples=self.examples,
                accuracy=accuracy,
                curve=self._curve.points,
                click_rate=copy.copy(self.click_rate),
                key_fields=self.lineup.key_fields(),
                rewinds=self.rewinds,
            )
            self.publisher.start(manifest, self.lineup.snapshot())
        self.lineup.narrow(manifest.key_fields)
        self.newest, self._curve = manifest, Curve(self.lineup.learners)

    @property
    def _unpublished(self) -> int:
        return self.examples - (self.newest.examples if self.newest else self.clickless)

    @property
    def _gap(self) -> int:
        """Examples between versions. It widens as they pile up, since each then changes less."""
        return max(self._config.publish_examples, (self.examples - self._unpublished) // 5)

    def _submit(self) -> None:
        """Ends the batch, which is learned unless the click rate says otherwise."""
        if not self._pages:
            return
        self._held.append(self._pages)
        labels = b"".join([page.labels for page in self._pages])
        self._pages, self._size, rate = [], 0, self.click_rate
        before = rate.alarm
        advice = rate.see(len(labels), labels.count(1), self._config.click_rate_change)
        if advice == "learn":
            self._learn_held()
        elif advice == "drop":
            self._drop_held()
        metrics.alarm(rate.alarm)
        if rate.alarm and not before:
            _log.warning(
                "the click rate had a %s from %.2f%%: learning has stopped until it is back; if "
                "the change is real, restart with `clickloop train --accept-click-rate`",
                *(rate.alarm, 100 * rate.usual),
            )
        elif before and not rate.alarm:
            _log.info("the click rate is back, and learning goes on")

    def _drop_held(self) -> None:
        examples = sum(len(page.labels) for pages in self._held for page in pages)
        self.dropped += examples
        metrics.SKIPPED.inc(examples)
        self._held = []

    def _learn_held(self) -> None:
        for pages in self._held:
            scores = self.lineup.learn(pages, self.examples, self.on_scores is not None)
            self._collect()  # the last step's scores, while a GPU is busy with this one
            size = sum(len(page.labels) for page in pages)
            self._in_flight = pages, size, scores
            self.examples += size
        self._held = []

    def _collect(self) -> None:
        if self._in_flight is None:
            return
        (pages, size, scores), self._in_flight = self._in_flight, None
        logits = scores.logits()
        require(
            bool(np.isfinite(logits).all()),
            "training diverged, and nothing since the last version was kept: "
            "lower the rates in [train]",
        )
        self._curve.add(logits, scores.labels, size)
        self.lineup.level.add(scores.batch, logits)
        metrics.learned(size, pages[-1].time)
        if self.on_scores:
            self.on_scores(pages, logits if scores.of_all is None else scores.of_all)
        if self._curve.unplotted >= self._gap // _POINTS:
            self._plot()

    def _plot(self) -> None:
        self._curve.plot(self.examples, self.position.last[0])
        for name, learner in self.lineup.learners.items():
            if refused := int(learner.refused):
                learner.refused.zero_()
                metrics.REFUSED.labels(name).inc(refused)
                _log.warning("%s: %d exploding updates were not applied", name, refused)

    def _meet_fields(self, fields: str) -> None:
        self._pages_fields = fields
        if missing := set(self._fields.context + self._fields.ad) - set(fields.split("\n")):
            _log.warning(
                "these pages were joined without %s, which count as absent", ", ".join(missing)
            )
