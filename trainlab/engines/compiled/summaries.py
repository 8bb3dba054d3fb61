"""The statistics of `layer_statistics`, in sums that every processor makes alike."""

from functools import cache

import numpy as np
import torch

from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.matrices import matrix
from trainlab.engines.compiled.memory import load, zeros
from trainlab.engines.compiled.vectors import LANES, fma, places, total, where, widened
from trainlab.engines.layer_statistics import LANDMARKS, flat_below

MOST_FOUND = 4
MEAN, STD, WITHIN, MEAN_ABS = range(MOST_FOUND)  # the third is the variance within a column
FLAT, DEAD = range(2)


@Kernel
def moments(x: Array, found: Array, rows: int, columns: int) -> None:
    """In float64, since exploding layers have squares beyond float32."""
    zero = sums = sizes = within = between = widened(zeros(x))
    for panel in range(len(x)):
        counts = places(zero) < columns - panel * LANES
        for row in range(rows):
            value = where(counts, widened(load(x, panel, row)), zero)
            sums, sizes = sums + value, sizes + abs(value)
    mean = total(sums) / (rows * columns)
    for panel in range(len(x)):
        counts, own, squares = places(zero) < columns - panel * LANES, zero, zero
        for row in range(rows):
            own += widened(load(x, panel, row))
        own = own / rows
        for row in range(rows):
            centred = widened(load(x, panel, row)) - own
            squares = fma(centred, centred, squares)
        within += where(counts, squares / rows, zero)
        between += where(counts, (own - mean) * (own - mean), zero)
    found[MEAN], found[STD] = mean, np.sqrt(total(within + between) / columns)
    found[WITHIN] = total(within) / columns
    found[MEAN_ABS] = total(sizes) / (rows * columns)


@Kernel
def flat_shares(slopes: Array, found: Array, rows: int, columns: int, threshold: float) -> None:
    """Of the values that pass hardly any gradient, and of the units in which none does."""
    zero = flat = dead = widened(zeros(slopes))
    for panel in range(len(slopes)):
        own = zero
        for row in range(rows):
            own += where(abs(widened(load(slopes, panel, row))) < threshold, 1, zero)
        own = where(places(zero) < columns - panel * LANES, own, zero)
        flat, dead = flat + own, dead + where(own == rows, 1, zero)
    found[FLAT], found[DEAD] = total(flat) / (rows * columns), total(dead) / columns


@cache
def flatness(activation: Kernel, dtype: str) -> tuple[float, bool]:
    """The slope under which it counts as flat, and whether it is flat at both its ends."""
    x, slopes = matrix(dtype, 1, LANES), matrix(dtype, 1, LANES)
    x[0, 0, : len(LANDMARKS)] = LANDMARKS
    activation(x, x, slopes, 1).perform()
    threshold, bounded = flat_below(torch.from_numpy(slopes[0, 0, : len(LANDMARKS)]).abs())
    return threshold.item(), bool(bounded)
