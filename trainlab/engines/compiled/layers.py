"""An MLP's layers as calls to kernels. They take PyTorch's names, and none of its arithmetic.

A layer's `forward` reads the signal `x` and leaves its own in `y`, which may be the same matrix.
Its `backward` turns the gradient at y into that at x.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from torch import nn

from trainlab.components import norms as levels
from trainlab.engines.compiled import norms
from trainlab.engines.compiled.activations import through_slopes
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.kernels import Array, Call, Kernel
from trainlab.engines.compiled.matrices import matrix, panels, vectors
from trainlab.engines.compiled.products import column_sums, product, transpose, weight_gradient
from trainlab.engines.compiled.weights import Weights

Mode = Enum("Mode", ["TRAINING", "PROBING", "EVALUATING"])


@dataclass
class Workspace:
    """What the layers share. The trials take turns, so one set of signals serves them all."""

    weights: Weights
    dtype: str
    most_examples: int
    examples: Array  # in the batch at hand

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


class Layer:
    y: Array
    width: int
    gradient: Array  # at y
    keeps_y = False  # whether the backward pass needs y as it left it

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
        yield weight_gradient(before.y, self.gradient, of_weight, examples, before.width)
        if self._bias in weights:
            yield column_sums(self.gradient, weights.gradient(self._bias), examples)
        if not isinstance(before, Input):
            turned = self._space.scratch("weight", self.width, before.width)
            yield transpose(weights[self._weight], turned, before.width, self.width)
            slopes = before.slopes if isinstance(before, Activation) else self._no_slopes
            factors = self.gradient, turned, self._no_bias, slopes
            yield product(*factors, before.gradient, examples, self.width)


class SameShape(Layer):
    """It works in place where it may, and so does its gradient."""

    def __init__(self, space: Workspace, before: Layer) -> None:
        self._space, self._x = space, before.y
        self.width, self.gradient = before.width, before.gradient
        self.y = space.signal(self.width) if before.keeps_y else before.y


class Activation(SameShape):
    def __init__(self, space: Workspace, before: Layer, kernel: Kernel, is_last: bool) -> None:
        super().__init__(space, before)
        self.kernel, self.slopes, self._is_last = kernel, space.signal(self.width), is_last

    def forward(self, mode: Mode) -> Iterator[Call]:
        yield self.kernel(self._x, self.y, self.slopes, self._space.examples)

    def backward(self) -> Iterator[Call]:
        if self._is_last:  # else the next layer's product has applied them
            yield through_slopes(self.gradient, self.slopes, self._space.examples)


form_of(levels.NoNorm)(None)  # a network leaves it out


class Norm(SameShape):
    keeps_y = True

    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, before)
        self._name, self._module = name, module


@form_of(levels.PlainBatchNorm, levels.BatchNorm)
class BatchNorm(Norm):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        self._found = vectors(space.dtype, panels(self.width), 1, 3)

    def forward(self, mode: Mode) -> Iterator[Call]:
        examples, eps = self._space.examples, self._module.eps
        tracked = [self._space.weights[f"{self._name}.running_{each}"] for each in ("mean", "var")]
        if mode is Mode.EVALUATING:
            yield norms.standardise_as_tracked(self.y, *tracked, examples, eps)
            return
        yield norms.standardise(self.y, self._found, self.width, examples, eps)
        if mode is Mode.TRAINING:
            yield norms.track(*tracked, self._found, examples, self._module.momentum)

    def backward(self) -> Iterator[Call]:
        yield norms.through_standardising(
            self.gradient, self.y, self._found, self.width, self._space.examples
        )


@form_of(levels.GroupNorm, levels.LayerNorm)
def group_norm(space: Workspace, name: str, module: Any, before: Layer) -> Norm:
    is_of_fours = before.width == 4 * getattr(module, "num_groups", 1)
    return (GroupsOfFour if is_of_fours else GroupNorm)(space, name, module, before)


class GroupsOfFour(Norm):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        self._found = matrix(space.dtype, space.most_examples // 4 + 1, self.width)

    def forward(self, mode: Mode) -> Iterator[Call]:
        yield norms.standardise_fours(self.y, self._found, self._space.examples, self._module.eps)

    def backward(self) -> Iterator[Call]:
        yield norms.through_fours(self.gradient, self.y, self._found, self._space.examples)


class GroupNorm(Norm):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        groups = getattr(module, "num_groups", 1)
        self._size, self._turned = self.width // groups, space.turned(self.width)
        self._found = vectors(space.dtype, panels(space.most_examples), groups, 3)

    def forward(self, mode: Mode) -> Iterator[Call]:
        examples = self._space.examples
        yield transpose(self.y, self._turned, examples, self.width)
        yield norms.standardise(self._turned, self._found, examples, self._size, self._module.eps)
        yield transpose(self._turned, self.y, self.width, examples)

    def backward(self) -> Iterator[Call]:
        examples = self._space.examples
        turned = self._space.scratch("group", self.width, self._space.most_examples)
        yield transpose(self.gradient, turned, examples, self.width)
        yield norms.through_standardising(turned, self._turned, self._found, examples, self._size)
        yield transpose(turned, self.gradient, self.width, examples)


class ScaleAndShift(SameShape):
    def __init__(self, space: Workspace, name: str, before: Layer) -> None:
        super().__init__(space, before)
        self._names = f"{name}.weight", f"{name}.bias"

    def forward(self, mode: Mode) -> Iterator[Call]:
        scales, shifts = (self._space.weights[name] for name in self._names)
        yield norms.scale_and_shift(self._x, scales, shifts, self.y, self._space.examples)

    def backward(self) -> Iterator[Call]:
        weights = self._space.weights
        given = self.gradient, self._x, weights[self._names[0]]
        of_scales, of_shifts = map(weights.gradient, self._names)
        yield norms.through_scale_and_shift(*given, of_scales, of_shifts, self._space.examples)
