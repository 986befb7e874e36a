"""The training loop: pages in, versions out. It neither knows nor cares where pages come from."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.records import Page
from trainer import metrics
from trainer.accuracy import Scorecard
from trainer.batch import Collator, Ints
from trainer.blueprint import Blueprint
from trainer.learner import Learner
from trainer.manifest import Cursor, Manifest, Point, Position
from trainer.registry import DamagedVersion, Registry
from trainer.steps import Logits, choose_device, steps_on

_POINTS = 5  # of the learning curve, from one version to the next

_log = logging.getLogger("clickloop")

OnScores = Callable[[Sequence[Page], NDArray[np.float32]], None]
"""Is given pages, and the logits [models, examples] that they got before they were learned."""


class Training:
    """Resumes from the registry's newest sound version."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config.train
        self._registry = registry
        self._blueprint = Blueprint.of(config)
        self._collate = Collator(self._blueprint.fields, self._blueprint.contextual)
        torch.set_num_threads(config.train.threads)
        torch.set_flush_denormal(True)
        self.device = choose_device(config.train)
        self.learners: dict[str, Learner] = {
            name: Learner(name, self._blueprint, config.train, self.device)
            for name in config.train.models
        }
        self._step = steps_on(self.device, list(self.learners.values()))
        self.on_scores: OnScores | None = None
        self.on_version: Callable[[Manifest], None] | None = None

        self.newest = self._resume()
        self.position = _copy(self.newest.position) if self.newest else Position()
        self.examples = self.newest.examples if self.newest else 0
        self.clickless = 0  # examples before the first click, which alone make no version
        self.skipped = 0  # examples that earlier sources had covered
        self._pages: list[Page] = []
        self._size = 0
        self._in_flight: tuple[list[Page], Ints, Logits] | None = None
        self._fields = str(self._blueprint.fields)
        self._since_point, self._since_version = self._scorecards(), self._scorecards()
        self._curve: list[Point] = []
        self._published = time.monotonic()

    def read_from(self, source: str) -> None:
        """Says where pages will come from. In a new source, what is not newer has been learned."""
        if source != self.position.source:
            self.position = Position(source, {}, self.position.last, self.position.last)

    def read_timeless(self, sources: Sequence[str]) -> None:
        """For logs with no times. Each source is the one before it, with another file added."""
        cursors = self.position.cursors if self.position.source in sources else {}
        self.position = Position(sources[-1], cursors)

    def add(self, page: Page, partition: int, cursor: Cursor) -> None:
        """Takes the next page, which `cursor` marks the place of."""
        if self._size + len(page.labels) > self._config.batch or len(self._pages) >= 4096:
            self._learn()
            self.publish_if_due()
        position, key = self.position, (page.time, page.request_id)
        position.cursors[partition] = cursor
        if key <= position.floor:
            self.skipped += len(page.labels)
        elif page.labelled and page.labels:
            if page.fields != self._fields:
                self._meet_fields(page.fields)
            position.last = max(position.last, key)
            self._pages.append(page)
            self._size += len(page.labels)

    def publish_if_due(self) -> None:
        waited = (time.monotonic() - self._published) * 1000
        if self._unpublished >= self._gap or waited >= self._config.publish_interval:
            self.publish()

    def publish(self) -> None:
        """Learns what is waiting and, if anything is new, makes a version."""
        self._learn()
        self._collect()
        self._published = time.monotonic()
        if not self._unpublished:
            return
        self._plot()
        if not self.newest and not any(a.clicks for p in self._curve for a in p.accuracy.values()):
            self.clickless = self.examples
            _log.warning("none of %s examples was clicked: no version yet", f"{self.examples:,}")
            return
        manifest = Manifest(
            format=1,
            version=max(self._registry.versions(), default=0) + 1,
            parent=self.newest.version if self.newest else None,
            published=time.time_ns() // 10**6,
            blueprint=self._blueprint,
            checksums={},
            position=_copy(self.position),
            examples=self.examples,
            accuracy={name: card.accuracy() for name, card in self._since_version.items()},
            curve=self._curve,
        )
        self._registry.publish(manifest, self._weights())
        self._registry.prune(self._config.keep)
        self.newest, self._since_version, self._curve = manifest, self._scorecards(), []
        metrics.published(manifest, time.monotonic() - self._published)
        aucs = (f"{m} {a.auc:.4f}" for m, a in manifest.accuracy.items() if a.auc is not None)
        _log.info(
            "version %d: %s examples; AUC %s",
            *(manifest.version, f"{self.examples:,}", ", ".join(aucs) or "needs clicks"),
        )
        if self.on_version:
            self.on_version(manifest)

    @property
    def _unpublished(self) -> int:
        return self.examples - (self.newest.examples if self.newest else self.clickless)

    @property
    def _gap(self) -> int:
        """Examples between versions. It widens as they pile up, since each then changes less."""
        return max(self._config.publish_examples, (self.examples - self._unpublished) // 5)

    def _learn(self) -> None:
        if self._pages:
            batch = self._collate(self._pages)
            step = (self._pages, batch.labels, self._step(batch))
            self._collect()  # the last step's scores, while a GPU is busy with this one
            self._in_flight = step
            self.examples += self._size
            self._pages, self._size = [], 0

    def _collect(self) -> None:
        if self._in_flight is None:
            return
        (pages, labels, wait), self._in_flight = self._in_flight, None
        logits = wait()
        if not np.isfinite(logits).all():
            raise ClickloopError(
                "training diverged, and nothing since the last version was kept: "
                "lower the rates in [train]"
            )
        for card, scores in zip(self._since_point.values(), logits, strict=True):
            card.add(scores, labels)
        metrics.learned(len(labels), pages[-1].time)
        if self.on_scores:
            self.on_scores(pages, logits)
        if next(iter(self._since_point.values())).examples >= self._gap // _POINTS:
            self._plot()

    def _plot(self) -> None:
        cards, self._since_point = self._since_point, self._scorecards()
        if next(iter(cards.values())).examples:
            accuracy = {name: card.accuracy() for name, card in cards.items()}
            self._curve.append(Point(self.examples, self.position.last[0], accuracy))
            metrics.measured(accuracy)
            for name, card in cards.items():
                self._since_version[name].merge(card)

    def _scorecards(self) -> dict[str, Scorecard]:
        return {name: Scorecard() for name in self.learners}

    def _weights(self) -> Iterator[tuple[str, bytes]]:
        for name, learner in self.learners.items():
            yield name, safetensors.torch.save(learner.tensors())

    def _meet_fields(self, fields: str) -> None:
        self._fields = fields
        ours = self._blueprint.fields
        if missing := set(ours.context + ours.ad) - set(fields.split("\n")):
            _log.warning(
                "these pages were joined without %s, which count as absent", ", ".join(missing)
            )

    def _resume(self) -> Manifest | None:
        versions = self._registry.versions()
        for version in reversed(versions):
            try:
                manifest = self._registry.manifest(version)
                shared = self.learners.keys() & manifest.checksums.keys()
                weights = {name: self._registry.weights(manifest, name) for name in shared}
            except DamagedVersion as error:
                _log.warning("passing over version %d: %s", version, error)
                continue
            self._load(manifest, weights)
            return manifest
        if versions:
            raise ClickloopError(f"every version in {self._registry.url} is damaged: move it away")
        return None

    def _load(self, manifest: Manifest, weights: dict[str, bytes]) -> None:
        old, new = manifest.blueprint, self._blueprint
        tables = ("embedding", "rows", "codewords", "hashes")
        if changed := [k for k in tables if getattr(old.sizes, k) != getattr(new.sizes, k)]:
            raise ClickloopError(
                f"version {manifest.version} has model.{changed[0]} = "
                f"{getattr(old.sizes, changed[0])}: set it back, or use another registry"
            )
        same = (old.fields, old.sizes) == (new.fields, new.sizes)
        for name, data in weights.items():
            load = self.learners[name].load if same else self.learners[name].model.load_tables
            load(safetensors.torch.load(data))
        how = "" if same else "; the features or layers differ, so only the embeddings are kept"
        _log.info("resuming from version %d%s", manifest.version, how)


def _copy(position: Position) -> Position:
    return msgspec.structs.replace(position, cursors=dict(position.cursors))
