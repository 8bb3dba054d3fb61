"""Initial weights. For one seed, every built-in init reshapes the same uniform draws."""

import math

import torch
from torch import Tensor, nn

from trainlab.training.components.catalog import Catalog, Level, UserLevel
from trainlab.training.seeding import seeded

WeightLayer = nn.Linear | nn.Conv1d | nn.Conv2d


def weight_layers(model: nn.Module) -> dict[str, WeightLayer]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, WeightLayer)}


class Init(Level):
    def fill(self, weight: Tensor) -> None:
        raise NotImplementedError

    def reset(self, layer: WeightLayer) -> None:
        self.fill(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()

    @torch.no_grad()
    def apply(self, model: nn.Module, seed: int) -> None:
        """Layers of the same name get the same draws, even in different models."""
        for name, layer in weight_layers(model).items():
            with seeded(seed, "init", name):
                self.reset(layer)


class UserInit(UserLevel, Init):
    def fill(self, weight: Tensor) -> None:
        before = weight.clone()
        if isinstance(self(weight), Tensor) and torch.equal(weight, before):
            raise TypeError(f"{self.target} returned a tensor; an init fills its argument in place")


INITS = Catalog[Init]("init", UserInit)


def _fill_normal(weight: Tensor, variance: float) -> None:
    """By the inverse distribution function, which pairs normal draws with uniform ones."""
    weight.uniform_(-1, 1).erfinv_().mul_(math.sqrt(2 * variance))


def _fan_in(weight: Tensor) -> int:
    return weight[0].numel()


def _fan_out(weight: Tensor) -> int:
    return weight[:, 0].numel()


@INITS.add("normal")
class Normal(Init):
    """N(0, 1)."""

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, 1)


@INITS.add("wide_normal")
class WideNormal(Init):
    """N(0, 10²): too wide on purpose."""

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, 100)


@INITS.add("xavier")
class Xavier(Init):
    """Normal with variance 2 / (fan-in + fan-out). Glorot and Bengio (2010)."""

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, 2 / (_fan_in(weight) + _fan_out(weight)))


@INITS.add("kaiming")
class Kaiming(Init):
    """Normal with variance 2 / fan-in. He et al. (2015)."""

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, 2 / _fan_in(weight))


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

    def reset(self, layer: WeightLayer) -> None:
        layer.reset_parameters()
