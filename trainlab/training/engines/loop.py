"""The training loop: epochs, evaluation, and noticing divergence."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from trainlab.records import EpochRecord
from trainlab.training.data.feed import Batch, Feed
from trainlab.training.engines.base import Learner, Pack, Score
from trainlab.training.models.odenet import SolverError, solver_failures
from trainlab.training.seeding import seeded


@dataclass
class Course:
    """How one trial's training went."""

    history: list[EpochRecord] = field(default_factory=list)
    test: tuple[float, float] | None = None  # loss and accuracy
    diverged_step: int | None = None
    message: str | None = None


class Average:
    """Loss and accuracy over examples, not over batches, which differ in size."""

    def __init__(self, trials: int, device: torch.device) -> None:
        self._sums = torch.zeros(trials, 2, dtype=torch.float64, device=device)
        self._examples = 0

    def add(self, score: Score, batch: Batch) -> None:
        self._sums += torch.stack([score.loss, score.correct.double()], dim=1)
        self._examples += len(batch.y)

    def result(self) -> Tensor:
        return self._sums / self._examples


class Loop:
    def __init__(self, pack: Pack, learner: Learner, feed: Feed) -> None:
        self._pack, self._learner, self._feed = pack, learner, feed
        self._recipe = pack.cell.recipe
        self._courses = [Course() for _ in pack.trials]
        self._step = 0
        # Zero until a trial diverges. It stays on the device, and is read once an epoch.
        self._diverged_at = torch.zeros(len(pack.trials), dtype=torch.int64, device=pack.device)

    def run(self) -> list[Course]:
        try:
            with seeded(self._pack.seed, "dropout", device=self._pack.device), solver_failures():
                for epoch in range(1, self._recipe.epochs + 1):
                    self._epoch(epoch)
                    if self._diverged_at.all():
                        break
                else:
                    self._test()
        except SolverError as error:
            self._require(torch.zeros_like(self._diverged_at, dtype=torch.bool))
            for course in self._courses:
                course.message = str(error)
        for course, step in zip(self._courses, self._diverged_at.tolist(), strict=True):
            course.diverged_step = step or None
        return self._courses

    def _epoch(self, epoch: int) -> None:
        steps = self._recipe.steps_per_epoch(self._pack.cell.source)
        training = Average(len(self._courses), self._pack.device)
        evaluations = []
        for batch in self._feed.training(self._pack.seed, epoch):
            lr_factor = self._recipe.schedule.factor(self._step / steps, self._recipe.epochs)
            self._step += 1
            score = self._learner.step(batch, lr_factor)
            self._require(score.loss.isfinite() & self._learner.finite())
            training.add(score, batch)
            if counts := self._learner.solver_evaluations():
                evaluations.append(counts)

        validation = self._evaluate(self._feed.evaluation(self._feed.splits.validation))
        rows = torch.cat([training.result(), validation], dim=1).tolist()
        nfe = [sum(counts) / steps for counts in zip(*evaluations, strict=True)] or [None, None]
        diverged = self._diverged_at.tolist()
        for course, row, has_diverged in zip(self._courses, rows, diverged, strict=True):
            if not has_diverged:
                course.history.append(
                    EpochRecord(
                        epoch=epoch,
                        step=self._step,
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
        scores = self._evaluate(self._feed.evaluation(self._feed.splits.test))
        for course, (loss, accuracy) in zip(self._courses, scores.tolist(), strict=True):
            course.test = loss, accuracy

    def _evaluate(self, batches: Iterable[Batch]) -> Tensor:
        average = Average(len(self._courses), self._pack.device)
        for batch in batches:
            average.add(self._learner.evaluate(batch), batch)
        scores = average.result()
        self._require(scores[:, 0].isfinite())
        return scores

    def _require(self, healthy: Tensor) -> None:
        self._diverged_at.masked_fill_(~healthy & (self._diverged_at == 0), self._step)
