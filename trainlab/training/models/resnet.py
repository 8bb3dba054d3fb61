"""The ResNet of Chen et al. (2018), and the stem and head that it shares with their ODE-net."""

from torch import Tensor, nn

from trainlab.study import Count, Whole
from trainlab.training.models.base import MODELS, Blueprint, Defaults, Model, chain
from trainlab.training.models.residual import Residual


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).mean(2)


class Trunk(Model):
    """A stem that shrinks the input four times, a body at that size, and a linear head."""

    channels: Count | None = None  # 64 on images, 32 on sequences

    def defaults(self) -> Defaults:
        return Defaults(
            init="torch", activation="relu", norm="group", optimizer="momentum", batch_size=128
        )

    def body(self, blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
        raise NotImplementedError

    def build(self, blueprint: Blueprint) -> nn.Module:
        conv, dimensions, bias = blueprint.conv, blueprint.dimensions, blueprint.bias_before_norm
        channels = self.channels or (64 if dimensions == 2 else 32)
        stem: dict[str, nn.Module] = {"conv1": conv(blueprint.shape[0], channels, 3, bias=bias)}
        for index in (2, 3):
            stem |= blueprint.activate(index, channels, dimensions)
            stem[f"conv{index}"] = conv(channels, channels, 4, stride=2, padding=1, bias=bias)
        head = blueprint.activate("", channels, dimensions)
        head |= {"average": GlobalAverage(), "output": nn.Linear(channels, blueprint.classes)}
        return chain({"stem": chain(stem), **self.body(blueprint, channels), "head": chain(head)})


@MODELS.add("resnet")
class ResNet(Trunk):
    """Pre-activation residual blocks between a convolutional stem and a linear head."""

    blocks: Whole = 6

    def body(self, blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
        def block() -> nn.Module:
            branch: dict[str, nn.Module] = {}
            for index in (1, 2):
                branch |= blueprint.activate(index, channels, blueprint.dimensions)
                branch[f"conv{index}"] = blueprint.conv(
                    channels, channels, 3, padding=1, bias=False
                )
            return Residual(chain(branch))

        return {f"block{index}": block() for index in range(1, self.blocks + 1)}
