"""Each activation as its value and its slope, which is kept for the backward pass."""

import math
from collections.abc import Callable
from typing import Any

from trainlab.components.activations import (
    ELU,
    GELU,
    Activation,
    Identity,
    ReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
)
from trainlab.engines.compiled import functions
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.functions import exp, exp_of_negative
from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.memory import load_two, store
from trainlab.engines.compiled.vectors import fma, lanewise, where

Pair = tuple[Any, Any]


def _activation(
    level: type[Activation], first: Callable[[Any], Any] | None = None
) -> Callable[[Callable[[Any, Any], Pair]], Kernel]:
    """The formula takes x, and `first(x)` from a pass of its own. The processor would wait on so
    long a chain of operations as both together."""
    two_passes, inner = first is not None, lanewise(first) if first else abs

    def register(formula: Callable[[Any, Any], Pair]) -> Kernel:
        lanewise(formula)

        def activate(x: Array, y: Array, slopes: Array, examples: int) -> None:
            # y is x. Told so, the compiler would give ReLU a masked store, which is slow.
            for panel in range(len(x)):
                for row in range(0, examples if two_passes else 0, 2):
                    store(inner(load_two(x, panel, row)), slopes, panel, row)
                for row in range(0, examples, 2):
                    value, slope = formula(load_two(x, panel, row), load_two(slopes, panel, row))
                    store(value, y, panel, row)
                    store(slope, slopes, panel, row)

        return form_of(level)(Kernel(activate, formula.__name__))

    return register


form_of(Identity)(None)  # a network leaves it out


@_activation(Sigmoid)
def sigmoid(x: Any, _: Any) -> Pair:
    y = functions.logistic(x)
    return y, fma(-y, y, y)


@_activation(Tanh, first=functions.before_tanh)
def tanh(x: Any, before: Any) -> Pair:
    y = functions.tanh_from(x, before)
    return y, fma(-y, y, 1)


@_activation(ReLU)
def relu(x: Any, _: Any) -> Pair:
    return where(x <= 0, 0, x), where(x <= 0, 0, x.like(1))


def _before_softplus(x: Any) -> Any:
    """PyTorch's softplus is x itself from 20 on, to which float32 rounds anyway."""
    small = exp_of_negative(-abs(x))
    return where(x > 20, 0, small) if x.is_double else small


@_activation(Softplus, first=_before_softplus)
def softplus(x: Any, small: Any) -> Pair:
    y = where(x < 0, 0, x) + functions.log1p_of_share(small)
    return y, where(x < 0, small, 1) / (1 + small)


@_activation(GELU)
def gelu(x: Any, _: Any) -> Pair:
    below = fma(functions.erf(x * math.sqrt(0.5)), 0.5, 0.5)
    density = exp_of_negative(x * x * -0.5) * math.sqrt(0.5 / math.pi)
    return x * below, fma(x, density, below)


@_activation(SiLU)
def silu(x: Any, _: Any) -> Pair:
    gate = functions.logistic(x)
    return x * gate, gate * fma(x, 1 - gate, 1)


@_activation(ELU)
def elu(x: Any, _: Any) -> Pair:
    return where(x > 0, x, functions.expm1_of_negative(x)), where(x > 0, 1, exp(x))


@Kernel
def through_slopes(gradient: Array, slopes: Array, examples: int) -> None:
    for panel in range(len(slopes)):
        for row in range(0, examples, 2):
            store(
                load_two(gradient, panel, row) * load_two(slopes, panel, row), gradient, panel, row
            )
