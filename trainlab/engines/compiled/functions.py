"""exp, log, tanh and erf from plain arithmetic, since a library's last bits vary by machine.

Each is within 3 units in the last place. As everywhere in training, what is too small to be a
normal number counts as zero, and so does an exp under one and a half times the smallest.
"""

import math
from typing import Any

import numpy as np

from trainlab.engines.compiled import polynomials
from trainlab.engines.compiled.polynomials import polynomial
from trainlab.engines.compiled.vectors import fma, lanewise, sqrt, where

_LN2 = 0.6931471805599453
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # the first has few bits
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _format(x: Any) -> Any:
    return np.finfo(np.float64 if x.is_double else np.float32)


@lanewise
def clamped(x: Any, low: Any, high: Any) -> Any:
    """NaN stays."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _reduced(x: Any, shift: int = 0) -> tuple[Any, Any]:
    """With x = n ln 2 + r: 2^(n + shift), and exp(r) − 1."""
    about = _format(x)
    # Adding so much rounds to a whole number, whose last bits are the power's exponent.
    rounder = 1.5 * (1 << about.nmant) + about.maxexp - 1 + shift
    rounded = fma(x, 1 / _LN2, rounder)
    n = rounded - rounder
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    remainder = polynomial(r, polynomials.exp_remainder, -0.3466, 0.3466, terms=(5, 11))
    return rounded.on_bits("shl", about.nmant), fma(r * r, remainder, r)


@lanewise
def exp(x: Any) -> Any:
    about = _format(x)
    # Half the power, since the largest is too large itself.
    half, rest = _reduced(clamped(x, about.minexp * _LN2, (about.maxexp + 0.25) * _LN2), shift=-1)
    return half * fma(rest, 2, 2)


@lanewise
def logistic(x: Any) -> Any:
    """1 / (1 + exp(−x)), in fewer operations. Where the power overflows, the result underflows."""
    about = _format(x)
    power, rest = _reduced(clamped(-x, about.minexp * _LN2, (about.maxexp + 0.25) * _LN2))
    return 1 / fma(power, rest + 1, 1)


@lanewise
def exp_of_negative(x: Any) -> Any:
    """Up to x = 0, in fewer operations."""
    lowest = (_format(x).minexp - 1) * _LN2
    power, rest = _reduced(where(x < lowest, lowest, x))
    return fma(power, rest, power)


@lanewise
def expm1_of_negative(x: Any) -> Any:
    """exp(x) − 1, up to x = 0."""
    power, rest = _reduced(where(x < -50, -50, x))
    return fma(power, rest, power - 1)


def _twice_atanh(twice_s: Any) -> Any:
    """log((1 + s) / (1 − s)), for s within a third of zero."""
    square = twice_s * twice_s
    remainder = polynomial(square, polynomials.atanh_remainder, 0, 4 / 9, terms=(4, 10))
    return fma(twice_s * square, remainder, twice_s)


@lanewise
def log1p_of_share(x: Any) -> Any:
    """log(1 + x), for x from 0 to 1."""
    return _twice_atanh(x / fma(x, 0.5, 1))


@lanewise
def log(x: Any) -> Any:
    about = _format(x)
    whole = float(1 << about.nmant)
    fraction = x.on_bits("and_", (1 << about.nmant) - 1).on_bits("or_", x.like(1))
    n = x.on_bits("lshr", about.nmant).on_bits("or_", x.like(whole)) - (whole + about.maxexp - 1)
    is_high = fraction > math.sqrt(2)
    fraction, n = where(is_high, fraction * 0.5, fraction), where(is_high, n + 1, n)
    near_one = _twice_atanh((fraction - 1) / fma(fraction, 0.5, 0.5))
    usual = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, near_one))
    small = where(x < 0, math.nan, x.like(-math.inf))
    return where(x < float(about.tiny), small, where(x < math.inf, usual, x))


def before_tanh(x: Any) -> Any:
    return expm1_of_negative(-abs(x + x))


def tanh_from(x: Any, before: Any) -> Any:
    return (before / (before + 2)).called("copysign", x)


@lanewise
def tanh(x: Any) -> Any:
    return tanh_from(x, before_tanh(x))


def _erf_near_zero(x: Any) -> Any:
    return fma(x, polynomial(x * x, polynomials.erf_remainder, 0, 1, terms=(7, 13)), x)


def _erfc_far_out(x: Any, gaussian: Any) -> Any:
    """From 1 to 6, given exp(−x²)."""
    t = (x - 2) / (x + 2)
    return gaussian * polynomial(t, polynomials.scaled_erfc, -1 / 3, 1 / 2, terms=(7, 17))


@lanewise
def erf(x: Any) -> Any:
    size = clamped(abs(x), 0, 6)  # where it has rounded to 1
    far = 1 - _erfc_far_out(size, exp(-(size * size)))
    return where(size < 1, _erf_near_zero(size), far).called("copysign", x)


@lanewise
def erfinv_roughly(u: Any) -> Any:
    """To two or three digits, for u from 0 to 1. Winitzki (2008)."""
    logarithm = log((1 - u) * (1 + u))
    middle = fma(logarithm, 0.5, 2 / (math.pi * 0.147))
    return sqrt(abs(sqrt(fma(middle, middle, logarithm / -0.147)) - middle))


@lanewise
def erfinv_refined(x: Any, u: Any) -> Any:
    """Halley's step, which triples the digits."""
    gaussian = exp(-(x * x))
    excess = where(x < 1, _erf_near_zero(x) - u, (1 - u) - _erfc_far_out(x, gaussian))
    return x - excess / fma(x, excess, gaussian * _ERF_SLOPE)
