"""What can rank the candidates in a replay: a version's model, or scores that are in the log."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from serving.auction import Floats, Ints
from simulator.auction_log import AuctionLog
from simulator.memo import Memo, recall
from trainer.derived import Counters
from trainer.logits import probabilities
from trainer.manifest import COUNTERS, Manifest
from trainer.registry import Registry

if TYPE_CHECKING:
    from simulator.scorer import ModelScorer


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def reads_ads_above(self, log: AuctionLog) -> bool: ...

    def pctrs(self, log: AuctionLog, chosen: Ints, above: Ints, placed: int) -> Floats:
        """Of some candidates, beneath the `placed` ads that each of their requests has `above`."""

    def position_effects(self, slots: Ints) -> Floats | None:
        """On the logit, if it has any of its own."""


@dataclass
class Logged:
    """A pass's scores stand in for those beneath any other winners, which no one logged."""

    name: str = "logged scores"

    def reads_ads_above(self, log: AuctionLog) -> bool:
        return len(log.pctrs) > 1

    def pctrs(self, log: AuctionLog, chosen: Ints, above: Ints, placed: int) -> Floats:
        return np.asarray(log.pctrs[min(placed, len(log.pctrs) - 1), chosen])

    def position_effects(self, slots: Ints) -> None:
        return None


@dataclass
class Shadow(Logged):
    name: str = "shadow"

    def reads_ads_above(self, log: AuctionLog) -> bool:
        return False

    def pctrs(self, log: AuctionLog, chosen: Ints, above: Ints, placed: int) -> Floats:
        return log.shadow_pctrs[chosen]


@dataclass
class Average(Shadow):
    """For a log with no scores."""

    name: str = "average click rate"
    rate: float = 0.0

    def pctrs(self, log: AuctionLog, chosen: Ints, above: Ints, placed: int) -> Floats:
        return np.full(len(chosen), self.rate)


@dataclass
class Version:
    name: str
    scorer: "ModelScorer"
    memo: Memo | None = None  # only where consumers share the scoring

    @classmethod
    def load(cls, registry: Registry, manifest: Manifest, name: str) -> "Version":
        # Only now, since PyTorch takes seconds to load and logged scores need none of it.
        from simulator.scorer import ModelScorer
        from trainer.models import load

        return cls(name, ModelScorer(load(registry, manifest, name.partition("/")[0])))

    def reads_ads_above(self, log: AuctionLog) -> bool:
        return self.scorer.reads_ads_above

    def pctrs(self, log: AuctionLog, chosen: Ints, above: Ints, placed: int) -> Floats:
        if self.memo is None:
            return self._score(log, chosen, above)
        return recall(self.memo, log, chosen, above, partial(self._score, log))

    def _score(self, log: AuctionLog, chosen: Ints, above: Ints) -> Floats:
        logits = self.scorer.logits(log.requests, chosen, above)
        return np.where(np.isfinite(logits), probabilities(np.nan_to_num(logits)), np.nan)

    def position_effects(self, slots: Ints) -> Floats:
        return self.scorer.position_effects(slots)


def newest_counters(registry: Registry, manifests: list[Manifest], lag: int) -> Counters | None:
    """Every model reads the same counters, as it would when served."""
    having = [manifest for manifest in manifests if COUNTERS in manifest.checksums]
    if not having:
        return None
    newest = max(having, key=lambda manifest: manifest.position.last)
    return Counters.read(registry.file(newest, COUNTERS), lag)
