"""Initial weights. For one seed, every built-in init reshapes the same uniform draws."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from trainlab.components.catalog import OWN, Catalog, Level, UserLevel
from trainlab.components.weights import (
    GatedLayer,
    as_plain,
    layers_with_matrices,
    learned,
    stored,
    weight_places,
)
from trainlab.runtime.seeding import reseed, seeded
from trainlab.study.values import Positive


class Init(Level):
    def fill(self, weight: Tensor) -> None:
        raise NotImplementedError

    def reset(self, layer: nn.Module) -> None:
        rows = getattr(layer, "hidden_size", None) or getattr(layer, "embed_dim", None)
        for name in learned(layer):
            weight = getattr(layer, name)
            # Each gate is a layer of its own.
            for gate in weight.split(rows) if isinstance(layer, GatedLayer) else [weight]:
                (self.fill if "weight" in name else Tensor.zero_)(gate)

    @torch.no_grad()
    def apply(self, model: nn.Module, seed: int, by_name: bool = True) -> None:
        """Layers of the same name, or else place, get the same draws, even in different models.
        A frozen one is left alone."""
        with seeded(seed, "init"):  # once, since putting the streams back is slow
            for place, (name, layer) in enumerate(layers_with_matrices(model).items()):
                if any("weight" in each for each in learned(layer)):
                    reseed(seed, "init", name if by_name else place)
                    with as_plain(layer) as plain:
                        self.reset(plain)


INITS = Catalog[Init]("init")


@INITS.add_user_level
class UserInit(UserLevel, Init):
    def fill(self, weight: Tensor) -> None:
        self(weight)

    def apply(self, model: nn.Module, seed: int, by_name: bool = True) -> None:
        weights = [each for place in weight_places(model) for each in stored(*place)]
        before = [weight.clone() for weight in weights]
        super().apply(model, seed, by_name)
        if all(map(torch.equal, weights, before)) and not self._writes(before[0].double()):
            raise TypeError(f"{self.target} changed no weight; an init fills its argument in place")

    def _writes(self, spare: Tensor) -> bool:
        """It may have put back the very values that the model began with."""
        version = spare._version
        with seeded("init"), torch.no_grad():
            self.fill(spare)
        return spare._version != version


def _fill_normal(weight: Tensor, variance: float) -> None:
    """By the inverse distribution function, which pairs normal draws with uniform ones."""
    weight.uniform_(-1, 1).erfinv_().mul_(math.sqrt(2 * variance))


def _fan_in(weight: Tensor) -> int:
    return weight[0].numel()


def _fan_out(weight: Tensor) -> int:
    return weight[:, 0].numel()


@INITS.add(OWN)
class OwnInit(Init):
    def apply(self, model: nn.Module, seed: int, by_name: bool = True) -> None:
        """The weights stay as the model's constructor left them."""


class OfVariance(Init):
    def variance(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, self.variance(_fan_in(weight), _fan_out(weight)))


@INITS.add("normal")
class Normal(OfVariance):
    """N(0, std²), whatever the layer's size."""

    std: Annotated[Positive, Field(le=1e30)] = 1.0

    def variance(self, fan_in: int, fan_out: int) -> float:
        return self.std * self.std


@INITS.add("wide_normal")
class WideNormal(OfVariance):
    """N(0, 10²): too wide on purpose."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 100


@INITS.add("xavier")
class Xavier(OfVariance):
    """Normal with variance 2 / (fan-in + fan-out). Glorot and Bengio (2010)."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / (fan_in + fan_out)


@INITS.add("kaiming")
class Kaiming(OfVariance):
    """Normal with variance 2 / fan-in. He et al. (2015)."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / fan_in


@INITS.add("kaiming_uniform")
class KaimingUniform(Init):
    """Uniform with variance 2 / fan-in."""

    def fill(self, weight: Tensor) -> None:
        weight.uniform_(-1, 1).mul_(math.sqrt(6 / _fan_in(weight)))


@INITS.add("orthogonal")
class Orthogonal(Init):
    """Orthonormal rows or columns, whichever are fewer. Saxe et al. (2014)."""

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, 1)
        matrix = weight.view(len(weight), -1)
        tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
        q, r = torch.linalg.qr(tall)
        tall.copy_(q * r.diagonal().sign())


@INITS.add("torch")
class TorchDefault(Init):
    """Whatever PyTorch's layers do themselves; the only init with random biases."""

    def reset(self, layer: Any) -> None:
        attends = isinstance(layer, nn.MultiheadAttention)
        (layer._reset_parameters if attends else layer.reset_parameters)()
