"""The few operations on tables. `plain` defines them; `cpu` and `cuda` must give its results.

A table's row is `dim` weights, then, while it is being trained, Adagrad's sum, a flag that the row
is in this step, and the step's gradient. Gradients gather in the row itself, so a step needs no
sorting, and touches no other rows.
"""

import importlib
from functools import cache
from typing import NamedTuple, Protocol, cast

from torch import Tensor

from clickloop.features import VALUE_BITS

ID_MASK = 2**VALUE_BITS - 1
SUM, FLAG, GRADIENT = 0, 1, 2  # columns after the weights
EPSILON = 1e-8
HUGE = 1e30  # a row's gradient with a mean square of this, or of NaN, is dropped

# The codebook's hash functions. Stored versions depend on them.
MIX = 0x2545F4914F6CDD1D
STRIDE = 0x14057B7EF767814E


class Crosses(NamedTuple):
    """P crosses, each of K out of F fields."""

    fields: Tensor  # [K, P]
    of_field: Tensor  # [F, any]: the crosses that each field is in, and then -1s


class Step(NamedTuple):
    """How Adagrad is to apply the gradients. Unless `sound` is true, it only clears them."""

    rate: float
    decay: float  # of a sum, each time that it is added to
    sound: Tensor


class Kernels(Protocol):
    def gather(self, data: Tensor, dim: int, ids: Tensor, bags: Tensor, count: int) -> Tensor: ...

    def scatter(self, data: Tensor, dim: int, ids: Tensor, bags: Tensor, grad: Tensor) -> None: ...

    def address(self, keys: Tensor, crosses: Crosses, hashes: int, size: int) -> Tensor: ...

    def shrink(
        self, data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor
    ) -> Tensor: ...

    def unshrink(
        self, data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor]: ...

    def update(self, data: Tensor, dim: int, ids: Tensor, step: Step, used: Tensor) -> None: ...

    def update_dense(self, weights: Tensor, sums: Tensor, grad: Tensor, step: Step) -> None: ...


@cache
def kernels(name: str) -> Kernels:
    """By name: "plain", or a device's type."""
    return cast(Kernels, importlib.import_module(f"trainer.kernels.{name}"))
