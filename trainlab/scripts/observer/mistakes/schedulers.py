"""A learning-rate scheduler that is made and never stepped."""

from __future__ import annotations

from typing import Any

from torch.optim import Optimizer, lr_scheduler

from trainlab.scripts.observer import places
from trainlab.scripts.observer.hooks import replace
from trainlab.scripts.observer.loop import Loop
from trainlab.scripts.observer.mistakes.batches import Batches
from trainlab.scripts.observer.mistakes.detector import Detector


class Schedulers(Detector):
    def __init__(self, loop: Loop, batches: Batches) -> None:
        super().__init__(loop)
        self._batches = batches
        self._made: dict[Any, str] = {}
        self._stepped: set[Optimizer] = set()
        for kind in (lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau):
            replace(kind, "__init__")(self._make)

    def _make(self, original: Any, scheduler: Any, *given: Any, **named: Any) -> None:
        original(scheduler, *given, **named)
        self._made[scheduler] = places.line()

    def step_starts(self, optimizer: Optimizer) -> None:
        self._stepped.add(optimizer)

    def script_ends(self) -> None:
        # Of a schedule's several parts, only one may have had its turn.
        moved = {each.optimizer for each in self._made if each.last_epoch > 0}
        for scheduler, line in self._made.items():
            if scheduler.optimizer not in self._stepped - moved:
                continue
            if self.loop.was_stopped and self._batches.epochs < 2:
                self.cannot_tell("scheduler-not-stepped", "it was ended before a second epoch")
            else:
                evidence = (
                    f"{type(scheduler).__name__} made no step in {self.loop.update - 1} updates"
                )
                self.report("scheduler-not-stepped", line, evidence)
