"""Copies rows out of a table on the CPU: those that a step has touched, or all that are in use."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from trainer.kernels import FLAG, GRADIENT
from trainer.kernels.cpu import fetch_ahead, row_of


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
def _copy(data: Any, rows: Any, values: Any) -> None:
    for k in range(len(rows)):
        fetch_ahead(data, rows, k, values.shape[1])
        own, out = data[rows[k]], values[k]
        for column in range(len(out)):
            out[column] = own[column]


def in_use(data: Tensor, dim: int, used: Tensor) -> tuple[Tensor, Tensor]:
    rows = used.numpy().nonzero()[0].astype(np.int32)
    _copy(data.numpy(), rows, values := np.empty((len(rows), dim + 1), np.float32))
    return torch.from_numpy(rows), torch.from_numpy(values)
