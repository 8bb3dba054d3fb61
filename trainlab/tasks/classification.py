"""One class for each example."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.tasks.base import TASKS, Task
from trainlab.tasks.labels import INTEGER, label_names, respelt
from trainlab.tasks.logits import OfLogits

_UNBALANCED = 4  # times as many of the commonest class as of the rarest
_FEW_VALUES = 20
_NUMBER = r"[^A-Za-z]*\d[^A-Za-z]*([eE][-+]?\d+)?"  # also with a unit's sign or grouped thousands


@TASKS.add("classification")
class Classification(OfLogits):
    """A class for each example, from logits."""

    metrics: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "balanced_accuracy",
        "auc",
        "f1",
        "loss",
        "perplexity",
    )
    trivial: ClassVar[str] = "the commonest class"

    @classmethod
    def read(cls, y: NDArray[Any], where: str) -> NDArray[Any]:
        y = y.argmax(1) if _is_one_hot(y) else y
        if y.size != len(y):
            raise TrainlabError(f"{where}: y has the shape {list(y.shape)}; a row needs one class")
        y = y.ravel()
        names = label_names(np.where(pd.isna(y), "", y.astype(str)))
        if (names == "").any():
            raise TrainlabError(f"{where}: y[{(names == '').argmax()}] is missing")
        if odd := respelt(names):
            raise TrainlabError(f"{where}: y[{odd[0]}]: {odd[1]}")
        return names

    @classmethod
    def classes(cls, y: NDArray[Any], where: str) -> tuple[str, ...]:
        names = [str(name) for name in sorted(pd.unique(y))]
        if len(names) < 2:
            raise TrainlabError(f"{where}: every example has the label '{names[0]}'")
        if len(names) > len(y) / 2:
            raise TrainlabError(
                f"{where}: {len(y):,} examples have {len(names):,} different labels, and a "
                "classifier needs two examples a class on average. For a number, set task = "
                '"regression"'
            )
        return tuple(sorted(names, key=int) if _are_integers(names) else names)

    @classmethod
    def encoded(cls, y: NDArray[Any], classes: tuple[str, ...], where: str) -> NDArray[Any]:
        numbers = pd.Index(classes).get_indexer(y)
        if (numbers < 0).any():
            unseen = min(y[numbers < 0])
            raise TrainlabError(f"{where}: the test label '{unseen}' is in no training example")
        return np.asarray(numbers)

    @classmethod
    def strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        return y

    @classmethod
    def default_metric(cls, y: NDArray[Any] | None) -> str:
        counts = np.bincount([0] if y is None else y)
        return "balanced_accuracy" if counts.max() >= _UNBALANCED * counts.min() else "accuracy"

    def predictions(self, output: Tensor, classes: tuple[str, ...]) -> NDArray[Any]:
        names = np.array(classes)
        if pd.Series(names).str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            names = names.astype(np.int64)
        return names[output.argmax(1).numpy()]


def evident_task(y: NDArray[Any], where: str, named: bool = False) -> type[Task]:
    """For targets that came without a task. Classes are the only ones that can be certain, as
    they are where the data have `named` them."""
    if _is_one_hot(y) or (named and y.size == len(y)):
        return Classification
    if y.size > len(y):
        raise TrainlabError(
            f"{where}: y has the shape {list(y.shape)}. For several numbers a row, set task = "
            '"regression"; for a token at each place, task = "language"'
        )
    names = pd.Series(label_names(pd.unique(y.ravel()).astype(str))).drop_duplicates()
    names = names[names != ""]
    if len(names) > _FEW_VALUES and names.str.fullmatch(_NUMBER).all():
        raise TrainlabError(
            f"{where}: the target is a number with {len(names):,} different values. Set task = "
            '"regression" to predict it, or task = "classification" if each value is a class'
        )
    return Classification


def _is_one_hot(y: NDArray[Any]) -> bool:
    is_table = y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf"
    return bool(is_table and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def _are_integers(names: Iterable[str]) -> bool:
    return bool(pd.Series(names).str.fullmatch(INTEGER).all())
