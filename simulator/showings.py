"""The logged showings, with both sides' scores: what the judge learns, and log loss is taken on."""

from typing import NamedTuple

import numpy as np

from serving.auction import Floats, Ints
from simulator.contenders import Contender
from simulator.estimates import CLUSTERS
from simulator.judge import Facts, logits
from simulator.logbook import Logbook
from simulator.sheet import Sheet
from trainer.logits import probabilities

_MOST = 1_500_000  # past which a sample is taken

Sides = tuple[Contender, Contender]


def judge_depth(logbook: Logbook, sheet: Sheet, sides: Sides) -> int:
    """How many of a page's top ads the scores of those below depend on."""
    varies = any(side.reads_ads_above(sheet.log) for side in sides)
    return min(logbook.config.passes, logbook.config.slots) - 1 if varies else 0


def facts_of(logbook: Logbook, sheet: Sheet, sides: Sides) -> Facts:
    """For each row."""
    log, own = sheet.log, sheet.candidates
    baseline, challenger = (logits(sheet.pctrs(side)) for side in sides)
    logged = logits(log.pctrs[0])[own] - baseline[own]
    ratios = sheet.user_ratios[log.requests.bids.requests()[own]]
    bids, showings = log.requests.bids.bids[own], logbook.showings(log)[own].astype(float)
    return Facts(baseline, challenger, logged, bids, showings, ratios)


class Showings(NamedTuple):
    facts: Facts
    slots: Ints
    labels: Ints
    clusters: Ints

    @classmethod
    def of(cls, logbook: Logbook, sides: Sides) -> "Showings":
        parts, random = [np.empty((9, 0))], np.random.default_rng(0)
        for sheet in logbook.sheets:
            log = sheet.log
            rows = sheet.page_rows(log.shown, judge_depth(logbook, sheet, sides))
            users = log.users[log.requests.bids.requests()[log.shown]]
            facts = [column[rows] for column in facts_of(logbook, sheet, sides)]
            part = np.array([*facts, log.slots[log.shown], log.labels[log.shown], users % CLUSTERS])
            kept = random.random(len(rows)) * logbook.shown < _MOST
            parts.append(part[:, kept & np.isfinite(part[0] + part[1])])
        columns = np.hstack(parts)
        return cls(Facts(*columns[:6]), *columns[6:].astype(np.int64))

    def losses(self, sides: Sides) -> Floats:
        """Summed by cluster: [2, clusters]."""
        losses = []
        for side, scores in zip(sides, self.facts[:2], strict=True):
            effects = side.position_effects(np.arange(256))
            own = scores + (self._best_effects(scores) if effects is None else effects)[self.slots]
            losses.append(
                np.bincount(self.clusters, np.logaddexp(0, own) - self.labels * own, CLUSTERS)
            )
        return np.array(losses)

    def _best_effects(self, scores: Floats) -> Floats:
        """For scores that say nothing of slots: Newton's method, with a standard normal prior."""
        effects = np.zeros(256)
        for _ in range(20):
            rates = probabilities(scores + effects[self.slots])
            slope = np.bincount(self.slots, self.labels - rates, 256) - effects
            step = slope / (np.bincount(self.slots, rates * (1 - rates), 256) + 1)
            effects += step.clip(-1, 1)
            if np.abs(step).max() < 1e-3:
                break
        return effects
