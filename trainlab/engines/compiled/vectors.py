"""Vectors of 16 lanes as a type of Numba's, with their operators."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from trainlab.engines.compiled.lanes import FLOAT32, FLOAT64, Lanes, repeated

LANES = 16

F = TypeVar("F", bound=Callable[..., Any])

ELEMENTS = {types.float32: FLOAT32, types.float64: FLOAT64, types.boolean: ir.IntType(1)}


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: types.Type, count: int = LANES) -> None:
        self.dtype, self.llvm = dtype, ir.VectorType(ELEMENTS[dtype], count)
        super().__init__(f"{dtype}x{count}")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def _type_of(result: Any) -> types.Type:
    if isinstance(result, tuple):
        return types.Tuple(list(map(_type_of, result)))
    element = result.element if isinstance(result, Lanes) else result.type
    dtype = next(dtype for dtype, each in ELEMENTS.items() if each == element)
    return Vector(dtype, result.count) if isinstance(result, Lanes) else dtype


def lanewise(function: F, known_as: Any = None) -> F:
    """Lets kernels call a function of `Lanes`. Their numbers become vectors like its last one."""
    called = known_as or function

    def as_vectors(kinds: Sequence[types.Type]) -> list[Vector]:
        last = [kind for kind in kinds if isinstance(kind, Vector)][-1]
        return [kind if isinstance(kind, Vector) else last for kind in kinds]

    @cache
    def result_type(*kinds: types.Type) -> types.Type:
        signature = ir.FunctionType(ir.VoidType(), [kind.llvm for kind in as_vectors(kinds)])
        trial = ir.Function(ir.Module(), signature, "trial")
        builder = ir.IRBuilder(trial.append_basic_block())
        return _type_of(function(*(Lanes(builder, value) for value in trial.args)))

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = called

        def generic(self, kinds: Sequence[types.Type], _: object) -> Any:
            takes = any(isinstance(kind, Vector) for kind in kinds)
            return result_type(*kinds)(*kinds) if takes else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> Any:
        result = function(
            *(
                Lanes(builder, value)
                if kind == like
                else repeated(
                    builder, context.cast(builder, value, kind, like.dtype), like.llvm.count
                )
                for value, kind, like in zip(
                    values, signature.args, as_vectors(signature.args), strict=True
                )
            )
        )
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [r.value for r in result])
        return result.value if isinstance(result, Lanes) else result

    infer_global(called, types.Function(Typing))
    for first in ([Vector], [types.Number, Vector]):
        lower_builtin(called, *first, types.VarArg(types.Any))(lower)
    return function


for _name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "neg"):
    lanewise(getattr(operator, _name))
lanewise(operator.add, known_as=operator.iadd)
lanewise(abs)
lanewise(Lanes.equals, known_as=operator.eq)


@lanewise
def fma(a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once."""
    like = next(each for each in (a, b, c) if isinstance(each, Lanes))
    return like.like(a).called("fma", b, c)


@lanewise
def sqrt(x: Any) -> Any:
    return x.called("sqrt")


@lanewise
def where(holds: Any, then: Any, otherwise: Any) -> Any:
    like = then if isinstance(then, Lanes) else otherwise
    return like.made("select", holds.value, like.like(then).value, like.like(otherwise).value)


@lanewise
def sign(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x * 0))


@lanewise
def filled(like: Any, number: Any) -> Any:
    return like.like(number)


@lanewise
def places(like: Any) -> Any:
    """0, 1, 2 and so on."""
    return Lanes(like.builder, like.value.type([like.element(n) for n in range(like.count)]))


@lanewise
def widened(x: Any) -> Any:
    return x.to(FLOAT64)


@lanewise
def converted(x: Any, like: Any) -> Any:
    return x.to(like.element)


@lanewise
def total(x: Any) -> Any:
    """The sum of the lanes, half on half."""
    while half := x.count // 2:
        x = x.shuffled(list(range(half))) + x.shuffled(list(range(half, 2 * half)))
    return x.builder.extract_element(x.value, ir.IntType(32)(0))


@lanewise
def turned_in_fours(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Each 4 × 4 square of four rows, transposed. Processors shuffle fastest within four lanes."""

    def mixed(one: Any, other: Any, pattern: tuple[int, ...]) -> Any:
        return one.shuffled([start + at for start in range(0, n, 4) for at in pattern], other)

    n = a.count
    return tuple(
        mixed(mixed(a, b, pairs), mixed(c, d, pairs), halves)
        for pairs in ((0, n, 1, n + 1), (2, n + 2, 3, n + 3))
        for halves in ((0, 1, n, n + 1), (2, 3, n + 2, n + 3))
    )
