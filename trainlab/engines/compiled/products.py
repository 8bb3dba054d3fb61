"""Matrix products. Each sum runs in the order of its terms, however the work is cut into blocks."""

from typing import Any

from trainlab.engines.compiled.kernels import Array, Kernel, inlined
from trainlab.engines.compiled.memory import (
    four_columns,
    load,
    load_four,
    spread,
    store,
    store_four,
    zeros,
)
from trainlab.engines.compiled.vectors import LANES, fma, places, where

_RUN = 8  # terms, written out with no loop
_BLOCK = 4 * LANES  # terms, whose rows of the right matrix stay in the nearest cache


@inlined
def _tile(
    sums: Any, left: Array, place: int, across: int, along: int,
    right: Array, panel: int, first: int, terms: int,
) -> Any:  # fmt: skip
    """Four rows of a product, held in registers. In `left`, from `place` on, the four lie `across`
    apart and their terms `along`."""
    a, b, c, d = sums
    for term in range(terms):
        row = load(right, panel, first + term)
        a = fma(spread(left, place), row, a)
        b = fma(spread(left, place + across), row, b)
        c = fma(spread(left, place + 2 * across), row, c)
        d = fma(spread(left, place + 3 * across), row, d)
        place += along
    return a, b, c, d


@inlined
def _finish(sums: Any, slopes: Array, y: Array, panel: int, row: int, is_sloped: bool) -> None:
    if is_sloped:
        by = load_four(slopes, panel, row)
        sums = sums[0] * by[0], sums[1] * by[1], sums[2] * by[2], sums[3] * by[3]
    store_four(sums, y, panel, row)


@Kernel
def product(
    x: Array, weight: Array, bias: Array, slopes: Array, y: Array, examples: int, inputs: int
) -> None:
    """y = x weight + bias, times the slopes unless they are one row. The weight's padding is 0."""
    if inputs <= LANES:  # as in a narrow network, for which the loops below are too much ado
        for panel in range(len(weight)):
            start = load(bias, panel)
            for row in range(0, examples, 4):
                sums = start, start, start, start
                if inputs == LANES:  # a constant, so that the terms are written out
                    sums = _tile(sums, x, row * LANES, LANES, 1, weight, panel, 0, LANES)
                else:
                    sums = _tile(sums, x, row * LANES, LANES, 1, weight, panel, 0, inputs)
                _finish(sums, slopes, y, panel, row, slopes.shape[1] > 1)
        return
    for block in range(0, inputs, _BLOCK):
        terms = min(_BLOCK, inputs - block)
        runs = (terms + _RUN - 1) // _RUN
        is_sloped = slopes.shape[1] > 1 and block + terms == inputs
        for panel in range(len(weight)):
            start = load(bias, panel)
            for row in range(0, examples, 4):
                sums = load_four(y, panel, row) if block else (start, start, start, start)
                for run in range(runs):
                    first = block + run * _RUN
                    lane = first & (LANES - 1)
                    place = (first - lane) * x.shape[1] + row * LANES + lane
                    sums = _tile(sums, x, place, LANES, 1, weight, panel, first, _RUN)
                _finish(sums, slopes, y, panel, row, is_sloped)


@Kernel
def weight_gradient(
    x: Array, gradient: Array, result: Array, of_bias: Array, examples: int, inputs: int
) -> None:
    """The transpose of x, times the gradient at y; and that gradient's sum over the examples."""
    zero = zeros(x)
    for panel in range(len(result)):
        # The first tile also adds up what it reads, on units that its products leave idle.
        sums, a, b = (zero, zero, zero, zero), zero, zero
        for term in range(examples):
            sums = _tile(sums, x, term * LANES, 1, LANES, gradient, panel, term, 1)
            a, b = b, a + load(gradient, panel, term)  # two sums take turns, so neither waits
        store_four(sums, result, panel, 0)
        store(a + b, of_bias, panel)
        for row in range(4, inputs, 4):
            lane, sums = row % LANES, (zero, zero, zero, zero)
            place = (row - lane) * x.shape[1] + lane
            sums = _tile(sums, x, place, 1, LANES, gradient, panel, 0, examples)
            store_four(sums, result, panel, row)
        # Padding must never learn, nor keep a NaN that clipping spread in another trial.
        for row in range(inputs, result.shape[1]):
            store(zero, result, panel, row)


@Kernel
def transpose(x: Array, turned: Array, rows: int, columns: int) -> None:
    """Its padding is 0, whatever an earlier trial has left in the spare rows of x."""
    for row in range(0, rows, LANES):
        real = places(zeros(x)) < rows - row
        for column in range(0, columns, 4):
            lane = column % LANES
            a, b, c, d = four_columns(x, (column - lane) * x.shape[1] + row * LANES + lane)
            if rows - row < LANES:
                a, b = where(real, a, 0), where(real, b, 0)
                c, d = where(real, c, 0), where(real, d, 0)
            store_four((a, b, c, d), turned, row // LANES, column)
