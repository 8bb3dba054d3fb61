"""A user's model, which is given whatever its signature asks for."""

import math
from inspect import Parameter
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from trainlab.components.catalog import OWN, UserLevel
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Model
from trainlab.components.models.sharing import Shared
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import seeded

_UNLESS_ITS_OWN = {"activation": "relu", "norm": "none"}
_OWN_LOOP = ("training_step", "configure_optimizers")  # as a LightningModule has

_shared = WeakKeyDictionary[Any, dict[object, Shared]]()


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
        """One that shares nothing with another: a backbone may have been loaded only once."""
        known = _shared.setdefault(self.attribute(), {})
        parts = blueprint.activation.label, blueprint.norm.label
        if (key := (self.label, blueprint.inputs, blueprint.outputs, *parts)) not in known:
            # What the code makes on its first call and keeps must not depend on the first trial.
            with seeded("first build"):
                known[key] = Shared.between(self._made(blueprint), self._made(blueprint))
        return known[key].replaced(self._made(blueprint))

    def originals(self) -> set[nn.Module]:
        """The modules that its builds have copies of."""
        return {
            each for found in _shared.get(self.attribute(), {}).values() for each in found.modules
        }

    def _made(self, blueprint: Blueprint) -> nn.Module:
        network = self(**self._arguments(blueprint))
        if not isinstance(network, nn.Module):
            raise TrainlabError(f"{self.target} gives a {type(network).__name__}, not an nn.Module")
        if steps := [name for name in _OWN_LOOP if hasattr(network, name)]:
            raise TrainlabError(
                f"{self.target} has its own {' and '.join(steps)}, which trainlab would not call. "
                "Name the loss and the optimizer in the study, and give a function that returns "
                "the network inside, or nn.Sequential(module)"
            )
        return network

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
