"""Checksums at each stage of each update, from which two runs show where they part."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainlab.scripts.observer import journal, places
from trainlab.scripts.observer.loaders import epoch_of
from trainlab.scripts.observer.loop import Listener, Loop, parameters_of, tensors_in
from trainlab.scripts.observer.values import checksum, global_streams, numbers, state_of

INITIAL, ORDER, LOADED, BATCH = "initial weights", "order", "loaded", "batch"
LOSS, GRADIENT, WEIGHTS = "forward pass", "gradient", "update"


class Checksums(Listener):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._networks: dict[nn.Module, None] = {}
        self._has_batch = self._has_weights = False
        self._streams: dict[str, str] = {}

    def training_starts(self) -> None:
        self._streams = _states()

    def fetched(self, iterator: Any, batch: Any) -> None:
        if torch.is_grad_enabled():
            epoch = epoch_of(iterator)
            if indices := epoch.indices_of_batch(iterator):
                self._write(ORDER, {"indices": indices}, epoch.loader)
            self._write(LOADED, _by_place(batch), epoch.loader)

    def network_starts(self, network: nn.Module, inputs: Any) -> None:
        if torch.is_grad_enabled():
            self._networks[network] = None
            if not self._has_batch:
                self._write(BATCH, _by_place(inputs))
            self._has_batch = True

    def backward_starts(self, loss: Tensor) -> None:
        self._initial_weights()
        self._has_batch = False
        self._write(LOSS, {"loss": checksum(loss)}, finite=bool(numbers(loss).isfinite().all()))

    def step_starts(self, optimizer: Optimizer) -> None:
        self._initial_weights()
        self._of_parameters(GRADIENT, {p: p.grad for p in parameters_of(optimizer)})

    def step_ends(self) -> None:
        if self.loop.stepped:
            self._of_parameters(WEIGHTS, {p: p for p in parameters_of(self.loop.stepped[-1])})
        before, self._streams = self._streams, _states()
        drawn = {name: now for name, now in self._streams.items() if before.get(name) != now}
        journal.write("random", update=self.loop.update, streams=drawn)

    def _initial_weights(self) -> None:
        """As late as can be, since a script may load them after it has made its optimizer."""
        if not self._has_weights:
            names, self._has_weights = places.names_in(self._networks), True
            for each in dict.fromkeys([*names, *self.loop.parameters()]):
                sums = {places.name_of(each, names): checksum(each)}
                self._write(INITIAL, sums, places.made_at(each))

    def _of_parameters(self, stage: str, values: dict[Tensor, Tensor | None]) -> None:
        if not journal.orders().looks_from or self.loop.update != journal.orders().steps:
            self._write(stage, {"": checksum(list(values.values()))})
            return
        names = places.names_in(self._networks)
        # The last layer's comes first, since each gradient passes a difference on to those before.
        self._write(stage, {places.name_of(p, names): checksum(values[p]) for p in [*values][::-1]})

    def _write(self, stage: str, sums: dict[str, str], line: str = "", **more: Any) -> None:
        line = line or places.line()
        journal.write("stage", update=self.loop.update, stage=stage, sums=sums, line=line, **more)


def _by_place(value: Any) -> dict[str, str]:
    return {str(place): checksum(each) for place, each in enumerate(tensors_in(value))}


def _states() -> dict[str, str]:
    return {name: state_of(stream) for name, stream in global_streams().items()}
