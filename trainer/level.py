"""Takes the last steps' jitter out of a version's overall click rate.

Each step nudges every prediction the same way, by what its few clicks happened to be. In training
that evens out, but a version stays as it was caught, and under reserves its level moves revenue.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from trainer.batch import Batch
from trainer.logits import probabilities

_LEAST_BATCHES = 20  # with fewer, the earlier predictions are no better than the last
_EXAMPLES = 4000  # that are scored again, at most, but for one batch


class Level:
    def __init__(self) -> None:
        self._kept: list[tuple[Batch, NDArray[np.float32]]] = []
        self._batches, self._every = 0, 1

    def add(self, batch: Batch, logits: NDArray[np.float32]) -> None:
        """Keeps batches evenly from the last version on, with the logits that they got."""
        if self._batches % self._every == 0:
            self._kept.append((batch, logits))
            if len(self._kept) > 1 and sum(own.shape[1] for _, own in self._kept) > _EXAMPLES:
                self._kept, self._every = self._kept[::2], 2 * self._every
        self._batches += 1

    def shifts(self, score: Callable[[Batch], NDArray[np.float32]]) -> NDArray[np.float64]:
        """For each model, what makes it predict as many clicks now as it did along the way."""
        if self._batches < _LEAST_BATCHES:
            return np.zeros(len(self._kept[0][1]))
        kept = self._kept[1:] or self._kept  # a new line's first batch is a guess
        then = probabilities(np.hstack([logits for _, logits in kept])).sum(1)
        logits, shifts = np.hstack([score(batch) for batch, _ in kept]), np.zeros(len(then))
        for _ in range(8):  # Newton's method
            now = probabilities(logits + shifts[:, None])
            shifts += ((then - now.sum(1)) / ((now * (1 - now)).sum(1) + 1e-9)).clip(-0.5, 0.5)
        return shifts
