"""Driving any `torch.optim.Optimizer`, also one that needs a closure or has modes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.engines.conventions import Convention

Evaluation = tuple[Tensor, Tensor, Tensor]  # the objective, the loss without penalties, the outputs


class Stepper:
    def __init__(
        self,
        optimizer: Any,
        network: nn.Module,
        convention: Convention,
        clip: float = 0,
        scaler: torch.GradScaler | None = None,
    ) -> None:
        self.optimizer, self._network, self._clip, self.scaler = optimizer, network, clip, scaler
        self._needs, self._graph = convention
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
                found = evaluate() if self._needs == "loss" else self._gradients(evaluate)
            if not first:
                first.append(found)
                statistics.extend(buffer.clone() for buffer in self._network.buffers())
            return found[0]

        if self._needs == "both":
            closure()
        elif self._needs == "loss":
            self.optimizer.zero_grad()
        self.optimizer.step(closure)
        if not first:
            closure()
        # Running statistics count a batch once, however often it is evaluated.
        for buffer, once in zip(self._network.buffers(), statistics, strict=True):
            buffer.detach().copy_(once)
        return first[0]

    def _gradients(self, evaluate: Callable[[], Evaluation]) -> Evaluation:
        self.optimizer.zero_grad()
        found = evaluate()
        if self.scaler:
            self.scaler.scale(found[0]).backward()
            self.scaler.unscale_(self.optimizer)
        else:
            found[0].backward(create_graph=self._graph)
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
