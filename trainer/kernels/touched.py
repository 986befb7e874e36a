"""Copies rows out of a table on the CPU: those that a step has touched, or all that are in use."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from trainer.kernels import FLAG, GRADIENT, SUM
from trainer.kernels.cpu import fetch_ahead, row_of
from trainer.kernels.vectors import prefetch

_AHEAD = 32  # rows


@numba.njit(cache=True, nogil=True)
def _take(data: Any, dim: int, ids: Any, rows: Any, grad: Any) -> int:
    count = 0
    for k in range(len(ids)):
        fetch_ahead(data, ids, k, 2 * dim + GRADIENT)
        row = row_of(data, ids[k])
        own = data[row]
        if own[dim + FLAG]:
            own[dim + FLAG], rows[count] = 0, row
            for d in range(dim):
                grad[count, d], own[dim + GRADIENT + d] = own[dim + GRADIENT + d], 0
            count += 1
    return count


def take(data: Tensor, dim: int, ids: Tensor) -> tuple[Tensor, Tensor]:
    """`trainer.kernels.plain.take`, where a row's flag saves sorting the ids."""
    most = min(len(ids), len(data))
    rows, grad = np.empty(most, np.int32), np.empty((most, dim), np.float32)
    count = _take(data.numpy(), dim, ids.numpy(), rows, grad)
    return torch.from_numpy(rows[:count]), torch.from_numpy(grad[:count])


@numba.njit(cache=True, nogil=True)
def _in_use(data: Any, dim: int, rows: Any, values: Any) -> int:
    count, stride = 0, data.strides[0]
    for row in range(len(data)):
        prefetch(data.ctypes.data + np.uint64(min(row + _AHEAD, len(data) - 1) * stride + 4 * dim))
        if data[row, dim + SUM] != 0:
            rows[count] = row
            for column in range(dim + 1):
                values[count, column] = data[row, column]
            count += 1
    return count


def in_use(data: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """In one pass. Of the room for every row, only what is written takes memory."""
    rows, values = np.empty(len(data), np.int32), np.empty((len(data), dim + 1), np.float32)
    count = _in_use(data.numpy(), dim, rows, values)
    return torch.from_numpy(rows[:count]), torch.from_numpy(values[:count])
