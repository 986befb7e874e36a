"""Takes the last steps' jitter out of a version's overall click rate.

Each step nudges every prediction the same way, by what its few clicks happened to be. In training
that evens out, but a version stays as it was caught, and under reserves its level moves revenue.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickloop.records import Page
from trainer.batch import Ints
from trainer.logits import probabilities

_LEAST_BATCHES = 20  # with fewer, the earlier predictions are no better than the last
# A batch's examples all share one nudge, so a few from many batches say more than whole batches.
_EXAMPLES, _BATCHES = 32, 64  # that are scored again, at most
_TOGETHER = 8  # of those batches in one call, which then takes no more memory than a usual step


class Learned(NamedTuple):
    """Every rank's pages. Both arrays have a row for each of their examples."""

    pages: Sequence[Page]
    derived: Ints | None
    kept: NDArray[np.bool_]  # false for those that were left out

    def first(self, count: int) -> "Learned":
        kept = self.kept & (self.kept.cumsum() <= count)
        last, ends = kept.nonzero()[0][-1], accumulate(len(page.labels) for page in self.pages)
        pages, end = next((n, end) for n, end in enumerate(ends, 1) if end > last)
        derived = None if self.derived is None else self.derived[:end].copy()
        return Learned(self.pages[:pages], derived, kept[:end].copy())

    @classmethod
    def together(cls, parts: Sequence["Learned"]) -> "Learned":
        derived = [part.derived for part in parts if part.derived is not None]
        return cls(
            [page for part in parts for page in part.pages],
            np.vstack(derived) if derived else None,
            np.concatenate([part.kept for part in parts]),
        )


class Level:
    def __init__(self, negatives: float) -> None:
        # Clicks are counted as in the sample that was learned. At their true rates, whatever a
        # model has memorised of them would pass for a rise.
        self._sampled = -math.log(negatives)
        self._kept: list[tuple[Learned, NDArray[np.float32]]] = []
        self._batches, self._every = 0, 1

    def add(self, batch: Learned, logits: NDArray[np.float32]) -> None:
        """Keeps examples evenly from the last version on, with the logits that they got."""
        if self._batches % self._every == 0:
            self._kept.append((batch.first(_EXAMPLES), logits[:, :_EXAMPLES].copy()))
            if len(self._kept) > _BATCHES:
                self._kept, self._every = self._kept[::2], 2 * self._every
        self._batches += 1

    def shifts(self, score: Callable[[Learned], NDArray[np.float32]]) -> NDArray[np.float64]:
        """For each model, what makes it predict as many clicks now as it did along the way."""
        if self._batches < _LEAST_BATCHES:
            return np.zeros(len(self._kept[0][1]))
        kept = self._kept[1:]  # a new line's first batch is a guess
        then = probabilities(np.hstack([logits for _, logits in kept]) + self._sampled).sum(1)
        groups = batched([own for own, _ in kept], _TOGETHER)
        logits = np.hstack([score(Learned.together(group)) for group in groups])
        shifts = np.zeros(len(then))
        for _ in range(8):  # Newton's method
            now = probabilities(logits + self._sampled + shifts[:, None])
            shifts += ((then - now.sum(1)) / ((now * (1 - now)).sum(1) + 1e-9)).clip(-0.5, 0.5)
        return shifts
