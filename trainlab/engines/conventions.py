"""How the user's optimizer wants to be called. A signature does not tell, since nearly all have
`closure=None`. So each way is tried, for one step of a spare network."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from trainlab.errors import FAULTS

Spare = tuple[nn.Module, Any, Callable[[], Tensor]]  # a network, its optimizer, and its objective
_LATER_STEPS = 10
_Given = Literal["nothing", "closure", "loss"]


class Convention(NamedTuple):
    # Its `step` needs gradients as Adam does, a closure as L-BFGS does, or both as SAM does. One
    # that calls `backward` itself needs a closure that gives only the loss.
    needs: Literal["gradients", "closure", "both", "loss"] = "gradients"
    graph: bool = False  # whether it differentiates the gradients again


def convention(spare: Callable[[], Spare]) -> Convention:
    def attempt(given: _Given, graph: bool) -> _Step | None:
        with suppress(*FAULTS), warnings.catch_warnings(action="ignore"):  # training shows a fault
            return _Step(spare(), given, graph)
        return None

    bare, closed = attempt("nothing", graph=False), attempt("closure", graph=False)
    if not closed and (own := attempt("loss", graph=False)) and own.has_acted():
        return Convention("loss")
    second = attempt("nothing", graph=True) if bare or not closed else None
    second = second or attempt("closure", graph=True)
    if graph := bool(second and second.uses_the_graph()):
        bare, closed = attempt("nothing", graph), attempt("closure", graph)
    if not (bare or closed):  # it has a fault, which a missing closure must not hide
        takes = inspect.signature(spare()[1].step).parameters
        return Convention("both" if "closure" in takes else "gradients")
    if not (closed and closed.moved_at_calls):
        return Convention("gradients", graph)
    if closed.moved_at_calls[0]:
        return Convention("both", graph)
    alike = bare and all(map(torch.equal, bare.weights, closed.weights))
    return Convention(
        "gradients" if alike and len(closed.moved_at_calls) == 1 else "closure", graph
    )


class _Step:
    def __init__(self, spare: Spare, given: _Given, graph: bool) -> None:
        network, self._optimizer, self._objective = spare
        self._backward, self._graph = given != "loss", graph
        self.weights = list(network.parameters())
        self.moved_at_calls: list[bool] = []  # whether the weights had, at each call of the closure
        self._used_the_graph = bool(getattr(self._optimizer, "is_second_order", False))  # timm's
        getattr(self._optimizer, "train", lambda: None)()
        if self._backward:
            self._loss()
        self._start = [weight.detach().clone() for weight in self.weights]
        self._step = partial(self._optimizer.step, *[self._closure] * (given != "nothing"))
        self._step()

    def uses_the_graph(self) -> bool:
        """Some take second derivatives only now and then, as Sophia does every tenth step."""
        with suppress(*FAULTS), warnings.catch_warnings(action="ignore"):
            for _ in range(_LATER_STEPS):
                if not self._used_the_graph:
                    self._loss()
                    self._step()
        return self._used_the_graph

    def has_acted(self) -> bool:
        return self._has_moved() or any(weight.grad is not None for weight in self.weights)

    def _has_moved(self) -> bool:
        return not all(map(torch.equal, self.weights, self._start))

    def _closure(self) -> Tensor:
        self.moved_at_calls.append(self._has_moved())
        return self._loss()

    @torch.enable_grad()
    def _loss(self) -> Tensor:
        loss = self._objective()
        if self._backward:
            self._optimizer.zero_grad()
            loss.backward(create_graph=self._graph)
            for weight in self.weights:
                if weight.grad is not None and weight.grad.requires_grad:
                    weight.grad.register_hook(lambda _: setattr(self, "_used_the_graph", True))
        return loss
