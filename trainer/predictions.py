"""Writes each example's scores, made before it was learned, as CSV."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickloop.records import Page
from trainer.logits import probabilities


def _as_text(value: str) -> str:
    """A spreadsheet would run an id such as "=cmd()" as a formula. A signed number is harmless."""
    risky = value[0] in "=+-@\t\r" and not (value[0] in "+-" and value[1:].isalnum())
    return f"'{value}" if risky else value


class Predictions:
    """An earlier run's file is left alone until there is a score to replace it with."""

    def __init__(self, path: Path, models: Sequence[str]) -> None:
        self._file = path.open("a", encoding="utf-8")
        self._writer = csv.writer(self._file, lineterminator="\n")
        self._header = ["request_id", "ad_id", "clicked", *models]

    def close(self) -> None:
        self._file.close()

    def __call__(self, pages: Sequence[Page], logits: NDArray[np.float32]) -> None:
        if self._header:
            if self._file.seekable() and self._file.tell():
                self._file.truncate(0)
            self._writer.writerow(self._header)
            self._header = []
        self._writer.writerows(
            zip(
                [text for page in pages for text in [_as_text(page.request_id)] * len(page.ad_ids)],
                [_as_text(ad_id) for page in pages for ad_id in page.ad_ids],
                b"".join([page.labels for page in pages]),
                *([f"{p:.7g}" for p in scores] for scores in probabilities(logits).tolist()),
                strict=True,
            )
        )
