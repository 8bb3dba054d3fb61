"""Norms. Batch norm standardises a signal's columns, and group norm those of its transpose."""

from trainlab.engines.compiled.kernels import Array, Kernel, inlined
from trainlab.engines.compiled.memory import load, store, zeros
from trainlab.engines.compiled.vectors import LANES, fma, sqrt

MEAN, VARIANCE, INVERSE_STD = range(3)  # the last axis but one of `found`
_USUAL_GROUP = 4  # given as a constant, a size lets the compiler write the loops out


@inlined
def _standardise(x: Array, found: Array, columns: int, size: int, eps: float) -> None:
    share = 1 / size
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first = run * size
            a = b = c = d = zeros(x)
            for row in range(size):
                a, b, c, d = b, c, d, a + load(x, panel, first + row)
            mean = (a + b + (c + d)) * share
            a = b = c = d = zeros(x)
            for row in range(size):
                centred = load(x, panel, first + row) - mean
                a, b, c, d = b, c, d, fma(centred, centred, a)
            variance = (a + b + (c + d)) * share
            inverse_std = 1 / sqrt(variance + eps)
            for row in range(size):
                store((load(x, panel, first + row) - mean) * inverse_std, x, panel, first + row)
            store(mean, found, panel, run, MEAN)
            store(variance, found, panel, run, VARIANCE)
            store(inverse_std, found, panel, run, INVERSE_STD)


@Kernel
def standardise(x: Array, found: Array, columns: int, size: int, eps: float) -> None:
    """In place, over each run of `size` rows. `found` is (panel, run, statistic, lane)."""
    if size == _USUAL_GROUP:
        _standardise(x, found, columns, _USUAL_GROUP, eps)
    else:
        _standardise(x, found, columns, size, eps)


@inlined
def _through(gradient: Array, y: Array, found: Array, columns: int, size: int) -> None:
    share = -1 / size
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first = run * size
            a = b = c = d = zeros(y)
            for row in range(size):
                g = load(gradient, panel, first + row)
                a, b, c, d = b, a + g, d, fma(g, load(y, panel, first + row), c)
            less_mean, less_along_y = (a + b) * share, (c + d) * share
            inverse_std = load(found, panel, run, INVERSE_STD)
            for row in range(size):
                g = load(gradient, panel, first + row) + less_mean
                g = fma(load(y, panel, first + row), less_along_y, g)
                store(g * inverse_std, gradient, panel, first + row)


@Kernel
def through_standardising(gradient: Array, y: Array, found: Array, columns: int, size: int) -> None:
    if size == _USUAL_GROUP:
        _through(gradient, y, found, columns, _USUAL_GROUP)
    else:
        _through(gradient, y, found, columns, size)


@Kernel
def track(means: Array, variances: Array, found: Array, examples: int, momentum: float) -> None:
    unbiased = momentum * examples / (examples - 1)
    for panel in range(len(means)):
        mean, variance = load(found, panel, 0, MEAN), load(found, panel, 0, VARIANCE)
        store(fma(mean, momentum, load(means, panel) * (1 - momentum)), means, panel)
        store(fma(variance, unbiased, load(variances, panel) * (1 - momentum)), variances, panel)


@Kernel
def standardise_as_tracked(
    x: Array, means: Array, variances: Array, examples: int, eps: float
) -> None:
    for panel in range(len(x)):
        mean, inverse_std = load(means, panel), 1 / sqrt(load(variances, panel) + eps)
        for row in range(examples):
            store((load(x, panel, row) - mean) * inverse_std, x, panel, row)


@Kernel
def scale_and_shift(x: Array, scales: Array, shifts: Array, y: Array, examples: int) -> None:
    for panel in range(len(x)):
        scale, shift = load(scales, panel), load(shifts, panel)
        for row in range(examples):
            store(fma(load(x, panel, row), scale, shift), y, panel, row)


@Kernel
def through_scale_and_shift(
    gradient: Array, x: Array, scales: Array, of_scales: Array, of_shifts: Array, examples: int
) -> None:
    for panel in range(len(x)):
        scale = load(scales, panel)
        a = b = c = d = zeros(x)
        for row in range(examples):
            g = load(gradient, panel, row)
            a, b, c, d = b, a + g, d, fma(g, load(x, panel, row), c)
            store(g * scale, gradient, panel, row)
        store(a + b, of_shifts, panel)
        store(c + d, of_scales, panel)
