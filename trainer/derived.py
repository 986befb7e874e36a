"""Features worked out from the stream: the hour, an ad's counters, and the user's past with it.

A page counts only once its window has closed, since no server could know its clicks sooner.
Serving, training and replay all go through `Counters.values`, so they agree.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.derived import DERIVED, TAGS, derived_ids
from clickloop.duration import UNITS
from clickloop.features import VALUE_BITS, field_tag
from clickloop.history import KEY_BYTES
from clickloop.records import Page
from trainer.batch import Ints

_HOUR, _MINUTE = UNITS["h"], UNITS["m"]
_HALF_LIVES = (_HOUR, UNITS["d"])
_LIVES = len(_HALF_LIVES)
_PRIOR = 2.0  # clicks that pull a click ratio toward 1
_WAYS = 8  # rows that an ad may take
_ROWS = 2**20
# A row's columns: when it was first and last shown, and two sums for each half-life.
_FIRST, _LAST, _SHOWN, _CLICKS, _WIDTH = 0, 1, 2, 2 + _LIVES, 2 + 2 * _LIVES
_OF_USER = 2 + 2 * _LIVES  # the first of `DERIVED` that is about the user
_UNKNOWN = -999
_KEY_MASK = 2 ** (8 * KEY_BYTES) - 1
_AD_TAG = field_tag("ad.ad_id:category")
_TAGS = np.array(TAGS)
_VALUE_MASK = 2**VALUE_BITS - 1

_compile = numba.njit(cache=True, nogil=True, error_model="numpy")


def ad_keys(packed: Sequence[bytes]) -> Ints:
    """The id of each `ad_id` in packed ads."""
    ids = np.frombuffer(b"".join(packed), "<u8")
    return np.asarray(ids[ids >> VALUE_BITS == _AD_TAG].view(np.int64))


def shown_entries(pages: Sequence[Page]) -> Ints:
    """The time, key and label of each shown ad: [ads, 3]."""
    times = np.array([page.time for page in pages], np.int64)
    labels = np.frombuffer(b"".join([page.labels for page in pages]), np.uint8)
    keys = ad_keys([page.ads for page in pages])
    return np.column_stack([times.repeat(_lengths(page.labels for page in pages)), keys, labels])


def ids_of(values: Ints) -> Ints:
    ids: Ints = derived_ids(_TAGS, values)
    return ids


class Counters:
    """A fixed table of ads, in which a new one replaces the least shown of a few."""

    def __init__(self, lag: int, rows: int = _ROWS) -> None:
        self._lag = lag
        self._keys = np.zeros(rows, np.int64)
        self._rows = np.zeros((rows + 1, _WIDTH))  # the last is of all ads
        self._pending = np.zeros((1024, 3), np.int64)  # time, key and label, oldest first
        self._start = self._end = 0

    def derive(self, pages: Sequence[Page]) -> Ints:
        """Takes in the next pages, and gives the ids [ads, `DERIVED`] of their shown ads."""
        self.add(entries := shown_entries(pages))
        ids = ids_of(self.values(pages, entries[:, 1].copy(), _lengths(p.labels for p in pages)))
        packed = np.frombuffer(b"".join([page.ads for page in pages]), "<i8")
        tags = packed & ~_VALUE_MASK
        if len(logged := np.flatnonzero(tags == TAGS[0])):  # by a server, which then has the say
            ads = (tags.view(np.uint64) >> VALUE_BITS == _AD_TAG).cumsum()[logged] - 1
            ids[ads] = packed[logged[:, None] + np.arange(len(DERIVED))]
        return ids

    def values(self, pages: Sequence[Page], keys: Ints, sizes: Ints) -> Ints:
        """For any ads, of which each page has `sizes`: [ads, `DERIVED`].

        With nothing added since `count_all`, this changes nothing.
        """
        times = np.array([(page.time, page.since) for page in pages], np.int64).reshape(-1, 2)
        out = np.empty((len(keys), len(DERIVED)), np.int64)
        pending = self._pending[self._start : self._end]
        self._start += _of_ads(times, sizes, keys, self._lag, pending, self._keys, self._rows, out)
        recent = [ads.recent for page in pages for ads in (page.past.unclicked, page.past.clicked)]
        entries = np.frombuffer(b"".join(recent), "<u4").reshape(-1, 2)
        starts = np.array([0, *accumulate(len(own) // 8 for own in recent)])
        _of_users(times, sizes, keys, entries, starts, out)
        return out

    def count_all(self) -> None:
        """For a server, whose requests all come after the windows of these pages."""
        never, none = np.full((1, 2), 2**62), np.empty((0, len(DERIVED)), np.int64)
        pending, sizes = self._pending[self._start : self._end], np.zeros(1, np.int64)
        _of_ads(never, sizes, sizes[:0], 0, pending, self._keys, self._rows, none)
        self._pending, self._start, self._end = self._pending[:0].copy(), 0, 0

    def add(self, entries: Ints) -> None:
        """Takes in `shown_entries`, to be counted once their windows have closed."""
        if self._end + len(entries) > len(self._pending):
            waiting = self._pending[self._start : self._end]
            self._pending = np.empty((2 * (len(waiting) + len(entries)), 3), np.int64)
            self._pending[: len(waiting)], self._start, self._end = waiting, 0, len(waiting)
        self._pending[self._end : self._end + len(entries)] = entries
        self._end += len(entries)

    def arrays(self) -> dict[str, NDArray[Any]]:
        places = self._keys.nonzero()[0]
        return {
            "places": places,
            "keys": self._keys[places],
            "rows": self._rows[np.append(places, -1)],
            "pending": self._pending[self._start : self._end].copy(),
        }

    def load(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._keys[arrays["places"]] = arrays["keys"]
        self._rows[np.append(arrays["places"], -1)] = arrays["rows"]
        self.add(arrays["pending"])


def _lengths(parts: Any) -> Ints:
    return np.fromiter(map(len, parts), np.int64)


@_compile
def _find(keys: Ints, key: int) -> tuple[int, int]:
    """An ad's row or -1, and the first of the rows that it may take."""
    first = (key & _VALUE_MASK) % (len(keys) // _WAYS) * _WAYS
    for row in range(first, first + _WAYS):
        if keys[row] == key:
            return row, first
    return -1, first


@_compile
def _fade(rows: Any, row: int, life: int, time: int) -> float:
    """What is left by `time` of a row's sums."""
    return float(2.0 ** (min(0.0, rows[row, _LAST] - time) / _HALF_LIVES[life]))


@_compile
def _add(rows: Any, row: int, time: int, label: int) -> None:
    for life in range(_LIVES):
        left = _fade(rows, row, life, time)
        rows[row, _SHOWN + life] = left * rows[row, _SHOWN + life] + 1
        rows[row, _CLICKS + life] = left * rows[row, _CLICKS + life] + label
    rows[row, _LAST] = max(rows[row, _LAST], time)


@_compile
def _count(keys: Ints, rows: Any, time: int, key: int, label: int) -> None:
    own, first = _find(keys, key)
    if own < 0:
        least = math.inf
        for row in range(first, first + _WAYS):
            shown = rows[row, _SHOWN + _LIVES - 1] * _fade(rows, row, _LIVES - 1, time)
            if shown < least:
                own, least = row, shown
        keys[own], rows[own] = key, 0
        rows[own, _FIRST] = time
    _add(rows, own, time, label)
    _add(rows, len(keys), time, label)


@_compile
def _of_ads(
    times: Ints, sizes: Ints, ads: Ints, lag: int, pending: Ints, keys: Ints, rows: Any, out: Ints
) -> int:
    """Fills the first columns of `out`. Returns how many of `pending` have now been counted."""
    counted, k, every = 0, 0, rows[len(keys)]
    for page in range(len(sizes)):
        time = times[page, 0]
        while counted < len(pending) and pending[counted, 0] < time - lag:
            when, key, label = pending[counted]
            _count(keys, rows, when, key, label)
            counted += 1
        # Sums are read as of the last page counted, so that they do not fade in a stale version.
        now = int(every[_LAST])
        usual = (every[_CLICKS + _LIVES - 1] + 0.5) / (every[_SHOWN + _LIVES - 1] + 1)
        for _ in range(sizes[page]):
            out[k, 0], out[k, 1:_OF_USER] = time // _HOUR % 24, _UNKNOWN
            row, _ = _find(keys, ads[k])
            if row >= 0:
                own = rows[row]
                out[k, 1] = _bucket(1 + max(0.0, time - own[_FIRST]) / _MINUTE, 2)
                for life in range(_LIVES):
                    left = _fade(rows, row, life, now)
                    shown, clicks = left * own[_SHOWN + life], left * own[_CLICKS + life]
                    share, expected = shown / every[_SHOWN + life], shown * usual
                    out[k, 2 + 2 * life] = _bucket(max(share, 2.0**-20), 1)
                    out[k, 3 + 2 * life] = _bucket((clicks + _PRIOR) / (expected + _PRIOR), 4)
            k += 1
    return counted


@_compile
def _of_users(times: Ints, sizes: Ints, ads: Ints, entries: Any, starts: Ints, out: Ints) -> None:
    """Fills the last columns of `out`, from each page's recent showings and then its clicks."""
    k = 0
    for page in range(len(sizes)):
        now, since = times[page, 0] // 1000, times[page, 1] // 1000
        shown = entries[starts[2 * page] : starts[2 * page + 1]]
        clicked = entries[starts[2 * page + 1] : starts[2 * page + 2]]
        showings, first, last = _scan(shown, -1, since, now)
        last_size, _, _ = _scan(shown, -1, last, now)
        clicks, _, _ = _scan(clicked, -1, first, now)
        for _ in range(sizes[page]):
            seen, _, last_seen = _scan(shown, ads[k] & _KEY_MASK, since, now)
            hits, _, last_hit = _scan(clicked, ads[k] & _KEY_MASK, since, now)
            out[k, _OF_USER] = min(seen, 8)
            out[k, _OF_USER + 1] = _bucket(now - last_seen, 1) if seen else _UNKNOWN
            out[k, _OF_USER + 2] = _bucket(now - last_hit, 0.5) if hits else _UNKNOWN
            out[k, _OF_USER + 3 :] = _UNKNOWN
            if showings:
                out[k, _OF_USER + 3] = _bucket((clicks + 0.5) / (showings + 5), 3)
                out[k, _OF_USER + 4] = _bucket(now - last, 1)
                out[k, _OF_USER + 5] = _bucket(last_size, 3)
            k += 1


@_compile
def _scan(entries: Any, key: int, start: int, end: int) -> tuple[int, int, int]:
    """How many entries of an ad (or with -1, of any) lie in a span, and their first and last."""
    count, first, last = 0, end, start
    for n in range(len(entries)):
        time = int(entries[n, 1])
        if (key < 0 or entries[n, 0] == key) and start <= time < end:
            count, first, last = count + 1, min(first, time), max(last, time)
    return count, first, last


@_compile
def _bucket(value: float, in_a_doubling: float) -> int:
    return math.floor(in_a_doubling * math.log2(value) + 0.5)
