"""Driving any `torch.optim.Optimizer`, also one that needs a closure or has modes."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import torch
from torch import Tensor, nn

from trainlab.training.components.catalog import UserLevel
from trainlab.training.components.optimizers import Optimizer
from trainlab.training.seeding import seeded

Evaluation = tuple[Tensor, Tensor, Tensor]  # the objective, the loss without penalties, the logits
# What `step` needs: gradients as Adam does, a closure as L-BFGS does, or both as SAM does.
Needs = Literal["gradients", "closure", "both"]


class Stepper:
    def __init__(self, level: Optimizer, network: nn.Module, lr: float) -> None:
        self._network = network
        self._needs = _needs(level, network, lr) if isinstance(level, UserLevel) else "gradients"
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
        # Running statistics count a batch once, however often it is evaluated.
        for buffer, once in zip(self._network.buffers(), statistics, strict=True):
            buffer.copy_(once)
        return first[0]

    def _gradients(self, evaluate: Callable[[], Evaluation]) -> Evaluation:
        self.optimizer.zero_grad()
        found = evaluate()
        found[0].backward()
        return found


def _needs(level: Optimizer, network: nn.Module, lr: float) -> Needs:
    """A signature does not tell, since nearly all have `closure=None`. So a copy is tried."""

    def rehearsal() -> tuple[torch.optim.Optimizer, list[nn.Parameter], Callable[[], Tensor]]:
        spare = copy.deepcopy(network)
        optimizer, weights = level.for_network(spare, lr), list(spare.parameters())
        getattr(optimizer, "train", lambda: None)()

        @torch.enable_grad()
        def closure() -> Tensor:
            optimizer.zero_grad()
            loss = torch.stack([(weight - 1).square().mean() for weight in weights]).sum()
            loss.backward()
            return loss

        closure()
        return optimizer, weights, closure

    def has_moved(weights: list[nn.Parameter]) -> bool:
        return not all(map(torch.equal, weights, network.parameters()))

    with seeded("rehearsal", device=next(network.parameters()).device):
        optimizer, weights, _ = rehearsal()
        if "closure" not in inspect.signature(optimizer.step).parameters:
            return "gradients"
        with suppress(Exception):  # a fault of another kind is raised again below
            optimizer.step()
            return "gradients"
        optimizer, weights, closure = rehearsal()
        moved = []

        def watched() -> Tensor:
            moved.append(has_moved(weights))
            return closure()

        optimizer.step(watched)  # type: ignore[arg-type]
    return "closure" if moved and not moved[0] else "both"
