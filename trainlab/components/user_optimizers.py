"""A user's optimizer, or several that share out the parameters."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pydantic import model_validator
from torch import Tensor, nn

from trainlab.components.catalog import UserLevel
from trainlab.components.optimizers import OPTIMIZERS, Optimizer
from trainlab.errors import TrainlabError, Unsuited

_RATES = ("lr", "learning_rate")


@OPTIMIZERS.add_user_level
class UserOptimizer(UserLevel, Optimizer):
    @model_validator(mode="after")
    def _refuse_a_rate(self) -> Self:
        if not self.arguments.keys().isdisjoint(_RATES):
            raise TrainlabError(f"lr is a setting of the study, not an option of {self.target}")
        return self

    def takes_a_rate(self) -> bool:
        return self._rate_keyword() is not None

    def _rate_keyword(self) -> str | None:
        takes = self.takes()
        passes_on = any(each.kind == each.VAR_KEYWORD for each in takes.values())
        return next((name for name in _RATES if name in takes), "lr" if passes_on else None)

    def usual_lr(self) -> float:
        # What passes its keywords on has the default of its parent, or of the class that it wraps.
        made = [self.attribute(), *self.code_options().values()]
        for owner in [made[0], *(o for each in made[::-1] for o in getattr(each, "__mro__", []))]:
            with suppress(KeyError, ValueError):
                lr = inspect.signature(owner).parameters[self._rate_keyword() or "lr"].default
                if isinstance(lr, int | float) and lr > 0:
                    return float(lr)
                break
        raise TrainlabError(
            f"{self.target} has no default lr to search around; set lr, or if it chooses its own, "
            "name a function that makes it and takes no lr"
        )

    def for_network(self, network: nn.Module, lr: float) -> Any:
        """One that makes its own groups may ask for the model, or for the parameters' names."""
        first, keyword = next(iter(self.takes()), ""), self._rate_keyword()
        wanted = network.named_parameters() if first.startswith("named_") else network.parameters()
        given = network if first in ("model", "module", "network", "net") else list(wanted)
        made = self(given, **({keyword: lr} if keyword else {}))
        several = isinstance(made, Sequence | Mapping)
        members = list(made.values() if isinstance(made, Mapping) else made) if several else [made]
        for member in members or [made]:
            if not hasattr(member, "param_groups"):
                raise Unsuited(
                    f"{self.target} gives a {type(member).__name__}, which is no optimizer. Return "
                    "one, or a list of them; a scheduler is the study's schedule"
                )
        if members[1:] and any(map(_needs_a_closure, members)):
            raise Unsuited(f"{self.target} gives several optimizers, and one needs a closure")
        return members[0] if len(members) == 1 else Several(members)


class Several:
    """Optimizers that step one after another, as one."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = members
        for mode in ("train", "eval"):  # as a schedule-free one has
            if moded := [each for each in members if hasattr(each, mode)]:
                setattr(self, mode, partial(_call_each, moded, mode))

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for each in self.members for group in each.param_groups]

    @property
    def state(self) -> dict[Tensor, Any]:
        return {key: value for each in self.members for key, value in each.state.items()}

    def zero_grad(self) -> None:
        _call_each(self.members, "zero_grad")

    def step(self) -> None:
        _call_each(self.members, "step")

    def state_dict(self) -> dict[str, Any]:
        return {"members": [each.state_dict() for each in self.members]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for each, own in zip(self.members, state["members"], strict=True):
            each.load_state_dict(own)


def _needs_a_closure(optimizer: Any) -> bool:
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def _call_each(members: Sequence[Any], method: str) -> None:
    for each in members:
        getattr(each, method)()
