"""One head's channels as a SIMD value for Numba.

LLVM keeps such a value in registers, which its auto-vectoriser does not do for a loop over
channels that may alias. `width` is any tuple with one entry a channel: a tuple's length is part
of its Numba type, so each head width gets its own compiled and cached code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}x{count})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(row, row.type(lanes.count))])
    return builder.bitcast(start, context.get_value_type(lanes).as_pointer())


@intrinsic
def zeros(_: Any, array: Any, width: Any) -> Any:
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(lanes)(None)

    return lanes(array, width), emit


@intrinsic
def load(_: Any, array: Any, row: Any, width: Any) -> Any:
    """Row `row` of a contiguous array, seen as rows of `len(width)` numbers."""
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args, lanes), align=4)

    return lanes(array, row, width), emit


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, signature, args, lanes), align=4)

    return types.void(array, row, lanes), emit


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale * lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = context.cast(builder, args[1], scale, lanes.dtype)
        first = builder.insert_element(args[2].type(None), number, ir.IntType(32)(0))
        spread = builder.shuffle_vector(
            first, first, ir.VectorType(ir.IntType(32), lanes.count)(None)
        )
        product = builder.fmul(spread, args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return lanes(total, scale, lanes), emit


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(*args, flags=["contract"])
        number = product.type.element
        reduce = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(number, [number, product.type]),
            f"llvm.vector.reduce.fadd.v{left.count}f{left.dtype.bitwidth}",
        )
        return builder.call(reduce, [number(-0.0), product], fastmath=["reassoc", "contract"])

    return left.dtype(left, right), emit
