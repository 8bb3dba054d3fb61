"""The compiled engine's own functions, against mpmath's, in units in the last place."""

from functools import cache

import mpmath
import numpy as np
import pytest
from scipy import special

from trainlab.engines.compiled import functions, inits
from trainlab.engines.compiled.kernels import Kernel
from trainlab.engines.compiled.matrices import in_vectors
from trainlab.engines.compiled.memory import load, store

pytestmark = pytest.mark.usefixtures("pinned_switches")

MOST_ULPS = 3
DTYPES = [np.float32, np.float64]
# With what stands for the truth in float32, and in float64; and the range that each is for.
FUNCTIONS = {
    "exp": (np.exp, mpmath.exp, -np.inf, np.inf),
    "log": (np.log, mpmath.log, 0, np.inf),
    "tanh": (np.tanh, mpmath.tanh, -np.inf, np.inf),
    "erf": (special.erf, mpmath.erf, -np.inf, np.inf),
    "exp_of_negative": (np.exp, mpmath.exp, -np.inf, 0),
    "expm1_of_negative": (np.expm1, mpmath.expm1, -np.inf, 0),
    "log1p_of_share": (np.log1p, mpmath.log1p, 0, 1),
}


@cache
def kernel(name):
    function = getattr(functions, name)

    def apply(values):
        for at in range(len(values)):
            store(function(load(values, at)), values, at)

    return Kernel(apply, name)


def computed(apply, x):
    apply(vectors := in_vectors(x)).perform()
    return vectors.ravel()[: len(x)]


def spread_over(dtype, low, high, count):
    """Over all exponents alike, and densely where the formulas change."""
    draws, about = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp2(draws.uniform(about.minexp + 2, about.maxexp - 1e-6, count))
    limit = about.maxexp * np.log(2)
    dense = [draws.uniform(-reach, reach, count) for reach in (1, 2, 7, 25, limit + 1)]
    near_one = 1 + np.exp2(-draws.uniform(0, about.nmant, count)) * draws.choice([-1, 1], count)
    x = np.concatenate([sizes, -sizes, *dense, near_one, [1, about.max, -about.max]]).astype(dtype)
    return x[(low < x) & (x <= high)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_over_its_whole_range(name):
    in_doubles, _, low, high = FUNCTIONS[name]
    x, about = spread_over(np.float32, low, high, 200_000), np.finfo(np.float32)
    with np.errstate(over="ignore"):
        truth = in_doubles(x.astype(np.float64))
        rounded = truth.astype(np.float32)
    found, is_small = computed(kernel(name), x), abs(truth) < 1.5 * about.tiny
    usual = np.isfinite(rounded) & ~is_small
    unit = np.exp2(np.floor(np.log2(abs(truth[usual]))) - about.nmant)
    assert (abs(found[usual] - truth[usual]) / unit).max() <= MOST_ULPS
    assert (found[np.isinf(rounded)] == np.inf).all()
    assert (abs(found[is_small]) < 1.5 * about.tiny).all()


def ulps(found, truth):
    with mpmath.workdps(40):
        return abs(found - truth) / mpmath.ldexp(1, mpmath.frexp(truth)[1] - 53)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_over_its_whole_range(name):
    _, exact, low, high = FUNCTIONS[name]
    x, about = spread_over(np.float64, low, high, 300), np.finfo(np.float64)
    for value, found in zip(x.tolist(), computed(kernel(name), x).tolist(), strict=True):
        with mpmath.workdps(40):  # beyond 800 only the logarithm still moves, and mpmath is slow
            truth = exact(value if name == "log" else max(-800, min(800, value)))
        if truth > about.max:
            assert found == np.inf
        elif abs(truth) < 1.5 * float(about.tiny):
            assert abs(found) < 1.5 * about.tiny
        else:
            assert ulps(found, truth) <= MOST_ULPS, value


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [0, np.inf, np.nan, 1, 1, 1]),
        ("log", [np.nan, np.inf, np.nan, -np.inf, -np.inf, -np.inf]),
        ("tanh", [-1, 1, np.nan, 0.0, -0.0, 0.0]),
        ("erf", [-1, 1, np.nan, 0.0, -0.0, 0.0]),
    ],
)
def test_infinities_nan_zeros_and_a_subnormal_which_counts_as_zero(name, expected, dtype):
    x = np.array([-np.inf, np.inf, np.nan, 0.0, -0.0, 0.0], dtype)
    x.view(f"u{x.itemsize}")[-1] = 12345
    found, expected = computed(kernel(name), x), np.array(expected, dtype)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_logistic_function_has_the_bits_of_its_formula(dtype):
    x = np.append(spread_over(dtype, -np.inf, np.inf, 20_000), [np.inf, -np.inf, np.nan])
    x = x.astype(dtype)
    expected = 1 / (1 + computed(kernel("exp"), -x))
    np.testing.assert_array_equal(computed(kernel("logistic"), x), expected)


def test_erfinv_from_the_smallest_draw_to_the_largest():
    draws = np.random.default_rng(0)
    edges = np.exp2(-draws.uniform(1, 52, 100))
    u = np.concatenate([draws.uniform(-1, 1, 300), edges, edges - 1, [1 - 2.0**-52]])
    for value, found in zip(u.tolist(), computed(inits.erfinv, u).tolist(), strict=True):
        with mpmath.workdps(40):
            assert ulps(found, mpmath.erfinv(value)) <= MOST_ULPS, value
