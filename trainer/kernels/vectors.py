"""Vectors of floats for Numba, which will not use vector instructions on rows that might overlap.

Their length, `dim`, is known when a loop is compiled. Two can be added and multiplied, and a number
can multiply one.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, models, overload, register_model

_FAST = ("reassoc", "contract")
_WORD = ir.IntType(32)


class _Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        self.dim = dim
        super().__init__(f"vector({dim})")


@register_model(_Vector)
class _Register(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.dim))


@intrinsic(prefer_literal=True)
def zeros(_: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _Vector(dim.literal_value)(dim), generate


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, dim: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(arguments[0], kind.as_pointer()), align=4)

    return _Vector(dim.literal_value)(address, dim), generate


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], arguments[1].type.as_pointer())
        builder.store(arguments[1], pointer, align=4)

    return numba.void(address, vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.dim}f32"
        add_up = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
        return builder.call(add_up, [ir.FloatType()(0), arguments[0]], fastmath=_FAST)

    return numba.float32(vector), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            left, right = arguments
            if first != second:
                left = builder.insert_element(right.type(ir.Undefined), left, _WORD(0))
                left = builder.shuffle_vector(left, left, ir.VectorType(_WORD, second.dim)(None))
            return getattr(builder, instruction)(left, right, flags=_FAST)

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
