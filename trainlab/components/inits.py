"""Initial weights. For one seed, every built-in init reshapes the same uniform draws."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from trainlab.components.catalog import OWN, Catalog, Level, UserLevel
from trainlab.runtime.seeding import seeded
from trainlab.study.values import Positive

WeightLayer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d


def weight_layers(model: nn.Module) -> dict[str, WeightLayer]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, WeightLayer)}


def weight_matrices(model: nn.Module) -> list[Tensor]:
    """Those of linear, convolution and recurrent layers."""
    recurrent = (layer for layer in model.modules() if isinstance(layer, nn.RNNBase))
    return [
        *(layer.weight for layer in weight_layers(model).values()),
        *(weight for layer in recurrent for weight in layer.parameters() if weight.ndim > 1),
    ]


class Init(Level):
    def fill(self, weight: Tensor) -> None:
        raise NotImplementedError

    def reset(self, layer: WeightLayer | nn.RNNBase) -> None:
        if isinstance(layer, nn.RNNBase):
            for weight in layer.parameters():
                for gate in weight.split(layer.hidden_size):  # each is a layer of its own
                    (self.fill if gate.ndim > 1 else Tensor.zero_)(gate)
            return
        self.fill(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()

    @torch.no_grad()
    def apply(self, model: nn.Module, seed: int, by_name: bool = True) -> None:
        """Layers of the same name, or else place, get the same draws, even in different models."""
        named = model.named_modules()
        layers = [pair for pair in named if isinstance(pair[1], WeightLayer | nn.RNNBase)]
        for place, (name, layer) in enumerate(layers):
            with seeded(seed, "init", name if by_name else place):
                self.reset(layer)


INITS = Catalog[Init]("init")


@INITS.add_user_level
class UserInit(UserLevel, Init):
    def fill(self, weight: Tensor) -> None:
        self(weight)

    def apply(self, model: nn.Module, seed: int, by_name: bool = True) -> None:
        weights = weight_matrices(model)
        before = [(weight._version, weight.clone()) for weight in weights]
        super().apply(model, seed, by_name)
        untouched = (
            w._version == v and w.equal(old) for w, (v, old) in zip(weights, before, strict=True)
        )
        if all(untouched):
            raise TypeError(f"{self.target} changed no weight; an init fills its argument in place")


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


@INITS.add("normal")
class Normal(Init):
    """N(0, std²), whatever the layer's size."""

    std: Annotated[Positive, Field(le=1e30)] = 1.0

    def fill(self, weight: Tensor) -> None:
        _fill_normal(weight, self.std**2)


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

    def reset(self, layer: WeightLayer | nn.RNNBase) -> None:
        layer.reset_parameters()
