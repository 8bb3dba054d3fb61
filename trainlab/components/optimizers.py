"""Optimizers, twice over: PyTorch's own, and the same rule written for a stack of models.

Each rule moves the weights by −lr × direction, where g is the gradient and t counts updates
from 1. The rules follow PyTorch's conventions.
"""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from trainlab.components.catalog import Catalog, Level, UserLevel
from trainlab.errors import TrainlabError
from trainlab.study.settings import NonNegative, Positive

Decay = Annotated[NonNegative, Field(lt=1)]
Epsilon = Annotated[Positive, Field(ge=1e-30)]  # well clear of rounding to zero in float32
Tensors = Sequence[Tensor]


class Optimizer(Level):
    def usual_lr(self) -> float:
        """The centre of the learning-rate search."""
        raise NotImplementedError

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        raise NotImplementedError

    def for_network(self, network: nn.Module, lr: float) -> torch.optim.Optimizer:
        return self.build(network.parameters(), lr)


class StackableOptimizer(Optimizer):
    slots: ClassVar[int] = 0  # how many tensors of state, each starting at zero

    def constants(self, t: int) -> tuple[float, ...]:
        """Whatever depends on t. A CUDA graph would freeze a number, so they return as tensors."""
        return ()

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        """Advance `state` in place, and return the step to take at a rate of 1."""
        raise NotImplementedError


OPTIMIZERS = Catalog[Optimizer]("optimizer")


@OPTIMIZERS.add_user_level
class UserOptimizer(UserLevel, Optimizer):
    @model_validator(mode="after")
    def _refuse_a_rate(self) -> Self:
        if "lr" in self.arguments:
            raise TrainlabError(f"lr is a setting of the study, not an option of {self.target}")
        return self

    def usual_lr(self) -> float:
        made = self.attribute()
        # A subclass that passes its keywords on has its parent's default.
        for owner in made.__mro__ if inspect.isclass(made) else [made]:
            with suppress(KeyError, ValueError):
                lr = inspect.signature(owner).parameters["lr"].default
                if isinstance(lr, int | float) and lr > 0:
                    return float(lr)
                break
        raise TrainlabError(f"{self.target} has no default lr to search around; set lr")

    def for_network(self, network: nn.Module, lr: float) -> torch.optim.Optimizer:
        """One that makes its own groups may ask for the model, or for the parameters' names."""
        first = next(iter(self.takes()), "")
        if first in ("model", "module", "network", "net"):
            return self(network, lr=lr)
        wanted = network.named_parameters() if first.startswith("named_") else network.parameters()
        return self(list(wanted), lr=lr)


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
