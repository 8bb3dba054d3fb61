"""Layers over a stack of models, with their backward passes written out.

Signals have the shape (model, padded feature, batch). Padding rows are zero on the way in and on
the way out, forward and backward. A layer may overwrite the tensor that it is given, and
`backward` writes its parameters' gradients in place.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trainlab.components.activations import Activation as Level
from trainlab.engines.fused.buffers import LANES


class Parameter(NamedTuple):
    value: Tensor
    gradient: Tensor


class Layer(Protocol):
    def forward(self, x: Tensor, training: bool) -> Tensor: ...

    def backward(self, gradient: Tensor) -> Tensor: ...


class Linear:
    def __init__(self, weight: Parameter, bias: Parameter | None) -> None:
        self._weight, self._bias, self._transposed = weight, bias, weight.value.mT

    def forward(self, x: Tensor, training: bool) -> Tensor:
        if training:
            self._x = x
        if self._bias:
            return torch.baddbmm(self._bias.value, self._weight.value, x)
        return torch.bmm(self._weight.value, x)

    def backward(self, gradient: Tensor) -> Tensor:
        self._weight.gradient.copy_(torch.bmm(gradient, self._x.mT))
        if self._bias:
            torch.sum(gradient, 2, keepdim=True, out=self._bias.gradient)
        return torch.bmm(self._transposed, gradient)


class Activation:
    def __init__(self, level: Level, width: int) -> None:
        self._function, self._derivative, self._width = level.stacked(), level.backward, width

    def forward(self, x: Tensor, training: bool) -> Tensor:
        y = self._function(x)
        if self._width % LANES:
            y[:, self._width :].zero_()  # sigmoid(0) is not 0
        if training:
            self._saved = x, y
        return y

    def backward(self, gradient: Tensor) -> Tensor:
        at_input = self._derivative(gradient, *self._saved)
        if self._width % LANES:
            at_input[:, self._width :].zero_()  # the slope at 0 need not be finite
        return at_input
