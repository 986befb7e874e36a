"""Genie's click model: Bayesian probit regression, learned by one pass of message passing.

Bayir et al., "Genie: An Open Box Counterfactual Policy Estimator for Optimizing Sponsored Search
Marketplace", WSDM 2019. Each weight is an independent Gaussian. With features of 0 and 1 these are
the paper's updates; other values enter the variance squared.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from serving.auction import Floats, Ints

_BETA = 1.0  # the noise's standard deviation


class Probit(NamedTuple):
    means: Floats
    variances: Floats

    @classmethod
    def fit(cls, features: Floats, labels: Ints) -> "Probit":
        """From a standard normal prior."""
        model = cls(np.zeros(features.shape[1]), np.ones(features.shape[1]))
        _learn(features, labels, *model)
        return model

    def predict(self, features: Floats) -> Floats:
        clicks: Floats = _predict(features, *self)
        return clicks


def probit_rates(features: Floats, kinds: Ints, labels: Ints) -> Callable[[Floats], Floats]:
    """A judge on the slot and some features, turned so that they are uncorrelated in the log.

    The probit takes its weights to be independent, and is slow to learn those that are not.
    """
    width, count = features.shape[1], int(kinds.max()) + 1

    def raw(rows: Floats, kinds: Ints) -> Floats:
        return np.column_stack([rows[:, :width], kinds[:, None] >= np.arange(1, count)])

    logged = raw(features, kinds)
    centre = logged.mean(0)
    variances, axes = np.linalg.eigh(np.cov(logged, rowvar=False, bias=True))
    turn = axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9])

    def turned(rows: Floats) -> Floats:
        return np.column_stack([np.ones(len(rows)), (rows - centre) @ turn])

    model = Probit.fit(turned(logged), labels)
    return lambda rows: np.column_stack(
        [model.predict(turned(raw(rows, np.full(len(rows), kind)))) for kind in range(count)]
    )


@numba.njit(inline="always")
def _belief(row: Floats, means: Floats, variances: Floats) -> tuple[float, float]:
    """The mean and the standard deviation of a row's noisy score."""
    mean, variance = 0.0, _BETA**2
    for j in range(len(row)):
        mean += row[j] * means[j]
        variance += row[j] ** 2 * variances[j]
    return mean, math.sqrt(variance)


@numba.njit(inline="always")
def _cdf(t: float) -> float:
    return 0.5 * math.erfc(-t / math.sqrt(2))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _learn(features: Floats, labels: Ints, means: Floats, variances: Floats) -> None:
    for n in range(len(labels)):
        row, sign = features[n], 2 * labels[n] - 1
        mean, spread = _belief(row, means, variances)
        t = max(sign * mean / spread, -20.0)  # further out, the tail's ratio is 0 / 0
        v = math.exp(-t * t / 2) / math.sqrt(2 * math.pi) / _cdf(t)
        w = v * (v + t)
        for j in range(len(row)):
            share = row[j] * variances[j] / spread
            means[j] += sign * share * v
            variances[j] *= 1 - share * row[j] / spread * w


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _predict(features: Floats, means: Floats, variances: Floats) -> Floats:
    clicks = np.empty(len(features))
    for n in range(len(features)):
        mean, spread = _belief(features[n], means, variances)
        clicks[n] = _cdf(mean / spread)
    return clicks
