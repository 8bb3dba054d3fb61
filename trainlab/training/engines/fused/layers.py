"""Layers over a stack of models, with their backward passes written out.

Signals have the shape (model, padded feature, batch). Padding rows are zero on the way in and on
the way out, forward and backward. A layer may overwrite the tensor that it is given, and
`backward` writes its parameters' gradients in place.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from trainlab.training.components.activations import StackableActivation


class Parameter(NamedTuple):
    value: Tensor
    gradient: Tensor


class Layer(Protocol):
    def forward(self, x: Tensor, training: bool) -> Tensor: ...

    def backward(self, gradient: Tensor) -> Tensor: ...


class Linear:
    def __init__(self, weight: Parameter, bias: Parameter | None) -> None:
        self._weight, self._bias = weight, bias

    def forward(self, x: Tensor, training: bool) -> Tensor:
        self._x = x
        y = torch.bmm(self._weight.value, x)
        return y.add_(self._bias.value) if self._bias else y

    def backward_to_parameters(self, gradient: Tensor) -> None:
        self._weight.gradient.copy_(torch.bmm(gradient, self._x.mT))
        if self._bias:
            self._bias.gradient.copy_(gradient.sum(2, keepdim=True))

    def backward(self, gradient: Tensor) -> Tensor:
        self.backward_to_parameters(gradient)
        return torch.bmm(self._weight.value.mT, gradient)


class Activation:
    def __init__(self, level: StackableActivation, width: int) -> None:
        self._function: Callable[[Tensor], Tensor] = level.build().forward
        self._derivative, self._width = level.backward, width

    def forward(self, x: Tensor, training: bool) -> Tensor:
        self._x, self._y = x, self._function(x)
        if self._width < x.shape[1]:
            self._y[:, self._width :] = 0  # sigmoid(0) is not 0
        return self._y

    def backward(self, gradient: Tensor) -> Tensor:
        return self._derivative(gradient, self._x, self._y)


class Norm:
    """Standardises along axis 2 of `_sets(x)`, then scales and shifts each feature."""

    def __init__(self, eps: float, scale: Parameter | None, shift: Parameter | None) -> None:
        self._eps, self._scale, self._shift = eps, scale, shift

    def _sets(self, x: Tensor) -> Tensor:
        """A view of `x` in which the values that share a mean lie along axis 2."""
        raise NotImplementedError

    def _centre(self, sets: Tensor, training: bool) -> Tensor:
        """Subtract the mean in place, and return the variance."""
        return _centre(sets)[1]

    def forward(self, x: Tensor, training: bool) -> Tensor:
        sets = self._sets(x)
        self._inverse_std = (self._centre(sets, training) + self._eps).rsqrt_()
        sets.mul_(self._inverse_std)
        self._standard = x
        if self._scale and self._shift:
            return (x * self._scale.value).add_(self._shift.value)
        return x

    def backward(self, gradient: Tensor) -> Tensor:
        if self._scale and self._shift:
            self._scale.gradient.copy_((gradient * self._standard).sum(2, keepdim=True))
            self._shift.gradient.copy_(gradient.sum(2, keepdim=True))
            gradient.mul_(self._scale.value)
        # With s the standardised values: dx = (g − mean(g) − s × mean(g s)) / std.
        g, s = self._sets(gradient), self._sets(self._standard)
        along_s = s * (g * s).mean(2, keepdim=True)
        g.sub_(g.mean(2, keepdim=True)).sub_(along_s).mul_(self._inverse_std)
        return gradient


def _centre(sets: Tensor) -> tuple[Tensor, Tensor]:
    mean = sets.mean(2, keepdim=True)
    sets.sub_(mean)
    return mean, (sets * sets).mean(2, keepdim=True)


class BatchNorm(Norm):
    def __init__(
        self,
        module: nn.BatchNorm1d,
        scale: Parameter | None,
        shift: Parameter | None,
        running: tuple[Tensor, Tensor],
    ) -> None:
        super().__init__(module.eps, scale, shift)
        assert module.momentum is not None
        self._momentum = module.momentum
        self._running_mean, self._running_variance = running

    def _sets(self, x: Tensor) -> Tensor:
        return x

    def _centre(self, sets: Tensor, training: bool) -> Tensor:
        if not training:
            sets.sub_(self._running_mean)
            return self._running_variance
        mean, variance = _centre(sets)
        examples = sets.shape[2]
        self._running_mean.lerp_(mean, self._momentum)
        self._running_variance.lerp_(variance * (examples / (examples - 1)), self._momentum)
        return variance


class GroupNorm(Norm):
    def __init__(
        self, groups: int, width: int, eps: float, scale: Parameter | None, shift: Parameter | None
    ) -> None:
        super().__init__(eps, scale, shift)
        self._groups, self._width = groups, width

    def _sets(self, x: Tensor) -> Tensor:
        return x[:, : self._width].view(len(x), self._groups, -1, x.shape[2])
