"""Pages to the ragged arrays that models read, with no Python for each ad or value."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.features import VALUE_BITS, field_tag
from trainer.blueprint import Blueprint

Ints = NDArray[np.int64]
Array = Any
"""A vector of int64: NumPy's when collated, and torch's by the time that a model reads it."""


class Bags(NamedTuple):
    """The ids of `size` ads or contexts. Id `k` is in field `bags[k] % F` of `bags[k] // F`."""

    ids: Array
    bags: Array
    size: int


class Auxiliary(NamedTuple):
    """One kind of auxiliary ad. Pair `k` puts ad `ad[k]` beside example `example[k]`."""

    ads: Bags
    example: Array
    ad: Array


class Batch(NamedTuple):
    contexts: Bags  # one for each page
    targets: Bags  # one for each example, as are the next four
    page: Array
    slots: Array
    labels: Array
    real: Array  # 0 for padding
    auxiliary: tuple[Auxiliary, ...]  # contextual, clicked, unclicked

    def map(self, change: Callable[[Any], Any]) -> "Batch":
        """The same batch with each array changed."""

        def bags(old: Bags) -> Bags:
            return Bags(change(old.ids), change(old.bags), old.size)

        return Batch(
            bags(self.contexts),
            bags(self.targets),
            change(self.page),
            change(self.slots),
            change(self.labels),
            change(self.real),
            tuple(Auxiliary(bags(a.ads), change(a.example), change(a.ad)) for a in self.auxiliary),
        )

    def select(self, kept: NDArray[np.bool_], target_fields: int) -> "Batch":
        """Only some of the examples. The others still stand above them on their pages."""
        numbers, (example, field) = kept.cumsum() - 1, np.divmod(self.targets.bags, target_fields)
        bags = (numbers[example] * target_fields + field)[kept[example]]
        return Batch(
            self.contexts,
            Bags(self.targets.ids[kept[example]], bags, int(kept.sum())),
            self.page[kept],
            self.slots[kept],
            self.labels[kept],
            self.real[kept],
            tuple(
                Auxiliary(a.ads, numbers[a.example[kept[a.example]]], a.ad[kept[a.example]])
                for a in self.auxiliary
            ),
        )


class PackedPage(Protocol):
    """What a model needs of a page. `clickloop.records.Page` has it."""

    context: bytes
    ads: bytes
    slots: bytes
    labels: bytes

    @property
    def clicked(self) -> bytes: ...

    @property
    def unclicked(self) -> bytes: ...


class Collator:
    def __init__(self, blueprint: Blueprint) -> None:
        fields = blueprint.fields
        self._context_tags = np.array([field_tag(field) for field in fields.context])
        self._ad_tags = np.array([field_tag(field) for field in fields.ad])
        self._contextual = blueprint.contextual
        self._target_fields = len(blueprint.target_fields)

    def __call__(
        self,
        pages: Sequence[PackedPage],
        derived: Ints | None = None,
        above: Sequence[bytes] | None = None,
    ) -> Batch:
        """`derived` has each example's derived ids, for a blueprint that reads them.

        For candidates, `above` has each page's ads that are already placed over all of them.
        """
        contexts, _ = _split([page.context for page in pages], self._context_tags)
        shown = [page.ads for page in pages]
        targets, sizes = _split(shown, self._ad_tags, fields=self._target_fields)
        if self._target_fields > len(self._ad_tags):
            assert derived is not None
            bags = np.arange(targets.size * self._target_fields).reshape(-1, self._target_fields)
            targets = Bags(
                np.append(targets.ids, derived[:, : self._target_fields - len(self._ad_tags)]),
                np.append(targets.bags, bags[:, len(self._ad_tags) :]),
                targets.size,
            )
        auxiliary = []
        for packed, most, ordered in (
            (shown if above is None else above, self._contextual, above is None),
            ([page.clicked for page in pages], _ALL, False),
            ([page.unclicked for page in pages], _ALL, False),
        ):
            ads, counts = _split(packed, self._ad_tags, most)
            auxiliary.append(Auxiliary(ads, *_pair(sizes, counts, ordered)))
        return Batch(
            contexts,
            targets,
            np.repeat(np.arange(len(pages)), sizes),
            _widen(b"".join([page.slots for page in pages])),
            _widen(b"".join([page.labels for page in pages])),
            np.ones(targets.size, np.int64),
            tuple(auxiliary),
        )


_ALL = 2**31


def _widen(data: bytes) -> Ints:
    return np.frombuffer(data, np.uint8).astype(np.int64)


def _split(
    packed: Sequence[bytes], tags: Ints, most: int = _ALL, fields: int = 0
) -> tuple[Bags, Ints]:
    """The first `most` ads or contexts of each page, and how many that is."""
    lengths = np.fromiter(map(len, packed), np.int64, len(packed))
    joined = np.frombuffer(b"".join(packed), "<i8")
    ids, bags, counts, size = assign(joined, lengths, tags, most, fields or len(tags))
    return Bags(ids, bags, size), counts


@numba.njit(cache=True, nogil=True)
def assign(
    packed: Ints, lengths: Ints, tags: Ints, most: int, stride: int
) -> tuple[Ints, Ints, Ints, int]:
    """Finds each id's field by its tag. An id of the first field starts the next ad or context."""
    ids, bags, counts = np.empty_like(packed), np.empty_like(packed), np.zeros_like(lengths)
    fields, kept, size, start = len(tags), 0, 0, 0
    for page in range(len(lengths)):
        end, field = start + lengths[page] // 8, 0
        for k in range(start, end):
            tag = (packed[k] >> VALUE_BITS) & (2 ** (64 - VALUE_BITS) - 1)
            tried = 0
            while tags[field] != tag and tried < fields:  # usually the same field or the next
                field, tried = field + 1 if field + 1 < fields else 0, tried + 1
            if tried == fields:
                continue
            if field == 0:
                if counts[page] == most:
                    break
                counts[page] += 1
                size += 1
            if counts[page]:
                ids[kept], bags[kept] = packed[k], (size - 1) * stride + field
                kept += 1
        start = end
    return ids[:kept], bags[:kept], counts, size


@numba.njit(cache=True, nogil=True)
def _pair(sizes: Ints, counts: Ints, ordered: bool) -> tuple[Ints, Ints]:
    """Pairs each example with its page's auxiliary ads: if `ordered`, with those above it only."""
    example, ad = np.empty((2, (sizes * counts).sum()), np.int64)
    pairs = first_example = first_ad = 0
    for page in range(len(sizes)):
        for place in range(sizes[page]):
            for k in range(min(place, counts[page]) if ordered else counts[page]):
                example[pairs], ad[pairs] = first_example + place, first_ad + k
                pairs += 1
        first_example += sizes[page]
        first_ad += counts[page]
    return example[:pairs], ad[:pairs]
