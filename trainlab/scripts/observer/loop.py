"""A script's training loop, as it appears from PyTorch's hooks.

An update ends with an optimizer's step. Steps of other optimizers that follow at once belong to it,
so its end is known only when the next batch, backward pass or step of that optimizer begins.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterator, MutableMapping
from multiprocessing.util import Finalize
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainlab.scripts.observer import journal

FORWARD, DATA, BACKWARD, OPTIMIZER = "forward", "data", "backward", "optimizer"
_POLITE_STOPS = 3


class Listener:
    """Each is told of what happens, in order. What it does itself is not observed."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop

    def training_starts(self) -> None:
        """The first optimizer is being made."""

    def phase_ends(self) -> None: ...

    def fetched(self, iterator: Any, batch: Any) -> None: ...

    def network_starts(self, network: nn.Module, inputs: Any) -> None:
        """A module with parameters is called, and not by another module."""

    def backward_starts(self, loss: Tensor) -> None: ...

    def step_starts(self, optimizer: Optimizer) -> None:
        """Its gradients are ready."""

    def step_ends(self) -> None: ...

    def update_ends(self) -> None: ...

    def script_ends(self) -> None: ...


_EVENTS = [name for name in vars(Listener) if not name.startswith("_")]


class Loop:
    def __init__(self, keeps_optimizers: bool = False) -> None:
        """Unless it keeps them, a model that the script has dropped frees its memory."""
        self.update = 1  # the one in progress
        self.phases = [FORWARD]  # a step's closure nests one in another
        self.modules: list[nn.Module] = []  # those that are being called, the outermost first
        self.optimizers: MutableMapping[Optimizer, int] = (  # each with its number
            {} if keeps_optimizers else WeakKeyDictionary()
        )
        self._numbers = itertools.count()
        self.stepped: list[Optimizer] = []  # in this update
        self.was_stopped = self.is_telling = False
        self._hearers: dict[str, list[Callable[..., None]]] = {}  # by event
        self._has_stepped = self._has_gradients = False
        self._owner: int | None = None  # the thread that trains
        self._stops = 0

    def add(self, *listeners: Listener) -> None:
        for listener, event in itertools.product(listeners, _EVENTS):
            if getattr(type(listener), event) is not getattr(Listener, event):
                self._hearers.setdefault(event, []).append(getattr(listener, event))

    @property
    def is_watching(self) -> bool:
        """Not in a loader's worker or a prefetching thread, nor before there is an optimizer."""
        return self._owner == threading.get_ident() and not self.is_telling

    @property
    def phase(self) -> str:
        return self.phases[-1]

    @property
    def current_update(self) -> int:
        """For what happens in a forward pass, which may come before the last one's end is known."""
        return self.update + self._has_stepped

    def parameters(self) -> Iterator[Tensor]:
        return (each for optimizer in self.optimizers for each in parameters_of(optimizer))

    def tell(self, event: str, *details: Any) -> None:
        self.is_telling = True
        try:
            for hear in self._hearers.get(event, ()):
                hear(*details)
        except Exception as error:  # the script must not pay for it
            self._hearers = {}
            journal.write("broken", why=f"{type(error).__name__}: {error}")
        finally:
            self.is_telling = False

    def optimizer_made(self, optimizer: Optimizer) -> None:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = next(self._numbers)
        if self._owner is None:
            self._owner = threading.get_ident()
            os.register_at_fork(after_in_child=self._stop_watching)
            Finalize(None, self._finish, exitpriority=100)  # `atexit` misses a spawned process
            self.tell("training_starts")

    def enter(self, phase: str) -> None:
        self.tell("phase_ends")
        self.phases.append(phase)

    def leave(self) -> None:
        self.tell("phase_ends")
        self.phases.pop()

    def during(self, phase: str, call: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        self.enter(phase)
        try:
            return call(*given, **named)
        finally:
            self.leave()

    def move_on(self) -> None:
        """Something begins that cannot belong to an update whose step has been made."""
        if self._has_stepped:
            self.tell("update_ends")
            self.update, self.stepped, self._has_stepped = self.update + 1, [], False

    def backward_starts(self, loss: Tensor) -> None:
        self.move_on()
        self._stop_if_done()
        self._has_gradients = True
        self.tell("backward_starts", loss)

    def step_is_called(self, optimizer: Optimizer) -> None:
        self.optimizer_made(optimizer)
        if optimizer in self.stepped:
            self.move_on()
        self._stop_if_done()
        self.stepped.append(optimizer)

    def step_ends(self) -> None:
        self.tell("step_ends")
        self._has_stepped, self._has_gradients = True, False

    def scale_is_updated(self) -> None:
        """A step that a GradScaler skips still ends an update."""
        if self._has_gradients:
            self.tell("phase_ends")
            self.step_ends()

    def _stop_if_done(self) -> None:
        """Only now, so that the script has evaluated and logged after its last update."""
        if not (steps := journal.orders().steps) or self.update <= steps:
            return
        self.was_stopped, self._stops = True, self._stops + 1
        if self._stops > _POLITE_STOPS:  # the script catches everything
            self._finish()
            os._exit(0)
        raise SystemExit(0)

    def _finish(self) -> None:
        self.move_on()
        self.tell("script_ends")
        self._stop_watching()
        journal.write("end")

    def _stop_watching(self) -> None:
        self._owner = 0


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if not torch.nn.parameter.is_lazy(value):
            yield value
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from tensors_in(each)
    elif hasattr(value, "keys") and hasattr(value, "values"):
        yield from tensors_in(list(value.values()))
