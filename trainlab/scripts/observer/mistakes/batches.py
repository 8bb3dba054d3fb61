"""Which batches are trained on, in what order, and in which mode the network meets them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.optim import Optimizer

from trainlab.scripts.observer import places
from trainlab.scripts.observer.loaders import epoch_of
from trainlab.scripts.observer.loop import Loop, parameters_of, tensors_in
from trainlab.scripts.observer.mistakes.detector import Detector, some
from trainlab.scripts.observer.values import checksum

_PART_OF_TRAINING = 1 / 3  # of the updates. A pass that is made so often is no evaluation


class _Epoch:
    def __init__(self, loader: str) -> None:
        self.loader = loader
        self.batches: list[str] = []
        self.trained = 0
        self.waiting = 0  # batches; a loop may fetch several before it trains on them

    @property
    def trains(self) -> bool:
        return 2 * self.trained > len(self.batches)


class _Pass(NamedTuple):
    network: nn.Module
    line: str
    has_gradients: bool


class Batches(Detector):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._epochs: dict[object, _Epoch] = {}
        self._waiting: set[_Epoch] = set()
        self._last: _Epoch | None = None  # that gave a batch since the last backward pass
        self._inputs: list[str] = []  # of each backward pass, for a script without a loader
        self._input: str | None = None
        self._input_line = ""
        # With their updates, and the epochs whose batches they had.
        self._in_train_mode: dict[_Pass, set[tuple[int, _Epoch | None]]] = defaultdict(set)
        self._unsafe: dict[_Pass, list[str]] = {}
        self._newest: dict[nn.Module, _Pass] = {}
        self._learned_from: set[_Pass] = set()
        self._in_eval_mode: dict[nn.Module, str] = {}

    def fetched(self, iterator: Any, batch: Any) -> None:
        drawn = epoch_of(iterator)
        self._last = epoch = self._epochs.setdefault(drawn, _Epoch(drawn.loader))
        epoch.batches.append(drawn.indices_of_batch(iterator) or checksum(batch))
        for other in self._waiting - {epoch}:
            other.waiting = 1
        if torch.is_grad_enabled():
            epoch.waiting += 1
            self._waiting.add(epoch)

    def network_starts(self, network: nn.Module, inputs: Any) -> None:
        has_gradients, line = torch.is_grad_enabled(), places.line()
        if has_gradients and self._input is None and any(True for _ in tensors_in(inputs)):
            self._input, self._input_line = checksum(inputs), self._input_line or line
        if active := [name for name, each in _with_modes(network) if each.training]:
            self._newest[network] = own = _Pass(network, line, has_gradients)
            self._in_train_mode[own].add((self.loop.update, self._last))
            self._unsafe[own] = active
        # Single layers in eval mode are frozen on purpose.
        if has_gradients and not (active or network.training) and _with_modes(network):
            self._in_eval_mode[network] = line
        elif has_gradients:
            self._in_eval_mode.pop(network, None)

    def backward_starts(self, loss: Tensor) -> None:
        for epoch in self._waiting:
            epoch.trained, epoch.waiting = epoch.trained + 1, epoch.waiting - 1
        self._waiting, self._last = {each for each in self._waiting if each.waiting}, None
        self._learned_from |= {each for each in self._newest.values() if each.has_gradients}
        self._newest.clear()
        if self._input and self.loop.phases == ["forward"]:  # L-BFGS sees a batch several times
            self._inputs.append(self._input)
        self._input = None

    def step_starts(self, optimizer: Optimizer) -> None:
        learning = {each for each in parameters_of(optimizer) if each.grad is not None}
        for network, line in self._in_eval_mode.items():
            if not learning.isdisjoint(network.parameters()):
                layers = some([name for name, _ in _with_modes(network)])
                evidence = f"{type(network).__name__} is trained in eval mode, and with it {layers}"
                self.report("trains-in-eval-mode", line, evidence, self.loop.update)

    def update_ends(self) -> None:
        self._in_eval_mode.clear()

    def script_ends(self) -> None:
        self._judge_order()
        self._judge_evaluations()

    @property
    def epochs(self) -> int:
        """The most that one loader has begun in training."""
        begun = (each for each in self._epochs.values() if each.trains and len(each.batches) > 1)
        return max(Counter(each.loader for each in begun).values(), default=0)

    def _judge_order(self) -> None:
        orders = defaultdict[str, list[str]](list)
        for epoch in (each for each in self._epochs.values() if each.trains):
            orders[epoch.loader] += epoch.batches
        for line, batches in (orders or {self._input_line: self._inputs}).items():
            if period := _period(batches):
                evidence = f"the same {period} batches come in the same order in every epoch"
                self.report("same-order", line, evidence)
        if self.loop.was_stopped and self.epochs == 1:
            self.cannot_tell("same-order", "it was ended in its first epoch")

    def _judge_evaluations(self) -> None:
        trained = {each for each in self.loop.parameters() if each.requires_grad}
        updates = self.loop.update - 1
        for own, calls in self._in_train_mode.items():
            # The update at which a script was ended has had its batch, but no backward pass.
            calls = {each for each in calls if each[0] <= updates or not self.loop.was_stopped}
            on_other_data = any(epoch and not epoch.trains for _, epoch in calls)
            is_rare = 0 < len({update for update, _ in calls}) < _PART_OF_TRAINING * updates
            evaluates = on_other_data or (is_rare and not own.has_gradients)
            is_trained = not trained.isdisjoint(own.network.parameters())
            if evaluates and is_trained and own not in self._learned_from:
                kind, layers = type(own.network).__name__, some(self._unsafe[own])
                evidence = f"{kind} is evaluated with {layers} in training mode"
                self.report("evaluates-in-train-mode", own.line, evidence)


def _with_modes(network: nn.Module) -> list[tuple[str, nn.Module]]:
    """Its layers that do something else in evaluation."""
    return [
        (f"{name} ({type(each).__name__})" if name else type(each).__name__, each)
        for name, each in network.named_modules()
        if (isinstance(each, _DropoutNd) and each.p > 0)
        or (isinstance(each, _BatchNorm) and each.track_running_stats)
    ]


def _period(batches: Sequence[str]) -> int | None:
    """The shortest after which they all repeat, with enough of them again to rule out luck."""
    if len(set(batches)) < 2:
        return None
    for period in range(2, len(batches) - 2):
        if batches[period] == batches[0] and batches[period:] == batches[:-period]:
            is_sure = len(batches) - period >= (3 if period > 8 else 8)
            return period if is_sure else None
    return None
