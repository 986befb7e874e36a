"""Every model in `train.models`, learning the same pages side by side."""

import logging
from collections.abc import Buffer, Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from clickloop.config import Config
from clickloop.errors import require
from clickloop.records import Page, encode
from trainer.batch import Batch, Collator, Ints
from trainer.blueprint import Blueprint
from trainer.derived import Counters
from trainer.distributed.exchange import SharedSteps
from trainer.distributed.ranks import ALONE, Ranks
from trainer.distributed.shares import Outline, Share
from trainer.key_fields import Census, choose_key_fields, wants_key_fields
from trainer.learner import Learner
from trainer.level import Learned, Level
from trainer.manifest import COUNTERS, SAMPLE, Files, Manifest, weights_file
from trainer.models import check_backbone
from trainer.sample import Sampler
from trainer.steps import Logits, choose_device, steps_on
from trainer.tensor_file import tensor_file

_log = logging.getLogger("clickloop")


class Scores(NamedTuple):
    logits: Logits  # of the examples that a step learned, on any rank
    labels: Ints
    batch: Learned
    of_all: NDArray[np.float32] | None  # the logits with no non-click left out, if asked for


class Lineup:
    def __init__(self, config: Config, ranks: Ranks = ALONE) -> None:
        self._config = config.train
        self._ranks = ranks
        torch.set_num_threads(config.train.threads)
        torch.set_flush_denormal(True)
        self.device = choose_device(config.train)
        for name in config.models:
            check_backbone(config.model_named(name).backbone)
        blueprints = {name: Blueprint.of(config, name) for name in config.train.models}
        ranks.require_same(repr((blueprints, config.join, self.device)), "models, joins or devices")
        ranks.require_same(repr(replace(config.train, threads=1)), "settings in [train]")
        self.learners = {name: self._learner(own) for name, own in blueprints.items()}
        self._shared = blueprints[config.train.models[0]]  # all read the same batches
        self._collate = Collator(self._shared)
        self._lag = config.join.window
        self._counters = Counters(self._lag) if self._shared.derived else None
        self.level = Level(config.train.negatives)
        self._sampler, self._census = Sampler(), Census(ranks)
        self._line_up()

    def _learner(self, blueprint: Blueprint) -> Learner:
        return Learner(blueprint, self._config, self.device)

    def _line_up(self) -> None:
        learners = list(self.learners.values())
        self._step: Callable[[Batch, Share], Logits]
        if self._ranks.size > 1:
            self._step = SharedSteps(learners, self.device, self._ranks)
        else:
            step = steps_on(self.device, learners)
            self._step = lambda batch, _: step(batch)
        self._choosing = [n for n, own in self.learners.items() if wants_key_fields(own.model)]

    @property
    def blueprints(self) -> dict[str, Blueprint]:
        return {name: learner.model.blueprint for name, learner in self.learners.items()}

    def learn(self, pages: Sequence[Page], learned: int, score_all: bool = False) -> Scores:
        """`learned` counts the examples before these, and seeds the sampling of non-clicks."""
        share = Share.of(pages)
        derived = self._counters.derive(pages) if self._counters else None
        own = _own(pages, derived, share)
        batch, kept, of_all = self._collate(*own), np.ones_like(share.own), None
        self._sampler.add(*own, len(share.own))
        if self._choosing:
            self._census.add(batch, len(share.own))
        if self._config.negatives < 1:
            of_all = self._score_in_place(batch, share) if score_all else None
            draws = np.random.default_rng([abs(self._config.seed), learned]).random(len(share.own))
            kept = (share.labels == 1) | (draws < self._config.negatives)
            kept[(draws + share.labels).argmin()] = True  # one at least, to stand for the rest
            batch = batch.select(kept[share.own], len(self._shared.target_fields))
            share = Share(share.labels[kept], share.own[kept])
        return Scores(self._step(batch, share), share.labels, Learned(pages, derived, kept), of_all)

    @torch.no_grad()
    def score(self, batch: Batch) -> NDArray[np.float32]:
        if not batch.targets.size:
            return np.empty((len(self.learners), 0), np.float32)
        batch = self._on_device(batch)
        logits = [learner.model.click_logits(batch) for learner in self.learners.values()]
        return torch.stack(logits).cpu().numpy()

    def _score_in_place(self, batch: Batch, share: Share) -> NDArray[np.float32]:
        """Every rank's part of a batch, in the order of its pages."""
        logits = np.zeros((len(self.learners), len(share.own)), np.float32)
        logits[:, share.own] = self.score(batch)
        return self._ranks.sum(torch.from_numpy(logits)).numpy()

    def _score_by_rank(self, learned: Learned) -> NDArray[np.float32]:
        share = Share.of(learned.pages)
        batch = self._collate(*_own(learned.pages, learned.derived, share))
        batch = batch.select(learned.kept[share.own], len(self._shared.target_fields))
        parts = self._ranks.gather(self.score(batch).tobytes(), bytes)
        return np.hstack(
            [np.frombuffer(part, np.float32).reshape(len(self.learners), -1) for part in parts]
        )

    def _on_device(self, batch: Batch) -> Batch:
        return batch.map(lambda array: torch.from_numpy(array).to(self.device))

    def snapshot(self) -> Files:
        """Copies all that a version holds. Every rank takes part, but only the first gets it."""
        files: dict[str, list[Buffer]] = {SAMPLE: [encode(self._sampler.sample(self._ranks))]}
        shifts = self.level.shifts(self._score_by_rank)
        self.level = Level(self._config.negatives)
        if not self._ranks.first:
            return {}
        for (name, learner), shift in zip(self.learners.items(), shifts, strict=True):
            tensors = learner.tensors() | {"dense/level": torch.tensor(shift, dtype=torch.float32)}
            files[weights_file(name)] = tensor_file(tensors)
        if self._counters:
            files[COUNTERS] = tensor_file(self._counters.arrays())
        return files

    def key_fields(self) -> dict[str, tuple[int, ...]]:
        """For the models that have yet to be narrowed to theirs."""
        if not self._choosing or self._census.examples < self._config.publish_examples // 2:
            return {}
        batch = self._on_device(self._sampler.sample(self._ranks).batch(self._shared))
        models = {name: self.learners[name].model for name in self._choosing}
        chosen = {name: choose_key_fields(m, self._census, batch) for name, m in models.items()}
        return self._ranks.from_first(lambda: chosen, dict[str, tuple[int, ...]])

    def narrow(self, key_fields: Mapping[str, tuple[int, ...]]) -> None:
        for name, places in key_fields.items():
            old = self.learners[name]
            self.learners[name] = self._learner(replace(old.model.blueprint, key_fields=places))
            self.learners[name].load(old.tensors())
            fields = [old.model.blueprint.all_fields[place].partition(":")[0] for place in places]
            _log.info("%s's key fields are %s", name, ", ".join(fields))
        if key_fields:
            self._census = Census(self._ranks)
            self._line_up()

    def load(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        """A model whose fields or layers have changed starts a new line from its old tables."""
        key_fields = {}
        for name in self.learners.keys() - manifest.blueprints.keys():
            _log.warning("version %d has no %s, which starts untrained", manifest.version, name)
        for name in self.learners.keys() & manifest.blueprints.keys():
            learner, old = self.learners[name], manifest.blueprints[name]
            new = learner.model.blueprint
            crossed = old.model.orders and new.model.orders
            for key in ("embedding", "rows", "codewords", "hashes")[: 4 if crossed else 2]:
                require(
                    getattr(old.model, key) == getattr(new.model, key),
                    f"{name}/{manifest.version} has model.{key} = {getattr(old.model, key)}: set "
                    "it back, give the model another name, or use another registry",
                )
            tensors = safetensors.torch.load(files[weights_file(name)])
            if not new.continues(old):
                _log.info("%s's features or layers differ: only its embeddings are kept", name)
                learner.model.load_tables(tensors)
                continue
            learner.load(tensors)
            if places := old.key_fields or manifest.key_fields.get(name):
                key_fields[name] = places
        self.narrow(key_fields)
        if self._counters and COUNTERS in files:
            self._counters = Counters.read(files[COUNTERS], self._lag)


def _own(
    pages: Sequence[Page], derived: Ints | None, share: Share
) -> tuple[list[Page], Ints | None]:
    """This rank's pages, and their examples' derived ids."""
    own = [page for page in pages if type(page) is not Outline]
    return own, derived if derived is None or len(own) == len(pages) else derived[share.own]
