"""Each model's accuracy from one version to the next."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from trainer import metrics
from trainer.accuracy import Accuracy, Scorecard
from trainer.batch import Ints
from trainer.manifest import Point

_TOGETHER = 32  # batches that are scored in one go


class Curve:
    def __init__(self, models: Iterable[str]) -> None:
        self.points: list[Point] = []
        self._whole = {name: Scorecard() for name in models}
        self._recent = {name: Scorecard() for name in self._whole}
        self._waiting: list[tuple[NDArray[np.float32], Ints, int]] = []
        self.unplotted = 0  # examples

    def add(self, logits: NDArray[np.float32], labels: Ints, examples: int) -> None:
        self._waiting.append((logits, labels, examples))
        self.unplotted += examples
        if len(self._waiting) == _TOGETHER:
            self._score()

    def _score(self) -> None:
        if self._waiting:
            logits, labels, examples = zip(*self._waiting, strict=True)
            for card, scores in zip(self._recent.values(), np.hstack(logits), strict=True):
                card.add(scores, np.concatenate(labels), sum(examples))
            self._waiting = []

    def plot(self, examples: int, time: int) -> None:
        if self.unplotted:
            self._score()
            self.unplotted = 0
            accuracy = {name: card.accuracy() for name, card in self._recent.items()}
            self.points.append(Point(examples, time, accuracy))
            metrics.measured(accuracy)
            for name, card in self._recent.items():
                self._whole[name].merge(card)
                self._recent[name] = Scorecard()

    def accuracy(self) -> dict[str, Accuracy]:
        """Over all its points."""
        return {name: card.accuracy() for name, card in self._whole.items()}
