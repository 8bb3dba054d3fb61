"""Optimizers, twice over: PyTorch's own, and the same rule written for a stack of models.

Each rule moves the weights by −lr × direction, where g is the gradient and t counts updates
from 1. The rules follow PyTorch's conventions.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from trainlab.components.catalog import Catalog, Level
from trainlab.study.values import NonNegative, Positive

Decay = Annotated[NonNegative, Field(lt=1)]
Epsilon = Annotated[Positive, Field(ge=1e-30)]  # well clear of rounding to zero in float32
Tensors = Sequence[Tensor]


class Optimizer(Level):
    schedule: bool = True  # false keeps its rate constant, whatever its rivals get

    @property
    def stackable(self) -> bool:
        return False

    def takes_a_rate(self) -> bool:
        return True

    def usual_lr(self) -> float:
        """Where the search for its rate starts."""
        raise NotImplementedError

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        raise NotImplementedError

    def for_network(self, network: nn.Module, lr: float) -> torch.optim.Optimizer:
        return self.build(network.parameters(), lr)


class StackableOptimizer(Optimizer):
    """Its options are those of PyTorch's class, with their defaults."""

    pytorchs: ClassVar[type[torch.optim.Optimizer]]
    in_direction: ClassVar[set[str]]  # the options that `direction` follows

    foreach: bool | None = None
    decay_only_matrices: bool = False  # and not biases and norms

    @property
    def stackable(self) -> bool:
        given = self.model_dump(exclude_defaults=True) | self._tuned
        return given.keys() <= {*self.in_direction, "weight_decay"}

    @property
    def slots(self) -> int:
        """How many tensors of state, each starting at zero."""
        return 1

    @model_validator(mode="after")
    def _refuse_what_pytorch_does(self) -> Self:
        options = self.model_dump()
        if self.decay_only_matrices and not options["weight_decay"]:
            raise ValueError("decay_only_matrices has no effect without weight_decay")
        if options.get("nesterov") and (options["dampening"] or not options["momentum"]):
            raise ValueError("nesterov needs a momentum, and no dampening")
        if options.get("dampening") and not options["momentum"]:
            raise ValueError("dampening has no effect without a momentum")
        if options.get("fused") and self.foreach:
            raise ValueError("give fused or foreach, not both")
        return self

    def build(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        groups: list[Any] = list(parameters)
        if self.decay_only_matrices:
            groups = matrices_and_others(groups)
        options = self.model_dump(exclude={"schedule", "decay_only_matrices"})
        return self.pytorchs(groups, lr=lr, **options)  # type: ignore[call-arg]

    def constants(self, t: int) -> tuple[float, ...]:
        """Whatever depends on t. A CUDA graph would freeze a number, so they return as tensors."""
        return ()

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        """Advance `state` in place, and return the step to take at a rate of 1."""
        raise NotImplementedError


def matrices_and_others(parameters: Sequence[Tensor]) -> list[dict[str, Any]]:
    """As two groups, of which the second has no weight decay."""
    return [
        {"params": [each for each in parameters if each.ndim > 1]},
        {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0.0},
    ]


OPTIMIZERS = Catalog[Optimizer]("optimizer", tunable=True)


def _root(squares: Tensor) -> Tensor:
    """MKL's `sqrt` is six times slower on zeros, of which dead units make many."""
    return squares.rsqrt().reciprocal_()


def _decayed(g: Tensor, w: Tensor, weight_decay: float) -> Tensor:
    return g.add(w, alpha=weight_decay) if weight_decay else g


@OPTIMIZERS.add("sgd")
class SGD(StackableOptimizer):
    """Plain gradient descent: the direction is g."""

    pytorchs = torch.optim.SGD
    in_direction: ClassVar[set[str]] = {"momentum", "nesterov"}

    momentum: Annotated[NonNegative, Field(le=1)] = 0
    dampening: Decay = 0
    weight_decay: NonNegative = 0
    nesterov: bool = False
    fused: bool | None = None

    @property
    def slots(self) -> int:
        return int(self.momentum > 0)

    def usual_lr(self) -> float:
        return 0.01 if self.momentum else 0.1

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        g = _decayed(g, w, self.weight_decay)
        if not state:
            return g
        velocity = state[0].mul_(self.momentum).add_(g)
        return g.add(velocity, alpha=self.momentum) if self.nesterov else velocity


@OPTIMIZERS.add("momentum")
class Momentum(SGD):
    """Heavy ball: v ← momentum × v + g. The rate stays outside v."""

    momentum: Annotated[NonNegative, Field(le=1)] = 0.9

    def usual_lr(self) -> float:
        return 0.01


@OPTIMIZERS.add("adagrad")
class Adagrad(StackableOptimizer):
    """g / (√Σg² + eps). Duchi et al. (2011)."""

    pytorchs = torch.optim.Adagrad
    in_direction: ClassVar[set[str]] = {"eps"}

    eps: Epsilon = 1e-10
    weight_decay: NonNegative = 0
    lr_decay: NonNegative = 0
    initial_accumulator_value: NonNegative = 0
    fused: bool | None = None

    def usual_lr(self) -> float:
        return 0.01

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (squares,), g = state, _decayed(g, w, self.weight_decay)
        return g / _root(squares.addcmul_(g, g)).add_(self.eps)


@OPTIMIZERS.add("rmsprop")
class RMSprop(StackableOptimizer):
    """g / (√s + eps), with s ← alpha × s + (1 − alpha) g² and no bias correction."""

    pytorchs = torch.optim.RMSprop
    in_direction: ClassVar[set[str]] = {"alpha", "eps"}

    alpha: Decay = 0.99
    eps: Epsilon = 1e-8
    weight_decay: NonNegative = 0
    momentum: Decay = 0
    centered: bool = False

    def usual_lr(self) -> float:
        return 0.001

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (square,), g = state, _decayed(g, w, self.weight_decay)
        square.mul_(self.alpha).addcmul_(g, g, value=1 - self.alpha)
        return g / _root(square).add_(self.eps)


@OPTIMIZERS.add("adam")
class Adam(StackableOptimizer):
    """m / (√s + eps), from bias-corrected averages of g and g². Kingma and Ba (2015)."""

    pytorchs: ClassVar[type[torch.optim.Optimizer]] = torch.optim.Adam
    in_direction: ClassVar[set[str]] = {"betas", "eps"}

    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: Epsilon = 1e-8
    weight_decay: NonNegative = 0
    amsgrad: bool = False
    fused: bool | None = None

    @property
    def slots(self) -> int:
        return 2

    def usual_lr(self) -> float:
        return 0.001

    def constants(self, t: int) -> tuple[float, ...]:
        """Both bias corrections, moved into the denominator."""
        of_mean, of_square = (1 - beta**t for beta in self.betas)
        return of_mean / of_square**0.5, of_mean * self.eps

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        return self._adapted(_decayed(g, w, self.weight_decay), state, constants)

    def _adapted(self, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        (mean, square), (beta1, beta2) = state, self.betas
        mean.lerp_(g, 1 - beta1)
        square.mul_(beta2).addcmul_(g, g, value=1 - beta2)
        scale, eps = constants
        return mean / _root(square).mul_(scale).add_(eps)


@OPTIMIZERS.add("adamw")
class AdamW(Adam):
    """Adam's direction plus weight_decay × w. Loshchilov and Hutter (2019)."""

    pytorchs = torch.optim.AdamW

    weight_decay: NonNegative = 0.01

    def direction(self, w: Tensor, g: Tensor, state: Tensors, constants: Tensors) -> Tensor:
        return self._adapted(g, state, constants).add_(w, alpha=self.weight_decay)
