"""Arithmetic that gives the same bits on every processor.

NumPy, PyTorch and libm choose their kernels by the processor, and those sum in other orders, fuse
products with sums, and round functions otherwise. Here there are only elementwise + − × ÷, which
IEEE 754 fixes, integers and decimals.
"""

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal
from functools import lru_cache
from typing import Any, TypeVar

A = TypeVar("A")  # an array, or a tensor on any device

# So many digits that the nearest float is the true value's. The user's context plays no part.
_DECIMALS = Context(prec=40, rounding=ROUND_HALF_EVEN, Emin=-999, Emax=999, traps=[])
_BITS = 80  # after the point of a fixed-point number
# In powers of x / 4, which is below 1, so that they shrink the errors of the terms.
_COSINE_SERIES = [(16**n << _BITS) // math.factorial(2 * n) for n in reversed(range(18))]
_REMEMBERED = 2**16  # every pack of a study asks for the same schedule


def total(values: A) -> A:
    """Over the first axis, by adding its halves until one row is left."""
    rows: Any = values
    while len(rows) > 1:
        half = len(rows) // 2
        sums = rows[:half] + rows[half : 2 * half]
        if len(rows) % 2:
            sums[-1] += rows[-1]
        rows = sums
    return rows[0]


def mean(values: A) -> A:
    """Over the first axis."""
    rows: Any = values
    return total(rows) / len(rows)


def variance(values: A) -> A:
    """Over the first axis, with no correction. That of equal values is exactly 0."""
    rows: Any = values
    shifted = rows - rows[0]
    deviations = shifted - mean(shifted)
    return mean(deviations * deviations)


def exp(x: float) -> float:
    return float(_DECIMALS.exp(Decimal.from_float(x)))


@lru_cache(maxsize=_REMEMBERED)
def power(base: float, exponent: float) -> float:
    """Of a positive base."""
    return float(_DECIMALS.power(Decimal.from_float(base), Decimal.from_float(exponent)))


@lru_cache(maxsize=_REMEMBERED)
def cos(x: float) -> float:
    """From −π to π, to within 2⁻⁷⁵ before it is rounded. Decimals would be slower."""
    quarter, value = int(math.ldexp(x, _BITS - 2)), 0
    square = quarter * quarter >> _BITS
    for coefficient in _COSINE_SERIES:
        value = coefficient - (value * square >> _BITS)
    return value / (1 << _BITS)
