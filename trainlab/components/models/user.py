"""A user's model, which is given whatever its signature asks for."""

import math
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.components.catalog import OWN, UserLevel
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Model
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

    def build(self, blueprint: Blueprint) -> nn.Module:
        network = self(**self._arguments(blueprint))
        if not isinstance(network, nn.Module):
            raise TrainlabError(f"{self.target} gives a {type(network).__name__}, not an nn.Module")
        modes = {module: module.training for module in network.modules()}
        # This pass also gives lazy layers their size. Its kernels may exist only on the device.
        with torch.no_grad():
            zeros = torch.zeros(2, *blueprint.shape, device=blueprint.device)
            logits = network.to(blueprint.device).eval()(zeros)
        network.to("cpu")
        for module, training in modes.items():
            module.training = training
        if not isinstance(logits, Tensor) or logits.shape != (2, blueprint.classes):
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise TrainlabError(
                f"{self.target} must give a logit for each class, [2, {blueprint.classes}] for two "
                f"examples, and gives {found}"
            )
        return network

    def _arguments(self, blueprint: Blueprint) -> dict[str, Any]:
        takes = self.takes()
        blueprint.refuse(self.target, *(name for name in _UNLESS_ITS_OWN if name not in takes))
        offered: dict[str, Any] = {
            "shape": blueprint.shape,
            "in_features": math.prod(blueprint.shape),
            "in_channels": blueprint.shape[0],
            "num_classes": blueprint.classes,
        }
        if blueprint.activation.label != OWN:
            offered["activation"] = blueprint.activation.build
        if blueprint.norm.label != OWN:
            offered["norm"] = lambda channels, dimensions=0: blueprint.norm.build(
                channels, dimensions
            )
        for name, parameter in takes.items():
            is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            if parameter.default is Parameter.empty and not is_variadic and name not in offered:
                raise TrainlabError(
                    f"{self.target} needs the argument {name}; give it as an option, or use one "
                    f"that trainlab fills in: {', '.join(offered)}"
                )
        return {name: value for name, value in offered.items() if name in takes}
