"""Click probabilities for pages that nobody saw.

No model can be trusted to judge its own choices. So a click model learns from the logged clicks how
far to believe the baseline's scores, and how far the challenger's departures from them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from serving.auction import Floats, Ints
from simulator.probit import probit_rates
from simulator.trees import tree_rates
from trainer.logits import probabilities

SLOT_SHOWINGS = 30  # that a slot needs in the log to have an effect of its own
_MOST_KINDS = 10  # of slot
_LOGIT_RANGE = 14.0
_PRODUCTS, _SLOPES = 0.03, 0.05  # the prior's spread, for products and for each slot's own slope
_GAPS = 0.3  # and for the gaps, in logits
_LEAST_SPREADS = (0.3, 0.3, 0.3, 0.1, 0.1, 0.1)  # of the first features

Rates = Callable[[Floats], Floats]
"""From rows' features, their click rates in each kind of slot."""


class Facts(NamedTuple):
    """What is known of each row before anyone clicks."""

    baseline: Floats  # logits, as is the next
    challenger: Floats
    logged_gap: Floats  # of the logged score's logit over the baseline's, in the first pass
    bids: Floats
    showings: Floats  # of its ad, in the whole log
    user_ratios: Floats


def logits(pctrs: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(pctrs / (1 - pctrs)).clip(-_LOGIT_RANGE, _LOGIT_RANGE)


def slot_kinds(showings: Ints) -> Ints:
    """Numbers the slots. One that the log lacks is like the one above, and deep ones are pooled."""
    own = np.flatnonzero(showings >= min(SLOT_SHOWINGS, showings.max()))
    if len(own) > _MOST_KINDS:
        own = own[np.unique(np.geomspace(1, len(own), _MOST_KINDS + 2).round().astype(int) - 1)]
    return (np.searchsorted(own, np.arange(len(showings)), "right") - 1).clip(0)


class Judge:
    """The stacked model is a logistic regression on `features`, the slot, and their first by slot.

    It is always fitted, since its `covariance` stands for the error of any click model.
    """

    def __init__(self, name: str, facts: Facts, kinds: Ints, labels: Ints, clusters: Ints) -> None:
        """Each logged showing has its `facts`, its kind of slot, and its user's cluster."""
        raw = _first_order(facts)
        # A feature that barely varies in the log must not be blown up: it may vary more elsewhere.
        self._centre, self._scale = raw.mean(0), raw.std(0).clip(_LEAST_SPREADS)
        self._low, self._high = np.quantile((raw - self._centre) / self._scale, [0.002, 0.998], 0)
        self._count = int(kinds.max()) + 1
        features = self.features(facts)
        self._fit(features, kinds, labels, clusters)
        self.rates: Rates = self._stacked
        if name == "probit":
            self.rates = probit_rates(features[:, :2], kinds, labels)
        elif name == "trees":
            self.rates = tree_rates(features[:, : raw.shape[1]], kinds, labels)

    def features(self, facts: Facts) -> Floats:
        """Products stop growing where the log ends, so that they are never extrapolated."""
        first = (_first_order(facts) - self._centre) / self._scale
        score, gap, logged, bid, rarity, _ = first.clip(self._low, self._high).T
        products = [score * rarity, gap * rarity, score**2, gap**2, score * gap]
        products += [gap * logged, score * logged, score * bid, gap * bid]
        return np.column_stack([first, *products])

    def _design(self, features: Floats, kinds: Ints) -> Floats:
        slots = np.eye(self._count)[kinds]
        return np.hstack([features, slots, slots * features[:, :1]])

    def _fit(self, features: Floats, kinds: Ints, labels: Ints, clusters: Ints) -> None:
        """Newton's method, under a normal prior that expects little of the products."""
        width, count = features.shape[1], self._count
        spreads = np.repeat([1.0, 0.3, _PRODUCTS, 3.0, _SLOPES], [2, 4, width - 6, count, count])
        # A gap is believed by between none and all of it, even if only a few showings have one.
        spreads[1:3] = _GAPS * self._scale[1:3]
        prior = np.zeros(len(spreads))
        prior[width : width + count] = np.log(
            (labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5)
        )
        weights, parts = prior.copy(), [slice(k, k + 2**15) for k in range(0, len(labels), 2**15)]
        for _ in range(30):
            curvature, slope = np.diag(spreads**-2), (prior - weights) / spreads**2
            for part in parts:
                design = self._design(features[part], kinds[part])
                rates = probabilities(design @ weights)
                slope += (labels[part] - rates) @ design
                design *= np.sqrt(rates * (1 - rates))[:, None]
                curvature += design.T @ design
            step = np.linalg.solve(curvature, slope)
            weights += step / max(1, np.abs(step).max())
            if step @ slope < 1:  # within a standard error, so the next step would be nothing
                break
        self._weights, inverse = weights, np.linalg.inv(curvature)
        by_cluster = np.zeros((clusters.max() + 1, len(weights)))
        for part in parts:
            design = self._design(features[part], kinds[part])
            design *= (labels[part] - probabilities(design @ weights))[:, None]
            for d, column in enumerate(design.T):
                by_cluster[:, d] += np.bincount(clusters[part], column, len(by_cluster))
        # Users' clicks go together, which the sandwich allows for. The prior's doubt is added.
        self.covariance: Floats = (
            inverse @ (by_cluster.T @ by_cluster + np.diag(spreads**-2)) @ inverse
        )

    def _stacked(self, features: Floats) -> Floats:
        own, shifts, slopes = np.split(self._weights, [features.shape[1], -self._count])
        odds = np.exp(((features @ own)[:, None] + shifts + features[:, :1] * slopes).clip(max=30))
        return np.asarray(odds / (1 + odds))


def _first_order(facts: Facts) -> Floats:
    """The log's own scores and the bid are in, since they chose which ads were seen."""
    logged = np.nan_to_num(facts.logged_gap)
    gap, rarity = facts.challenger - facts.baseline, (1 + facts.showings) ** -0.5
    bids = np.log(np.nan_to_num(facts.bids).clip(1e-4))
    return np.column_stack([facts.baseline, gap, logged, bids, rarity, facts.user_ratios])
