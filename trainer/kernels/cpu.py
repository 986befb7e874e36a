"""The table operations compiled by Numba. `trainer.kernels.plain` says what each one does.

Rows lie scattered over far more memory than the caches hold, so each loop asks for them early.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from trainer.kernels import EPSILON, FLAG, GRADIENT, HUGE, ID_MASK, MIX, STRIDE, SUM, Crosses, Step
from trainer.kernels.vectors import load, prefetch, store, total, zeros

_AHEAD = 64  # rows
_FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}  # all but the promise of no NaN
compiled = numba.njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")


@numba.njit(inline="always")
def row_of(data: Any, id_: int) -> Any:
    row, size = np.uint64(id_ & ID_MASK), np.uint64(len(data))
    return row & (size - np.uint64(1)) if size & (size - np.uint64(1)) == 0 else row % size


@numba.njit(inline="always")
def _at(array: Any, row: Any, column: int = 0) -> Any:
    """An address in a matrix of floats."""
    return array.ctypes.data + np.uint64(row) * np.uint64(array.strides[0]) + np.uint64(4 * column)


@numba.njit(inline="always")
def fetch_ahead(data: Any, ids: Any, k: int, columns: int) -> None:
    """Asks for the first `columns` of the row that is `_AHEAD` of the `k`th."""
    row = row_of(data, ids[np.uint64(min(k + _AHEAD, len(ids) - 1))])
    for column in range(0, columns, 16):
        prefetch(_at(data, row, column))


@numba.njit(inline="always")
def _codeword(data: Any, rows: Any, k: int, columns: int) -> Any:
    """The address of the `k`th of these rows. It asks for the first `columns` of a later one."""
    later = _at(data, rows[np.uint64(min(k + _AHEAD, len(rows) - 1))])
    for column in range(0, columns, 16):
        prefetch(later + np.uint64(4 * column))
    return _at(data, rows[np.uint64(k)])


@cache
def loops(dim: int, order: int = 2, hashes: int = 1) -> SimpleNamespace:
    """Compiled for these sizes. `out` and `grad` have a row for each vector."""
    width, size = 2 * dim + GRADIENT, np.uint64(4 * dim)

    def gather(data: Any, ids: Any, bags: Any, out: Any) -> None:
        for k in range(len(ids)):
            fetch_ahead(data, ids, k, dim)
            own = _at(out, bags[k])
            store(own, load(own, dim) + load(_at(data, row_of(data, ids[k])), dim))

    def scatter(data: Any, ids: Any, bags: Any, grad: Any) -> None:
        for k in range(len(ids)):
            fetch_ahead(data, ids, k, width)
            row = row_of(data, ids[k])
            data[row, dim + FLAG], own = 1, _at(data, row, dim + GRADIENT)
            store(own, load(own, dim) + load(_at(grad, bags[k]), dim))

    def shrink(data: Any, rows: Any, fields: Any, scores: Any, out: Any) -> None:
        k, each = 0, len(out) // max(1, len(scores))
        places = (fields.T * hashes).astype(np.uint64).copy() * size
        for n in range(len(scores)):
            start = _at(out, n * each)
            for p in range(scores.shape[1]):
                score = scores[n, p]
                for m in range(hashes):
                    word = score * load(_codeword(data, rows, k + m, dim), dim)
                    for member in range(order):
                        own = start + places[p, member] + np.uint64(m) * size
                        store(own, load(own, dim) + word)
                k += hashes

    def unshrink(
        data: Any, rows: Any, fields: Any, scores: Any, grad: Any, out: Any, new: Any
    ) -> int:
        k, count, each = 0, 0, len(grad) // max(1, len(scores))
        places = (fields.T * hashes).astype(np.uint64).copy() * size
        for n in range(len(scores)):
            start = _at(grad, n * each)
            for p in range(scores.shape[1]):
                score, products = scores[n, p], zeros(dim)
                for m in range(hashes):
                    word, row = (
                        _codeword(data, rows, k + m, width),
                        np.uint64(rows[np.uint64(k + m)]),
                    )
                    new[np.uint64(count)] = row
                    count += data[row, dim + FLAG] == 0  # with no branch to mispredict
                    data[row, dim + FLAG] = 1
                    slope = load(start + places[p, 0] + np.uint64(m) * size, dim)
                    for member in range(1, order):
                        slope = slope + load(start + places[p, member] + np.uint64(m) * size, dim)
                    products = products + slope * load(word, dim)
                    own = word + np.uint64(4 * (dim + GRADIENT))
                    store(own, load(own, dim) + score * slope)
                out[n, p], k = total(products), k + hashes
        return count

    def update(data: Any, ids: Any, used: Any, rate: Any, decay: Any, sound: bool) -> None:
        for k in range(len(ids)):
            fetch_ahead(data, ids, k, width)
            row = row_of(data, ids[k])
            if data[row, dim + FLAG]:
                weights, own = _at(data, row), _at(data, row, dim + GRADIENT)
                grad = load(own, dim)
                squares = total(grad * grad) / np.float32(dim)
                if sound and 0 < squares < HUGE:
                    if data[row, dim + SUM] == 0:
                        used[row] = True
                    summed = data[row, dim + SUM] = decay * data[row, dim + SUM] + squares
                    step = -rate / (np.sqrt(summed) + np.float32(EPSILON))
                    store(weights, load(weights, dim) + step * grad)
                data[row, dim + FLAG] = 0
                store(own, zeros(dim))

    every = (gather, scatter, shrink, unshrink, update)
    return SimpleNamespace(**{loop.__name__: compiled(loop) for loop in every})


@compiled
def hash_crosses(keys: Any, fields: Any, size: int, out: Any) -> None:
    """The crosses' loops are innermost, as they are the long ones."""
    crosses = np.empty(fields.shape[1], np.int64)
    for n in range(len(keys)):
        crosses[:], mixed = 0, keys[n] * MIX
        for members in fields:
            for p in range(len(crosses)):
                crosses[p] += mixed[np.uint64(members[p])]
        for m in range(out.shape[2]):
            multiplier, own = MIX + STRIDE * m, out[n, :, m]
            for p in range(len(crosses)):
                cross = crosses[p] ^ (crosses[p] >> 32)
                own[p] = ((cross * multiplier >> 33) & (2**31 - 1)) * size >> 31


@compiled
def _update_dense(weights: Any, sums: Any, grad: Any, rate: Any, decay: Any) -> None:
    for k in range(len(weights)):
        summed = sums[k] = decay * sums[k] + grad[k] * grad[k]
        weights[k] -= rate * grad[k] / (np.sqrt(summed) + np.float32(EPSILON))


def arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _rates(step: Step) -> Any:
    return np.float32(step.rate), np.float32(step.decay)


def gather(data: Tensor, dim: int, ids: Tensor, bags: Tensor, count: int) -> Tensor:
    out = torch.zeros(count, dim)
    loops(dim).gather(*arrays(data, ids, bags, out))
    return out


def scatter(data: Tensor, dim: int, ids: Tensor, bags: Tensor, grad: Tensor) -> None:
    loops(dim).scatter(*arrays(data, ids, bags, grad))


def address(keys: Tensor, crosses: Crosses, hashes: int, size: int) -> Tensor:
    out = torch.empty(len(keys), crosses.fields.shape[1], hashes, dtype=torch.int32)
    hash_crosses(*arrays(keys, crosses.fields), size, out.numpy())
    return out


def shrink(data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor) -> Tensor:
    out = torch.zeros(len(rows), len(crosses.of_field), rows.shape[2], dim)
    loops(dim, len(crosses.fields), rows.shape[2]).shrink(
        *arrays(data, rows.flatten(), crosses.fields, scores, out.view(-1, dim))
    )
    return out.flatten(2)


def unshrink(
    data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    out, new, by_hash = (
        torch.empty(scores.shape),
        rows.new_empty(rows.numel()),
        grad.reshape(-1, dim),
    )
    count = loops(dim, len(crosses.fields), rows.shape[2]).unshrink(
        *arrays(data, rows.flatten(), crosses.fields, scores, by_hash, out, new)
    )
    return out, new[:count]


def update(data: Tensor, dim: int, ids: Tensor, step: Step, used: Tensor) -> None:
    loops(dim).update(*arrays(data, ids.flatten(), used), *_rates(step), bool(step.sound))


def update_dense(weights: Tensor, sums: Tensor, grad: Tensor, step: Step) -> None:
    if step.sound:
        _update_dense(*arrays(weights, sums, grad), *_rates(step))
