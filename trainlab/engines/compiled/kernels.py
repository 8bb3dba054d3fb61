"""Kernels, and programs of calls to them.

A kernel is compiled for its operands' types, never their sizes. A call is a row of integers: the
kernel's address, and each operand's address and shape. So compiled code can run through a table of
calls with no Python between them, and only the kernels that a study uses are ever compiled.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from trainlab.engines.compiled import machine_code

Array = NDArray[Any]
Kinds = tuple[tuple[np.dtype[Any], int], ...]  # each operand's type and number of axes

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)  # a call's row, and the trial
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}

# For what kernels share.
inlined: Any = numba.njit(inline="always")


def address_of(array: Any) -> int:
    """It refuses one that is not contiguous."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


class Each(NamedTuple):
    """An operand with the trial as its first axis, of which a kernel gets its own trial's part."""

    array: Array


class Call(NamedTuple):
    row: list[int]
    operands: list[Array]  # which must outlive it

    def perform(self) -> None:
        row = np.array(self.row)
        _ENTRY(self.row[0])(address_of(row), 0)


class Program:
    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, widest = calls, max(len(call.row) for call in calls)
        self.table = np.array([call.row + [0] * (widest - len(call.row)) for call in calls])


class Kernel:
    """Calling it only writes down the call. An array with no axes is read anew each time."""

    def __init__(self, function: Callable[..., None], name: str = "") -> None:
        self._function, self._name = function, name or function.__name__
        self._addresses: dict[Kinds, int] = {}

    def __call__(self, *operands: Array | Each | float) -> Call:
        row, arrays, kinds = [0], [], []
        for operand in operands:
            whole = operand.array if isinstance(operand, Each) else np.asarray(operand)
            stride, own = (
                (whole.strides[0], whole[0, ...]) if isinstance(operand, Each) else (0, whole)
            )
            row += address_of(own), stride, *own.shape
            arrays.append(whole)
            kinds.append((own.dtype, own.ndim))
        row[0] = self._address(tuple(kinds))
        return Call(row, arrays)

    def _address(self, kinds: Kinds) -> int:
        if kinds not in self._addresses:
            name = f"{self._function.__module__}.{self._name}{kinds}"
            self._addresses[kinds] = machine_code.address(name, lambda: self._compiled(kinds))
        return self._addresses[kinds]

    def _compiled(self, kinds: Kinds) -> Any:
        function = numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(self._function)
        operands = _unpacking(kinds)

        def entry(row: Any, trial: int) -> None:
            function(*operands(row, trial))

        return numba.cfunc(types.void(types.CPointer(types.int64), types.int64), **_OPTIONS)(entry)


def _unpacking(kinds: Kinds) -> Any:
    arrays = [types.Array(numba.from_dtype(dtype), axes, "C") for dtype, axes in kinds]
    result = types.Tuple([array if array.ndim else array.dtype for array in arrays])

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> Any:
        row, trial = values
        words = (builder.load(builder.gep(row, [trial.type(n)])) for n in range(1, 1000))
        operands = []
        for kind in arrays:
            address = builder.add(next(words), builder.mul(next(words), trial))
            element = context.get_data_type(kind.dtype)
            data = builder.inttoptr(address, element.as_pointer())
            if not kind.ndim:
                operands.append(context.unpack_value(builder, kind.dtype, data))
                continue
            shape = [next(words) for _ in range(kind.ndim)]
            strides = [trial.type(context.get_abi_sizeof(element))]
            for size in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            array = context.make_array(kind)(context, builder)
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            operands.append(array._getvalue())
        return context.make_tuple(builder, result, operands)

    return intrinsic(lambda _, row, trial: (result(row, trial), emit))


@intrinsic
def perform(_: object, table: Any, call: Any, trial: Any) -> Any:
    """One of a program's calls, from inside a kernel."""

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: Any) -> None:
        parts = context.make_array(table)(context, builder, values[0])
        row = builder.gep(
            parts.data, [builder.mul(values[1], builder.extract_value(parts.shape, 1))]
        )
        entry = ir.FunctionType(ir.VoidType(), [row.type, values[2].type])
        builder.call(builder.inttoptr(builder.load(row), entry.as_pointer()), [row, values[2]])

    return types.void(table, types.int64, types.int64), emit
