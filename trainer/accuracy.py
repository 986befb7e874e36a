"""AUC, log loss and calibration of a stream of scores, in constant memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BINS = 2**14
_LOGIT_RANGE = 16.0  # either side of 0


@dataclass(frozen=True)
class Accuracy:
    examples: int
    clicks: int
    predicted_clicks: float
    log_loss: float
    auc: float | None  # none unless there are both clicks and non-clicks

    @property
    def calibration(self) -> float | None:
        return self.predicted_clicks / self.clicks if self.clicks else None


def pooled(parts: Sequence[Accuracy]) -> Accuracy:
    """Of several runs of examples. The AUC is the mean of theirs, weighted by size."""
    examples = sum(part.examples for part in parts)
    aucs = [(part.auc, part.examples) for part in parts if part.auc is not None]
    return Accuracy(
        examples,
        sum(part.clicks for part in parts),
        sum(part.predicted_clicks for part in parts),
        sum(part.log_loss * part.examples for part in parts) / examples,
        sum(auc * size for auc, size in aucs) / sum(size for _, size in aucs) if aucs else None,
    )


class Scorecard:
    def __init__(self) -> None:
        self.examples = 0
        self._counts = np.zeros(2 * _BINS)  # non-clicks by score, then clicks
        self._loss = 0.0
        self._predicted = 0.0

    def add(
        self, logits: NDArray[np.floating], labels: NDArray[np.int64], examples: int = 0
    ) -> None:
        """If they are a sample of more `examples`, the non-clicks stand for those left out."""
        examples, clicks = examples or len(labels), labels.sum()
        weights = np.where(labels, 1, (examples - clicks) / max(1, len(labels) - int(clicks)))
        bins = ((logits + _LOGIT_RANGE) * (_BINS / 2 / _LOGIT_RANGE)).clip(0, _BINS - 1)
        np.add.at(self._counts, bins.astype(np.int64) + _BINS * labels, weights)
        softplus = np.logaddexp(0, logits)
        self._loss += float((softplus - labels * logits) @ weights)
        self._predicted += float(np.exp(logits - softplus) @ weights)
        self.examples += examples

    def merge(self, other: "Scorecard") -> None:
        self.examples += other.examples
        self._counts += other._counts
        self._loss += other._loss
        self._predicted += other._predicted

    def accuracy(self) -> Accuracy:
        misses, clicks = self._counts.reshape(2, -1)
        pairs = misses.sum() * clicks.sum()
        auc = float(clicks @ (misses.cumsum() - misses / 2) / pairs) if pairs else None
        loss = self._loss / max(1, self.examples)
        return Accuracy(self.examples, int(clicks.sum()), self._predicted, loss, auc)
