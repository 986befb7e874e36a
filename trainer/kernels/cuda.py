"""The table operations in Triton. `trainer.kernels.plain` says what each one does.

No shape depends on a value and nothing waits for the host, so a whole step fits in a CUDA graph.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainer import kernels

_ID_MASK = tl.constexpr(kernels.ID_MASK)
_SUM = tl.constexpr(kernels.SUM)
_FLAG = tl.constexpr(kernels.FLAG)
_GRADIENT = tl.constexpr(kernels.GRADIENT)
_EPSILON = tl.constexpr(kernels.EPSILON)
_MIX = tl.constexpr(kernels.MIX)
_STRIDE = tl.constexpr(kernels.STRIDE)

_BLOCK = 64  # rows for one program


@triton.jit
def _starts(
    data: tl.tensor,
    ids: tl.tensor,
    k: tl.tensor,
    live: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Where the rows of ids `k` start."""
    return data + (tl.load(ids + k, live, 0).to(tl.int64) & _ID_MASK) % SIZE * WIDTH


@triton.jit(do_not_specialize=["count"])
def _gather(
    data: tl.tensor,
    ids: tl.tensor,
    bags: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, LANES)[None, :]
    live = (k < count)[:, None] & (d < DIM)
    weights = tl.load(_starts(data, ids, k, k < count, SIZE, WIDTH)[:, None] + d, live, 0.0)
    bag = tl.load(bags + k, k < count, 0)[:, None]
    tl.atomic_add(out + bag * DIM + d, weights, live & (weights != 0), sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _scatter(
    data: tl.tensor,
    ids: tl.tensor,
    bags: tl.tensor,
    grad: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, LANES)[None, :]
    live = (k < count)[:, None] & (d < DIM)
    values = tl.load(grad + tl.load(bags + k, k < count, 0)[:, None] * DIM + d, live, 0.0)
    _accumulate(_starts(data, ids, k, k < count, SIZE, WIDTH), d, values, DIM)


@triton.jit
def _accumulate(starts: tl.tensor, d: tl.tensor, values: tl.tensor, DIM: tl.constexpr) -> None:
    # Padding has no gradient and all lands on one row, where atomics would queue up.
    tl.atomic_add(starts[:, None] + DIM + _GRADIENT + d, values, values != 0, sem="relaxed")
    tl.store(starts + DIM + _FLAG, 1.0, tl.max(tl.abs(values), 1) != 0)


@triton.jit(do_not_specialize=["count"])
def _address(
    keys: tl.tensor,
    pairs: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    FIELDS: tl.constexpr,
    PAIRS: tl.constexpr,
    HASHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live, own, pair = k < count, keys + k // PAIRS * FIELDS, pairs + k % PAIRS
    first, second = tl.load(own + tl.load(pair), live), tl.load(own + tl.load(pair + PAIRS), live)
    cross = (first + second) * _MIX
    cross = cross ^ (cross >> 32)
    product = cross * _MIX
    for m in tl.static_range(HASHES):
        top = (product >> 33) & 0x7FFFFFFF
        tl.store(out + k * HASHES + m, (top * SIZE >> 31).to(tl.int32), live)
        product += cross * _STRIDE


@triton.jit
def _shrink(
    data: tl.tensor,
    rows: tl.tensor,
    scores: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    FIELDS: tl.constexpr,
    OTHERS: tl.constexpr,
    HASHES: tl.constexpr,
) -> None:
    """One program for each field of each example, so that nothing needs an atomic."""
    program = tl.program_id(0).to(tl.int64)
    example, i = program // FIELDS, program % FIELDS
    j, d = tl.arange(0, OTHERS), tl.arange(0, LANES)
    low, high, live = tl.minimum(i, j), tl.maximum(i, j), (j < FIELDS) & (j != i)
    k = example * (FIELDS * (FIELDS - 1) // 2) + low * (2 * FIELDS - low - 1) // 2 + high - low - 1
    score = tl.load(scores + k, live, 0.0)[:, None]
    for m in tl.static_range(HASHES):
        starts = data + tl.load(rows + k * HASHES + m, live, 0).to(tl.int64) * WIDTH
        codewords = tl.load(starts[:, None] + d[None, :], live[:, None] & (d < DIM)[None, :], 0.0)
        tl.store(out + (program * HASHES + m) * DIM + d, tl.sum(score * codewords, 0), d < DIM)


@triton.jit(do_not_specialize=["count"])
def _unshrink(
    data: tl.tensor,
    rows: tl.tensor,
    pairs: tl.tensor,
    scores: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    FIELDS: tl.constexpr,
    PAIRS: tl.constexpr,
    HASHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, LANES)[None, :]
    live, own, pair = (k < count)[:, None] & (d < DIM), k // PAIRS * FIELDS, pairs + k % PAIRS
    first = grad + ((own + tl.load(pair)) * HASHES * DIM)[:, None] + d
    second = grad + ((own + tl.load(pair + PAIRS)) * HASHES * DIM)[:, None] + d
    score = tl.load(scores + k, k < count, 0.0)[:, None]
    total = tl.zeros((BLOCK,), tl.float32)
    for m in tl.static_range(HASHES):
        starts = data + tl.load(rows + k * HASHES + m, k < count, 0).to(tl.int64) * WIDTH
        by_cross = tl.load(first + m * DIM, live, 0.0) + tl.load(second + m * DIM, live, 0.0)
        total += tl.sum(by_cross * tl.load(starts[:, None] + d, live, 0.0), 1)
        _accumulate(starts, d, score * by_cross, DIM)
    tl.store(out + k, total, k < count)


@triton.jit(do_not_specialize=["count"])
def _update(
    data: tl.tensor,
    ids: tl.tensor,
    rate: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, LANES)[None, :]
    starts = _starts(data, ids, k, k < count, SIZE, WIDTH)
    # Of all the ids that share a row, the one that takes its flag down updates it.
    flags = (starts + DIM + _FLAG).to(tl.pointer_type(tl.int32))
    raised = tl.load(flags, k < count, 0) != 0
    won = raised & (tl.atomic_xchg(flags, 0, raised, sem="relaxed") != 0)
    live, weights = won[:, None] & (d < DIM), starts[:, None] + d
    grad = tl.load(weights + DIM + _GRADIENT, live, 0.0)
    sums = tl.load(starts + DIM + _SUM, won, 0.0) + tl.sum(grad * grad, 1) / DIM
    step = (rate / (tl.sqrt(sums) + _EPSILON))[:, None] * grad
    moved = tl.load(weights, live, 0.0) - step
    tl.debug_barrier()  # several threads may read one sum: none may write before all have
    tl.store(weights, moved, live)
    tl.store(weights + DIM + _GRADIENT, 0.0, live)
    tl.store(starts + DIM + _SUM, sums, won)


def _layout(data: Tensor, dim: int) -> tuple[int, int, int]:
    return data.shape[1], dim, triton.next_power_of_2(dim)


def _grid(count: int, block: int = _BLOCK) -> Any:
    return (max(1, triton.cdiv(count, block)),)


def gather(data: Tensor, dim: int, ids: Tensor, bags: Tensor, count: int) -> Tensor:
    out = data.new_zeros(count, dim)
    _gather[_grid(len(ids))](data, ids, bags, out, len(ids), len(data), *_layout(data, dim), _BLOCK)
    return out


def scatter(data: Tensor, dim: int, ids: Tensor, bags: Tensor, grad: Tensor) -> None:
    _scatter[_grid(len(ids))](
        data, ids, bags, grad.contiguous(), len(ids), len(data), *_layout(data, dim), _BLOCK
    )


def address(keys: Tensor, pairs: Tensor, hashes: int, size: int) -> Tensor:
    out = keys.new_empty(len(keys), pairs.shape[1], hashes, dtype=torch.int32)
    count, shape = len(keys) * pairs.shape[1], (keys.shape[1], pairs.shape[1], hashes)
    _address[_grid(count, 512)](keys.contiguous(), pairs, out, count, size, *shape, 512)
    return out


def shrink(
    data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, fields: int
) -> Tensor:
    hashes = rows.shape[2]
    out = data.new_empty(len(rows), fields, hashes * dim)
    shape = (fields, triton.next_power_of_2(fields), hashes)
    _shrink[(len(rows) * fields,)](
        data, rows, scores.contiguous(), out, *_layout(data, dim), *shape, num_warps=1
    )
    return out


def unshrink(
    data: Tensor, dim: int, rows: Tensor, pairs: Tensor, scores: Tensor, grad: Tensor
) -> Tensor:
    out, count = data.new_empty(scores.shape), scores.numel()
    tensors = (data, rows, pairs, scores.contiguous(), grad.contiguous(), out)
    shape = (grad.shape[1], *rows.shape[1:])
    _unshrink[_grid(count)](*tensors, count, *_layout(data, dim), *shape, _BLOCK)
    return out


def update(data: Tensor, dim: int, ids: Tensor, rate: float) -> None:
    count = ids.numel()
    _update[_grid(count)](data, ids, rate, count, len(data), *_layout(data, dim), _BLOCK)
