"""Genie's click model: Bayesian probit regression, learned by one pass of message passing.

Bayir et al., "Genie: An Open Box Counterfactual Policy Estimator for Optimizing Sponsored Search
Marketplace", WSDM 2019. Each weight is an independent Gaussian. With features of 0 and 1 these are
the paper's updates; other values enter the variance squared.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from serving.auction import Floats, Ints

_BETA = 1.0  # the noise's standard deviation


class Probit(NamedTuple):
    means: Floats
    variances: Floats

    @classmethod
    def fit(cls, features: Floats, labels: Ints, repeats: Ints | None = None) -> "Probit":
        """From a standard normal prior. `repeats` says how many times each row is learned."""
        model = cls(np.zeros(features.shape[1]), np.ones(features.shape[1]))
        _learn(features, labels, np.ones_like(labels) if repeats is None else repeats, *model)
        return model

    def predict(self, features: Floats) -> Floats:
        clicks: Floats = _predict(features, *self)
        return clicks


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
def _learn(features: Floats, labels: Ints, repeats: Ints, means: Floats, variances: Floats) -> None:
    for n in range(len(labels)):
        row, sign = features[n], 2 * labels[n] - 1
        for _ in range(repeats[n]):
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
