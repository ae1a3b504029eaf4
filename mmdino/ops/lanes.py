"""One head's channels as a SIMD value for Numba.

LLVM keeps such a value in registers, which its auto-vectoriser does not do for a loop over
channels that may alias. `width` is any tuple with one entry a channel: a tuple's length is part
of its Numba type, so each head width gets its own compiled and cached code.

NumPy has no bfloat16, so an array of int16 stands for it. Its lanes are float32.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

BFLOAT16 = types.int16


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}x{count})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _lanes_of(array: Any, width: Any) -> Lanes:
    return Lanes(types.float32 if array.dtype == BFLOAT16 else array.dtype, len(width))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """A negative row is a spare one on the stack, since a branch would often be mispredicted."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(row, row.type(count))])
    stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), count)
    spare = cgutils.alloca_once(builder, stored)
    with builder.goto_entry_block():
        builder.store(stored(None), spare)
    is_off = builder.icmp_signed("<", row, row.type(0))
    return builder.select(is_off, spare, builder.bitcast(start, stored.as_pointer()))


def _integers(count: int, number: int) -> Any:
    return ir.VectorType(ir.IntType(32), count)([number] * count)


def _to_bfloat16(builder: Any, numbers: Any, count: int) -> Any:
    """The upper halves, rounded to the nearest and then to the even one."""
    half, one = _integers(count, 16), _integers(count, 1)
    bits = builder.bitcast(numbers, half.type)
    bias = builder.add(builder.and_(builder.lshr(bits, half), one), _integers(count, 0x7FFF))
    rounded = builder.lshr(builder.add(bits, bias), half)
    is_nan = builder.fcmp_unordered("uno", numbers, numbers)
    rounded = builder.select(is_nan, _integers(count, 0x7FC0), rounded)
    return builder.trunc(rounded, ir.VectorType(ir.IntType(16), count))


@intrinsic
def zeros(_: Any, array: Any, width: Any) -> Any:
    lanes = _lanes_of(array, width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(lanes)(None)

    return lanes(array, width), emit


@intrinsic
def load(_: Any, array: Any, row: Any, width: Any) -> Any:
    """Row `row` of a contiguous array, seen as rows of `len(width)` numbers. Below 0, zeros."""
    lanes = _lanes_of(array, width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = builder.load(
            _row_pointer(context, builder, signature, args, lanes.count), align=2
        )
        if array.dtype != BFLOAT16:
            return numbers
        half = _integers(lanes.count, 16)
        bits = builder.shl(builder.zext(numbers, half.type), half)
        return builder.bitcast(bits, context.get_value_type(lanes))

    return lanes(array, row, width), emit


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    """A negative row is not written."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        numbers, count = args[2], lanes.count
        numbers = _to_bfloat16(builder, numbers, count) if array.dtype == BFLOAT16 else numbers
        builder.store(numbers, _row_pointer(context, builder, signature, args, count), align=2)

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
