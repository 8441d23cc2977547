"""A Numba type for the floats that one SIMD instruction handles together.

LLVM does not vectorise across the rows of a sparse matrix by itself. With this type a kernel
reads like scalar code, with one row in each lane, and LLVM lowers it to whatever the CPU has.
Positions index flat arrays and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# Wider lanes than the CPU has would spill out of its registers.
WIDTH = 16 if binding.get_host_cpu_features().get("avx512f") else 8
PART = 8  # the topics that `gather` reads at once
_LINE = 64  # bytes

intrinsic: Any = extending.intrinsic  # callers leave out the first argument, unknown to mypy


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


@extending.register_jitable
def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """It starts on a cache line, so that no lanes lie across two."""
    room = np.zeros(size + _LINE, dtype)
    first = -np.intp(room.ctypes.data) % _LINE // room.itemsize
    return room[first : first + size]


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(picks))(picks))


def _as_lanes(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    if isinstance(source, Lanes):
        return value
    empty = context.get_value_type(lanes)(None)
    scalar = context.cast(builder, value, source, lanes.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, empty, [0] * WIDTH)


def _address(
    context: Any, builder: Any, array_type: Any, array: Any, position: Any, width: int = WIDTH
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(array_type.dtype), width)
    return builder.bitcast(builder.gep(data, [position]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """Read array[position : position + WIDTH]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write array[position : position + WIDTH]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring array[position] into the cache. It is harmless past the array's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        hints = [ir.IntType(32)(hint) for hint in (0, 2, 1)]  # to read, soon, as data
        kind = ir.FunctionType(ir.VoidType(), [part.type for part in (address, *hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return types.void(array, types.intp), build


@intrinsic
def take_number(_: Any, counters: Any, position: Any) -> Any:
    """Add 1 to counters[position] and return what it was, in one step for all threads."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[1].type(1), "monotonic")

    return types.intp(counters, types.intp), build


@intrinsic
def fill(_: Any, like: Any, scalar: Any) -> Any:
    """The scalar in every lane, at the precision of an array or of other lanes."""
    lanes = Lanes(like.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[1], scalar, lanes)

    return lanes(like, scalar), build


# Three rounds of these pairs of shuffles transpose an 8 x 8 block, one instruction each on x86.
_TRANSPOSE = (
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    (2, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
)


def _for_each_block(picks: list[int]) -> list[int]:
    """The same shuffle within every eight lanes."""
    return [first + i % PART + i // PART * WIDTH for first in range(0, WIDTH, PART) for i in picks]


@intrinsic
def gather(_: Any, table: Any, rows: Any, at: Any, first: Any, out: Any, position: Any) -> Any:
    """For a < PART: out[position + WIDTH a + lane] = table[rows[at + lane], first + a]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        index = args[2].type
        row_data = context.make_array(rows)(context, builder, args[1]).data
        shape = context.make_array(table)(context, builder, args[0]).shape
        n_columns, block = builder.extract_value(shape, 1), []
        for lane in range(WIDTH):
            row = builder.load(builder.gep(row_data, [builder.add(args[2], index(lane))]))
            start = builder.add(builder.mul(builder.zext(row, index), n_columns), args[3])
            address = _address(context, builder, table, args[0], start, PART)
            block.append(builder.load(address, align=4))
        if WIDTH > PART:
            halves = zip(block[:PART], block[PART:], strict=True)
            block = [_shuffle(builder, *pair, list(range(WIDTH))) for pair in halves]
        for gap, low, high in _TRANSPOSE:
            for i in (i for i in range(PART) if not i & gap):
                pair, picks = (block[i], block[i + gap]), map(_for_each_block, (low, high))
                block[i], block[i + gap] = (_shuffle(builder, *pair, each) for each in picks)
        for a, vector in enumerate(block):
            start = builder.add(args[5], index(a * WIDTH))
            builder.store(vector, _address(context, builder, out, args[4], start), align=4)

    return types.void(table, rows, types.intp, types.intp, out, types.intp), build


def _binary(emit: Callable[[Any, Any, Any], Any], *functions: Any) -> Any:
    """Define an operation on two lanes, or lanes and a scalar, and bind it to `functions`."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return emit(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

        return lanes(left, right), build

    def implement(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # Numba wants this signature and the lambda's to be identical, annotations included.
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: operation(left, right)

    for function in functions:
        overload(function)(implement)
    return operation


_FUSE = ("contract",)
_binary(lambda b, x, y: b.fadd(x, y, flags=_FUSE), operator.add, operator.iadd)
_binary(lambda b, x, y: b.fsub(x, y, flags=_FUSE), operator.sub, operator.isub)
_binary(lambda b, x, y: b.fmul(x, y, flags=_FUSE), operator.mul, operator.imul)
_binary(lambda b, x, y: b.fdiv(x, y), operator.truediv)
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
differs = _binary(lambda b, x, y: b.uitofp(b.fcmp_ordered("!=", x, y), x.type))


def _float_layout(lanes: Lanes) -> tuple[Any, int, int]:
    """The integer vector of the same size, the mantissa's bits and the exponent's bias."""
    bits = lanes.dtype.bitwidth
    return ir.VectorType(ir.IntType(bits), WIDTH), *{32: (23, 127), 64: (52, 1023)}[bits]


@extending.register_jitable(forceinline=True)
def clear(array: np.ndarray, n: int) -> None:
    """Set the first n vectors of lanes to 0."""
    for i in range(n):
        store(array, i * WIDTH, fill(array, 0))


@intrinsic
def exponent(_: Any, value: Any) -> Any:
    """floor(log2(value)) of positive lanes."""
    integers, mantissa, bias = _float_layout(value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], integers), integers([mantissa] * WIDTH))
        return builder.sitofp(builder.sub(field, integers([bias] * WIDTH)), args[0].type)

    return value(value), build


@intrinsic
def _bits(_: Any, value: Any) -> Any:
    """The bits of each float, read as a whole number."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _float_layout(value)[0]), args[0].type)

    return value(value), build


@extending.register_jitable(forceinline=True)
def rough_log(value: Any) -> Any:
    """The logarithm of float32 lanes, up to 0.06 too low: linear between the powers of two."""
    return _bits(value) * (math.log(2) / 2**23) - 127 * math.log(2)


@intrinsic
def power_of_two(_: Any, whole: Any) -> Any:
    """2 ** whole, for whole numbers in the range of exponents."""
    integers, mantissa, bias = _float_layout(whole)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.add(builder.fptosi(args[0], integers), integers([bias] * WIDTH))
        return builder.bitcast(builder.shl(field, integers([mantissa] * WIDTH)), args[0].type)

    return whole(whole), build


def _unary(llvm_name: str) -> Any:
    @intrinsic
    def operation(_: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name = f"llvm.{llvm_name}.v{WIDTH}f{value.dtype.bitwidth}"
            kind = ir.FunctionType(args[0].type, [args[0].type])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

        return value(value), build

    return operation


nearest, sqrt = _unary("rint"), _unary("sqrt")
