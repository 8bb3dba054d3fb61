"""Penalties, clipping and the optimizers' rules, over all of a model's weights as one array."""

import math
from typing import NamedTuple

from trainlab.components.optimizers import SGD, Adagrad, Adam, AdamW, Momentum, RMSprop
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.kernels import Array, Call, Each, Kernel, inlined
from trainlab.engines.compiled.memory import load, store, zeros
from trainlab.engines.compiled.vectors import fma, sign, sqrt, total, widened


class Update(NamedTuple):
    """What a rule is given. `slots` are its state, and `t` counts the updates from 1."""

    weights: Each
    gradients: Array
    slots: Each
    rate: Array
    t: Array


@Kernel
def penalise(weights: Array, gradients: Array, l1: float, l2: float) -> None:
    for at in range(len(weights)):
        w = load(weights, at)
        store(fma(w, l2, fma(sign(w), l1, load(gradients, at))), gradients, at)


@Kernel
def clip(gradients: Array, largest: float) -> None:
    """By the rule of `clip_grad_norm_`."""
    squares = widened(zeros(gradients))
    for at in range(len(gradients)):
        g = widened(load(gradients, at))
        squares = fma(g, g, squares)
    factor = largest / (math.sqrt(total(squares)) + 1e-6)
    if not factor >= 1:  # NaN too
        for at in range(len(gradients)):
            store(load(gradients, at) * factor, gradients, at)


@Kernel
def _descend(
    weights: Array, gradients: Array, slots: Array, rate: float, _: int,
    decay: float, momentum: float, nesterov: bool,
) -> None:  # fmt: skip
    for at in range(len(weights)):
        w = load(weights, at)
        direction = g = fma(w, decay, load(gradients, at))
        if momentum:
            velocity = fma(load(slots, 0, at), momentum, g)
            store(velocity, slots, 0, at)
            direction = fma(velocity, momentum, g) if nesterov else velocity
        store(fma(direction, -rate, w), weights, at)


@form_of(SGD, Momentum)
def sgd(level: SGD, update: Update) -> Call:
    return _descend(*update, float(level.weight_decay), float(level.momentum), level.nesterov)


@Kernel
def _divide_by_root(
    weights: Array, gradients: Array, slots: Array, rate: float, _: int,
    decay: float, old_share: float, new_share: float, eps: float,
) -> None:  # fmt: skip
    for at in range(len(weights)):
        w = load(weights, at)
        g = fma(w, decay, load(gradients, at))
        squares = fma(g * new_share, g, load(slots, 0, at) * old_share)
        store(squares, slots, 0, at)
        store(fma(g / (sqrt(squares) + eps), -rate, w), weights, at)


@form_of(Adagrad)
def adagrad(level: Adagrad, update: Update) -> Call:
    return _divide_by_root(*update, float(level.weight_decay), 1.0, 1.0, level.eps)


@form_of(RMSprop)
def rmsprop(level: RMSprop, update: Update) -> Call:
    shares = level.alpha, 1 - level.alpha
    return _divide_by_root(*update, float(level.weight_decay), *shares, level.eps)


@inlined
def _power(base: float, exponent: int) -> float:
    result = 1.0
    while exponent:
        result *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return result


@Kernel
def _adam(
    weights: Array, gradients: Array, slots: Array, rate: float, t: int,
    decay: float, decoupled_decay: float, beta1: float, beta2: float, eps: float,
) -> None:  # fmt: skip
    step, kept = -rate / (1 - _power(beta1, t)), 1 - rate * decoupled_decay
    correction = 1 / math.sqrt(1 - _power(beta2, t))
    for at in range(len(weights)):
        w, mean = load(weights, at), load(slots, 0, at)
        g = fma(w, decay, load(gradients, at))
        mean = fma(g - mean, 1 - beta1, mean)
        square = fma(g * (1 - beta2), g, load(slots, 1, at) * beta2)
        store(mean, slots, 0, at)
        store(square, slots, 1, at)
        store(fma(mean / fma(sqrt(square), correction, eps), step, w * kept), weights, at)


@form_of(Adam)
def adam(level: Adam, update: Update) -> Call:
    return _adam(*update, float(level.weight_decay), 0.0, *level.betas, level.eps)


@form_of(AdamW)
def adamw(level: AdamW, update: Update) -> Call:
    return _adam(*update, 0.0, level.weight_decay, *level.betas, level.eps)
