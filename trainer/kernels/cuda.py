"""The table operations in Triton. `trainer.kernels.plain` says what each one does.

No shape depends on a value and nothing waits for the host, so a whole step fits in a CUDA graph.
"""

import os
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainer import kernels
from trainer.kernels import Crosses, Step, plain

_ID_MASK = tl.constexpr(kernels.ID_MASK)
_SUM = tl.constexpr(kernels.SUM)
_FLAG = tl.constexpr(kernels.FLAG)
_GRADIENT = tl.constexpr(kernels.GRADIENT)
_EPSILON = tl.constexpr(kernels.EPSILON)
_HUGE = tl.constexpr(kernels.HUGE)
_MIX = tl.constexpr(kernels.MIX)
_STRIDE = tl.constexpr(kernels.STRIDE)

_BLOCK = 64  # rows for one program

os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton warns unless a choice is made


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
    live = (values != 0) & (d < DIM)
    tl.atomic_add(starts[:, None] + DIM + _GRADIENT + d, values, live, sem="relaxed")
    tl.store(starts + DIM + _FLAG, 1.0, tl.sum(live.to(tl.int32), 1) != 0)


@triton.jit(do_not_specialize=["count"])
def _address(
    keys: tl.tensor,
    fields: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    FIELDS: tl.constexpr,
    ORDER: tl.constexpr,
    CROSSES: tl.constexpr,
    HASHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live, own, cross = k < count, keys + k // CROSSES * FIELDS, tl.zeros((BLOCK,), tl.int64)
    for member in tl.static_range(ORDER):
        cross += tl.load(own + tl.load(fields + member * CROSSES + k % CROSSES), live, 0)
    cross = cross * _MIX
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
    of_field: tl.tensor,
    scores: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    FIELDS: tl.constexpr,
    MOST: tl.constexpr,
    CROSSES: tl.constexpr,
    HASHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each field of each example, so that nothing needs an atomic."""
    program = tl.program_id(0).to(tl.int64)
    example, own, d = program // FIELDS, of_field + program % FIELDS * MOST, tl.arange(0, LANES)
    for m in tl.static_range(HASHES):
        total = tl.zeros((LANES,), tl.float32)
        for start in range(0, MOST, BLOCK):
            j = start + tl.arange(0, BLOCK)
            cross = tl.load(own + j, j < MOST, -1)
            live, k = cross >= 0, example * CROSSES + cross
            starts = data + tl.load(rows + k * HASHES + m, live, 0).to(tl.int64) * WIDTH
            words = tl.load(starts[:, None] + d[None, :], live[:, None] & (d < DIM)[None, :], 0.0)
            total += tl.sum(tl.load(scores + k, live, 0.0)[:, None] * words, 0)
        tl.store(out + (program * HASHES + m) * DIM + d, total, d < DIM)


@triton.jit(do_not_specialize=["count"])
def _unshrink(
    data: tl.tensor,
    rows: tl.tensor,
    fields: tl.tensor,
    scores: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    FIELDS: tl.constexpr,
    ORDER: tl.constexpr,
    CROSSES: tl.constexpr,
    HASHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k, d = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, LANES)[None, :]
    live, own = (k < count)[:, None] & (d < DIM), k // CROSSES * FIELDS
    score = tl.load(scores + k, k < count, 0.0)[:, None]
    total = tl.zeros((BLOCK,), tl.float32)
    for m in tl.static_range(HASHES):
        starts = data + tl.load(rows + k * HASHES + m, k < count, 0).to(tl.int64) * WIDTH
        by_cross = tl.zeros((BLOCK, LANES), tl.float32)
        for member in tl.static_range(ORDER):
            field = own + tl.load(fields + member * CROSSES + k % CROSSES)
            by_cross += tl.load(grad + ((field * HASHES + m) * DIM)[:, None] + d, live, 0.0)
        total += tl.sum(by_cross * tl.load(starts[:, None] + d, live, 0.0), 1)
        _accumulate(starts, d, tl.where(live, score * by_cross, 0.0), DIM)
    tl.store(out + k, total, k < count)


@triton.jit(do_not_specialize=["count"])
def _update(
    data: tl.tensor,
    ids: tl.tensor,
    rate: tl.tensor,
    decay: tl.tensor,
    sound: tl.tensor,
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
    won = (k < count) & (tl.atomic_xchg(flags, 0, k < count, sem="relaxed") != 0)
    live, weights = won[:, None] & (d < DIM), starts[:, None] + d
    grad = tl.load(weights + DIM + _GRADIENT, live, 0.0)
    squares = tl.sum(grad * grad, 1) / DIM
    applied = won & (squares * tl.load(sound) > 0) & (squares < _HUGE)
    sums = decay * tl.load(starts + DIM + _SUM, won, 0.0) + squares
    step = (rate / (tl.sqrt(sums) + _EPSILON))[:, None] * grad
    moved = tl.load(weights, live, 0.0) - step
    tl.debug_barrier()  # several threads may read one sum: none may write before all have
    tl.store(weights, moved, live & applied[:, None])
    tl.store(weights + DIM + _GRADIENT, 0.0, live)
    tl.store(starts + DIM + _SUM, sums, applied)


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


def address(keys: Tensor, crosses: Crosses, hashes: int, size: int) -> Tensor:
    fields = crosses.fields
    out = keys.new_empty(len(keys), fields.shape[1], hashes, dtype=torch.int32)
    count, shape = len(keys) * fields.shape[1], (keys.shape[1], *fields.shape, hashes)
    _address[_grid(count, 512)](keys.contiguous(), fields, out, count, size, *shape, 512)
    return out


def shrink(data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor) -> Tensor:
    (fields, most), hashes = crosses.of_field.shape, rows.shape[2]
    out = data.new_empty(len(rows), fields, hashes * dim)
    shape = (fields, most, rows.shape[1], hashes, min(_BLOCK, triton.next_power_of_2(most)))
    _shrink[(len(rows) * fields,)](
        *(data, rows, crosses.of_field, scores.contiguous(), out),
        *_layout(data, dim),
        *shape,
        num_warps=1,
    )
    return out


def unshrink(
    data: Tensor, dim: int, rows: Tensor, crosses: Crosses, scores: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    out, count = data.new_empty(scores.shape), scores.numel()
    tensors = (data, rows, crosses.fields, scores.contiguous(), grad.contiguous(), out)
    shape = (grad.shape[1], len(crosses.fields), *rows.shape[1:])
    _unshrink[_grid(count)](*tensors, count, *_layout(data, dim), *shape, _BLOCK)
    return out, rows


def update(data: Tensor, dim: int, ids: Tensor, step: Step, _: Tensor) -> None:
    """It marks no row as used: a GPU reads all their sums in no time."""
    count = ids.numel()
    _update[_grid(count)](data, ids, *step, count, len(data), *_layout(data, dim), _BLOCK)


update_dense = plain.update_dense
