"""A fixed table of ads, in which a new one replaces the least shown of a few.

It is three arrays with a row for each ad: `keys`, the fading sums in `rows`, and the `vectors` of
`trainer.tastes`. The last of `rows` and of `vectors` is of all ads. A short key is a history's.
"""

import math
from typing import Any

import numba
import numpy as np

from clickloop.duration import UNITS
from clickloop.history import KEY_BYTES
from trainer import tastes
from trainer.batch import Ints

_HALF_LIVES = (UNITS["h"], UNITS["d"])
LIVES = len(_HALF_LIVES)
_LONG = LIVES - 1
# A row's columns: when it was first and last shown, and two sums for each half-life.
FIRST, _LAST, _SHOWN, _CLICKS, WIDTH = 0, 1, 2, 2 + LIVES, 2 + 2 * LIVES
SHORT_KEY = 2 ** (8 * KEY_BYTES) - 1
_PRIOR = 2.0  # clicks that pull a click ratio toward 1
_WAYS = 8  # rows that an ad may take

_compile = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compile
def find(keys: Ints, key: int, mask: int) -> int:
    """The row of the ad whose key is this under `mask`, or -1."""
    first = _first(keys, key)
    for row in range(first, first + _WAYS):
        if keys[row] & mask == key:
            return row
    return -1


@_compile
def find_all(keys: Ints, short_keys: Any) -> Ints:
    """The rows of those ads that have one."""
    rows, found = np.empty(len(short_keys), np.int64), 0
    for key in short_keys:
        rows[found] = find(keys, np.int64(key), SHORT_KEY)
        found += rows[found] >= 0
    return rows[:found]


@_compile
def share(rows: Any, row: int, life: int) -> float:
    """An ad's part of all impressions."""
    return float(_left(rows, row, life) * rows[row, _SHOWN + life] / rows[-1, _SHOWN + life])


@_compile
def click_ratio(rows: Any, row: int, life: int) -> float:
    """An ad's click rate over that of all ads."""
    left = _left(rows, row, life)
    shown, clicks = left * rows[row, _SHOWN + life], left * rows[row, _CLICKS + life]
    return float((clicks + _PRIOR) / (shown * _usual_rate(rows) + _PRIOR))


@_compile
def count(keys: Ints, rows: Any, vectors: Any, shown: Ints, clicked: Any) -> None:
    """Takes in a page: each ad's time, key and label, and the short keys of its user's clicks."""
    liked = find_all(keys, clicked)
    taste = tastes.taste_of(vectors, liked, True) if len(liked) else vectors[-1]
    for n in range(len(shown)):
        time, key, label = shown[n, 0], shown[n, 1], shown[n, 2]
        row = find(keys, key, -1)
        if row < 0:
            row = _least_shown(rows, _first(keys, key), time)
            keys[row], rows[row], vectors[row] = key, 0, 0
            rows[row, FIRST] = time
        if len(liked) and row not in liked:
            rate = min(_usual_rate(rows) * click_ratio(rows, row, _LONG), 0.99)
            tastes.learn(vectors[row], key, taste, rate, label)
        _add(rows, row, time, label)
        _add(rows, len(keys), time, label)


@_compile
def _first(keys: Ints, key: int) -> int:
    return int((key & SHORT_KEY) % (len(keys) // _WAYS) * _WAYS)


@_compile
def _least_shown(rows: Any, first: int, time: int) -> int:
    chosen, least = first, math.inf
    for row in range(first, first + _WAYS):
        shown = rows[row, _SHOWN + _LONG] * _fade(rows, row, _LONG, time)
        if shown < least:
            chosen, least = row, shown
    return chosen


@_compile
def _usual_rate(rows: Any) -> float:
    return float((rows[-1, _CLICKS + _LONG] + 0.5) / (rows[-1, _SHOWN + _LONG] + 1))


@_compile
def _fade(rows: Any, row: int, life: int, time: int) -> float:
    """What is left by `time` of a row's sums."""
    return float(2.0 ** (min(0.0, rows[row, _LAST] - time) / _HALF_LIVES[life]))


@_compile
def _left(rows: Any, row: int, life: int) -> float:
    """Sums are read as of the last page counted, so that they do not fade in a stale version."""
    return float(_fade(rows, row, life, int(rows[-1, _LAST])))


@_compile
def _add(rows: Any, row: int, time: int, label: int) -> None:
    for life in range(LIVES):
        left = _fade(rows, row, life, time)
        rows[row, _SHOWN + life] = left * rows[row, _SHOWN + life] + 1
        rows[row, _CLICKS + life] = left * rows[row, _CLICKS + life] + label
    rows[row, _LAST] = max(rows[row, _LAST], time)
