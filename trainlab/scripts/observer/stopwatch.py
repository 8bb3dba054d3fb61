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

_OWN = "the observer's own"

# The phase that ended, the seconds, and on CUDA the same moment in the card's queue. A step has
# six, and a named tuple takes several times as long to make.
_Moment = tuple[str, float, Any]


class _Update(NamedTuple):
    moments: list[_Moment]
    losses: list[Tensor | float]
    facts: dict[str, Any]


class Stopwatch(Listener):
    """On CUDA an update is written once the card has got past it, so nothing waits for the card."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._moments: list[_Moment] = []
        self._losses: list[Tensor | float] = []
        self._waiting: deque[_Update] = deque()
        self._last_step = 0  # among the moments
        self._has_its_loss = False
        self._card: torch.device | None = None  # that of the loss, which may not be the current one
        self._written_at = 0.0

    def training_starts(self) -> None:
        self._mark(_OWN)

    def phase_ends(self) -> None:
        self._mark(self.loop.phase)

    def backward_starts(self, loss: Tensor) -> None:
        if on_cuda := loss.is_cuda:
            self._card = loss.device
        if loss.numel() == 1 and not self._has_its_loss and not self._is_captured():
            self._losses.append(
                loss.detach().to("cpu", non_blocking=True) if on_cuda else loss.item()
            )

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
        own, self._moments = self._moments[: self._last_step + 1], self._moments[self._last_step :]
        optimizer = loop.optimizers[loop.stepped[0]] if loop.stepped else None
        facts = {"update": loop.update, "optimizer": optimizer}
        self._waiting.append(_Update(own, self._losses, facts))
        self._losses, self._has_its_loss = [], False
        if time.perf_counter() - self._written_at > journal.SECONDS_BETWEEN_WRITES:
            self._mark(loop.phase)
            self._write(keeping=1)  # the last update is to have the peak of the whole run
            self._mark(_OWN)

    def script_ends(self) -> None:
        if self._card:
            torch.cuda.synchronize(self._card)
        self._write(keeping=0)

    def _is_captured(self) -> bool:
        return bool(self._card) and torch.cuda.is_current_stream_capturing()

    def _mark(self, ended: str) -> None:
        event = None
        if self._card and not self._is_captured():
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._card))
        self._moments.append((ended, time.perf_counter(), event))

    def _write(self, keeping: int) -> None:
        machine = {"yardstick_ms": _yardstick_ms(), "peak_bytes": self._peak_bytes()}
        while len(self._waiting) > keeping and not self._is_captured():
            moments, losses, facts = self._waiting[0]
            if (last := moments[-1][2]) and not last.query():
                break
            self._waiting.popleft()
            loss = sum(map(float, losses)) if losses else None
            journal.write("times", loss=loss, **facts, **machine, **_by_phase(moments))
        self._written_at = time.perf_counter()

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


def _by_phase(moments: list[_Moment]) -> dict[str, float]:
    spent = dict.fromkeys([DATA, FORWARD, BACKWARD, OPTIMIZER, _OWN], 0.0)
    for (_, start, earlier), (phase, end, later) in itertools.pairwise(moments):
        spent[phase] += earlier.elapsed_time(later) if earlier and later else 1000 * (end - start)
    return {f"{phase}_ms": each for phase, each in spent.items() if phase != _OWN}


def _yardstick_ms() -> float:
    start = time.perf_counter()
    sum(each * each % 7 for each in range(2000))
    return 1000 * (time.perf_counter() - start)
