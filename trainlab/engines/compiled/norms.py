"""Norms. Batch norm standardises a signal's columns, and group norm those of its transpose."""

from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.memory import (
    HALF,
    load,
    load_four,
    load_four_halves,
    load_half,
    store,
    store_four,
    store_four_halves,
    store_half,
    zeros,
)
from trainlab.engines.compiled.vectors import LANES, filled, fma, sqrt, turned_in_fours

MEAN, INVERSE_STD = range(2)  # the last axis but one of `found`


@Kernel
def standardise(
    x: Array, scales: Array, shifts: Array, y: Array, found: Array,
    columns: int, size: int, eps: float, means: Array, variances: Array, momentum: float,
) -> None:  # fmt: skip
    """Over each run of `size` rows. `found` is (panel, run, statistic, lane). With a momentum it
    moves the running `means` and `variances`."""
    share = 1 / size
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first, last = run * size, (run + 1) * size
            a = b = c = d = zeros(x)
            for row in range(first, last):
                a, b, c, d = b, c, d, a + load(x, panel, row)
            mean = (a + b + (c + d)) * share
            a = b = c = d = zeros(x)
            for row in range(first, last):
                centred = load(x, panel, row) - mean
                a, b, c, d = b, c, d, fma(centred, centred, a)
            variance = (a + b + (c + d)) * share
            inverse_std = 1 / sqrt(variance + eps)
            scale, shift = inverse_std * load(scales, panel), load(shifts, panel)
            for row in range(first, last):
                store(fma(load(x, panel, row) - mean, scale, shift), y, panel, row)
            store(mean, found, panel, run, MEAN)
            store(inverse_std, found, panel, run, INVERSE_STD)
            if momentum:
                kept, unbiased = 1 - momentum, momentum * size / (size - 1)
                store(fma(mean, momentum, load(means, panel) * kept), means, panel)
                store(fma(variance, unbiased, load(variances, panel) * kept), variances, panel)


@Kernel
def through_standardising(
    gradient: Array, x: Array, scales: Array, of_scales: Array, of_shifts: Array, found: Array,
    columns: int, size: int,
) -> None:  # fmt: skip
    for panel in range((columns + LANES - 1) // LANES):
        for run in range(found.shape[1]):
            first, last = run * size, (run + 1) * size
            mean, inverse_std = load(found, panel, run, MEAN), load(found, panel, run, INVERSE_STD)
            a = b = c = d = zeros(x)
            for row in range(first, last):
                g = load(gradient, panel, row)
                a, b, c, d = b, a + g, d, fma(g, load(x, panel, row) - mean, c)
            of_shift, of_scale = a + b, (c + d) * inverse_std
            store(of_shift, of_shifts, panel)
            store(of_scale, of_scales, panel)
            less_mean, less_along = of_shift * (-1 / size), of_scale * inverse_std * (-1 / size)
            scale = inverse_std * load(scales, panel)
            for row in range(first, last):
                g = load(gradient, panel, row) + less_mean
                store(fma(load(x, panel, row) - mean, less_along, g) * scale, gradient, panel, row)


@Kernel
def standardise_as_tracked(
    x: Array, scales: Array, shifts: Array, y: Array, means: Array, variances: Array,
    examples: int, eps: float,
) -> None:  # fmt: skip
    for panel in range(len(x)):
        mean, shift = load(means, panel), load(shifts, panel)
        scale = load(scales, panel) / sqrt(load(variances, panel) + eps)
        for row in range(examples):
            store(fma(load(x, panel, row) - mean, scale, shift), y, panel, row)


@Kernel
def standardise_fours(
    x: Array, scales: Array, shifts: Array, y: Array, inverse_stds: Array, examples: int, eps: float
) -> None:
    """Over each four columns, the usual group, whose transpose fits in registers. That transpose,
    standardised, takes the place of x."""
    for panel in range(len(x)):
        scale, shift = load(scales, panel), load(shifts, panel)
        for row in range(examples, examples + -examples % 4):
            store(zeros(x), x, panel, row)
        for row in range(0, examples, 4):
            a, b, c, d = turned_in_fours(*load_four(x, panel, row))
            mean = (a + b + (c + d)) * 0.25
            a, b, c, d = a - mean, b - mean, c - mean, d - mean
            variance = fma(fma(a, a, b * b) + fma(c, c, d * d), 0.25, eps)
            store(variance, inverse_stds, panel, row >> 2)
            store_four((a, b, c, d), x, panel, row)
        by = 1 / sqrt(load(inverse_stds, panel, 0))
        for row in range(0, examples, 4):
            a, b, c, d = load_four(x, panel, row)
            a, b, c, d = a * by, b * by, c * by, d * by
            store(by, inverse_stds, panel, row >> 2)
            by = 1 / sqrt(load(inverse_stds, panel, (row >> 2) + 1))  # a turn ahead: it is slow
            store_four((a, b, c, d), x, panel, row)
            a, b, c, d = turned_in_fours(a, b, c, d)
            a, b = fma(a, scale, shift), fma(b, scale, shift)
            store_four((a, b, fma(c, scale, shift), fma(d, scale, shift)), y, panel, row)


@Kernel
def through_fours(
    gradient: Array, normal: Array, scales: Array, of_scales: Array, of_shifts: Array,
    inverse_stds: Array, examples: int,
) -> None:  # fmt: skip
    for panel in range(len(normal)):
        for row in range(examples, examples + -examples % 4):
            store(zeros(normal), gradient, panel, row)
        for lane in range(0, LANES, HALF):
            column, groups = panel * LANES + lane, panel * inverse_stds.shape[1]
            scale = load_half(scales, column)
            scale_a, scale_b, scale_c, scale_d = turned_in_fours(scale, scale, scale, scale)
            shifted = sum_a = sum_b = sum_c = sum_d = filled(scale, 0)
            for row in range(0, examples, 4):
                place = (panel * normal.shape[1] + row) * LANES + lane
                a, b, c, d = load_four_halves(gradient, place)
                shifted += a + b + (c + d)
                a, b, c, d = turned_in_fours(a, b, c, d)
                na, nb, nc, nd = load_four_halves(normal, place)
                sum_a, sum_b = fma(a, na, sum_a), fma(b, nb, sum_b)
                sum_c, sum_d = fma(c, nc, sum_c), fma(d, nd, sum_d)
                a, b, c, d = a * scale_a, b * scale_b, c * scale_c, d * scale_d
                by = load_half(inverse_stds, (groups + (row >> 2)) * LANES + lane)
                less = by * -0.25
                mean = (a + b + (c + d)) * less
                along = (fma(a, na, b * nb) + fma(c, nc, d * nd)) * less
                a, b = fma(na, along, fma(a, by, mean)), fma(nb, along, fma(b, by, mean))
                c, d = fma(nc, along, fma(c, by, mean)), fma(nd, along, fma(d, by, mean))
                store_four_halves(turned_in_fours(a, b, c, d), gradient, place)
            a, b, c, d = turned_in_fours(sum_a, sum_b, sum_c, sum_d)
            store_half(a + b + (c + d), of_scales, column)
            store_half(shifted, of_shifts, column)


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
