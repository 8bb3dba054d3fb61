"""A user's examples and labels, checked and split."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trainlab.data import leaks
from trainlab.data.arrays import Arrays, Contents
from trainlab.data.splits import with_test_rows
from trainlab.errors import TrainlabError
from trainlab.store.records import Columns, Legend
from trainlab.tasks import Task
from trainlab.tasks.language import tokens_in

_CHANNELS = (1, 3, 4)


class Examples(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any]  # as its task reads it
    integers: bool = False  # whether x was given as such


def examples(
    x: Any, y: Any, shape: tuple[int, ...] | None, task: type[Task], where: str
) -> Examples:
    """From arrays, tensors or pandas objects."""
    columns, given, y = (
        getattr(x, "columns", None),
        as_array(x, f"{where}: x"),
        as_array(y, f"{where}: y"),
    )
    x = inputs(given, shape, where)
    if y.shape[:1] != x.shape[:1]:
        raise TrainlabError(f"{where}: x has {len(x):,} rows, and y has the shape {list(y.shape)}")
    y = task.read(y, where)
    if (x.ndim == 2 or columns is not None) and not task.per_token:
        refuse_leaks(x.reshape(len(x), -1), y, columns, where)
    return Examples(x, y, given.dtype.kind in "iu" and given.dtype != np.uint8)


def refuse_leaks(x: NDArray[Any], y: NDArray[Any], columns: Any, where: str) -> None:
    faults = {
        "is the label in other words": leaks.copy_of_label(x, y),
        "counts the rows, which in sorted data gives the label away": leaks.counter(x),
    }
    for fault, index in faults.items():
        if index is not None:
            name = f"x[:, {index}]" if columns is None else f"the column '{columns[index]}'"
            raise TrainlabError(f"{where}: {name} {fault}; remove it")


def inputs(x: Any, shape: tuple[int, ...] | None, where: str) -> NDArray[Any]:
    """Finite numbers, with their channels first."""
    x = as_array(x, f"{where}: x")
    if not (x.ndim and x.size):
        raise TrainlabError(f"{where}: x is empty")
    if x.dtype not in (np.uint8, np.float32):
        try:
            x = x.astype(np.float64, casting="unsafe" if x.dtype == object else "same_kind")
        except (TypeError, ValueError) as error:
            raise TrainlabError(f"{where}: x must hold real numbers ({error})") from None
    if x.dtype != np.uint8 and not (finite := np.isfinite(x)).all():
        raise TrainlabError(f"{where}: x{np.argwhere(~finite)[0].tolist()} is not finite")
    if x.ndim == 4 and x.shape[3] in _CHANNELS and x.shape[1] not in _CHANNELS:
        x = x if x.shape[1:] == shape else x.transpose(0, 3, 1, 2)
    if shape:
        given, wanted = ([side for side in sides if side > 1] for sides in (x.shape[1:], shape))
        # Any other change of shape would scramble the values.
        fits = given == wanted or (
            min(len(given), len(wanted)) == 1 and math.prod(shape) == x[0].size
        )
        if not fits:
            raise TrainlabError(
                f"{where}: an example has the shape {list(x.shape[1:])}, and not {list(shape)}"
            )
        return x.reshape(-1, *shape)
    is_grey_image = (
        x.ndim == 3 and x.shape[1] > 1 and (x.dtype == np.uint8 or x.shape[1] == x.shape[2])
    )
    return x[:, None] if x.ndim == 1 or is_grey_image else x


def as_array(values: Any, what: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
        return values.numpy()
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise TrainlabError(f"{what} is not an array ({error})") from None


def contents(
    train: Examples,
    test: Examples | float,
    task: type[Task],
    where: str,
    columns: Columns | None = None,
) -> Contents:
    """`test` is the test split, or the share of `train` to cut it from."""
    names, integers = task.classes(train.y, where), train.integers
    overlap = leaks.overlap(train.x)
    if not isinstance(test, Examples):
        parts = with_test_rows(task.strata(train.y), test, overlap)
        train, test = (Examples(train.x[rows], train.y[rows]) for rows in parts)
    if train.x.shape[1:] != test.x.shape[1:] or train.y.shape[1:] != test.y.shape[1:]:
        shapes = [[list(part.x.shape[1:]), list(part.y.shape[1:])] for part in (train, test)]
        ours, theirs = (each[shapes[0][0] == shapes[1][0]] for each in shapes)
        raise TrainlabError(
            f"{where}: training examples have the shape {ours}, and test examples {theirs}"
        )
    train_y, test_y = (task.encoded(part.y, names, where) for part in (train, test))
    tokens = max(tokens_in(p.x, p.y, where) for p in (train, test)) if task.per_token else 0
    arrays, legend = (
        Arrays(train.x, train_y, test.x, test_y),
        Legend(classes=names, columns=columns),
    )
    return Contents(arrays, legend, task, integers=integers, tokens=tokens, overlap=overlap)
