"""Features worked out from the stream: the hour, an ad's counters, the user's past and tastes.

A page counts only once its window has closed, since no server could know its clicks sooner.
Serving, training and replay all go through `Counters.values`, so they agree.
"""

import math
import mmap
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numba
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from clickloop.derived import DERIVED, TAGS, derived_ids
from clickloop.duration import UNITS
from clickloop.features import VALUE_BITS, field_tag
from clickloop.records import Page
from trainer import ad_table, tastes
from trainer.batch import Ints

_HOUR, _MINUTE = UNITS["h"], UNITS["m"]
_ROWS = 2**20
_OF_USER = 2 + 2 * ad_table.LIVES  # the first of `DERIVED` that is about the user
_AFFINITY = DERIVED.index("derived.affinity:category")
_STEPS, _MOST_STEPS = 8, 12  # of an affinity: in one unit of log-odds, and either way from 0
_SAME_PAGE = -1
_UNKNOWN = -999
_AD_TAG = np.uint64(field_tag("ad.ad_id:category") << VALUE_BITS).view(np.int64)
_TAGS = np.array(TAGS)
_TAG_MASK = -(2**VALUE_BITS)

_span = attrgetter("time", "since")
_recent = attrgetter("past.unclicked.recent", "past.clicked.recent")
_compile = numba.njit(cache=True, nogil=True, error_model="numpy")
_id_of = numba.njit(derived_ids)


def ad_keys(packed: Sequence[bytes]) -> Ints:
    """The id of each `ad_id` in packed ads."""
    keys: Ints = _keys_in(np.frombuffer(b"".join(packed), "<i8"))
    return keys


class Entries(NamedTuple):
    """All that the counters take from some pages."""

    shown: Ints  # [ads, 4]: time, key, label, and the page's part of `clicked` or `_SAME_PAGE`
    clicked: NDArray[np.uint32]  # the short keys of the ads that each page's user had clicked


class _Pasts(NamedTuple):
    """Of some pages."""

    times: Ints  # [pages, 2]: its time, and `since`
    entries: NDArray[np.uint32]  # [any, 2]: a short key and a second, as in `Showings.recent`
    starts: Ints  # of a page's showings in `entries`, of its clicks, of the next page's, and so on

    @classmethod
    def of(cls, pages: Sequence[Page]) -> "_Pasts":
        times = np.fromiter(chain.from_iterable(map(_span, pages)), np.int64, 2 * len(pages))
        recent = list(chain.from_iterable(map(_recent, pages)))
        entries = np.frombuffer(b"".join(recent), "<u4").reshape(-1, 2)
        return cls(times.reshape(-1, 2), entries, _lengths([b"", *recent]).cumsum() // 8)


def shown_entries(pages: Sequence[Page]) -> Entries:
    return _entries(pages, _Pasts.of(pages), ad_keys([page.ads for page in pages]))[0]


def _entries(pages: Sequence[Page], pasts: _Pasts, keys: Ints) -> tuple[Entries, Ints]:
    """With each page's number of ads."""
    labels = [page.labels for page in pages]
    sizes, joined = _lengths(labels), np.frombuffer(b"".join(labels), np.uint8)
    return Entries(*_shown_and_clicked(*pasts, sizes, keys, joined)), sizes


@_compile
def ids_of(values: Ints) -> Ints:
    ids = np.empty_like(values)
    for k in range(len(values)):
        for field in range(values.shape[1]):
            ids[k, field] = _id_of(_TAGS[field], values[k, field])
    return ids


class _Queue:
    """An array that grows at its end and is used up from its start."""

    def __init__(self, empty: NDArray[Any]) -> None:
        self._items, self._start, self._end = empty, 0, 0

    @property
    def waiting(self) -> NDArray[Any]:
        return self._items[self._start : self._end]

    def add(self, items: NDArray[Any]) -> None:
        if self._end + len(items) > len(self._items):
            self.make_room(len(self.waiting) + 2 * len(items))
        self._items[self._end : self._end + len(items)] = items
        self._end += len(items)

    def make_room(self, room: int) -> None:
        waiting = self.waiting
        self._items = np.empty((len(waiting) + room, *waiting.shape[1:]), waiting.dtype)
        self._items[: len(waiting)], self._start, self._end = waiting, 0, len(waiting)

    def drop(self, count: int) -> None:
        self._start += count


class Counters:
    """The table of ads, and the pages that wait `lag` to be counted in it."""

    def __init__(self, lag: int, rows: int = _ROWS) -> None:
        self._lag = lag
        self._keys = _blank(np.int64, rows)
        self._rows = _blank(np.float64, rows + 1, ad_table.WIDTH)
        self._vectors = _blank(np.float32, rows + 1, tastes.WIDTH)
        # The `Entries` that have yet to be counted, oldest first.
        self._shown = _Queue(np.empty((0, 4), np.int64))
        self._clicked = _Queue(np.empty(0, np.uint32))

    def derive(self, pages: Sequence[Page]) -> Ints:
        """Takes in the next pages, and gives the ids [ads, `DERIVED`] of their shown ads."""
        packed = np.frombuffer(b"".join([page.ads for page in pages]), "<i8")
        pasts, keys = _Pasts.of(pages), _keys_in(packed)
        entries, sizes = _entries(pages, pasts, keys)
        self.add(entries)
        ids: Ints = ids_of(self._values(pasts, keys, sizes))
        _put_logged(packed, ids)
        return ids

    def values(self, pages: Sequence[Page], keys: Ints, sizes: Ints) -> Ints:
        """For any ads, of which each page has `sizes`: [ads, `DERIVED`].

        With nothing added since `count_all`, this changes nothing.
        """
        return self._values(_Pasts.of(pages), keys, sizes)

    def _values(self, pasts: _Pasts, keys: Ints, sizes: Ints) -> Ints:
        out = np.empty((len(keys), len(DERIVED)), np.int64)
        self._fill(*pasts, sizes, keys, out)
        _of_users(*pasts, sizes, keys, out)
        return out

    def _fill(self, *pages: NDArray[Any]) -> None:
        pending = self._shown.waiting, self._clicked.waiting
        shown, clicked = _of_ads(*pages, self._lag, pending, self._keys, self._rows, self._vectors)
        self._shown.drop(shown)
        self._clicked.drop(clicked)

    def count_all(self) -> None:
        """For a server, whose requests all come after the windows of these pages."""
        never, none = np.full((1, 2), 2**62), np.empty((0, len(DERIVED)), np.int64)
        zeros = np.zeros(3, np.int64)
        self._fill(never, _Pasts.of([]).entries, zeros, zeros[:1], zeros[:0], none)
        self._shown.make_room(0)
        self._clicked.make_room(0)

    def add(self, entries: Entries) -> None:
        """They are counted once their windows have closed."""
        self._shown.add(entries.shown)
        self._clicked.add(entries.clicked)

    def arrays(self) -> dict[str, NDArray[Any]]:
        places = self._keys.nonzero()[0]
        return {
            "places": places,
            "keys": self._keys[places],
            "rows": self._rows[np.append(places, -1)],
            "vectors": self._vectors[np.append(places, -1)],
            "pending": self._shown.waiting.copy(),
            "clicked": self._clicked.waiting.copy(),
        }

    @classmethod
    def read(cls, file: bytes, lag: int) -> "Counters":
        """From a version's file of them."""
        counters = cls(lag)
        counters.load(safetensors.numpy.load(file))
        return counters

    def load(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        places, shown = np.append(arrays["places"], -1), arrays["pending"]
        self._keys[places[:-1]], self._rows[places] = arrays["keys"], arrays["rows"]
        if "vectors" in arrays:
            self._vectors[places] = arrays["vectors"]
            self.add(Entries(shown, arrays["clicked"]))
        else:  # of a manifest of format 2, which knows no tastes
            self._shown.add(np.pad(shown, ((0, 0), (0, 1))))


def _blank(kind: type[np.number], *shape: int) -> NDArray[Any]:
    """Zeros in small pages: in NumPy's huge ones, a hundred ads would bring in the whole table."""
    memory = mmap.mmap(-1, math.prod(shape) * kind().itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(memory, kind).reshape(shape)


def _lengths(parts: Sequence[bytes]) -> Ints:
    return np.fromiter(map(len, parts), np.int64, len(parts))


@_compile
def _keys_in(packed: Ints) -> Ints:
    keys, count = np.empty(len(packed), np.int64), 0
    for own in packed:
        keys[count] = own
        count += own & _TAG_MASK == _AD_TAG
    return keys[:count]


@_compile
def _put_logged(packed: Ints, ids: Ints) -> None:
    """Where a server logged an ad's derived ids, or the first of them, those have the say."""
    ad = -1
    for k in range(len(packed)):
        ad += packed[k] & _TAG_MASK == _AD_TAG
        if packed[k] & _TAG_MASK == _TAGS[0]:
            for field, own in enumerate(packed[k : k + len(_TAGS)]):
                if own & _TAG_MASK == _TAGS[field]:
                    ids[ad, field] = own


@_compile
def _keys_seen(entries: Any, times: Ints) -> Any:
    """Of the entries that a page with this time and `since` may see."""
    keys, count = np.empty(len(entries), np.uint32), 0
    for n in range(len(entries)):
        if times[1] // 1000 <= entries[n, 1] < times[0] // 1000:
            keys[count], count = entries[n, 0], count + 1
    return keys[:count]


@_compile
def _shown_and_clicked(
    times: Ints, entries: Any, starts: Ints, sizes: Ints, keys: Ints, labels: Any
) -> tuple[Ints, Any]:
    """The two parts of `Entries`."""
    shown, clicked = np.empty((len(keys), 4), np.int64), np.empty(len(entries), np.uint32)
    k = end = 0
    for page in sizes.nonzero()[0]:
        own = _keys_seen(entries[starts[2 * page + 1] : starts[2 * page + 2]], times[page])
        clicked[end : end + len(own)], end = own, end + len(own)
        for place in range(sizes[page]):
            shown[k, 0], shown[k, 1], shown[k, 2] = times[page, 0], keys[k], labels[k]
            shown[k, 3] = _SAME_PAGE if place else len(own)
            k += 1
    return shown, clicked[:end].copy()


@_compile
def _of_ads(
    times: Ints,
    entries: Any,
    starts: Ints,
    sizes: Ints,
    ads: Ints,
    out: Ints,
    lag: int,
    pending: tuple[Ints, Any],
    keys: Ints,
    rows: Any,
    vectors: Any,
) -> tuple[int, int]:
    """Fills the columns that come from the table. Returns how much of `pending` it has counted."""
    shown, clicked = pending
    counted = used = k = 0
    for page in range(len(sizes)):
        time = times[page, 0]
        while counted < len(shown) and shown[counted, 0] < time - lag:
            end, clicks = counted + 1, shown[counted, 3]
            while end < len(shown) and shown[end, 3] == _SAME_PAGE:
                end += 1
            ad_table.count(keys, rows, vectors, shown[counted:end], clicked[used : used + clicks])
            counted, used = end, used + clicks
        recent = entries[starts[2 * page + 1] : starts[2 * page + 2]]
        liked = ad_table.find_all(keys, _keys_seen(recent, times[page]))
        taste = tastes.taste_of(vectors, liked, False) if len(liked) else vectors[-1]
        for _ in range(sizes[page]):
            out[k, 0], out[k, 1:] = time // _HOUR % 24, _UNKNOWN
            row = ad_table.find(keys, ads[k], -1)
            if row >= 0:
                out[k, 1] = _bucket(1 + max(0.0, time - rows[row, ad_table.FIRST]) / _MINUTE, 2)
                for life in range(ad_table.LIVES):
                    out[k, 2 + 2 * life] = _bucket(
                        max(ad_table.share(rows, row, life), 2.0**-20), 1
                    )
                    out[k, 3 + 2 * life] = _bucket(ad_table.click_ratio(rows, row, life), 4)
                if len(liked) and row not in liked:  # or it would resemble itself
                    steps = round(_STEPS * tastes.affinity(vectors[row], taste))
                    out[k, _AFFINITY] = max(-_MOST_STEPS, min(steps, _MOST_STEPS))
            k += 1
    return counted, used


@_compile
def _of_users(times: Ints, entries: Any, starts: Ints, sizes: Ints, ads: Ints, out: Ints) -> None:
    """Fills the user's columns of `out`, from each page's recent showings and then its clicks."""
    k = 0
    for page in range(len(sizes)):
        now, since = times[page, 0] // 1000, times[page, 1] // 1000
        shown = entries[starts[2 * page] : starts[2 * page + 1]]
        clicked = entries[starts[2 * page + 1] : starts[2 * page + 2]]
        showings, first, last = _scan(shown, -1, since, now)
        last_size, _, _ = _scan(shown, -1, last, now)
        clicks, _, _ = _scan(clicked, -1, first, now)
        for _ in range(sizes[page]):
            seen, _, last_seen = _scan(shown, ads[k] & ad_table.SHORT_KEY, since, now)
            hits, _, last_hit = _scan(clicked, ads[k] & ad_table.SHORT_KEY, since, now)
            out[k, _OF_USER] = min(seen, 8)
            out[k, _OF_USER + 1] = _bucket(now - last_seen, 1) if seen else _UNKNOWN
            out[k, _OF_USER + 2] = _bucket(now - last_hit, 0.5) if hits else _UNKNOWN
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
