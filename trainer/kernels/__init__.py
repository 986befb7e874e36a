"""The few operations on tables. `plain` defines them; `cpu` and `cuda` must give its results.

A table's row is `dim` weights, then, while it is being trained, Adagrad's sum, a flag that the row
is in this step, and the step's gradient. Gradients gather in the row itself, so a step needs no
sorting, and touches no other rows.
"""

import importlib
from functools import cache
from typing import Protocol, cast

from torch import Tensor

from clickloop.features import VALUE_BITS

ID_MASK = 2**VALUE_BITS - 1
SUM, FLAG, GRADIENT = 0, 1, 2  # columns after the weights
EPSILON = 1e-8

# The codebook's hash functions. Stored versions depend on them.
MIX = 0x2545F4914F6CDD1D
STRIDE = 0x14057B7EF767814E


class Kernels(Protocol):
    def gather(self, data: Tensor, dim: int, ids: Tensor, bags: Tensor, count: int) -> Tensor: ...

    def scatter(self, data: Tensor, dim: int, ids: Tensor, bags: Tensor, grad: Tensor) -> None: ...

    def address(self, keys: Tensor, pairs: Tensor, hashes: int, size: int) -> Tensor: ...

    def shrink(
        self, data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, fields: int
    ) -> Tensor: ...

    def unshrink(
        self, data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, grad: Tensor
    ) -> Tensor: ...

    def update(self, data: Tensor, dim: int, ids: Tensor, rate: float) -> None: ...


@cache
def kernels(name: str) -> Kernels:
    """By name: "plain", or a device's type."""
    return cast(Kernels, importlib.import_module(f"trainer.kernels.{name}"))
