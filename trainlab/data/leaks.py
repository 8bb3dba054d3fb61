"""Columns that would give the label away, and rows that would give each other away."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_INDEX = re.compile(r"|(Unnamed: ?\d+|\.{3}\d+)(\.\d+)?|level_0")  # as pandas and R name one
_IDENTIFIER = re.compile(r"(?i:index|(.*[\W_])?id)|.*[a-z]I[dD]")
_NEARLY_ALL = 0.9  # a few rows may have been copied
_ROWS_FOR_OVERLAP = 64
_VARIED = 0.3  # of neighbouring rows; padding and blank margins match by chance
_FEWEST_TO_TELL = 20  # among fewer rows, distinct whole numbers are no sign


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def names_the_rows(name: str, column: pd.Series) -> bool:
    """In a file sorted by class, a row's number or name tells its label."""
    is_named_so = is_index(name) or _IDENTIFIER.fullmatch(name)
    return bool(is_named_so and column.nunique() >= _NEARLY_ALL * len(column))


def counter(x: NDArray[Any]) -> int | None:
    """The first column of nearly distinct whole numbers that are in order, or fill their range."""
    for index in np.flatnonzero((x == x.round()).all(axis=0)) if len(x) > 2 else ():
        column = x[:, index].astype(float)
        steps, span = np.diff(column), np.ptp(column) + 1
        if len(x) < _FEWEST_TO_TELL:
            counts = (steps == 1).all()
        else:
            could_count = span >= _NEARLY_ALL * len(x) and (
                span <= 2 * len(x) or (steps >= 0).all() or (steps <= 0).all()
            )
            counts = could_count and len(np.unique(column)) >= _NEARLY_ALL * len(x)
        if counts:
            return int(index)
    return None


def copy_of_label(x: NDArray[Any], y: NDArray[Any]) -> int | None:
    """A column that is fixed within each class, if such columns tell all the classes apart. Or for
    numbers, one that equals a target."""
    if y.dtype.kind == "f":
        equal = (np.isclose(x, target[:, None], atol=0).all(axis=0) for target in y.T)
        return next((int(columns.argmax()) for columns in equal if columns.any()), None)
    classes = pd.DataFrame(x).groupby(y)
    if not 1 < classes.ngroups <= len(y) / 2:
        return None
    low, high = classes.min(), classes.max()  # these pass over blanks
    fixed = low.loc[:, (low == high).all() & (low.nunique() > 1)]
    if fixed.empty or fixed.duplicated().any():
        return None
    return int(fixed.nunique().idxmax())


def overlap(x: NDArray[Any]) -> int:
    """If the rows are a window that slides over a series: how many later ones each shares with."""
    x = x[:_ROWS_FOR_OVERLAP]
    if len(x) < _FEWEST_TO_TELL or x.ndim > 3:
        return 0

    def share_alike(one: NDArray[Any], other: NDArray[Any]) -> float:
        return float((one == other).reshape(len(one), -1).all(1).mean())

    along = [np.moveaxis(x, axis, 1) for axis in range(1, x.ndim)]
    for windows in (*along, *(each[:, ::-1] for each in along)):
        earlier, later, length = windows[:-1], windows[1:], windows.shape[1]
        if share_alike(earlier[:, 0], later[:, 0]) > 1 - _VARIED:
            continue
        starts = (earlier == later[:, :1]).reshape(len(later), length, -1).all(2).mean(0)
        for shift in np.flatnonzero(starts >= _NEARLY_ALL):
            if share_alike(earlier[:, shift:], later[:, :-shift]) >= _NEARLY_ALL:
                return int(length // shift)
    return 0
