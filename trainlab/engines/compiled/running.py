"""The loops that run programs: one trial after another, so that each stays in the cache."""

import math

from trainlab.engines.compiled.kernels import Array, Kernel, perform
from trainlab.engines.compiled.memory import load, store, zeros
from trainlab.engines.compiled.vectors import fma, total

START, EXAMPLES, UPDATE = range(3)  # in `clock`, from which a program's calls read them


@Kernel
def train(
    gradients: Array, update: Array, first: int, last: int, sizes: Array, factors: Array,
    rates: Array, rate: Array, clock: Array, weights: Array,
    sums: Array, healthy: Array, steps_begun: Array,
) -> None:  # fmt: skip
    """An update for each of `sizes`, for the trials from `first` to `last`, until each diverges."""
    start, made = clock[START], clock[UPDATE]
    for trial in range(first, last):
        clock[START], clock[UPDATE] = start, made
        for step in range(len(sizes)):
            if not healthy[trial]:
                break
            steps_begun[trial] += 1
            clock[EXAMPLES], rate[0] = sizes[step], rates[trial] * factors[step]
            clock[UPDATE] += 1
            for call in range(len(gradients)):
                perform(gradients, call, trial)
            perform(update, 0, trial)
            clock[START] += sizes[step]
            a = b = c = zeros(weights)
            for at in range(weights.shape[1]):
                a, b, c = b, c, fma(load(weights, trial, at), 0, a)  # NaN, unless it is finite
            healthy[trial] = math.isfinite(total(a + b + c) + sums[trial, 0])
    clock[START], clock[UPDATE] = start, made


@Kernel
def for_each(program: Array, trials: int) -> None:
    for trial in range(trials):
        for call in range(len(program)):
            perform(program, call, trial)


@Kernel
def keep(outputs: Array, kept: Array, examples: int, temperature: float) -> None:
    """`kept` has a row of vectors for each example."""
    for row in range(examples):
        for panel in range(len(outputs)):
            store(load(outputs, panel, row) / temperature, kept, row, panel)
