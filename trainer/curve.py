"""Each model's accuracy from one version to the next."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from trainer import metrics
from trainer.accuracy import Accuracy, Scorecard
from trainer.batch import Ints
from trainer.manifest import Point


class Curve:
    def __init__(self, models: Iterable[str]) -> None:
        self.points: list[Point] = []
        self._whole = {name: Scorecard() for name in models}
        self._recent = {name: Scorecard() for name in self._whole}

    @property
    def unplotted(self) -> int:
        return next(iter(self._recent.values())).examples

    def add(self, logits: NDArray[np.float32], labels: Ints, examples: int) -> None:
        for card, scores in zip(self._recent.values(), logits, strict=True):
            card.add(scores, labels, examples)

    def plot(self, examples: int, time: int) -> None:
        if self.unplotted:
            accuracy = {name: card.accuracy() for name, card in self._recent.items()}
            self.points.append(Point(examples, time, accuracy))
            metrics.measured(accuracy)
            for name, card in self._recent.items():
                self._whole[name].merge(card)
                self._recent[name] = Scorecard()

    def accuracy(self) -> dict[str, Accuracy]:
        """Over all its points."""
        return {name: card.accuracy() for name, card in self._whole.items()}
