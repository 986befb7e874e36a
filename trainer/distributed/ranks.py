"""The processes that train one set of models together: those that torchrun starts, or just one.

Every rank must make the same calls in the same order, since each call waits for all of them.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from clickloop.config import TrainConfig
from clickloop.errors import require

if TYPE_CHECKING:
    from torch import Tensor


class Ranks:
    """A rank on its own. `trainer.distributed.group.Group` is one of several."""

    rank, size = 0, 1

    @property
    def first(self) -> bool:
        """Whether it is the one that uses the registry, and speaks for all."""
        return self.rank == 0

    def gather[T](self, value: T, kind: Any) -> list[T]:
        """Each rank's value, in their order. `kind` is its type, for decoding."""
        return [value]

    def from_first[T](self, make: Callable[[], T], kind: Any) -> T:
        """What `make` returns on the first rank, which alone calls it."""
        return make()

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank has raised it."""
        return list(flags)

    def sum(self, tensor: "Tensor") -> "Tensor":
        """Adds the ranks' tensors up in place, with the same result on each to the last bit."""
        return tensor

    def stack(self, tensor: "Tensor") -> list["Tensor"]:
        """Each rank's tensor, all of one shape."""
        return [tensor]

    def require_same(self, value: str, what: str) -> None:
        values = self.gather(value, str)
        for rank, theirs in enumerate(values):
            require(theirs == values[0], f"ranks 0 and {rank} differ in {what}: make them the same")


ALONE = Ranks()


@contextlib.contextmanager
def launched(config: TrainConfig) -> Iterator[Ranks]:
    """Joins the other ranks, if torchrun's variables say that there are any."""
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield ALONE
        return
    from trainer.distributed.group import joined  # only now: PyTorch takes seconds to import

    with joined(config) as group:
        yield group
