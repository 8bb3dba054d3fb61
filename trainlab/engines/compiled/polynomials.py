"""The polynomials behind exp, log and erf. They are fitted in decimals, so alike on any machine."""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache
from typing import Any

from trainlab.engines.compiled.vectors import fma

Curve = Callable[[Decimal], Decimal]

_DIGITS = Context(prec=60)


def polynomial(x: Any, curve: Curve, low: float, high: float, terms: tuple[int, int]) -> Any:
    """The curve at x from low to high, with so many terms in float32 and in float64."""
    result, *others = _coefficients(curve, low, high, terms[x.is_double])
    for coefficient in others:
        result = fma(result, x, coefficient)
    return result


@cache
def _coefficients(curve: Curve, low: float, high: float, terms: int) -> list[float]:
    """Highest first. Meeting a curve at Chebyshev's points is nearly the best that they can do."""
    with localcontext(_DIGITS):
        # Rounding hides the last bits of the machine's cosine, and keeps clear of 0 / 0.
        shares = [round((1 + math.cos(math.pi * (n + 0.5) / terms)) / 2, 4) for n in range(terms)]
        points = [Decimal(low + (high - low) * share) + Decimal("1e-9") for share in shares]
        slopes = list(map(curve, points))
        for order in range(1, terms):  # Newton's divided differences
            for n in reversed(range(order, terms)):
                slopes[n] = (slopes[n] - slopes[n - 1]) / (points[n] - points[n - order])
        found: list[Decimal] = []
        for slope, point in zip(reversed(slopes), reversed(points), strict=True):
            found = [
                a - point * b for a, b in zip([*found, slope], [Decimal(), *found], strict=True)
            ]
        return list(map(float, found))


def exp_remainder(r: Decimal) -> Decimal:
    """(exp(r) − 1 − r) / r²."""
    return (r.exp() - 1 - r) / r**2


def atanh_remainder(square: Decimal) -> Decimal:
    """(2 atanh(x / 2) − x) / x³, from x²."""
    return sum(((square / 4) ** n / (8 * n + 12) for n in range(60)), Decimal())


def erf_remainder(square: Decimal) -> Decimal:
    """erf(x) / x − 1, from x²."""
    series = sum(((-square) ** n / math.factorial(n) / (2 * n + 1) for n in range(50)), Decimal())
    return 2 * series / Decimal(math.pi).sqrt() - 1


def scaled_erfc(t: Decimal) -> Decimal:
    """erfc(x) exp(x²), from t = (x − 2) / (x + 2), by Laplace's continued fraction."""
    x = rest = 2 * (1 + t) / (1 - t)
    for n in range(600, 0, -1):
        rest = x + n / (2 * rest)
    return 1 / (rest * Decimal(math.pi).sqrt())
