"""Fully connected networks, plain and residual."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from trainlab.components.models.base import MODELS, Blueprint, Defaults, Depth, Model, chain
from trainlab.components.models.residual import Residual
from trainlab.errors import TrainlabError
from trainlab.study.values import Count


@MODELS.add("mlp")
class MLP(Model):
    """depth linear layers, each but the last followed by the norm and the activation."""

    depth: Annotated[Depth, Field(ge=1)] = 10
    width: Count = 16
    activate_logits: bool = False

    def defaults(self) -> Defaults:
        activation = "relu" if self.depth > 1 else "identity"
        return Defaults(
            init="kaiming", activation=activation, norm="none", optimizer="adam", batch_size=64
        )

    def build(self, blueprint: Blueprint) -> nn.Module:
        hidden_choices = blueprint.activation.label, blueprint.norm.label
        if self.depth == 1 and (
            hidden_choices != ("identity", "none")
            or "width" in self.model_fields_set
            or self.activate_logits
        ):
            raise TrainlabError(
                "an mlp of depth 1 has no hidden layer, so it takes no width, activation or norm"
            )
        layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
        features = math.prod(blueprint.shape)
        for index in range(1, self.depth):
            layers[f"linear{index}"] = nn.Linear(features, self.width, blueprint.bias_before_norm)
            layers |= blueprint.activate(index, self.width, dimensions=0)
            features = self.width
        bias = blueprint.bias_before_norm or not self.activate_logits
        layers["output"] = nn.Linear(features, blueprint.outputs, bias)
        if self.activate_logits:
            layers |= blueprint.activate(self.depth, blueprint.outputs, dimensions=0)
        return chain(layers)


@MODELS.add("resmlp")
class ResMLP(Model):
    """A linear layer, blocks of h + Linear(activation(norm(h))), and a linear layer."""

    blocks: Annotated[Depth, Field(ge=1)] = 5
    width: Count = 100

    def defaults(self) -> Defaults:
        return Defaults(
            init="kaiming_uniform",
            activation="relu",
            norm="none",
            optimizer="momentum",
            batch_size=200,
        )

    def build(self, blueprint: Blueprint) -> nn.Module:
        layers: dict[str, nn.Module] = {
            "flatten": nn.Flatten(),
            "input": nn.Linear(math.prod(blueprint.shape), self.width),
        }
        for index in range(1, self.blocks + 1):
            branch = blueprint.activate("", self.width, dimensions=0)
            branch["linear"] = nn.Linear(self.width, self.width)
            layers[f"block{index}"] = Residual(chain(branch))
        return chain(layers | {"output": nn.Linear(self.width, blueprint.outputs)})
