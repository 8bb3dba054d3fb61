"""The training loop: epochs, evaluation, and noticing divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.data.feed import Cursor, Feed
from trainlab.data.splits import Split
from trainlab.engines import graphs
from trainlab.engines.base import Learner, Pack, Score
from trainlab.runtime.seeding import seeded
from trainlab.store.records import EpochRecord


@dataclass
class Course:
    """How one trial's training went."""

    history: list[EpochRecord] = field(default_factory=list)
    test: tuple[float, float] | None = None  # loss and accuracy
    diverged_step: int | None = None
    message: str | None = None


class Totals:
    """Sums over examples, since an average over batches would favour a short one."""

    def __init__(self, trials: int, device: torch.device) -> None:
        self.sums = torch.zeros(2, trials, dtype=torch.float64, device=device)
        self._loss, self._correct = self.sums

    def add(self, score: Score) -> None:
        self._loss += score.loss
        self._correct += score.correct

    def means(self, examples: int) -> Tensor:
        """Loss and accuracy, a row for each trial."""
        return self.sums.T / examples


class Loop:
    """Within an epoch it reads nothing from the device, and changes only tensors, in place."""

    def __init__(self, pack: Pack, learner: Learner, feed: Feed) -> None:
        self._pack, self._learner, self._feed = pack, learner, feed
        self._recipe, self._sizes = pack.cell.recipe, feed.batch_sizes
        self._updates = self._recipe.updates(pack.cell.source)
        self._courses = [Course() for _ in pack.trials]
        self._cursor = Cursor(feed, pack.seeds)
        self._training = Totals(len(pack.trials), pack.device)
        self._healthy = torch.ones(len(pack.trials), dtype=torch.bool, device=pack.device)
        self._steps_begun = torch.zeros_like(self._healthy, dtype=torch.int64)  # while healthy
        self._replay: Callable[[], None] | None = None

    def run(self) -> list[Course]:
        # Only the reference engine draws at random, and its packs have one seed.
        randomness = seeded(self._pack.seeds[0], "dropout", device=self._pack.device)
        try:
            with randomness, solver_failures():
                for epoch in range(1, math.ceil(self._updates / len(self._sizes)) + 1):
                    self._epoch(epoch)
                    if not self._healthy.any():
                        break
                else:
                    self._test()
        except SolverError as error:
            self._healthy.zero_()
            for course in self._courses:
                course.message = str(error)
        ends = zip(self._courses, self._healthy.tolist(), self._steps_begun.tolist(), strict=True)
        for course, healthy, step in ends:
            course.diverged_step = None if healthy else step
        return self._courses

    def start_epoch(self, epoch: int) -> None:
        """Hand the device all that the epoch needs from the host."""
        sizes, source = self._sizes, self._pack.cell.source
        steps = range((epoch - 1) * len(sizes), epoch * len(sizes))
        self._learner.start_epoch(self._recipe.lr_factors(source, steps))
        self._due = sizes[: self._updates - steps.start]  # a budget in steps can end the epoch
        self._cursor.start(epoch)
        self._training.sums.zero_()
        if epoch == 1:
            self._replay = self._record(sizes)

    def make_updates(self) -> list[tuple[int, int]]:
        """Those of one epoch. It returns what each cost an ODE solver."""
        evaluations = []
        for size in self._due:
            self.update(size)
            if counts := self._learner.solver_evaluations():
                evaluations.append(counts)
        return evaluations

    def update(self, size: int) -> None:
        if self._replay and size == self._sizes[0]:
            self._replay()
        else:
            self._step(size)

    @property
    def graphed(self) -> bool:
        return self._replay is not None

    def carried_state(self) -> list[Tensor] | None:
        """Every tensor that an update changes, or None if the host holds some of the state."""
        if (state := self._learner.replayable_state()) is None:
            return None
        return [*state, self._cursor.window, self._training.sums, self._healthy, self._steps_begun]

    def _step(self, size: int) -> None:
        self._steps_begun += self._healthy
        score = self._learner.step(self._cursor.take(size))
        self._training.add(score)
        self._healthy &= score.loss < torch.inf  # false for NaN too
        self._healthy &= self._learner.finite()

    def _record(self, sizes: list[int]) -> Callable[[], None] | None:
        """The step on a whole batch as a graph, where the device and the engine allow one."""
        if (state := self.carried_state()) is None:
            return None
        return graphs.replayable(partial(self._step, sizes[0]), state, sizes.count(sizes[0]))

    def _epoch(self, epoch: int) -> None:
        self.start_epoch(epoch)
        evaluations = self.make_updates()
        steps, splits = len(self._due), self._feed.splits
        training = self._training.means(sum(self._due)).tolist()
        validation: list[list[Any]] = [[None, None]] * len(training)
        if len(splits.validation.y):
            validation = self._evaluate(splits.validation).tolist()
        rows = [[*one, *other] for one, other in zip(training, validation, strict=True)]
        nfe = [sum(counts) / steps for counts in zip(*evaluations, strict=True)] or [None, None]
        for course, row, healthy in zip(self._courses, rows, self._healthy.tolist(), strict=True):
            if healthy:
                course.history.append(
                    EpochRecord(
                        epoch=epoch,
                        step=(epoch - 1) * len(self._sizes) + steps,
                        train_loss=row[0],
                        train_accuracy=row[1],
                        val_loss=row[2],
                        val_accuracy=row[3],
                        nfe_forward=nfe[0],
                        nfe_backward=nfe[1],
                    )
                )

    def _test(self) -> None:
        if self._pack.trials[0].phase == "tune":  # the test split plays no part in any choice
            return
        scores = self._evaluate(self._feed.splits.test)
        for course, (loss, accuracy) in zip(self._courses, scores.tolist(), strict=True):
            course.test = loss, accuracy

    def _evaluate(self, split: Split) -> Tensor:
        totals = Totals(len(self._courses), self._pack.device)
        for batch in self._feed.evaluation(split):
            totals.add(self._learner.evaluate(batch))
        scores = totals.means(len(split.y))
        self._healthy &= scores[:, 0].isfinite()
        return scores
