"""The last examples that a version learned, on which earlier versions can be explained."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from clickloop.derived import EDITIONS
from clickloop.records import Page
from trainer.batch import Batch, Collator, Ints
from trainer.blueprint import Blueprint
from trainer.distributed.ranks import Ranks

_EXAMPLES = 8000


class Sample(msgspec.Struct):
    pages: list[Page]
    derived: bytes
    format: Literal["sample/1", "sample/2"] = "sample/2"  # with that edition of derived fields

    def batch(self, blueprint: Blueprint) -> Batch:
        fields = EDITIONS[int(self.format.removeprefix("sample/"))]
        derived = np.frombuffer(self.derived, "<i8").reshape(-1, len(fields))
        return Collator(blueprint)(self.pages, derived)


class Sampler:
    def __init__(self) -> None:
        self._batches: deque[tuple[Sequence[Page], bytes, int]] = deque()
        self._size = 0

    def add(self, pages: Sequence[Page], derived: Ints | None, examples: int) -> None:
        """A rank's own pages, of a batch that has so many `examples` in all."""
        self._batches.append((pages, b"" if derived is None else derived.tobytes(), examples))
        self._size += examples
        while self._size - self._batches[0][2] >= _EXAMPLES:
            self._size -= self._batches.popleft()[2]

    def sample(self, ranks: Ranks) -> Sample:
        """Of all the ranks' pages, with no user's or request's id in the clear."""
        pages = [
            msgspec.structs.replace(page, request_id="", user_id="", fields="")
            for pages, _, _ in self._batches
            for page in pages
        ]
        own = Sample(pages, b"".join(derived for _, derived, _ in self._batches))
        parts = ranks.gather(own, Sample)
        pages = [page for part in parts for page in part.pages]
        return Sample(pages, b"".join(part.derived for part in parts))
