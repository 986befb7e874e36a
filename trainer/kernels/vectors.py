"""Vectors of floats for Numba, which will not use vector instructions on rows that might overlap.

Their length, `dim`, is known when a loop is compiled. Two can be added and multiplied, and a number
can multiply one. Each is held in parts that fill registers: LLVM would pad ten floats to sixteen,
and shuffle them at every load and store.
"""

import operator
from functools import partial
from itertools import accumulate
from typing import Any

import numba
from llvmlite import ir
from numba.core.cgutils import make_anonymous_struct
from numba.extending import intrinsic, models, overload, register_model

_FAST = ("reassoc", "contract")
_WORD = ir.IntType(32)


class _Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.sizes = [2**bit for bit in reversed(range(dim.bit_length())) if dim & 2**bit]
        super().__init__(f"vector({dim})")


@register_model(_Vector)
class _Register(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        parts = [ir.VectorType(ir.FloatType(), size) for size in kind.sizes]
        super().__init__(manager, kind, ir.LiteralStructType(parts))


def _parts(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_value(vector, n) for n in range(len(vector.type.elements))]


def _pointers(builder: Any, address: Any, kind: Any) -> list[Any]:
    """To each part of a vector in memory."""
    starts = accumulate((4 * part.count for part in kind.elements), initial=0)
    return [
        builder.inttoptr(builder.add(address, address.type(start)), part.as_pointer())
        for part, start in zip(kind.elements, starts, strict=False)
    ]


@intrinsic(prefer_literal=True)
def zeros(_: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _Vector(dim.literal_value)(dim), generate


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(builder, arguments[0], context.get_value_type(signature.return_type))
        return make_anonymous_struct(builder, [builder.load(own, align=4) for own in pointers])

    return _Vector(dim.literal_value)(address, dim), generate


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _pointers(builder, arguments[0], arguments[1].type)
        for part, pointer in zip(_parts(builder, arguments[1]), pointers, strict=True):
            builder.store(part, pointer, align=4)

    return numba.void(address, vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        summed = ir.FloatType()(0)
        for part in _parts(builder, arguments[0]):
            kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), part.type])
            name = f"llvm.vector.reduce.fadd.v{part.type.count}f32"
            add_up = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
            summed = builder.call(add_up, [summed, part], fastmath=_FAST)
        return summed

    return numba.float32(vector), generate


def _spread(builder: Any, number: Any, kind: Any) -> Any:
    one = builder.insert_element(kind(ir.Undefined), number, _WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_WORD, kind.count)(None))


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            rights = _parts(builder, arguments[1])
            if first == second:
                lefts = _parts(builder, arguments[0])
            else:
                lefts = [_spread(builder, arguments[0], part.type) for part in rights]
            combine = partial(getattr(builder, instruction), flags=_FAST)
            return make_anonymous_struct(builder, list(map(combine, lefts, rights)))

        return second(first if first == second else numba.float32, second), generate

    @overload(operation)
    def choose(first: Any, second: Any) -> Any:
        def implementation(first: Any, second: Any) -> Any:
            return apply(first, second)

        return implementation if isinstance(second, _Vector) else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _WORD, _WORD, _WORD])
        ask = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(ask, [pointer, _WORD(0), _WORD(3), _WORD(1)])  # read, keep, data

    return numba.void(address), generate
