"""Norms. Batch norm standardises a signal's columns, and group norm those of its transpose."""

from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.memory import load, load_four, store, store_four, zeros
from trainlab.engines.compiled.vectors import LANES, fma, sqrt, turned_in_fours

MEAN, VARIANCE, INVERSE_STD = range(3)  # the last axis but one of `found`


@Kernel
def standardise(x: Array, found: Array, columns: int, size: int, eps: float) -> None:
    """In place, over each run of `size` rows. `found` is (panel, run, statistic, lane)."""
    share = 1 / size
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first, last = run * size, (run + 1) * size
            a = b = zeros(x)
            for row in range(first, last):
                a, b = b, a + load(x, panel, row)
            mean = (a + b) * share
            a = b = zeros(x)
            for row in range(first, last):
                centred = load(x, panel, row) - mean
                a, b = b, fma(centred, centred, a)
            variance = (a + b) * share
            inverse_std = 1 / sqrt(variance + eps)
            for row in range(first, last):
                store((load(x, panel, row) - mean) * inverse_std, x, panel, row)
            store(mean, found, panel, run, MEAN)
            store(variance, found, panel, run, VARIANCE)
            store(inverse_std, found, panel, run, INVERSE_STD)


@Kernel
def through_standardising(gradient: Array, y: Array, found: Array, columns: int, size: int) -> None:
    share = -1 / size
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first, last = run * size, (run + 1) * size
            a = b = c = d = zeros(y)
            for row in range(first, last):
                g = load(gradient, panel, row)
                a, b, c, d = b, a + g, d, fma(g, load(y, panel, row), c)
            less_mean, less_along_y = (a + b) * share, (c + d) * share
            inverse_std = load(found, panel, run, INVERSE_STD)
            for row in range(first, last):
                g = fma(load(y, panel, row), less_along_y, load(gradient, panel, row) + less_mean)
                store(g * inverse_std, gradient, panel, row)


@Kernel
def standardise_fours(x: Array, inverse_stds: Array, examples: int, eps: float) -> None:
    """Over each four columns, the usual group, whose transpose fits in registers."""
    for panel in range(len(x)):
        for row in range(0, examples, 4):
            a, b, c, d = turned_in_fours(*load_four(x, panel, row))
            mean = (a + b + (c + d)) * 0.25
            a, b, c, d = a - mean, b - mean, c - mean, d - mean
            by = 1 / sqrt(fma(fma(a, a, b * b) + fma(c, c, d * d), 0.25, eps))
            store(by, inverse_stds, panel, row >> 2)
            store_four(turned_in_fours(a * by, b * by, c * by, d * by), x, panel, row)


@Kernel
def through_fours(gradient: Array, y: Array, inverse_stds: Array, examples: int) -> None:
    for panel in range(len(y)):
        for row in range(0, examples, 4):
            a, b, c, d = turned_in_fours(*load_four(gradient, panel, row))
            ya, yb, yc, yd = turned_in_fours(*load_four(y, panel, row))
            by = load(inverse_stds, panel, row >> 2)
            less = by * -0.25
            mean, along = (a + b + (c + d)) * less, (fma(a, ya, b * yb) + fma(c, yc, d * yd)) * less
            a, b = fma(ya, along, fma(a, by, mean)), fma(yb, along, fma(b, by, mean))
            c, d = fma(yc, along, fma(c, by, mean)), fma(yd, along, fma(d, by, mean))
            store_four(turned_in_fours(a, b, c, d), gradient, panel, row)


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
