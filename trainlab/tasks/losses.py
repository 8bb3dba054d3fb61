"""What training makes small. Each takes the `rows` of its task."""

from functools import cache, cached_property
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from trainlab.components.catalog import Catalog, Level, UserLevel
from trainlab.study.values import Positive, Share


class Loss(Level):
    def mean(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        """Over a batch, for its gradient."""
        raise NotImplementedError

    def total(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        """In float64, for evaluation, which must not depend on how the rows are batched."""
        return self.mean(output, y, task).double() * task.count(y)


class UserComparison(UserLevel):
    """The user's function of outputs and targets."""

    @cached_property
    def _target_first(self) -> bool:
        return next(iter(self.takes()), None) in ("y_true", "target", "targets")

    def compared(self, output: Tensor, y: Tensor) -> Any:
        if isinstance(self.attribute(), type):  # such as torch.nn:L1Loss, it takes the options
            return self()(output, y)
        return self(y, output) if self._target_first else self(output, y)


LOSSES = Catalog[Loss]("loss")


@LOSSES.add_user_level
class UserLoss(UserComparison, Loss):
    def mean(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        mean: Tensor = self.compared(*task.natural(output, y)).mean()
        return mean


@LOSSES.add("cross_entropy")
class CrossEntropy(Loss):
    """The negative log-probability of the right class, in nats."""

    label_smoothing: Share = 0
    weight: Literal["balanced"] | None = None  # each class by the inverse of its frequency

    def mean(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        return self._reduced("mean", output, y, task)

    def total(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        return self._reduced("none", output, y, task).double().sum()

    def _reduced(self, how: str, output: Tensor, y: Tensor, task: Any) -> Tensor:
        like = output.shape[1], output.dtype, output.device
        weight = _balancing(task.counts, *like) if self.weight else None
        return functional.cross_entropy(
            output, y, weight, reduction=how, label_smoothing=self.label_smoothing
        )


@cache
def _balancing(
    counts: tuple[int, ...], classes: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Over the training rows they average 1."""
    met = sum(map(bool, counts))
    padded = torch.tensor([*counts, *[0] * (classes - len(counts))], dtype=torch.float64)
    return (sum(counts) / met / padded.clamp_min(1)).to(device, dtype)


class OfErrors(Loss):
    """Of the output less the standardised target, twice over: PyTorch's own, and for a stack."""

    def pytorchs(self, output: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def each(self, errors: Tensor) -> Tensor:
        raise NotImplementedError

    def slopes(self, errors: Tensor) -> Tensor:
        raise NotImplementedError

    def mean(self, output: Tensor, y: Tensor, task: Any) -> Tensor:
        return self.pytorchs(output, task.standardised(y, output.dtype))


@LOSSES.add("mse")
class SquaredError(OfErrors):
    """The mean squared error."""

    def pytorchs(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(output, target)

    def each(self, errors: Tensor) -> Tensor:
        return errors * errors

    def slopes(self, errors: Tensor) -> Tensor:
        return errors * 2


@LOSSES.add("mae")
class AbsoluteError(OfErrors):
    """The mean absolute error."""

    def pytorchs(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.l1_loss(output, target)

    def each(self, errors: Tensor) -> Tensor:
        return errors.abs()

    def slopes(self, errors: Tensor) -> Tensor:
        return errors.sign()


@LOSSES.add("huber")
class Huber(OfErrors):
    """Half the squared error up to delta, and a straight line beyond."""

    delta: Positive = 1.0

    def pytorchs(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(output, target, delta=self.delta)

    def each(self, errors: Tensor) -> Tensor:
        inner = self.slopes(errors)
        return inner * (errors - inner / 2)

    def slopes(self, errors: Tensor) -> Tensor:
        return errors.clamp(-self.delta, self.delta)
