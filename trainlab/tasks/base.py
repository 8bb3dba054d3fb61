"""A task owns its targets' encoding, its losses and metrics, and the trivial answer."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainlab.components.catalog import Catalog, Level


class Task(Level):
    """The class reads targets. An instance has been fitted to those of the training rows."""

    losses: ClassVar[tuple[str, ...]]  # the first is the default
    metrics: ClassVar[tuple[str, ...]]  # the first is tracked in training, through `tally`
    trivial: ClassVar[str]  # in words
    model: ClassVar[str] = "mlp"
    numeric: ClassVar[bool] = False  # whether a file's targets are numbers, and not names
    per_token: ClassVar[bool] = False

    outputs: int  # of the network, for one prediction

    @classmethod
    def read(cls, y: NDArray[Any], where: str) -> NDArray[Any]:
        """A user's targets, checked and in one form."""
        raise NotImplementedError

    @classmethod
    def classes(cls, y: NDArray[Any], where: str) -> tuple[str, ...]:
        """The names of its outputs, if they are classes."""
        return ()

    @classmethod
    def encoded(cls, y: NDArray[Any], classes: tuple[str, ...], where: str) -> NDArray[Any]:
        """From what `read` gives to what a batch holds."""
        return y

    @classmethod
    def strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        """The groups of rows that each split keeps in proportion."""
        return np.zeros(len(y))

    @classmethod
    def default_metric(cls, y: NDArray[Any] | None) -> str:
        return cls.metrics[0]

    @classmethod
    def fitted(cls, batches: Iterable[Tensor], classes: int, standardise: bool) -> Self:
        raise NotImplementedError

    def rows(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """A batch with a row for each prediction."""
        return output, y

    def natural(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """`rows` as a metric or the user's loss gets them: those that count, in their own units."""
        return output, y

    def count(self, y: Tensor) -> Tensor | int:
        """Of the `rows` that count."""
        return y.shape[0]

    def tally(self, output: Tensor, y: Tensor) -> Tensor:
        """The sum over `rows` that the tracked metric is made from."""
        raise NotImplementedError

    def tracked(self, mean_tally: float) -> float:
        return mean_tally

    def trivial_output(self) -> Tensor:
        """The best one that needs no look at the inputs."""
        raise NotImplementedError

    def predictions(self, output: Tensor, classes: tuple[str, ...]) -> NDArray[Any]:
        """What `predict` writes: one value for each example, or a row of them."""
        raise NotImplementedError

    @property
    def stored(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}


TASKS = Catalog[Task]("task")


def stored_task(stored: Mapping[str, Any]) -> Task:
    return TASKS[stored["name"]](**{key: value for key, value in stored.items() if key != "name"})
