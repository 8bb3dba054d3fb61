"""A user's examples and labels, checked and split."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from trainlab.data import leaks
from trainlab.data.kinship import first_of_each, row_checksums
from trainlab.data.problems import Problems
from trainlab.errors import TrainlabError
from trainlab.tasks import Task

_CHANNELS = (1, 3, 4)


class Examples(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any]  # as its task reads it
    integers: bool = False  # whether x was given as such
    groups: NDArray[Any] | None = None  # the name of each row's

    def taken(self, rows: NDArray[np.int64]) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        by_column = self.x.ndim == 2 and self.x.flags.f_contiguous  # as a table's is
        x = self.x.T.take(rows, axis=1).T if by_column else self.x[rows]
        return self._replace(x=x, y=self.y[rows], groups=groups)


def examples(
    x: Any, y: Any, shape: tuple[int, ...] | None, task: type[Task], where: str
) -> Examples:
    """From arrays or tensors."""
    given, y = as_array(x, f"{where}: x"), as_array(y, f"{where}: y")
    x = inputs(given, shape, where)
    if y.shape[:1] != x.shape[:1]:
        raise TrainlabError(f"{where}: x has {len(x):,} rows, and y has the shape {list(y.shape)}")
    return Examples(x, task.read(y, where), given.dtype.kind in "iu" and given.dtype != np.uint8)


def refuse_leaks(x: NDArray[Any], y: NDArray[Any], keep: Sequence[str], where: str) -> None:
    """Among an array's columns, which go by their indices."""
    problems, rows = Problems(), first_of_each(row_checksums(x))
    if strange := set(keep) - set(map(str, range(x.shape[1]))):
        problems.add(f"{where}: keep takes indices of x's {x.shape[1]} columns, not {min(strange)}")
    judged = [index for index in range(x.shape[1]) if str(index) not in keep]
    suspects = [leaks.Suspect(x[:, index]) for index in judged]
    for index, leak in leaks.leaks(suspects, y, rows, alone=x.shape[1] == 1):
        remedy = "give a DataFrame, and group" if leak is leaks.REPEATS else "remove it"
        problems.add(
            f"{where}: x[:, {judged[index]}] {leak}; {remedy}, or if that is wrong, set keep = "
            f"[{judged[index]}]"
        )
    problems.refuse()


def inputs(x: Any, shape: tuple[int, ...] | None, where: str) -> NDArray[Any]:
    """Finite numbers, with their channels first."""
    x = as_array(x, f"{where}: x")
    if not (x.ndim and x.size):
        raise TrainlabError(f"{where}: x is empty")
    if x.dtype not in (np.uint8, np.float32):
        try:
            x = x.astype(
                np.float64, casting="unsafe" if x.dtype == object else "same_kind", copy=False
            )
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
