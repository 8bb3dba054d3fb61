"""Losses that are given the wrong thing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trainlab.scripts.observer import places
from trainlab.scripts.observer.hooks import replace
from trainlab.scripts.observer.loop import Loop
from trainlab.scripts.observer.mistakes.detector import Detector

_WANTED = {
    "cross_entropy": "logits",
    "binary_cross_entropy_with_logits": "logits",
    "nll_loss": "log-probabilities",
}
_OF_ERRORS = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_RESHAPING = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "ToCopy", "Clone", "Alias")
_AFTER_AN_ERROR = ("Mean", "Sum", "Pow", "Abs", "Sqrt", "Mul", "Div", "Add", "LinalgVectorNorm")
_FIRST_UPDATES = 3  # a mistake in a loss is there from the start, and looking makes a card wait


class Losses(Detector):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._keeps_stacks = False
        for name in (*_WANTED, *_OF_ERRORS):
            replace(functional, name)(partial(self._call, name))

    def _call(self, name: str, original: Any, *given: Any, **named: Any) -> Any:
        both = [*given, *(named[key] for key in ("input", "target") if key in named)][:2]
        is_due = self.loop.is_watching and self.loop.current_update <= _FIRST_UPDATES
        if is_due and [type(each) for each in both] == [Tensor, Tensor] and both[0].requires_grad:
            self._look(name, *both)
        return original(*given, **named)

    def _look(self, name: str, output: Tensor, target: Tensor) -> None:
        where = places.line()
        if name in _OF_ERRORS:
            shapes = [tuple(each.shape) for each in (output, target)]
            grown = tuple(torch.broadcast_shapes(*shapes))
            if math.prod(grown) > output.numel():
                evidence = (
                    f"{name} is given shapes {shapes[0]} and {shapes[1]}, which become {grown}"
                )
                self.report("loss-broadcasts", where, evidence, self.loop.current_update)
        elif sign := (_from_sigmoid if "binary" in name else _sums_to_one)(output):
            evidence = f"{name} wants {_WANTED[name]}, but its input {sign}"
            self.report("probabilities-as-logits", where, evidence, self.loop.current_update)

    def training_starts(self) -> None:
        """So that the nodes of the first update keep their stacks."""
        self._keeps_stacks = not torch.is_anomaly_enabled()
        if self._keeps_stacks:
            torch.set_anomaly_enabled(True, False)

    def backward_starts(self, loss: Tensor) -> None:
        if self._keeps_stacks and not torch.is_anomaly_check_nan_enabled():
            torch.set_anomaly_enabled(False, True)
        self._keeps_stacks = False
        for node in _differences(loss.grad_fn) if self.loop.update <= _FIRST_UPDATES else ():
            learned = [(each, place) for each, place in node.next_functions if each]
            if len(learned) == 1:  # a loss over pairs has the network's output on both sides
                ((source, place),) = learned
                before, after = _shape(source, place), _shape(node, 0)
                if before[-1:] == (1,) or len(before) == 1:
                    self._judge_difference(node, before, after)

    def _judge_difference(self, node: Any, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        rows = math.prod(before)
        if rows > 1 and after == (rows, rows):
            evidence = f"a difference in the loss turns shape {before} into {after}"
            line = places.line_of_node(node) or places.line()
            self.report("loss-broadcasts", line, evidence, self.loop.update)


def _sums_to_one(output: Tensor) -> str:
    values, axis = output.detach().double(), min(1, output.ndim - 1)
    if not values.numel() or values.shape[axis] < 2 or (values < 0).any():
        return ""
    close = (values.sum(axis) - 1).abs() < max(1e-4, 2 * torch.finfo(output.dtype).eps)
    return "is never negative and sums to 1 in each row" if close.all() else ""


def _from_sigmoid(output: Tensor) -> str:
    """Logits can lie between 0 and 1 too, so the values alone would not show it."""
    node: Any = output.grad_fn
    while node and node.name().startswith(_RESHAPING):
        node = node.next_functions[0][0]
    return "comes from a sigmoid" if node and node.name().startswith("Sigmoid") else ""


def _differences(node: Any, depth: int = 8) -> Iterator[Any]:
    """The subtractions from which simple arithmetic leads to this node."""
    if node and node.name().startswith(("Sub", "Rsub")):
        yield node
    elif node and depth and node.name().partition("Backward")[0] in _AFTER_AN_ERROR:
        for source, _ in node.next_functions:
            yield from _differences(source, depth - 1)


def _shape(node: Any, output: int) -> tuple[int, ...]:
    return tuple(node._input_metadata[output].shape)
