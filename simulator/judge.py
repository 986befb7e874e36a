"""Click probabilities for pages that nobody saw.

No model can be trusted to judge its own choices. So a click model learns from the logged clicks how
far to believe the baseline's scores, and how far the challenger's departures from them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from serving.auction import Floats, Ints
from simulator.probit import probit_rates
from simulator.traits import MOST
from simulator.trees import tree_rates
from trainer.logits import probabilities

SLOT_SHOWINGS = 30  # that a slot needs in the log to have an effect of its own
_MOST_KINDS = 10  # of slot
_LOGIT_RANGE = 14.0
_PRODUCTS, _SLOPES = 0.03, 0.05  # the prior's spread, for products and for each slot's own slope
_GAPS = (1.0, 0.3, 1.0, 0.3, 0.3, 0.3)  # and for the gaps, in logits
_RIVALRY = 0.3  # and for being like an ad above
_LEAST_SPREADS = (0.3,) * 7 + (0.1,) * 3  # of the first features
_ENDS = (0.002, 0.998)  # the quantiles past which the log says too little
_PART = 2**15  # showings that are worked on at once

Rates = Callable[[Floats], Floats]
"""From rows' features, their click rates in each kind of slot."""


class Facts(NamedTuple):
    """What is known of each row before anyone clicks."""

    baseline: Floats  # logits, as is the next
    challenger: Floats
    logged_gap: Floats  # of the logged score's logit over the baseline's, in the first pass
    mean_gap: Floats  # of the challenger over the baseline, on all its request's candidates
    baseline_shift: Floats  # of its logit by the ads above, as is the next
    challenger_shift: Floats
    bids: Floats
    support: Floats  # for its ad in the whole log: under 1, it was hardly ever shown
    user_ratios: Floats
    residuals: Floats


class Showings(NamedTuple):
    """Ads on the logged pages."""

    facts: Facts
    slots: Ints
    likenesses: Ints  # to the ads above, as `simulator.traits` has them
    labels: Ints
    clusters: Ints  # of their users


def logits(pctrs: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(pctrs / (1 - pctrs)).clip(-_LOGIT_RANGE, _LOGIT_RANGE)


def slot_kinds(showings: Ints) -> Ints:
    """Numbers the slots. One that the log lacks is like the one above, and deep ones are pooled."""
    own = np.flatnonzero(showings >= min(SLOT_SHOWINGS, int(showings.max())))
    if len(own) > _MOST_KINDS:
        own = own[np.unique(np.geomspace(1, len(own), _MOST_KINDS + 2).round().astype(int) - 1)]
    return (np.searchsorted(own, np.arange(len(showings)), "right") - 1).clip(0)


class Judge:
    """The stacked model is a logistic regression on `features`, the slot, their first by slot, and
    what an ad has in common with those above it.

    It is always fitted, since its `covariance` stands for the error of any click model.
    """

    def __init__(self, name: str, showings: Showings, kinds: Ints, traits: int) -> None:
        """`kinds` has each slot's, and ads have that many `traits`."""
        gaps = showings.facts.challenger - showings.facts.baseline
        self._gaps = np.quantile(gaps[_sample(len(gaps))], _ENDS)
        raw, own = _first_order(showings.facts, self._gaps), kinds[showings.slots]
        # A feature that barely varies in the log must not be blown up: it may vary more elsewhere.
        self._centre, self._scale = raw.mean(0), raw.std(0).clip(_LEAST_SPREADS)
        ends = np.quantile(raw[_sample(len(raw))], _ENDS, 0)
        self._low, self._high = (ends - self._centre) / self._scale
        self._count = int(own.max()) + 1
        self.kinds: Ints = kinds.clip(max=own.max())
        self.bits: Ints = np.append(np.arange(traits), MOST + np.arange(traits))  # of a likeness
        features = self.features(showings.facts)
        self._fit(features, showings)
        self.rates: Rates = self._stacked
        rivalry = self._weights[len(self._weights) - len(self.bits) :] * (name == "stacked")
        # For each likeness, what it does to the odds of a click.
        self.rivalry: Floats = np.exp(self._flags(np.arange(4**MOST if traits else 0)) @ rivalry)
        if name == "probit":
            self.rates = probit_rates(features[:, :2], own, showings.labels)
        elif name == "trees":
            self.rates = tree_rates(features[:, : raw.shape[1]], own, showings.labels)

    def features(self, facts: Facts) -> Floats:
        """Products stop growing where the log ends, so that they are never extrapolated."""
        first = (_first_order(facts, self._gaps) - self._centre) / self._scale
        score, gap, _, logged, *_, bid, _, _ = first.clip(self._low, self._high).T
        products = [score**2, gap**2, score * gap]
        products += [gap * logged, score * logged, score * bid, gap * bid]
        return np.vstack([first.T, *products]).T  # each feature lies in one piece

    def expected(self, showings: Showings) -> Floats:
        """The stacked model's logits."""
        return self._design(self.features(showings.facts), showings, slice(None)) @ self._weights

    def _flags(self, likenesses: Ints) -> Ints:
        return likenesses[:, None] >> self.bits & 1

    def _design(self, features: Floats, showings: Showings, part: slice | Ints) -> Floats:
        own, flags = features[part].T, self._flags(showings.likenesses[part]).T
        slots = self.kinds[showings.slots[part]] == np.arange(self._count)[:, None]
        return np.vstack([own, slots, slots * own[0], flags]).T

    def _fit(self, features: Floats, showings: Showings) -> None:
        """Newton's method, under a normal prior that expects little of the products."""
        width, count, first = features.shape[1], self._count, len(self._scale)
        labels, clusters = showings.labels, showings.clusters
        spreads = np.repeat(
            [1.0, 0.3, _PRODUCTS, 3.0, _SLOPES, _RIVALRY],
            [1, first - 1, width - first, count, count, len(self.bits)],
        )
        spreads[1:7] = _GAPS * self._scale[1:7]
        prior = np.zeros(len(spreads))
        prior[:2] = self._scale[:2] * (1, 0.5)  # with no clicks to go by, halfway between the two
        prior[width : width + count] = np.log(
            (labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5)
        )
        weights = prior.copy()
        parts = [slice(k, k + _PART) for k in range(0, len(labels), _PART)]
        # The first steps only have to come near, for which a sample will do.
        sample = _sample(len(labels))
        for own, worth in (([sample], len(labels) / len(sample)), (parts, 1)):
            for _ in range(30):
                curvature, slope = np.diag(spreads**-2), (prior - weights) / spreads**2
                for part in own:
                    design = self._design(features, showings, part)
                    rates = probabilities(design @ weights)
                    slope += worth * (labels[part] - rates) @ design
                    design *= np.sqrt(worth * rates * (1 - rates))[:, None]
                    curvature += design.T @ design
                step = np.linalg.solve(curvature, slope)
                weights += step / max(1, np.abs(step).max())
                if step @ slope < 1:  # within a standard error, so the next step would be nothing
                    break
        self._weights, inverse = weights, np.linalg.inv(curvature)
        by_cluster = np.zeros((clusters.max() + 1, len(weights)))
        for part in parts:
            design = self._design(features, showings, part)
            design *= (labels[part] - probabilities(design @ weights))[:, None]
            for d, column in enumerate(design.T):
                by_cluster[:, d] += np.bincount(clusters[part], column, len(by_cluster))
        # Users' clicks go together, which the sandwich allows for. The prior's doubt is added.
        self.covariance: Floats = (
            inverse @ (by_cluster.T @ by_cluster + np.diag(spreads**-2)) @ inverse
        )

    def _stacked(self, features: Floats) -> Floats:
        ends = features.shape[1] + self._count * np.arange(3)
        own, shifts, slopes, _ = np.split(self._weights, ends)
        logits = features @ own + shifts[:, None] + slopes[:, None] * features[:, 0]
        odds = np.exp(logits.clip(max=30))
        return np.ascontiguousarray((odds / (1 + odds)).T)


def _sample(count: int) -> Ints:
    return np.sort(np.random.default_rng(0).choice(count, min(_PART, count), replace=False))


def _first_order(facts: Facts, usual_gaps: Floats) -> Floats:
    """The log's own scores and the bid are in, since they chose which ads were seen.

    A gap is taken apart, since what is right for one part earns no trust for another: the part that
    the log has tried, the part that is larger or on ads that it hardly shows, what a request's
    candidates share, and what comes from the ads above.
    """
    gap = facts.challenger - facts.baseline
    tried = gap.clip(*usual_gaps) * (1 - 1 / (1 + facts.support**2))
    gaps = [tried, gap - tried, np.nan_to_num(facts.logged_gap), facts.mean_gap]
    gaps += map(np.nan_to_num, (facts.baseline_shift, facts.challenger_shift))
    bids = np.log(np.nan_to_num(facts.bids).clip(1e-4))
    return np.array([facts.baseline, *gaps, bids, facts.user_ratios, facts.residuals]).T
