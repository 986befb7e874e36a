"""Importance sampling, which needs no click model, but only a log whose pages were randomised.

An ad's `propensity` is the chance that it had of standing in its slot. Its weight is the chance
under the policy in question, over that. The clipped interval is from Bottou et al., "Counterfactual
Reasoning and Learning Systems", JMLR 2013.
"""

from typing import NamedTuple

import numpy as np

from clickloop.verdict import Delta
from serving.auction import Floats, Ints
from simulator.estimates import CLUSTERS, T_95

_CLIPPED = 5  # of the largest weights are left out


class Logged(NamedTuple):
    """For each showing that the policy could have made too."""

    weights: Floats
    rewards: Floats
    predicted: Floats  # by any model of the reward
    clusters: Ints


class Target(NamedTuple):
    """For each cluster of users, under the policy."""

    requests: Floats
    ads: Floats
    predicted: Floats
    most_reward: float  # of one ad


def estimate(logged: Logged, target: Target) -> dict[str, Delta]:
    """The reward for each request, with 95% intervals, by four methods."""
    weights, rewards, predicted, clusters = logged

    def summed(values: Floats) -> Floats:
        return np.asarray(np.bincount(clusters, values, CLUSTERS), np.float64)

    def per_request(sums: Floats) -> Delta:
        return _ratio(sums, target.requests)

    weighted, ads = summed(weights * rewards), per_request(target.ads).value
    normalised = _ratio(weighted, summed(weights))
    largest = np.sort(weights)[-_CLIPPED - 1 :]
    kept = np.where(weights <= largest[:1].sum(), weights, 0)  # ties with the next largest stay
    seen, unexplored = per_request(summed(kept * rewards)), per_request(target.ads - summed(kept))
    return {
        "ips": per_request(weighted),
        "self_normalised": Delta(
            ads * normalised.value, ads * normalised.low, ads * normalised.high
        ),
        "doubly_robust": per_request(target.predicted + summed(weights * (rewards - predicted))),
        "clipped": Delta(seen.value, seen.low, seen.high + target.most_reward * unexplored.high),
    }


def effective_showings(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def _ratio(above: Floats, below: Floats) -> Delta:
    """Of two sums over clusters, which is never negative."""
    total = below.sum() or 1
    ratio = float(above.sum() / total)
    margin = float(T_95 * np.linalg.norm(above - ratio * below) / total)
    return Delta(ratio, max(0.0, ratio - margin), max(0.0, ratio + margin))
