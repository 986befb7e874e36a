"""The few coarse features of contexts and ads that the judge reads, and how alike two ads are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.features import VALUE_BITS
from serving.auction import Ints

MOST = 8  # fields of each side. An ad's look has a byte for each.
_FAMILIAR = 0.5  # of the losers must have a value that some shown ad has

_LOW_BITS, _HIGH_BITS = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x8080808080808080)
_GATHER = np.uint64(0x0002040810204081)  # takes each byte's high bit into the top byte

Keys = NDArray[np.int32]
Looks = NDArray[np.uint64]


class Traits(NamedTuple):
    """A key for each field's value. A set or a text is one value."""

    contexts: Keys  # [requests, fields]
    ads: Keys  # [candidates, fields]

    @classmethod
    def none(cls, requests: int, candidates: int) -> "Traits":
        return cls(np.empty((requests, 0), np.int32), np.empty((candidates, 0), np.int32))

    def looks(self) -> Looks:
        """For each candidate, its values numbered within this run of requests."""
        numbers = np.zeros((len(self.ads), MOST), np.uint8)
        for field, keys in enumerate(self.ads.T):
            numbers[:, field] = np.unique(keys, return_inverse=True)[1] % 256
        return numbers.view("<u8")[:, 0]


class TraitReader:
    """Chooses its fields on the first requests that show anything."""

    def __init__(self) -> None:
        self._tags: tuple[Ints, Ints] | None = None

    def __call__(self, contexts: Sequence[bytes], ads: Sequence[bytes], shown: Ints) -> Traits:
        """From packed ids."""
        if self._tags is None:
            if not len(shown):
                return Traits.none(len(contexts), len(ads))
            self._tags = _coarsest(contexts, np.arange(len(contexts))), _coarsest(ads, shown)
        return Traits(_keys(contexts, self._tags[0]), _keys(ads, self._tags[1]))


def _coarsest(packed: Sequence[bytes], shown: Ints) -> Ints:
    """The fields with the fewest values, of which a short log can tell the most.

    The first field is the id. One that is logged for winners alone says nothing of the losers.
    """
    tags = _tags(np.frombuffer(packed[shown[0]], "<i8"))
    tags, counts = np.unique(tags[tags != tags[:1]]), {}
    for tag, keys in zip(tags, _keys(packed, tags).T, strict=True):
        values, losers = np.unique(keys[shown]), np.delete(keys, shown)
        if len(values) > 1 and np.isin(losers, values).sum() >= _FAMILIAR * len(losers):
            counts[tag] = len(values)
    return np.sort(np.array(sorted(counts, key=counts.__getitem__)[:MOST], np.int64))


def _tags(ids: Ints) -> Ints:
    return ids >> VALUE_BITS


def _keys(packed: Sequence[bytes], tags: Ints) -> Keys:
    ids = np.frombuffer(b"".join(packed), "<i8")
    sizes = np.fromiter(map(len, packed), np.int64, len(packed)) // 8
    keys: Keys = _sum_by_field(ids, _tags(ids), sizes, tags)
    return keys


@numba.njit(cache=True, nogil=True)
def _sum_by_field(ids: Ints, of_ids: Ints, sizes: Ints, tags: Ints) -> Keys:
    keys, start = np.zeros((len(sizes), len(tags)), np.int32), 0
    for row in range(len(sizes)):
        for k in range(start, start + sizes[row]):
            for field in range(len(tags)):
                if tags[field] == of_ids[k]:
                    keys[row, field] += ids[k]
        start += sizes[row]
    return keys


@numba.njit(inline="always")
def likeness(looks: Looks, first: int, page: Ints, place: int) -> Any:
    """A bit for each field that an ad shares with its page's top ad, and `MOST` bits higher, one
    for each that it shares with another ad above it. `page` counts its ads from `first`.

    Fields that the ads lack are alike.
    """
    own, bits = looks[np.uint64(first + page[place])], np.uint64(0)
    for above in range(place):
        other = own ^ looks[np.uint64(first + page[above])]
        zeros = ~(((other & _LOW_BITS) + _LOW_BITS) | other) & _HIGH_BITS
        bits |= (zeros * _GATHER) >> np.uint64(56) << np.uint64(MOST if above else 0)
    return bits


@numba.njit(cache=True, nogil=True)
def likenesses(looks: Looks, shown: Ints, requests: Ints) -> Ints:
    """Of the ads on some pages, top first, each of which has its request."""
    bits, top = np.empty(len(shown), np.int64), 0
    for k in range(len(shown)):
        top = top if requests[k] == requests[top] else k
        bits[k] = likeness(looks, 0, shown[top:], k - top)
    return bits
