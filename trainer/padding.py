"""Lays ragged batches out in one vector of fixed shapes, as a CUDA graph needs."""

from itertools import accumulate

import numpy as np

from trainer.batch import Array, Auxiliary, Bags, Batch, Ints
from trainer.blueprint import Blueprint

_HEADROOM = 1.08
_ALIGNMENT = 16

# Places in a list of sizes: the batch's five `Bags` have two each, and each kind of pair has one.
_PAGES, _EXAMPLES, _ADS = 0, 1, 2
_IDS, _PAIRS = 5, 10


def _all_bags(batch: Batch) -> list[Bags]:
    return [batch.contexts, batch.targets, *(kind.ads for kind in batch.auxiliary)]


class Padding:
    """Room for every batch seen so far, and for a spare page, example and ad of each kind.

    Padding points at the spares, and the spare examples are not `real`, so it teaches nothing.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        fields = blueprint.fields
        self._fields = [len(fields.context), len(blueprint.target_fields), *[len(fields.ad)] * 3]
        self._room = [0] * 13
        self._spans: list[tuple[int, int]] = []
        self._fill: Ints = np.empty(0, np.int64)

    @property
    def length(self) -> int:
        return len(self._fill)

    def grow_to(self, batch: Batch) -> bool:
        """Makes room for a batch. Returns whether the layout changed."""
        bags = _all_bags(batch)
        needs = [b.size + 1 for b in bags] + [len(b.ids) + 1 for b in bags]
        needs += [len(kind.example) + 1 for kind in batch.auxiliary]
        if all(need <= room for need, room in zip(needs, self._room, strict=True)):
            return False
        self._room = room = [
            max(old, -(-int(need * _HEADROOM) // _ALIGNMENT) * _ALIGNMENT)
            for need, old in zip(needs, self._room, strict=True)
        ]

        def spares(length: int, first: int, end: int) -> Ints:
            # Spread over what is never real: sums into a single place would queue up.
            return first + np.arange(length) % (end - first)

        def zeros(length: int) -> Ints:
            return np.zeros(length, np.int64)

        fills = []
        for k, fields in enumerate(self._fields):
            length = room[_IDS + k]
            fills += [zeros(length), spares(length, (room[k] - 1) * fields, room[k] * fields)]
        fills += [np.full(room[_EXAMPLES], room[_PAGES] - 1), *[zeros(room[_EXAMPLES])] * 3]
        for k in range(3):
            length = room[_PAIRS + k]
            fills += [np.full(length, room[_EXAMPLES] - 1), np.full(length, room[_ADS + k] - 1)]
        ends = list(accumulate(map(len, fills)))
        self._spans = list(zip([0, *ends], ends, strict=False))
        self._fill = np.concatenate(fills)
        return True

    def pack(self, batch: Batch, out: Ints) -> None:
        arrays = [array for bags in _all_bags(batch) for array in bags[:2]]
        arrays += [batch.page, batch.slots, batch.labels, batch.real]
        arrays += [array for kind in batch.auxiliary for array in kind[1:]]
        for array, (start, end) in zip(arrays, self._spans, strict=True):
            middle = start + len(array)
            out[start:middle] = array
            out[middle:end] = self._fill[middle:end]

    def view(self, packed: Array) -> Batch:
        """The padded batch that a packed vector holds."""
        parts = iter([packed[start:end] for start, end in self._spans])
        contexts, targets, *ads = [Bags(next(parts), next(parts), size) for size in self._room[:5]]
        page, slots, labels, real = next(parts), next(parts), next(parts), next(parts)
        auxiliary = tuple(Auxiliary(bags, next(parts), next(parts)) for bags in ads)
        return Batch(contexts, targets, page, slots, labels, real, auxiliary)
