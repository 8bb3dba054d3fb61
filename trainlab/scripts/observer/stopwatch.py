"""Each update's time by phase, with its loss and the memory that has been needed so far."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import signal
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from trainlab.scripts.observer import journal
from trainlab.scripts.observer.loop import BACKWARD, DATA, FORWARD, OPTIMIZER, Listener, Loop

_SECONDS_BETWEEN_LOOKS = 0.05  # at the memory and the machine's speed, which take 0.2 ms
_OWN = "the observer's own"


class _Moment(NamedTuple):
    ended: str  # the phase
    seconds: float
    event: Any  # on CUDA, the same moment in the card's queue

    def milliseconds_since(self, earlier: _Moment) -> float:
        if self.event and earlier.event:
            return earlier.event.elapsed_time(self.event)
        return 1000 * (self.seconds - earlier.seconds)


class _Update(NamedTuple):
    moments: list[_Moment]
    losses: list[Tensor]
    facts: dict[str, Any]


class Stopwatch(Listener):
    """On CUDA an update is written once the card has got past it, so nothing waits for the card."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._moments: list[_Moment] = []
        self._losses: list[Tensor] = []
        self._waiting: deque[_Update] = deque()
        self._last_step = 0  # among the moments
        self._has_its_loss = False
        self._card: torch.device | None = None  # that of the loss, which may not be the current one
        self._looked_at = 0.0
        self._machine: dict[str, float] = {}

    def training_starts(self) -> None:
        self._mark(_OWN)

    def phase_ends(self) -> None:
        self._mark(self.loop.phase)

    def backward_starts(self, loss: Tensor) -> None:
        self._card = loss.device if loss.is_cuda else self._card
        if loss.numel() == 1 and not self._has_its_loss and not self._is_captured():
            self._losses.append(loss.detach().to("cpu", non_blocking=loss.is_cuda, copy=True))

    def step_starts(self, optimizer: Optimizer) -> None:
        self._has_its_loss = True  # L-BFGS goes on to try other weights

    def step_ends(self) -> None:
        self._last_step, turn = len(self._moments) - 1, journal.orders().turn
        # Here, since every rank gets here, whatever one of them goes on to do alone.
        if turn and (self.loop.update - 1) % turn == 0 and len(self.loop.stepped) <= 1:
            self._wait_for_the_other_side()
            self._mark(_OWN)

    def update_ends(self) -> None:
        loop = self.loop
        self._mark(loop.phase)
        own, self._moments = self._moments[: self._last_step + 1], self._moments[self._last_step :]
        optimizer = loop.optimizers[loop.stepped[0]] if loop.stepped else None
        facts = {"update": loop.update, "optimizer": optimizer, **self._about_the_machine()}
        self._waiting.append(_Update(own, self._losses, facts))
        self._losses, self._has_its_loss = [], False
        self._write()
        self._mark(_OWN)

    def script_ends(self) -> None:
        if self._card:
            torch.cuda.synchronize(self._card)
        self._write()

    def _is_captured(self) -> bool:
        return bool(self._card) and torch.cuda.is_current_stream_capturing()

    def _mark(self, ended: str) -> None:
        event = None
        if self._card and not self._is_captured():
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._card))
        self._moments.append(_Moment(ended, time.perf_counter(), event))

    def _write(self) -> None:
        while self._waiting and not self._is_captured():
            moments, losses, facts = self._waiting[0]
            if moments[-1].event and not moments[-1].event.query():
                return
            self._waiting.popleft()
            spent = dict.fromkeys([DATA, FORWARD, BACKWARD, OPTIMIZER, _OWN], 0.0)
            for earlier, later in itertools.pairwise(moments):
                spent[later.ended] += later.milliseconds_since(earlier)
            del spent[_OWN]
            loss = sum(each.item() for each in losses) if losses else None
            journal.write("times", loss=loss, **facts, **{f"{k}_ms": v for k, v in spent.items()})

    def _about_the_machine(self) -> dict[str, float]:
        if (start := time.perf_counter()) - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            sum(each * each % 7 for each in range(2000))
            self._looked_at = time.perf_counter()
            self._machine = {"yardstick_ms": 1000 * (self._looked_at - start)}
            self._machine["peak_bytes"] = self._peak_bytes()
        return self._machine

    def _peak_bytes(self) -> int:
        if self._card:
            return torch.cuda.max_memory_allocated(self._card)
        # Not `getrusage`, which starts from the peak of the process that started this one.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    def _wait_for_the_other_side(self) -> None:
        """A loader's workers stop too, or they would use the pause to get ahead."""
        if self._card and not self._is_captured():
            torch.cuda.synchronize(self._card)
        journal.write("pause")
        for process in [*multiprocessing.active_children(), multiprocessing.current_process()]:
            with suppress(ProcessLookupError):
                os.kill(process.pid or os.getpid(), signal.SIGSTOP)
