"""Loading and storing vectors.

A matrix is an array (panel, row, lane): its columns are cut into panels of 16, and a row of a panel
is one vector. Signals have a row for each example, so sums over a batch run down the lanes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from trainlab.engines.compiled.kernels import Array, inlined
from trainlab.engines.compiled.lanes import Lanes
from trainlab.engines.compiled.vectors import ELEMENTS, LANES, Vector, turned_in_fours

HALF = LANES // 2


def _pointer(
    context: Any, builder: ir.IRBuilder, kind: Any, array: Any, place: Any, count: int
) -> Any:
    """To `count` numbers of an array, from a place counted through all of it."""
    parts = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for end in (place, builder.add(place, place.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, parts.nitems)
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(builder.gep(parts.data, [place], inbounds=True), vector.as_pointer())


def _row(context: Any, builder: ir.IRBuilder, kind: Any, array: Any, index: Any, rows: int) -> Any:
    """To the rows at an index that leaves out the array's last axis."""
    shape = cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, array).shape)
    place = shape[0].type(0)
    for at, size in zip(index, shape[:-1], strict=True):
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, at, size)
        place = builder.add(builder.mul(place, size), at)
    return _pointer(
        context, builder, kind, array, builder.mul(place, place.type(LANES)), rows * LANES
    )


def _loading(rows: int) -> Any:
    @intrinsic
    def load(_: object, array: Any, *index: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> Any:
            at = cgutils.unpack_tuple(builder, values[1])
            return builder.load(_row(context, builder, array, values[0], at, rows), align=1)

        return Vector(array.dtype, rows * LANES)(array, types.StarArgTuple(index)), emit

    return load


load = _loading(rows=1)
load_two = _loading(rows=2)  # a long formula needs two at a time to keep the processor busy


@intrinsic
def store(_: object, vector: Vector, array: Any, *index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> None:
        lanes = Lanes(builder, values[0]).to(ELEMENTS[array.dtype])
        at = cgutils.unpack_tuple(builder, values[2])
        place = _row(context, builder, array, values[1], at, lanes.count // LANES)
        builder.store(lanes.value, place, align=1)

    return types.void(vector, array, types.StarArgTuple(index)), emit


@inlined
def load_four(matrix: Array, panel: int, row: int) -> Any:
    a, b = load(matrix, panel, row), load(matrix, panel, row + 1)
    return a, b, load(matrix, panel, row + 2), load(matrix, panel, row + 3)


@inlined
def store_four(rows: Any, matrix: Array, panel: int, row: int) -> None:
    store(rows[0], matrix, panel, row)
    store(rows[1], matrix, panel, row + 1)
    store(rows[2], matrix, panel, row + 2)
    store(rows[3], matrix, panel, row + 3)


@intrinsic
def load_half(_: object, array: Any, place: Any) -> Any:
    """The 8 numbers from a place on, for a loop that would run out of registers with 16."""

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], HALF), align=1)

    return Vector(array.dtype, HALF)(array, types.intp), emit


@intrinsic
def store_half(_: object, vector: Vector, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> None:
        to = _pointer(context, builder, array, values[1], values[2], HALF)
        builder.store(values[0], to, align=1)

    return types.void(vector, array, types.intp), emit


@inlined
def load_four_halves(matrix: Array, place: int) -> Any:
    a, b = load_half(matrix, place), load_half(matrix, place + LANES)
    return a, b, load_half(matrix, place + 2 * LANES), load_half(matrix, place + 3 * LANES)


@inlined
def store_four_halves(rows: Any, matrix: Array, place: int) -> None:
    store_half(rows[0], matrix, place)
    store_half(rows[1], matrix, place + LANES)
    store_half(rows[2], matrix, place + 2 * LANES)
    store_half(rows[3], matrix, place + 3 * LANES)


@intrinsic
def spread(_: object, array: Any, place: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> Any:
        one = builder.load(_pointer(context, builder, array, values[0], values[1], 1), align=1)
        return Lanes(builder, one).shuffled([0] * LANES).value

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def stretch(_: object, array: Any, place: Any, like: Vector) -> Any:
    """The 16 numbers from a place on, which may be bytes, as a vector like another."""

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> Any:
        numbers = builder.load(
            _pointer(context, builder, array, values[0], values[1], LANES), align=1
        )
        return Lanes(builder, numbers).to(like.llvm.element).value

    return like(array, types.intp, like), emit


@intrinsic
def prefetch(_: object, array: Any, place: Any) -> Any:
    """A hint that the numbers there will soon be read."""

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> None:
        typed = _pointer(context, builder, array, values[0], values[1], 1)
        start = builder.bitcast(typed, cgutils.voidptr_t)
        hints = [cgutils.int32_t(each) for each in (0, 3, 1)]  # to be read, kept near, as data
        kind = ir.FunctionType(ir.VoidType(), [start.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [start, *hints])

    return types.void(array, types.intp), emit


@intrinsic
def zeros(_: object, array: Any) -> Any:
    """A vector of the array's type."""
    return (kind := Vector(array.dtype))(array), lambda *_: kind.llvm(None)


@intrinsic
def four_columns(_: object, array: Any, place: Any) -> Any:
    """Of the 16 rows from a place on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        def four(row: int) -> Lanes:
            at = builder.add(values[1], values[1].type(row * LANES))
            return Lanes(
                builder, builder.load(_pointer(context, builder, array, values[0], at, 4), align=1)
            )

        def joined(a: Lanes, b: Lanes) -> Lanes:
            return a.shuffled(list(range(2 * a.count)), b)

        a, b, c, d = (
            joined(joined(four(row), four(row + 4)), joined(four(row + 8), four(row + 12)))
            for row in range(4)
        )
        columns = [each.value for each in turned_in_fours(a, b, c, d)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Vector(array.dtype), 4)(array, types.intp), emit
