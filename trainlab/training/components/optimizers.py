"""Optimizers, twice over: PyTorch's own, and the same rule written for a stack of models.

Each rule moves the weights by −lr × direction, where g is the gradient and t counts updates
from 1. The rules follow PyTorch's conventions.
"""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.study import NonNegative, Positive
from trainlab.training.components.catalog import Catalog, Level, UserLevel

Decay = Annotated[NonNegative, Field(lt=1)]
Epsilon = Annotated[Positive, Field(ge=1e-30)]  # well clear of rounding to zero in float32
Tensors = Sequence[Tensor]


class Optimizer(Level):
    def usual_lr(self) -> float:
        """The centre of the learning-rate search."""
        raise NotImplementedError

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        raise NotImplementedError


class StackableOptimizer(Optimizer):
    slots: ClassVar[int] = 0  # how many tensors of state, each starting at zero

    def constants(self, t: int) -> tuple[float, ...]:
        """Whatever depends on t. A CUDA graph would freeze a number, so they return as tensors."""
        return ()

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        """Advance `state` in place, and return the step to take at a rate of 1."""
        raise NotImplementedError


class UserOptimizer(UserLevel, Optimizer):
    def usual_lr(self) -> float:
        with suppress(KeyError, TypeError, ValueError):
            if (lr := float(inspect.signature(self.load()).parameters["lr"].default)) > 0:
                return lr
        raise TrainlabError(f"{self.target} has no default lr to search around; set lr")

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return self(parameters, lr=lr)


OPTIMIZERS = Catalog[Optimizer]("optimizer", UserOptimizer)


def _root(squares: Tensor) -> Tensor:
    """MKL's `sqrt` is six times slower on zeros, of which dead units make many."""
    return squares.rsqrt().reciprocal_()


@OPTIMIZERS.add("sgd")
class SGD(StackableOptimizer):
    """Plain gradient descent: the direction is g."""

    def usual_lr(self) -> float:
        return 0.1

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, lr)

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        return g


@OPTIMIZERS.add("momentum")
class Momentum(StackableOptimizer):
    """Heavy ball: v ← momentum × v + g. The rate stays outside v."""

    slots = 1
    momentum: Annotated[NonNegative, Field(le=1)] = 0.9

    def usual_lr(self) -> float:
        return 0.01

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, lr, momentum=self.momentum)

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (velocity,) = state
        return velocity.mul_(self.momentum).add_(g)


@OPTIMIZERS.add("adagrad")
class Adagrad(StackableOptimizer):
    """g / (√Σg² + eps). Duchi et al. (2011)."""

    slots = 1
    eps: Epsilon = 1e-10

    def usual_lr(self) -> float:
        return 0.01

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adagrad(parameters, lr, eps=self.eps)

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (squares,) = state
        return g / _root(squares.addcmul_(g, g)).add_(self.eps)


@OPTIMIZERS.add("rmsprop")
class RMSprop(StackableOptimizer):
    """g / (√s + eps), with s ← alpha × s + (1 − alpha) g² and no bias correction."""

    slots = 1
    alpha: Decay = 0.99
    eps: Epsilon = 1e-8

    def usual_lr(self) -> float:
        return 0.001

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(parameters, lr, alpha=self.alpha, eps=self.eps)

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (square,) = state
        square.mul_(self.alpha).addcmul_(g, g, value=1 - self.alpha)
        return g / _root(square).add_(self.eps)


@OPTIMIZERS.add("adam")
class Adam(StackableOptimizer):
    """m / (√s + eps), from bias-corrected averages of g and g². Kingma and Ba (2015)."""

    slots = 2
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: Epsilon = 1e-8

    def usual_lr(self) -> float:
        return 0.001

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, lr, self.betas, self.eps)

    def constants(self, t: int) -> tuple[float, ...]:
        """Both bias corrections, moved into the denominator."""
        of_mean, of_square = (1 - beta**t for beta in self.betas)
        return of_mean / of_square**0.5, of_mean * self.eps

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (mean, square), (beta1, beta2) = state, self.betas
        mean.lerp_(g, 1 - beta1)
        square.mul_(beta2).addcmul_(g, g, value=1 - beta2)
        scale, eps = constants
        return mean / _root(square).mul_(scale).add_(eps)


@OPTIMIZERS.add("adamw")
class AdamW(Adam):
    """Adam's direction plus weight_decay × w. Loshchilov and Hutter (2019)."""

    weight_decay: NonNegative = 0.01

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr, self.betas, self.eps, self.weight_decay)

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        return super().direction(w, g, state, constants).add_(w, alpha=self.weight_decay)
