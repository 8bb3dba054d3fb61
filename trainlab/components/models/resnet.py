"""The ResNet of Chen et al. (2018), and the stem and head that it shares with their ODE-net."""

from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from trainlab.components.models.base import MODELS, Blueprint, Defaults, Depth, Model, chain
from trainlab.components.models.residual import Residual
from trainlab.study.values import Count


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).mean(2)


class Trunk(Model):
    """A stem that shrinks the input four times, a body at that size, and a linear head."""

    channels: Count | None = None  # 64 on images, 32 on sequences
    stem: Literal["conv", "res"] = "conv"

    def defaults(self) -> Defaults:
        return Defaults(
            init="torch", activation="relu", norm="group", optimizer="momentum", batch_size=128
        )

    def body(self, blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
        raise NotImplementedError

    def build(self, blueprint: Blueprint) -> nn.Module:
        dimensions = blueprint.dimensions
        channels = self.channels or (64 if dimensions == 2 else 32)
        stem = (_conv_stem if self.stem == "conv" else _res_stem)(blueprint, channels)
        head = blueprint.activate("", channels, dimensions)
        head |= {"average": GlobalAverage(), "output": nn.Linear(channels, blueprint.outputs)}
        return chain({"stem": chain(stem), **self.body(blueprint, channels), "head": chain(head)})


def _conv_stem(blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
    conv, bias = blueprint.conv, blueprint.bias_before_norm
    stem: dict[str, nn.Module] = {"conv1": conv(blueprint.shape[0], channels, 3, bias=bias)}
    for index in (2, 3):
        stem |= blueprint.activate(index, channels, blueprint.dimensions)
        stem[f"conv{index}"] = conv(channels, channels, 4, stride=2, padding=1, bias=bias)
    return stem


def _res_stem(blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
    """A shortcut that is a layer comes after the block's first activation, as in He et al."""
    conv, bias = blueprint.conv, blueprint.bias_before_norm
    stem: dict[str, nn.Module] = {"conv1": conv(blueprint.shape[0], channels, 3, bias=bias)}
    for index in (2, 3):
        stem |= blueprint.activate(index, channels, blueprint.dimensions)
        branch = chain(_two_convolutions(blueprint, channels, stride=2))
        stem[f"block{index}"] = Residual(branch, conv(channels, channels, 1, stride=2, bias=False))
    return stem


def _two_convolutions(blueprint: Blueprint, channels: int, stride: int = 1) -> dict[str, nn.Module]:
    return {
        "conv1": blueprint.conv(channels, channels, 3, stride, padding=1, bias=False),
        **blueprint.activate(2, channels, blueprint.dimensions),
        "conv2": blueprint.conv(channels, channels, 3, padding=1, bias=False),
    }


@MODELS.add("resnet")
class ResNet(Trunk):
    """Pre-activation residual blocks between a convolutional stem and a linear head."""

    blocks: Depth = 6
    skips: bool = True

    @model_validator(mode="after")
    def _refuse_ignored_options(self) -> Self:
        if not (self.blocks or self.skips):
            raise ValueError("with no block there are no skips to leave out")
        return self

    def body(self, blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
        def block() -> nn.Module:
            before = blueprint.activate(1, channels, blueprint.dimensions)
            branch = chain(before | _two_convolutions(blueprint, channels))
            # Under the same names, the plain network gets the residual one's initial weights.
            return Residual(branch) if self.skips else chain({"branch": branch})

        return {f"block{index}": block() for index in range(1, self.blocks + 1)}
