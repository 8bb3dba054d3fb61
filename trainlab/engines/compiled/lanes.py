"""Arithmetic on vectors, written out as LLVM instructions while a kernel compiles.

Each is one of IEEE 754's correctly rounded operations. None is marked as fast, so the compiler may
neither fuse nor reorder them, and every processor gives the same bits.
"""

from collections.abc import Callable
from typing import Any, Self

from llvmlite import ir
from numba.core import cgutils

FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()


def _operator(instruction: str, flipped: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def emit(self: "Lanes", other: Any) -> "Lanes":
        operands = self.value, self.like(other).value
        return self.made(instruction, *operands[:: -1 if flipped else 1])

    return emit


def _comparison(relation: str) -> Callable[["Lanes", Any], Any]:
    return lambda self, other: self.made(
        "fcmp_ordered", relation, self.value, self.like(other).value
    )


class Lanes:
    """A vector's value. A plain number beside it stands for that number in every lane."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.count, self.element = value.type.count, value.type.element

    __add__, __radd__ = _operator("fadd"), _operator("fadd", flipped=True)
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", flipped=True)
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul", flipped=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", flipped=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals = _comparison("==")

    def __neg__(self) -> Self:
        return self.made("fneg", self.value)

    def __abs__(self) -> Self:
        return self.called("fabs")

    @property
    def is_double(self) -> bool:
        return self.element == FLOAT64

    def made(self, instruction: str, *operands: Any) -> Self:
        return type(self)(self.builder, getattr(self.builder, instruction)(*operands))

    def called(self, intrinsic: str, *others: Any) -> Self:
        values = [self.value, *(self.like(other).value for other in others)]
        kind = ir.FunctionType(self.value.type, [self.value.type] * len(values))
        name = f"llvm.{intrinsic}.v{self.count}{self.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.made("call", function, values)

    def like(self, number: Any) -> "Lanes":
        if isinstance(number, Lanes):
            return number
        return Lanes(self.builder, self.value.type([self.element(number)] * self.count))

    def to(self, element: ir.Type) -> Self:
        """Integers are taken to have no sign."""
        if element == self.element:
            return self
        widens = "fpext" if element == FLOAT64 else "fptrunc"
        instruction = "uitofp" if isinstance(self.element, ir.IntType) else widens
        return self.made(instruction, self.value, ir.VectorType(element, self.count))

    def on_bits(self, instruction: str, operand: "int | Lanes") -> Self:
        """An operation of integers, such as "shl", on the bits of its numbers."""
        integers = ir.VectorType(ir.IntType(64 if self.is_double else 32), self.count)
        own = self.made("bitcast", self.value, integers)
        other = own.like(operand).made("bitcast", own.like(operand).value, integers)
        return self.made(
            "bitcast", own.made(instruction, own.value, other.value).value, self.value.type
        )

    def shuffled(self, places: list[int], other: "Lanes | None" = None) -> Self:
        """Places past its own are those of `other`."""
        mask = ir.VectorType(ir.IntType(32), len(places))(places)
        return self.made("shuffle_vector", self.value, (other or self).value, mask)


def repeated(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> Lanes:
    single = ir.VectorType(scalar.type, 1)(ir.Undefined)
    filled = builder.insert_element(single, scalar, ir.IntType(32)(0))
    return Lanes(builder, filled).shuffled([0] * count)
