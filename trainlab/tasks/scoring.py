"""From a network's outputs to its loss and its scores."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.store.records import Scores
from trainlab.tasks.base import Task
from trainlab.tasks.losses import Loss, UserComparison
from trainlab.tasks.metrics import MetricLevel

_OUTPUTS_AT_A_TIME = 2**24


class Score(NamedTuple):
    """Sums over a batch's predictions, with one entry for each trial."""

    loss: Tensor
    tally: Tensor
    predictions: Tensor | int  # how many
    outputs: Tensor | None = None  # in evaluation: (trial, row, output)


@dataclass(frozen=True)
class Objective:
    task: Task
    loss: Loss
    metric: MetricLevel
    temperature: float = 1

    @property
    def needs_outputs(self) -> bool:
        """Whether its metric takes more than the sums of a `Score`."""
        return self.metric.about.name not in ("loss", self.task.metrics[0])

    def tempered(self, output: Tensor) -> Tensor:
        return output if self.temperature == 1 else output / self.temperature

    def mean(self, output: Tensor, y: Tensor) -> Tensor:
        return self.loss.mean(*self.task.rows(self.tempered(output), y), self.task)

    def of_step(self, loss: Tensor, output: Tensor, y: Tensor) -> Score:
        output, y = self.task.rows(output, y)
        count = self.task.count(y)
        return Score(loss.double().mul(count)[None], self.task.tally(output, y)[None], count)

    def evaluated(self, output: Tensor, y: Tensor) -> Score:
        """An output that is not finite makes the loss NaN."""
        output, y = self.task.rows(output, y)
        tempered = self.tempered(output)
        loss = self.loss.total(tempered, y, self.task).where(output.isfinite().all(), torch.nan)
        return Score(
            loss[None], self.task.tally(output, y)[None], self.task.count(y), tempered[None]
        )


class Totals:
    """Sums over predictions, since an average over batches would favour a short one."""

    def __init__(self, task: Task, trials: int, device: torch.device) -> None:
        self.sums = torch.zeros(3, trials, dtype=torch.float64, device=device)
        self._task, (self._loss, self._tally, self._count) = task, self.sums

    def add(self, score: Score) -> None:
        self._loss += score.loss
        self._tally += score.tally
        self._count += score.predictions

    def scores(self) -> list[Scores]:
        """Each trial's loss and tracked metric, by their names."""
        name, means = self._task.metrics[0], (self.sums[:2] / self._count).T.tolist()
        return [{"loss": loss, name: self._task.tracked(tally)} for loss, tally in means]


def split_scores(
    objective: Objective,
    batches: Iterable[tuple[Score, Tensor]],
    *,
    log_softmax: Callable[[Tensor], Tensor] = lambda logits: logits.log_softmax(1),
) -> list[Scores]:
    """Each trial's, from each batch's score and targets. If its loss is not finite it has none.

    `log_softmax` takes and gives float64 (row, class). PyTorch's depends on the processor.
    """
    task, metric = objective.task, objective.metric
    totals: Totals | None = None
    kept: list[list[Tensor]] = []
    targets: list[Tensor] = []
    for score, y in batches:
        totals = totals or Totals(task, len(score.loss), score.loss.device)
        totals.add(score)
        if objective.needs_outputs and score.outputs is not None:
            rows = y.flatten() if task.per_token else y
            natural = [task.natural(output.double(), rows) for output in score.outputs]
            if metric.of_log_probabilities:
                natural = [(log_softmax(logits), target) for logits, target in natural]
            kept.append([metric.kept(*each).cpu() for each in natural])
            targets.append(natural[0][1].cpu())
    assert totals
    found = [scores if math.isfinite(scores["loss"]) else {} for scores in totals.scores()]
    for scores, parts in zip(found, zip(*kept, strict=True), strict=False):
        if scores:
            scores[metric.about.name] = metric.value(torch.cat(parts), torch.cat(targets), task)
    return [{name: v for name, v in scores.items() if math.isfinite(v)} for scores in found]


def trivial_scores(objective: Objective, targets: Callable[[], Iterable[Tensor]]) -> Scores:
    """Those of the best output that needs no look at the inputs."""
    task = objective.task
    output = (task.trivial_output() * objective.temperature).float()

    def scored(noise: float) -> Iterator[tuple[Score, Tensor]]:
        for batch in targets():
            for y in batch.split(max(1, _OUTPUTS_AT_A_TIME // (batch[0].numel() * len(output)))):
                outputs = output.expand(*y.shape[: 1 + task.per_token], -1)
                outputs = outputs + (noise * torch.randn(outputs.shape) if noise else 0)
                yield objective.evaluated(outputs, y), y

    (scores,) = split_scores(objective, scored(noise=0))
    if objective.metric.about.name not in scores:  # a correlation has no value for a constant
        scores = split_scores(objective, scored(noise=1e-3))[0] | scores
    return scores


def check_pairing(objective: Objective, y: Tensor) -> None:
    """Shapes that broadcast compare each output with every target, and raise nothing."""
    for level in (objective.loss, objective.metric):
        if isinstance(level, UserComparison) and (y != y[0]).any():
            right, wrong = (
                float(torch.as_tensor(level.compared(each, y)).mean())
                for each in (y.clone(), y.roll(1, 0))
            )
            if math.isclose(right, wrong, rel_tol=1e-12) and abs(right) > 1e-9 * y.abs().max():
                raise TrainlabError(
                    f"{level.target} gives the same for the right outputs as for those of other "
                    f"rows. Its output and target both have the shape {list(y.shape)}: do not "
                    "squeeze just one"
                )


def of_split(split: str, scores: Scores) -> Scores:
    return {f"{split}_{name}": value for name, value in scores.items()}
