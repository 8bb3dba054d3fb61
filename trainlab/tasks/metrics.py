"""What trials are ranked, reported and gated by. Each is of a whole split, never a batch."""

import math
import re
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from trainlab.components.catalog import Catalog, Level
from trainlab.errors import TrainlabError
from trainlab.runtime import portable
from trainlab.store.records import LOSS, Metric, share_metric
from trainlab.study.values import Positive
from trainlab.tasks.losses import UserComparison

# The gate's other parts, and the ends of other columns.
_TAKEN = ("cases", "speed", "memory", "divergence", "determinism", "bits", "trivial", "lr", "rank")


class MetricLevel(Level):
    of_log_probabilities: ClassVar[bool] = False  # whether `kept` gets those in place of logits

    @cached_property
    def about(self) -> Metric:
        return Metric(name=self.name)

    def kept(self, output: Tensor, y: Tensor) -> Tensor:
        """What `value` needs of a batch's outputs, with a row for each."""
        return output

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        """The loss and a task's tracked metric are summed as the batches pass, and need none."""
        raise NotImplementedError


class OfClasses(MetricLevel):
    @cached_property
    def about(self) -> Metric:
        return share_metric(self.name)

    def kept(self, output: Tensor, y: Tensor) -> Tensor:
        return output.argmax(1)


METRICS = Catalog[MetricLevel]("metric")


@METRICS.add_user_level
class UserMetric(UserComparison, MetricLevel):
    better: Literal["higher", "lower"] | None = None
    margin: Positive = Metric.model_fields["margin"].default  # the gate's, in percent

    @model_validator(mode="after")
    def _needs_a_direction(self) -> Self:
        if not self.better:
            raise TrainlabError(
                f'say which way {self.target} is better: metric = {{ name = "{self.target}", '
                'better = "higher" }, or "lower"'
            )
        return self

    @cached_property
    def about(self) -> Metric:
        name = re.split(r"[:.]", self.target)[-1].strip("<>")
        name = f"own_{name}" if name in METRICS or name in _TAKEN else name
        return Metric(name=name, higher_is_better=self.better == "higher", margin=self.margin)

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        return float(self.compared(kept, y))


@METRICS.add("loss")
class TheLoss(MetricLevel):
    """The study's loss, without penalties."""

    @cached_property
    def about(self) -> Metric:
        return LOSS


@METRICS.add("accuracy")
class Accuracy(OfClasses):
    """The share of predictions that are right."""


@METRICS.add("balanced_accuracy")
class BalancedAccuracy(OfClasses):
    """The share of each class that is found, averaged over the classes."""

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        found = _over_classes(_counts(y[kept == y], task) / _counts(y, task))
        return found if (y != y[0]).any() else math.nan  # on one class, a blind model is perfect


@METRICS.add("f1")
class F1(OfClasses):
    """Precision and recall's harmonic mean: of the rarer of two classes, or averaged over more."""

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        each = 2 * _counts(y[kept == y], task) / (_counts(y, task) + _counts(kept, task))
        if task.outputs > 2:
            return _over_classes(each)
        return each[int(task.counts[1] <= task.counts[0])].item()


def _counts(classes: Tensor, task: Any) -> Tensor:
    return classes.bincount(minlength=task.outputs).double()


def _over_classes(each: Tensor) -> float:
    """The mean of those that have a value."""
    return portable.mean(each[~each.isnan()]).item()


@METRICS.add("auc")
class AUC(OfClasses):
    """The area under the ROC curve, of each class against the rest, averaged."""

    of_log_probabilities = True

    def kept(self, output: Tensor, y: Tensor) -> Tensor:
        return output

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        areas = [_area(kept[:, each], y == each) for each in y.unique().tolist()]
        return math.fsum(areas) / len(areas)


def _area(scores: Tensor, positive: Tensor) -> float:
    """The chance that a positive scores over a negative, with a tie as a half."""
    ours, others = scores[positive], scores[~positive].sort().values
    below = sum(torch.searchsorted(others, ours, right=side).sum().item() for side in (False, True))
    return below / (2 * len(ours) * len(others)) if len(others) else math.nan


@METRICS.add("perplexity")
class Perplexity(MetricLevel):
    """e to the plain cross-entropy."""

    of_log_probabilities = True

    def kept(self, output: Tensor, y: Tensor) -> Tensor:
        return -output.gather(1, y[:, None])

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        return portable.exp(portable.mean(kept).item())


@METRICS.add("rmse")
class RMSE(MetricLevel):
    """The root of the mean squared error, in the target's units."""


@METRICS.add("mae")
class MAE(MetricLevel):
    """The mean absolute error, in the target's units."""

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        return portable.mean((kept - y).abs().flatten()).item()


@METRICS.add("r2")
class R2(MetricLevel):
    """The share of the target's variance that is explained."""

    @cached_property
    def about(self) -> Metric:
        return Metric(name=self.name, higher_is_better=True, relative=False, margin=1)

    def value(self, kept: Tensor, y: Tensor, task: Any) -> float:
        unexplained = portable.mean((kept - y).square()) / portable.variance(y)
        return portable.mean(1 - unexplained).item()
