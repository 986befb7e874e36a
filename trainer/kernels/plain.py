"""The table operations in plain PyTorch. N examples, F fields, P pairs of fields, M hashes."""

import torch
from torch import Tensor

from trainer.kernels import EPSILON, GRADIENT, ID_MASK, MIX, STRIDE, SUM


def _rows(data: Tensor, ids: Tensor) -> Tensor:
    return ids.flatten().long().bitwise_and(ID_MASK).remainder(len(data))


def _gradients(data: Tensor, dim: int) -> Tensor:
    return data[:, dim + GRADIENT : 2 * dim + GRADIENT]


def gather(data: Tensor, dim: int, ids: Tensor, bags: Tensor, count: int) -> Tensor:
    """The sum of each bag's rows: [count, dim]."""
    return data.new_zeros(count, dim).index_add_(0, bags, data[_rows(data, ids), :dim])


def scatter(data: Tensor, dim: int, ids: Tensor, bags: Tensor, grad: Tensor) -> None:
    """The backward pass of `gather`."""
    _gradients(data, dim).index_add_(0, _rows(data, ids), grad[bags])


def address(keys: Tensor, pairs: Tensor, hashes: int, size: int) -> Tensor:
    """The codewords [N, P, M] of each cross of keys [N, F], for field pairs [2, P]."""
    cross = (keys[:, pairs[0]] + keys[:, pairs[1]]) * MIX
    cross = cross ^ (cross >> 32)
    multipliers = MIX + STRIDE * torch.arange(hashes, device=keys.device)
    top = (cross[..., None] * multipliers >> 33) & (2**31 - 1)
    return (top * size >> 31).int()


def shrink(
    data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, fields: int
) -> Tensor:
    """For each field, its crosses' codewords summed under scores [N, P]: [N, F, M * dim]."""
    weighted = data[rows.long(), :dim].flatten(2) * scores[..., None]
    shrunk = data.new_zeros(len(rows), fields, weighted.shape[2])
    return shrunk.index_add_(1, pairs[0], weighted).index_add_(1, pairs[1], weighted)


def unshrink(
    data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, grad: Tensor
) -> Tensor:
    """The backward pass of `shrink`. Returns the scores' gradient."""
    by_cross = grad[:, pairs[0]] + grad[:, pairs[1]]
    weighted = (by_cross * scores[..., None]).view(-1, dim)
    _gradients(data, dim).index_add_(0, rows.flatten().long(), weighted)
    return (by_cross * data[rows.long(), :dim].flatten(2)).sum(2)


def update(data: Tensor, dim: int, ids: Tensor, rate: float) -> None:
    """Row-wise Adagrad, which also clears the gradients."""
    rows = _rows(data, ids).unique()
    grad = _gradients(data, dim)[rows]
    sums = data[rows, dim + SUM] + grad.square().mean(1)
    data[rows, dim + SUM] = sums
    data[rows, :dim] -= rate * grad / (sums.sqrt()[:, None] + EPSILON)
    _gradients(data, dim)[rows] = 0
