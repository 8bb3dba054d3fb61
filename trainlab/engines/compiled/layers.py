"""An MLP's layers as calls to kernels. They take PyTorch's names, and none of its arithmetic.

A layer's `forward` reads the signal `x` and leaves its own in `y`, which may be the same matrix.
Its `backward` turns the gradient at y into that at x.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from torch import nn

from trainlab.engines.compiled.activations import through_slopes
from trainlab.engines.compiled.kernels import Array, Call, Kernel
from trainlab.engines.compiled.matrices import matrix, panels, vectors
from trainlab.engines.compiled.products import product, transpose, weight_gradient
from trainlab.engines.compiled.weights import Weights

Mode = Enum("Mode", ["TRAINING", "PROBING", "EVALUATING"])


@dataclass
class Workspace:
    """What the layers share. The trials take turns, so one set of signals serves them all."""

    weights: Weights
    dtype: str
    examples: Array  # in the batch at hand
    most_examples: int

    def __post_init__(self) -> None:
        self._scratch: dict[object, Array] = {}

    def signal(self, width: int) -> Array:
        return matrix(self.dtype, self.most_examples, width)

    def turned(self, width: int) -> Array:
        return matrix(self.dtype, width, self.most_examples)

    def scratch(self, purpose: object, rows: int, columns: int) -> Array:
        """Shared by all who ask for the same, so that it stays in the cache."""
        if (key := (purpose, rows, columns)) not in self._scratch:
            self._scratch[key] = matrix(self.dtype, rows, columns)
        return self._scratch[key]


class Passage(Workspace):
    """For evaluation, which keeps no signal. Three take turns, and so stay in the cache."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._turns = itertools.chain(["inputs"], itertools.cycle(("first", "second", "third")))

    def signal(self, width: int) -> Array:
        return self.scratch(next(self._turns), self.most_examples, width)


class Layer:
    y: Array
    width: int
    gradient: Array  # at y

    def forward(self, mode: Mode) -> Iterator[Call]:
        raise NotImplementedError

    def backward(self) -> Iterator[Call]:
        raise NotImplementedError


class Input(Layer):
    def __init__(self, space: Workspace, width: int) -> None:
        self.y = self.gradient = space.signal(width)
        self.width = width


class Linear(Layer):
    def __init__(self, space: Workspace, name: str, module: nn.Linear, before: Layer) -> None:
        self._space, self.name, self.before, self.width = space, name, before, module.out_features
        self._weight, self._bias = f"{name}.weight", f"{name}.bias"
        self.y = space.signal(self.width)
        self._no_bias = vectors(space.dtype, panels(max(before.width, self.width)))
        self._no_slopes = vectors(space.dtype, 1, 1)
        # Two matrices take turns, since a product cannot work in place.
        one, other = (space.scratch(turn, space.most_examples, self.width) for turn in (0, 1))
        self.gradient = other if before.gradient is one else one

    def forward(self, mode: Mode) -> Iterator[Call]:
        weights, examples, before = self._space.weights, self._space.examples, self.before
        weight, bias = weights[self._weight], weights.get(self._bias, self._no_bias)
        yield product(before.y, weight, bias, self._no_slopes, self.y, examples, before.width)

    def backward(self) -> Iterator[Call]:
        weights, examples, before = self._space.weights, self._space.examples, self.before
        of_weight = weights.gradient(self._weight)
        has_bias, dtype = self._bias in weights, self._space.dtype
        of_bias = weights.gradient(self._bias) if has_bias else vectors(dtype, panels(self.width))
        yield weight_gradient(before.y, self.gradient, of_weight, of_bias, examples, before.width)
        if not isinstance(before, Input):
            turned = self._space.scratch("weight", self.width, before.width)
            yield transpose(weights[self._weight], turned, before.width, self.width)
            slopes = before.slopes if isinstance(before, Activation) else self._no_slopes
            factors = self.gradient, turned, self._no_bias, slopes
            yield product(*factors, before.gradient, examples, self.width)


class Activation(Layer):
    """It works in place, and so does its gradient."""

    def __init__(self, space: Workspace, before: Layer, kernel: Kernel, is_last: bool) -> None:
        self._examples, self.kernel, self._is_last = space.examples, kernel, is_last
        self.y, self.width, self.gradient = before.y, before.width, before.gradient
        self.slopes = space.signal(self.width)

    def forward(self, mode: Mode) -> Iterator[Call]:
        yield self.kernel(self.y, self.y, self.slopes, self._examples)

    def backward(self) -> Iterator[Call]:
        if self._is_last:  # else the next layer's product has applied them
            yield through_slopes(self.gradient, self.slopes, self._examples)
