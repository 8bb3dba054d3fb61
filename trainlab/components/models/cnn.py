"""A plain convolutional network, as written for Kaggle's Digit Recognizer."""

import math

from torch import nn

from trainlab.components.models.base import MODELS, Blueprint, Defaults, Model, chain
from trainlab.errors import TrainlabError
from trainlab.study.values import Count

_KERNEL = 5


@MODELS.add("cnn")
class CNN(Model):
    """Two stages of convolution, pooling and dropout, then three linear layers."""

    channels: tuple[Count, Count] = (128, 224)
    hidden: tuple[Count, Count] = (64, 32)
    dropout: bool = True

    def defaults(self) -> Defaults:
        return Defaults(
            init="torch", activation="relu", norm="none", optimizer="adam", batch_size=100
        )

    def build(self, blueprint: Blueprint) -> nn.Module:
        pool = nn.MaxPool1d if blueprint.dimensions == 1 else nn.MaxPool2d
        bias = blueprint.bias_before_norm
        layers: dict[str, nn.Module] = {}
        features, *size = blueprint.shape
        for index, channels, rate in zip((1, 2), self.channels, (0.3, 0.4), strict=True):
            layers[f"conv{index}"] = blueprint.conv(features, channels, _KERNEL, bias=bias)
            layers |= blueprint.activate(index, channels, blueprint.dimensions)
            layers |= {f"pool{index}": pool(2), f"dropout{index}": self._dropout(rate)}
            features, size = channels, [(side - _KERNEL + 1) // 2 for side in size]
        if min(size) < 1:
            raise TrainlabError(
                f"a cnn needs sides of 16 or more, and these have {list(blueprint.shape[1:])}"
            )
        layers["flatten"] = nn.Flatten()
        features *= math.prod(size)
        for index, width in zip((3, 4), self.hidden, strict=True):
            layers[f"linear{index}"] = nn.Linear(features, width, bias)
            layers |= blueprint.activate(index, width, dimensions=0)
            layers[f"dropout{index}"] = self._dropout(0.4)
            features = width
        return chain(layers | {"output": nn.Linear(features, blueprint.outputs)})

    def _dropout(self, rate: float) -> nn.Module:
        return nn.Dropout(rate) if self.dropout else nn.Identity()
