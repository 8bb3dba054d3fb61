"""Losses with their gradients. Each adds to `sums`: the loss, the task's tally, and the rows."""

from collections.abc import Callable
from typing import Any

from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.functions import clamped, exp_of_negative, log
from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.memory import load, store, zeros
from trainlab.engines.compiled.vectors import (
    LANES,
    converted,
    filled,
    fma,
    lanewise,
    places,
    sign,
    total,
    where,
    widened,
)
from trainlab.tasks.losses import AbsoluteError, CrossEntropy, Huber, OfErrors, SquaredError


@form_of(CrossEntropy)
@Kernel
def cross_entropy(
    logits: Array, labels: Array, sums: Array, examples: int, classes: int,
    temperature: float, evaluating: bool,
) -> None:  # fmt: skip
    """The logits are transposed, with an example in each lane, and become their gradient."""
    zero = zeros(logits)
    losses = found = widened(zero)
    for block in range((examples + LANES - 1) // LANES):
        label = load(labels, block)
        top, best, own, spoilt = load(logits, block, 0), zero, zero, zero
        for n in range(classes):
            logit = load(logits, block, n)
            top, best = where(logit > top, logit, top), where(logit > top, n, best)
            own, spoilt = where(label == n, logit, own), fma(logit, 0, spoilt)
        odds = zero
        for n in range(classes):
            weight = exp_of_negative((load(logits, block, n) - top) * (1 / temperature))
            store(weight, logits, block, n)
            odds += weight
        each, scale = 1 / odds, 1 / (examples * temperature)
        for n in range(0 if evaluating else classes):
            truth = where(label == n, -1, zero)
            store(fma(load(logits, block, n), each, truth) * scale, logits, block, n)
        loss = fma(top - own, 1 / temperature, log(odds))
        counts = places(zero) < examples - block * LANES
        losses += widened(where(counts, loss + spoilt if evaluating else loss, zero))
        found += widened(where(counts, where(best == label, 1, zero), zero))
    sums[0] += total(losses)
    sums[1] += total(found)
    sums[2] += examples


@Kernel
def log_softmax(logits: Array) -> None:
    """(class, block, lane), in place."""
    for block in range(logits.shape[1]):
        top, odds = load(logits, 0, block), zeros(logits)
        for n in range(len(logits)):
            top = where(load(logits, n, block) > top, load(logits, n, block), top)
        for n in range(len(logits)):
            odds += exp_of_negative(load(logits, n, block) - top)
        for n in range(len(logits)):
            store(load(logits, n, block) - top - log(odds), logits, n, block)


def _of_errors(level: type[OfErrors]) -> Callable[[Callable[..., Any]], Kernel]:
    """From each error's loss and slope."""

    def register(formula: Callable[..., Any]) -> Kernel:
        lanewise(formula)

        def compare(
            outputs: Array, targets: Array, scales: Array, gradient: Array, sums: Array,
            examples: int, columns: int, delta: float,
        ) -> None:  # fmt: skip
            zero = zeros(outputs)
            losses = squares = widened(zero)
            for panel in range(len(outputs)):
                counts = places(zero) < columns - panel * LANES
                for row in range(examples):
                    output = where(counts, load(outputs, panel, row), zero)
                    target = load(targets, panel, row)
                    loss, slope = formula(output - converted(target, zero), filled(zero, delta))
                    store(slope * (1 / (examples * columns)), gradient, panel, row)
                    miss = (widened(output) - target) * load(scales, panel)
                    losses, squares = losses + widened(loss), fma(miss, miss, squares)
            sums[0] += total(losses) / columns
            sums[1] += total(squares) / columns
            sums[2] += examples

        return form_of(level)(Kernel(compare, formula.__name__))

    return register


@_of_errors(SquaredError)
def squared(error: Any, _: Any) -> tuple[Any, Any]:
    return error * error, error * 2


@_of_errors(AbsoluteError)
def absolute(error: Any, _: Any) -> tuple[Any, Any]:
    return abs(error), sign(error)


@_of_errors(Huber)
def huber(error: Any, delta: Any) -> tuple[Any, Any]:
    slope = clamped(error, -delta, delta)
    return slope * fma(slope, -0.5, error), slope
