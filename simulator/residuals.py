"""What the log's earlier clicks say of an ad, beyond what the models' scores do.

Two versions share blind spots: new ads, tastes that have moved, crosses that neither has learned.
Left in the judge's residual, these bend its line where it is carried over to ads that lost. So each
user, ad and trait, and each cross of the context's with the ad's, has a *cell* with an effect on
the logit. A diagonal Kalman filter learns them in order of time, so no request sees its own clicks.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from serving.auction import Floats, Ints
from simulator.auction_log import AuctionLog

_BITS = 22  # of the table that cells are hashed into
_AD_SPREAD, _CELL_SPREAD = 0.3, 0.15  # of the prior, in logits
_VARIANCE = 0.5  # the most that an ad's other cells have between them
_DRIFT = 0.3  # the share of what is known of a cell that goes stale over the whole log
_MEAN, _KNOWN, _LAST = range(3)  # `_KNOWN` is the share of the prior's variance that is gone
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Residuals:
    def __init__(self, requests: int) -> None:
        """For a log of that many."""
        self._table = np.zeros((2**_BITS, 3), np.float32)
        self._requests, self._earlier = requests, 0

    def walk(self, log: AuctionLog, expected: Floats) -> Floats:
        """Gives each candidate's, and learns from the shown ads, whose logits were `expected`."""
        contexts, ads = (
            np.column_stack([np.zeros(len(ids), np.int64), ids, traits])
            for ids, traits in zip((log.users, log.ads), log.traits, strict=True)
        )
        cells = contexts.shape[1] * ads.shape[1]
        priors = np.full(cells, min(_CELL_SPREAD**2, _VARIANCE / cells))
        priors[1] = _AD_SPREAD**2
        logits = np.full(len(log.ads), np.nan)
        logits[log.shown] = expected
        ages = _DRIFT * (self._earlier + np.arange(len(log.times))) / self._requests
        self._earlier += len(log.times)
        starts = log.requests.bids.starts
        residuals: Floats = _walk(
            self._table, priors, starts, ages, contexts, ads, logits, log.labels
        )
        return residuals


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _walk(
    table: Floats,
    priors: Floats,
    starts: Ints,
    ages: Floats,
    contexts: Ints,
    ads: Ints,
    logits: Floats,
    labels: Ints,
) -> Floats:
    """Each side's first column is constant, so that the crosses include the other side alone."""
    residuals, cells = np.zeros(len(ads)), np.empty(len(priors), np.uint64)
    for request in range(len(ages)):
        for k in range(starts[request], starts[request + 1]):
            _find(contexts, request, ads, k, cells)
            for cell in cells:
                residuals[k] += table[cell, _MEAN]
        for k in range(starts[request], starts[request + 1]):
            if math.isnan(logits[k]):
                continue
            _find(contexts, request, ads, k, cells)
            logit, variance = logits[k], 0.0
            for n, cell in enumerate(cells):
                table[cell, _KNOWN] *= 1 - (ages[request] - table[cell, _LAST])
                table[cell, _LAST] = ages[request]
                logit += table[cell, _MEAN]
                variance += priors[n] * (1 - table[cell, _KNOWN])
            rate = 1 / (1 + math.exp(-logit))
            gain = 1 / (1 + rate * (1 - rate) * variance)
            for n, cell in enumerate(cells):
                unknown = 1 - table[cell, _KNOWN]
                table[cell, _MEAN] += priors[n] * unknown * gain * (labels[k] - rate)
                table[cell, _KNOWN] += priors[n] * unknown**2 * gain * rate * (1 - rate)
    return residuals


@numba.njit(inline="always")
def _find(contexts: Ints, request: int, ads: Ints, k: int, cells: NDArray[np.uint64]) -> None:
    for c in range(contexts.shape[1]):
        for a in range(ads.shape[1]):
            n = c * ads.shape[1] + a
            key = (np.uint64(contexts[request, c]) * _MIX + np.uint64(n + 1)) * _MIX
            key = ((key ^ (key >> np.uint64(32))) + np.uint64(ads[k, a])) * _MIX
            cells[n] = key >> np.uint64(64 - _BITS)
