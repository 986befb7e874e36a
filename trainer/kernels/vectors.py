"""Vector instructions for Numba, which will not use them on rows that might overlap.

Each takes the addresses of `dim` floats, where `dim` is known when the loop is compiled.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

_FAST = ("reassoc", "contract")
_WORD = ir.IntType(32)


def _pointer(builder: Any, address: Any, dim: Any) -> Any:
    return builder.inttoptr(address, ir.VectorType(ir.FloatType(), dim.literal_value).as_pointer())


def _load(builder: Any, address: Any, dim: Any) -> Any:
    return builder.load(_pointer(builder, address, dim), align=4)


@intrinsic(prefer_literal=True)
def add_scaled(_: Any, target: Any, scale: Any, source: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, added = (_load(builder, arguments[n], dim) for n in (0, 2))
        first = builder.insert_element(old.type(ir.Undefined), arguments[1], _WORD(0))
        scales = builder.shuffle_vector(first, first, ir.VectorType(_WORD, old.type.count)(None))
        new = builder.fadd(old, builder.fmul(scales, added, flags=_FAST), flags=_FAST)
        builder.store(new, _pointer(builder, arguments[0], dim), align=4)

    return numba.void(target, numba.float32, source, dim), generate


@intrinsic(prefer_literal=True)
def dot(_: Any, first: Any, second: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(*(_load(builder, arguments[n], dim) for n in (0, 1)), flags=_FAST)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), products.type])
        name = f"llvm.vector.reduce.fadd.v{dim.literal_value}f32"
        total = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
        return builder.call(total, [ir.FloatType()(0), products], fastmath=_FAST)

    return numba.float32(first, second, dim), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _WORD, _WORD, _WORD])
        ask = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(ask, [pointer, _WORD(0), _WORD(3), _WORD(1)])  # read, keep, data

    return numba.void(address), generate
