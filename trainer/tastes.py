"""What the users who clicked some ads go on to click, learned as a short vector for each ad.

A user's taste is the mean direction of the ads that the user clicked, less everyone's. Each ad's
vector is a logistic regression of its clicks on tastes. So their product, the affinity, is what
this user adds to the ad's log-odds, and ads that the same people click come to point the same way.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_DIM = 15
_EVIDENCE, WIDTH = _DIM, _DIM + 1  # a row is a cache line: a vector, and the clicks expected of it
_START = 0.01  # of each coordinate, under a sign from the ad's key: from zero, nothing would move
_RATE = 0.6
_HALVING, _MOST_EVIDENCE = 10.0, 100.0  # clicks at which the rate is half, and stops falling
_SHORT = 0.05  # the squared length under which a vector has little say in a taste
_DOUBT = 0.5  # shortens the taste of a user with few clicks
_DRIFT = 0.003  # of everyone's taste toward each page's

_compile = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compile
def taste_of(vectors: Vectors, clicked: NDArray[np.int64], learning: bool) -> Vectors:
    """Of a user who clicked the ads in these rows. The last row is everyone's taste."""
    taste, usual = np.zeros(_DIM, np.float32), vectors[-1]
    for row in clicked:
        own = vectors[row]
        weight = 1 / (math.sqrt(affinity(own, own) + _SHORT) * len(clicked))
        for d in range(_DIM):
            taste[d] += weight * own[d]
    for d in range(_DIM):
        if learning:
            usual[d] += _DRIFT * (taste[d] - usual[d])
        taste[d] -= usual[d]
    taste /= math.sqrt(affinity(taste, taste) + _DOUBT / len(clicked))
    return taste


@_compile
def affinity(vector: Vectors, taste: Vectors) -> float:
    total = 0.0
    for d in range(_DIM):
        total += vector[d] * taste[d]
    return total


@_compile
def learn(vector: Vectors, key: int, taste: Vectors, rate: float, label: int) -> None:
    """One showing of an ad whose click rate, over all users, is `rate`."""
    if not vector[_EVIDENCE]:
        for d in range(_DIM):
            vector[d] = _START if key >> (20 + d) & 1 else -_START
    expected = rate / (rate + (1 - rate) * math.exp(-affinity(vector, taste)))
    vector[_EVIDENCE] = min(vector[_EVIDENCE] + expected, _MOST_EVIDENCE)
    step = (label - expected) * _RATE / (1 + vector[_EVIDENCE] / _HALVING)
    for d in range(_DIM):
        vector[d] += step * taste[d]
