"""The table operations in plain PyTorch. N examples, F fields, P crosses, M hashes."""

import torch
from torch import Tensor

from trainer.kernels import EPSILON, FLAG, GRADIENT, HUGE, ID_MASK, MIX, STRIDE, SUM, Crosses, Step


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


def address(keys: Tensor, crosses: Crosses, hashes: int, size: int) -> Tensor:
    """The codewords [N, P, M] of each cross of keys [N, F]."""
    cross = keys[:, crosses.fields].sum(1) * MIX
    cross = cross ^ (cross >> 32)
    multipliers = MIX + STRIDE * torch.arange(hashes, device=keys.device)
    top = (cross[..., None] * multipliers >> 33) & (2**31 - 1)
    return (top * size >> 31).int()


def shrink(data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor) -> Tensor:
    """For each field, its crosses' codewords summed under scores [N, P]: [N, F, M * dim]."""
    weighted = data[rows.long(), :dim].flatten(2) * scores[..., None]
    shrunk = data.new_zeros(len(rows), len(crosses.of_field), weighted.shape[2])
    for fields in crosses.fields:
        shrunk.index_add_(1, fields, weighted)
    return shrunk


def unshrink(
    data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The backward pass of `shrink`. Returns the scores' gradient, and the rows to update."""
    by_cross = grad[:, crosses.fields].sum(1)
    weighted = (by_cross * scores[..., None]).view(-1, dim)
    _gradients(data, dim).index_add_(0, rows.flatten().long(), weighted)
    return (by_cross * data[rows.long(), :dim].flatten(2)).sum(2), rows


def take(data: Tensor, dim: int, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Moves gradients out, for `scatter` to put back: each row's number, once, and its gradient."""
    rows = _rows(data, ids).unique()
    grad = _gradients(data, dim)[rows]
    data[rows, dim + FLAG :] = 0
    return rows.int(), grad


def update(data: Tensor, dim: int, ids: Tensor, step: Step, used: Tensor) -> None:
    """Row-wise Adagrad, which also clears the gradients, and marks rows that learn as `used`."""
    rows = _rows(data, ids).unique()
    grad = _gradients(data, dim)[rows]
    _gradients(data, dim)[rows] = 0
    squares = grad.square().mean(1)
    sound = step.sound & (squares > 0) & (squares < HUGE)
    rows, grad = rows[sound], grad[sound]
    used[rows] = True
    sums = data[rows, dim + SUM] = step.decay * data[rows, dim + SUM] + squares[sound]
    data[rows, :dim] -= step.rate * grad / (sums.sqrt()[:, None] + EPSILON)


def update_dense(weights: Tensor, sums: Tensor, grad: Tensor, step: Step) -> None:
    """Adagrad on vectors."""
    grad = grad.where(step.sound, 0)
    sums.mul_(torch.where(step.sound, step.decay, 1.0)).addcmul_(grad, grad)
    weights.addcdiv_(grad, sums.sqrt().add_(EPSILON), value=-step.rate)
