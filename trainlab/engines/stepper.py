"""Driving any `torch.optim.Optimizer`, also one that needs a closure or has modes."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainlab.components.catalog import UserLevel
from trainlab.components.optimizers import Optimizer
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.seeding import seeded

Evaluation = tuple[Tensor, Tensor, Tensor]  # the objective, the loss without penalties, the outputs
# What `step` needs: gradients as Adam does, a closure as L-BFGS does, or both as SAM does.
Needs = Literal["gradients", "closure", "both"]


class Stepper:
    def __init__(
        self,
        level: Optimizer,
        network: nn.Module,
        lr: float,
        clip: float = 0,
        scaler: torch.GradScaler | None = None,
    ) -> None:
        self._network, self._clip, self.scaler = network, clip, scaler
        self._needs = _needs(level, network, lr) if isinstance(level, UserLevel) else "gradients"
        if scaler and self._needs != "gradients":
            raise TrainlabError(
                f"{level.label} needs a closure, which float16's loss scaling cannot follow; use "
                "the precision bfloat16"
            )
        self.optimizer = level.for_network(network, lr)
        self._rates = [group.get("lr") for group in self.optimizer.param_groups]
        self._factor, self._training = 1.0, False
        self.has_modes = all(callable(getattr(self.optimizer, m, None)) for m in ("train", "eval"))
        self.switch(training=True)

    def switch(self, training: bool) -> bool:
        """A schedule-free optimizer has other weights to evaluate. It says if the mode changed."""
        if changes := self.has_modes and training != self._training:
            getattr(self.optimizer, "train" if training else "eval")()
            self._training = training
        return changes

    def scale_rates(self, factor: float) -> None:
        if factor != self._factor:  # with no schedule, an optimizer may adapt its own
            self._factor = factor
            for group, lr in zip(self.optimizer.param_groups, self._rates, strict=False):
                if lr is not None:
                    group["lr"] = lr * factor

    def step(self, evaluate: Callable[[], Evaluation]) -> Evaluation:
        """Make one update, and return the first evaluation, which is at the weights before it."""
        if self._needs == "gradients":
            found = self._gradients(evaluate)
            if self.scaler:
                self.scaler.step(self.optimizer)
                self.scaler.update()
            else:
                self.optimizer.step()
            return found
        first: list[Evaluation] = []
        statistics: list[Tensor] = []

        def closure() -> Tensor:
            with torch.enable_grad():
                found = self._gradients(evaluate)
            if not first:
                first.append(found)
                statistics.extend(buffer.clone() for buffer in self._network.buffers())
            return found[0]

        if self._needs == "both":
            closure()
        self.optimizer.step(closure)  # type: ignore[arg-type]
        if not first:
            closure()
        # Running statistics count a batch once, however often it is evaluated.
        for buffer, once in zip(self._network.buffers(), statistics, strict=True):
            buffer.copy_(once)
        return first[0]

    def _gradients(self, evaluate: Callable[[], Evaluation]) -> Evaluation:
        self.optimizer.zero_grad()
        found = evaluate()
        if self.scaler:
            self.scaler.scale(found[0]).backward()
            self.scaler.unscale_(self.optimizer)
        else:
            found[0].backward()
        if self._clip:
            nn.utils.clip_grad_norm_(self._network.parameters(), self._clip)
        return found

    def state_dict(self) -> dict[str, Any]:
        scale = self.scaler.state_dict() if self.scaler else None
        return {"optimizer": self.optimizer.state_dict(), "factor": self._factor, "scaler": scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self._factor = state["factor"]
        if self.scaler:
            self.scaler.load_state_dict(state["scaler"])


class _Rehearsal:
    """One step of a copy of the optimizer, on a simple loss."""

    def __init__(self, level: Optimizer, network: nn.Module, lr: float, closure: bool) -> None:
        spare = copy.deepcopy(network)
        self._start, self.weights = list(network.parameters()), list(spare.parameters())
        self.moved_at_calls: list[bool] = []  # whether the weights had, at each call of the closure
        with seeded("rehearsal", device=self._start[0].device):
            self._optimizer: Any = level.for_network(spare, lr)
            getattr(self._optimizer, "train", lambda: None)()
            self._gradients()
            step: Callable[..., object] = self._optimizer.step
            step(*[self._closure] * closure)

    def _gradients(self) -> Tensor:
        with torch.enable_grad():
            self._optimizer.zero_grad()
            loss = torch.stack([(weight - 1).square().mean() for weight in self.weights]).sum()
            loss.backward()
        return loss

    def _closure(self) -> Tensor:
        self.moved_at_calls.append(not all(map(torch.equal, self.weights, self._start)))
        return self._gradients()


def _needs(level: Optimizer, network: nn.Module, lr: float) -> Needs:
    """A signature does not tell, since nearly all have `closure=None`. So both ways are tried."""
    rehearsals = {}
    for closure in (False, True):
        with suppress(*FAULTS):  # a fault is raised again in training
            rehearsals[closure] = _Rehearsal(level, network, lr, closure)
    if not rehearsals:  # it has a fault, which a missing closure must not hide
        parameters = inspect.signature(level.for_network(network, lr).step).parameters
        return "both" if "closure" in parameters else "gradients"
    if True not in rehearsals or not (calls := rehearsals[True].moved_at_calls):
        return "gradients"
    if calls[0]:
        return "both"
    weights = [each.weights for each in rehearsals.values()]
    no_gain = len(calls) == 1 and len(weights) == 2 and all(map(torch.equal, *weights))
    return "gradients" if no_gain else "closure"
