"""The baselines of MNIST-1D (Greydanus). Its logistic regression is an `mlp` of depth 1."""

import math

from torch import nn

from trainlab.components.catalog import OWN
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Model, chain
from trainlab.components.models.recurrent import Reader, steps_and_inputs
from trainlab.components.models.residual import Residual
from trainlab.study.values import Count


class Baseline(Model):
    def defaults(self) -> Defaults:
        return Defaults(
            init="torch", activation="relu", norm="none", optimizer="adam", batch_size=100
        )


@MODELS.add("mnist1d_mlp")
class BaselineMLP(Baseline):
    """A hidden layer, one block of h + activation(Linear(h)), and a linear layer."""

    width: Count = 100

    def build(self, blueprint: Blueprint) -> nn.Module:
        def layer(inputs: int) -> nn.Module:
            linear = nn.Linear(inputs, self.width, blueprint.bias_before_norm)
            return chain({"linear": linear, **blueprint.activate("", self.width, dimensions=0)})

        return chain(
            {
                "flatten": nn.Flatten(),
                "input": layer(math.prod(blueprint.shape)),
                "block": Residual(layer(self.width)),
                "output": nn.Linear(self.width, blueprint.outputs),
            }
        )


@MODELS.add("mnist1d_cnn")
class BaselineCNN(Baseline):
    """Three convolutions of stride 2, and a linear layer."""

    channels: Count = 25

    def build(self, blueprint: Blueprint) -> nn.Module:
        layers: dict[str, nn.Module] = {}
        features, *size = blueprint.shape
        for index, kernel in enumerate((5, 3, 3), start=1):
            layers[f"conv{index}"] = blueprint.conv(
                features, self.channels, kernel, 2, padding=1, bias=blueprint.bias_before_norm
            )
            layers |= blueprint.activate(index, self.channels, blueprint.dimensions)
            features, size = self.channels, [(side + 2 - kernel) // 2 + 1 for side in size]
        output = nn.Linear(features * math.prod(size), blueprint.outputs)
        return chain(layers | {"flatten": nn.Flatten(), "output": output})


@MODELS.add("mnist1d_gru")
class BaselineGRU(Baseline):
    """A bidirectional GRU, and a linear layer on the outputs of all steps."""

    width: Count = 6

    def defaults(self) -> Defaults:
        return super().defaults() | {"activation": OWN, "norm": OWN}

    def build(self, blueprint: Blueprint) -> nn.Module:
        blueprint.refuse(self.name, "activation", "norm")
        steps, inputs = steps_and_inputs(blueprint, self.name)
        reader = Reader(nn.GRU(inputs, self.width, batch_first=True, bidirectional=True), True)
        output = nn.Linear(2 * self.width * steps, blueprint.outputs)
        return chain({"reader": reader, "output": output})
