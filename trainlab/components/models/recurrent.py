"""Recurrent networks. They read a sequence value by value, and an image row by row."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from trainlab.components.catalog import OWN
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Depth, Model, chain
from trainlab.errors import TrainlabError
from trainlab.study.values import Count


class Reader(nn.Module):
    """From (example, channel, step, ...) to the last step's output, or to those of all steps."""

    def __init__(self, cells: nn.RNNBase, every_step: bool) -> None:
        super().__init__()
        self.cells, self._every_step = cells, every_step

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type == "cpu" and torch.is_autocast_enabled("cpu"):
            # Given float32, PyTorch picks a oneDNN kernel that has only float32 on many processors.
            x = x.to(torch.get_autocast_dtype("cpu"))
        outputs, _ = self.cells(x.transpose(1, 2).flatten(2))
        return outputs.flatten(1) if self._every_step else outputs[:, -1]


def steps_and_inputs(blueprint: Blueprint, model: str) -> tuple[int, int]:
    if not blueprint.dimensions:
        raise TrainlabError(
            f"the model {model} needs sequences or images; give the data set a shape, such as "
            f"[1, {blueprint.shape[0]}]"
        )
    steps = blueprint.shape[1]
    return steps, math.prod(blueprint.shape) // steps


@MODELS.add("lstm")
class LSTM(Model):
    """Stacked LSTM layers, and a linear layer on the last step's output."""

    layers: Annotated[Depth, Field(ge=1)] = 3
    width: Count = 32

    def defaults(self) -> Defaults:
        return Defaults(init="torch", activation=OWN, norm=OWN, optimizer="rmsprop", batch_size=64)

    def build(self, blueprint: Blueprint) -> nn.Module:
        blueprint.refuse(self.name, "activation", "norm")
        _, inputs = steps_and_inputs(blueprint, self.name)
        reader = Reader(nn.LSTM(inputs, self.width, self.layers, batch_first=True), False)
        return chain({"reader": reader, "output": nn.Linear(self.width, blueprint.outputs)})
