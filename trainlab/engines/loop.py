"""The training loop: epochs, evaluation, and noticing divergence."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.data.feed import Feed
from trainlab.data.splits import AnySplit
from trainlab.engines import graphs
from trainlab.engines.base import Learner, Pack, Standing
from trainlab.errors import FAULTS
from trainlab.runtime.seeding import random_state, seeded, set_random_state
from trainlab.store.records import EpochRecord, Scores, StepRecord
from trainlab.tasks.scoring import Totals, of_split


@dataclass
class Course:
    """How one trial's training went."""

    history: list[EpochRecord] = field(default_factory=list)
    evaluations: list[StepRecord] = field(default_factory=list)
    test: Scores = field(default_factory=dict)
    diverged_step: int | None = None
    message: str | None = None


class Loop:
    """Between evaluations it reads nothing from the device, and changes only tensors, in place."""

    def __init__(self, pack: Pack, learner: Learner, feed: Feed) -> None:
        self._pack, self._learner, self._feed = pack, learner, feed
        self._recipe, self._sizes = pack.cell.recipe, feed.batch_sizes
        self.made, self.updates = 0, self._recipe.updates(pack.cell.source)
        self._at_a_time = learner.updates_at_a_time
        self._stops = self._recipe.evaluated_after(pack.cell.source)
        self._courses = [Course() for _ in pack.trials]
        self._cursor = feed.cursor(pack.seeds)
        self._training = Totals(pack.cell.source.task, len(pack.trials), pack.device)
        self._healthy = torch.ones(len(pack.trials), dtype=torch.bool, device=pack.device)
        self._steps_begun = torch.zeros_like(self._healthy, dtype=torch.int64)  # while healthy
        self._solver_counts: list[tuple[int, int]] = []  # an ODE solver's, in this epoch
        self._replay: Callable[[], None] | None = None

    def run(
        self, resumed: dict[str, Any] | None = None, after_update: Callable[[], None] = lambda: None
    ) -> list[Course]:
        """From the start, or from a `state_dict`."""
        # Only the reference engine draws at random, and its packs have one seed.
        randomness = seeded(self._pack.seeds[0], "dropout", device=self._pack.device)
        try:
            with randomness, solver_failures():
                self.start_epoch(1)
                if resumed:
                    self._resume(resumed)
                while self._finish_epoch(after_update) and self.made < self.updates:
                    self.start_epoch(self._epoch + 1)
                if self._healthy.any():
                    self._test()
        except SolverError as error:
            self._healthy.zero_()
            for course in self._courses:
                course.message = str(error)
        except FAULTS:
            # An optimizer that factorises a matrix raises on what divergence has left.
            if self._healthy.any():
                raise
        ends = zip(self._courses, self._healthy.tolist(), self._steps_begun.tolist(), strict=True)
        for course, healthy, step in ends:
            course.diverged_step = None if healthy else step
        return self._courses

    def start_epoch(self, epoch: int) -> None:
        """Hand the device all that the epoch needs from the host."""
        sizes, source = self._sizes, self._pack.cell.source
        steps = range((epoch - 1) * len(sizes), epoch * len(sizes))
        self._learner.start_epoch(self._recipe.lr_factors(source, steps))
        self._epoch, self._solver_counts = epoch, []
        self._due = sizes[: self.updates - steps.start]  # a budget in steps can end the epoch
        self._cursor.start(epoch)
        self._training.sums.zero_()
        if epoch == 1:
            self._replay = self._record(sizes)

    def update(self, *sizes: int) -> None:
        if self._replay and sizes == (self._sizes[0],):
            self._replay()
        else:
            self._train(*sizes)
        self.made += len(sizes)

    @property
    def graphed(self) -> bool:
        return self._replay is not None

    def carried_state(self) -> list[Tensor] | None:
        """Every tensor that an update changes, or None if the host holds some of the state."""
        if (state := self._learner.replayable_state()) is None or not self._cursor.replayable:
            return None
        return [*state, self._cursor.window, *self._tallies]

    def state_dict(self) -> dict[str, Any]:
        """After an update."""
        return {
            "epoch": self._epoch,
            "made": self.made,
            "learner": self._learner.state_dict(),
            "tallies": self._tallies,
            "evaluations": self._solver_counts,
            "histories": [[epoch.model_dump() for epoch in c.history] for c in self._courses],
            "stops": [[each.model_dump() for each in c.evaluations] for c in self._courses],
            "random": random_state(self._pack.device),
        }

    def _resume(self, state: dict[str, Any]) -> None:
        for epoch in range(2, state["epoch"] + 1):
            self.start_epoch(epoch)
        self.made, self._solver_counts = state["made"], state["evaluations"]
        self._cursor.start(self._epoch, skipped=self._made_in_epoch)
        self._learner.load_state_dict(state["learner"])
        for live, saved in zip(self._tallies, state["tallies"], strict=True):
            live.copy_(saved)
        records = zip(self._courses, state["histories"], state["stops"], strict=True)
        for course, history, stops in records:
            course.history = list(map(EpochRecord.model_validate, history))
            course.evaluations = list(map(StepRecord.model_validate, stops))
        set_random_state(state["random"], self._pack.device)

    @property
    def _tallies(self) -> list[Tensor]:
        return [self._training.sums, self._healthy, self._steps_begun]

    @property
    def _made_in_epoch(self) -> int:
        return self.made - (self._epoch - 1) * len(self._sizes)

    def _train(self, *sizes: int) -> None:
        standing = Standing(self._training, self._healthy, self._steps_begun)
        self._learner.train(self._cursor, sizes, standing)

    def _record(self, sizes: list[int]) -> Callable[[], None] | None:
        """The step on a whole batch as a graph, where the device and the engine allow one."""
        if (state := self.carried_state()) is None:
            return None
        return graphs.replayable(partial(self._train, sizes[0]), state, sizes.count(sizes[0]))

    def make_updates(self, after_update: Callable[[], None] = lambda: None) -> None:
        """The rest of the epoch's. `after_update` follows each stretch of them."""
        while (start := self._made_in_epoch) < len(self._due):
            later = bisect_right(self._stops, self.made)
            stop = self._stops[later] if later < len(self._stops) else math.inf
            self.update(*self._due[start : start + int(min(self._at_a_time, stop - self.made))])
            if counts := self._learner.solver_evaluations():
                self._solver_counts.append(counts)
            if self.made == stop and self._made_in_epoch < len(self._due):
                self._note(self._evaluate(self._feed.splits.validation))
                if not self._healthy.any():
                    return
                self._learner.train_again()
            after_update()

    def _note(self, validation: list[Scores]) -> None:
        for course, own, healthy in zip(
            self._courses, validation, self._healthy.tolist(), strict=True
        ):
            if own and healthy:
                course.evaluations.append(StepRecord(step=self.made, scores=of_split("val", own)))

    def _finish_epoch(self, after_update: Callable[[], None]) -> bool:
        """It returns whether any trial is still healthy."""
        self.make_updates(after_update)
        scores = [of_split("train", each) for each in self._training.scores()]
        if (split := self._feed.splits.validation).size:
            validation = self._evaluate(split)
            self._healthy &= self._healthy.new_tensor(list(map(bool, validation)))
            if self.made in self._stops:
                self._note(validation)
            for own, more in zip(scores, validation, strict=True):
                own |= of_split("val", more)
        nfe = [sum(counts) / len(self._due) for counts in zip(*self._solver_counts, strict=True)]
        about: dict[str, Any] = {"epoch": self._epoch, "step": self.made}
        about |= zip(("nfe_forward", "nfe_backward"), nfe, strict=False)
        healthy = self._healthy.tolist()
        for course, own, is_healthy in zip(self._courses, scores, healthy, strict=True):
            if is_healthy:
                course.history.append(EpochRecord(scores=own, **about))
        return any(healthy)

    def _test(self) -> None:
        """The test split plays no part in any choice, so it cannot make a trial diverge either."""
        if self._pack.trials[0].phase == "tune":
            return
        try:
            with solver_failures():
                found, why = self._evaluate(self._feed.splits.test), "its outputs are not finite"
        except SolverError as error:
            found, why = [{} for _ in self._courses], str(error)
        for course, scores, healthy in zip(
            self._courses, found, self._healthy.tolist(), strict=True
        ):
            course.test = of_split("test", scores)
            if healthy and not scores:
                course.message = f"it has no score on the test split, where {why}"

    def _evaluate(self, split: AnySplit) -> list[Scores]:
        return self._learner.scores(split.batches(self._feed.evaluation_size))
