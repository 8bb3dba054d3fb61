"""One number for each example, or a row of them."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.runtime import portable
from trainlab.tasks.base import TASKS, Task


@TASKS.add("regression")
class Regression(Task):
    """A number for each example, or several."""

    losses = ("mse", "mae", "huber")
    metrics = ("rmse", "mae", "r2", "loss")
    trivial = "the mean"
    numeric = True

    mean: tuple[float, ...]
    # The network learns (target − shift) / scale.
    shift: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def read(cls, y: NDArray[Any], where: str) -> NDArray[Any]:
        try:
            y = y.astype(np.float64).reshape(len(y), -1)
        except (TypeError, ValueError) as error:
            raise TrainlabError(f"{where}: regression needs numbers as y ({error})") from None
        if not (finite := np.isfinite(y).all(1)).all():
            raise TrainlabError(f"{where}: y[{finite.argmin()}] is missing or not finite")
        return y

    @classmethod
    def classes(cls, y: NDArray[Any], where: str) -> tuple[str, ...]:
        if not np.ptp(y, axis=0).any():
            raise TrainlabError(f"{where}: every example has the target {y[0, 0]:g}")
        return ()

    @classmethod
    def fitted(cls, batches: Iterable[Tensor], classes: int, standardise: bool) -> Self:
        y = torch.cat(list(batches)).numpy()
        mean, varies = portable.mean(y), y.max(0) > y.min(0)
        shift, scale = mean, np.where(varies, np.sqrt(portable.variance(y)), 1)
        if not standardise:
            shift, scale = np.zeros_like(mean), np.ones_like(mean)
        fitted = {"mean": mean, "shift": shift, "scale": scale}
        return cls.model_validate(
            {"outputs": len(mean)} | {k: v.tolist() for k, v in fitted.items()}
        )

    def units(self, device: torch.device) -> tuple[Tensor, Tensor]:
        return _on_device(self.shift, device), _on_device(self.scale, device)

    def standardised(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        """Rounded only afterwards: float32 cannot hold a small spread around a large mean."""
        shift, scale = self.units(y.device)
        return ((y - shift) / scale).to(dtype)

    def natural(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        shift, scale = self.units(output.device)
        return (output * scale + shift).to(output.dtype), y.to(output.dtype)

    def tally(self, output: Tensor, y: Tensor) -> Tensor:
        predicted, y = self.natural(output.double(), y)
        return (predicted - y).square().sum() / self.outputs

    def tracked(self, mean_tally: float) -> float:
        return math.sqrt(mean_tally)

    def trivial_output(self) -> Tensor:
        return self.standardised(torch.tensor(self.mean, dtype=torch.float64), torch.float64)

    def predictions(self, output: Tensor, classes: tuple[str, ...]) -> NDArray[Any]:
        return self.natural(output.double(), output)[0].numpy()


@cache
@torch.inference_mode(False)
def _on_device(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Once, since a copy from the host would make each step wait."""
    return torch.tensor(values, dtype=torch.float64, device=device)
