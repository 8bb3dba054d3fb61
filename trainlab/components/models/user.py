"""A user's model, which is given whatever its signature asks for."""

import math
from inspect import Parameter
from typing import Any

import torch
from torch import nn

from trainlab.components.catalog import OWN, UserLevel
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Model
from trainlab.components.models.calling import made_up, output_of
from trainlab.errors import TrainlabError

_UNLESS_ITS_OWN = {"activation": "relu", "norm": "none"}


@MODELS.add_user_level
class UserModel(UserLevel, Model):
    def defaults(self) -> Defaults:
        takes = self.takes()
        activation, norm = (
            level if name in takes and takes[name].default is Parameter.empty else OWN
            for name, level in _UNLESS_ITS_OWN.items()
        )
        return Defaults(init=OWN, activation=activation, norm=norm, optimizer="adam", batch_size=64)

    def context_length(self) -> int | None:
        takes = self.takes()
        usual = takes["context"].default if "context" in takes else None
        context = self.arguments.get("context", usual)
        return context if isinstance(context, int) else None

    def check(self, blueprint: Blueprint) -> None:
        """Only running it can tell."""

    def build(self, blueprint: Blueprint) -> nn.Module:
        network = self(**self._arguments(blueprint))
        if not isinstance(network, nn.Module):
            raise TrainlabError(f"{self.target} gives a {type(network).__name__}, not an nn.Module")
        modes = {module: module.training for module in network.modules()}
        # This pass also gives lazy layers their size. Its kernels may exist only on the device.
        with torch.no_grad():
            zeros = made_up(blueprint.inputs, torch.zeros, blueprint.device, count=2)
            output = output_of(network.to(blueprint.device).eval(), zeros, blueprint.outputs)
        network.to("cpu")
        for module, training in modes.items():
            module.training = training
        self._check_shape(list(output.shape), blueprint)
        return network

    def _check_shape(self, found: list[int], blueprint: Blueprint) -> None:
        wanted = [2, *blueprint.shape[: blueprint.per_token], blueprint.outputs]
        # A vocabulary may have tokens that the data lack.
        larger = blueprint.per_token and found[:-1] == wanted[:-1] and found[-1] > wanted[-1]
        if found != wanted and not larger:
            raise TrainlabError(
                f"{self.target} must give a logit for each class, or a number for each target: "
                f"{wanted} for two examples. It gives {found}"
            )

    def _arguments(self, blueprint: Blueprint) -> dict[str, Any]:
        takes = self.takes()
        blueprint.refuse(self.target, *(name for name in _UNLESS_ITS_OWN if name not in takes))
        offered: dict[str, Any] = {
            "shape": blueprint.shape,
            "in_features": math.prod(blueprint.shape),
            "in_channels": math.prod(blueprint.shape[:1]),
            "num_classes": blueprint.outputs,
        }
        if "num_classes" not in takes:  # beside that, it is some other width
            offered["out_features"] = blueprint.outputs
        if blueprint.per_token:
            offered |= {"vocab_size": blueprint.outputs, "context": blueprint.shape[0]}
        if blueprint.activation.label != OWN:
            offered["activation"] = blueprint.activation.build
        if blueprint.norm.label != OWN:
            offered["norm"] = lambda channels, dimensions=0: blueprint.norm.build(
                channels, dimensions
            )
        return self.offered(offered)
