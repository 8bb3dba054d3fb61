"""Parameters that do not learn, and gradients that pile up."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainlab.scripts.observer import places
from trainlab.scripts.observer.loop import Loop, parameters_of
from trainlab.scripts.observer.mistakes.detector import Detector, some
from trainlab.scripts.observer.values import checksum, numbers

_STEPS_TO_TELL = 3


class Parameters(Detector):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._networks: dict[nn.Module, None] = {}
        self._steps: Counter[Tensor] = Counter()  # of those that want a gradient
        self._had_gradient: set[Tensor] = set()
        self._outside: dict[Tensor, str] = {}  # with a gradient and no optimizer; their first value
        self._left: dict[Tensor, None] = {}  # gradients that a step has left, and that still stand
        self._cleared: set[Tensor] = set()
        self._piled: dict[Tensor, tuple[str, int]] = {}  # the first line and update
        self._step_line = self._backward_line = ""

    def network_starts(self, network: nn.Module, inputs: Any) -> None:
        if torch.is_grad_enabled():
            self._networks[network] = None

    def backward_starts(self, loss: Tensor) -> None:
        self._backward_line = places.line()
        for each in [each for each in self._left if not _has_gradient(each)]:
            self._cleared.add(each)
            del self._left[each]

    def step_starts(self, optimizer: Optimizer) -> None:
        self._step_line = self._step_line or places.line()
        for each in parameters_of(optimizer):
            self._steps[each] += each.requires_grad
            if each.grad is not None:
                self._had_gradient.add(each)
            if each in self._left:
                self._piled.setdefault(each, (self._backward_line, self.loop.update))
        trained = set(self.loop.parameters())
        for each in (each for network in self._networks for each in network.parameters()):
            if each.grad is not None and each not in trained and each not in self._outside:
                self._outside[each] = checksum(each)

    def step_ends(self) -> None:
        for each in parameters_of(self.loop.stepped[-1]) if self.loop.stepped else ():
            if each not in self._cleared and _has_gradient(each):
                self._left[each] = None

    def script_ends(self) -> None:
        names, trained = places.names_in(self._networks), set(self.loop.parameters())

        def about(found: list[Tensor]) -> tuple[str, str]:
            listed = some([places.name_of(each, names) for each in found])
            return places.made_at(found[0]) or self._step_line, listed

        stepped = [each for each, steps in self._steps.items() if steps >= _STEPS_TO_TELL]
        if idle := [each for each in stepped if each not in self._had_gradient]:
            line, listed = about(idle)
            steps = self._steps[idle[0]]
            self.report("no-gradient", line, f"{listed} had no gradient at any of {steps} steps")
        # One that has moved all the same is updated by hand, or from a master copy.
        still = [
            p for p, first in self._outside.items() if p not in trained and checksum(p) == first
        ]
        if still and stepped:
            line, listed = about(still)
            evidence = f"{listed} got gradients, but never changed, and no optimizer has them"
            self.report("not-in-optimizer", line, evidence)
        if piled := [p for p in stepped if p in self._piled and p not in self._cleared]:
            line, update = self._piled[piled[0]]
            evidence = (
                f"{about(piled)[1]} still had the last step's gradient at every backward pass"
            )
            self.report("gradients-not-cleared", line, evidence, update)
        if not stepped:
            for name in ("no-gradient", "not-in-optimizer", "gradients-not-cleared"):
                self.cannot_tell(name, f"it takes {_STEPS_TO_TELL} steps")


def _has_gradient(parameter: Tensor) -> bool:
    return parameter.grad is not None and bool(numbers(parameter.grad).any())
