"""The built-in data sets whose targets are numbers."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainlab.data.arrays import Arrays, Contents
from trainlab.data.datasets import DATASETS, Dataset, Mnist
from trainlab.store.records import Legend
from trainlab.study.values import Count
from trainlab.tasks import Task
from trainlab.tasks.regression import Regression


class BuiltInRegression(Dataset):
    only_task = Regression

    def read(self, root: Path) -> Arrays:
        raise NotImplementedError

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        return Contents(self.read(root), Legend(classes=()), Regression, public=True)


@DATASETS.add("friedman")
class Friedman(BuiltInRegression):
    """Friedman's first function of 5 of 10 uniform inputs, with noise of 1. Generated."""

    default_scaling = "standard"
    examples: Annotated[Count, Field(ge=100, le=1_000_000)] = 20_000

    def read(self, root: Path) -> Arrays:
        draws, cut = np.random.default_rng(0), self.examples
        x = draws.random((cut + cut // 5, 10))
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
        y += 10 * x[:, 3] + 5 * x[:, 4] + draws.normal(size=len(x))
        # Rounding hides the last bits in which machines' sines differ.
        x, y = x.astype(np.float32), y.round(3)[:, None]
        return Arrays(x[:cut], y[:cut], x[cut:], y[cut:])


@DATASETS.add("mnist_pixels")
class MnistPixels(BuiltInRegression):
    """MNIST's digits as their own targets, from 0 to 1, for an autoencoder."""

    default_scaling = "none"
    halved: bool = False  # 14 × 14, and a fifth of the digits

    def read(self, root: Path) -> Arrays:
        digits = Mnist().read(root)
        train, test = self._pixels(digits.train_x), self._pixels(digits.test_x)
        return Arrays(train.astype(np.float32), train, test.astype(np.float32), test)

    def _pixels(self, images: NDArray[Any]) -> NDArray[Any]:
        if self.halved:
            images = images[: len(images) // 5].reshape(-1, 14, 2, 14, 2).mean((2, 4))
        return images.reshape(len(images), -1) / 255
