"""Columns that give the label away. Each is judged by its values, never by its name."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FEW_VALUES = 20  # among fewer, distinct values are no sign

COPY = "is the label in other words"
ORDER = "gives the label away, as an identifier or a time does in a file that is sorted by it"
REPEATS = "has values whose rows share their label, as do several rows of one patient"

_SAMPLED, _COLUMNS_AT_AN_END = 20_000, 150
_NEARLY_ALL = 0.9
_TYPOS, _TYPOS_IN_A_CLASS = 0.02, 0.1
_TELLING = 0.8  # of the way from chance to a perfect guess
_ENOUGH_COINCIDENCES = 8  # none where so many are expected has a chance of 1 in 3,000
_ENOUGH_DISAGREEMENTS = 10
_LONG_RUN = 5
_OFTEN = 0.15  # of rows, that repeat an earlier one's value


class Suspect(NamedTuple):
    values: NDArray[Any]  # a gap is NaN
    are_categories: bool = False


def numbers_the_rows(column: NDArray[Any]) -> bool:
    """Whole numbers that are more distinct than any measurement over their range could be."""
    values = _evenly(column).astype(float)
    if len(values) < 3 or not _are_whole(values := values[~np.isnan(values)]):
        return False
    if len(values) < FEW_VALUES:
        return len(values) == len(column) and bool((np.diff(values) == 1).all())
    distinct = len(np.unique(values))
    expected = len(values) * (len(values) - 1) / (2 * (np.ptp(values) + 1))
    repeats = len(values) - distinct
    return expected >= _ENOUGH_COINCIDENCES and repeats <= (1 - _NEARLY_ALL) * min(
        expected, distinct
    )


def leaks(
    columns: Sequence[Suspect], y: NDArray[Any], rows: NDArray[np.int64], alone: bool
) -> Iterator[tuple[int, str]]:
    """Each leaking column's index, and how. `rows` has one of each that are known to be kin."""
    if not columns:
        return
    numeric = y.dtype.kind == "f"
    labels = pd.factorize(y[:, 0] if numeric else y, sort=True)[0]
    copies = _equal_to_a_target(columns, y) if numeric else _fixed_in_each_class(columns, labels)
    yield from ((index, COPY) for index in copies)
    taken = rows if len(rows) < len(labels) else slice(None)
    labels = labels[taken]
    for index, whole in enumerate(columns):
        if min(index, len(columns) - 1 - index) >= _COLUMNS_AT_AN_END:  # where identifiers stand
            continue
        column = whole._replace(values=whole.values[taken])
        if index in copies or len(pd.unique(_evenly(column.values))) <= FEW_VALUES:
            continue
        if _marks_repeats(column, labels):
            yield index, REPEATS
        elif not (column.are_categories or alone) and _follows_the_order(
            column.values, labels, numeric
        ):
            yield index, ORDER


def _equal_to_a_target(columns: Sequence[Suspect], y: NDArray[Any]) -> list[int]:
    def is_copy(values: NDArray[Any], target: NDArray[Any]) -> bool:
        # A target that is mostly one value equals any column that mostly is.
        telling = (target != np.median(target)) & ~np.isnan(values)
        values, target = values[telling], target[telling]
        if not (values.any() and target.any()):
            return False
        # It may be in cents or thousands, or be rounded.
        unit = 10 ** np.round(np.log10(np.abs(target).mean() / np.abs(values).mean()))
        step = max(unit * _are_whole(values), 1.0 * _are_whole(target))
        rounding = step / 2 if target.std() > FEW_VALUES * step else 0
        typos = (~np.isclose(unit * values, target, atol=rounding)).sum()
        return bool(typos <= max(1, _TYPOS * len(values)) < len(values) / 4)

    return [
        index
        for index, column in enumerate(columns)
        if any(is_copy(_evenly(column.values), target) for target in _evenly(y).T)
    ]


def _fixed_in_each_class(columns: Sequence[Suspect], labels: NDArray[Any]) -> list[int]:
    """But for a few typos, and if such columns tell all the classes apart."""
    count = labels.max() + 1
    if not 1 < count <= len(labels) / 2:
        return []
    rank = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    rows = np.flatnonzero(rank < max(FEW_VALUES, _SAMPLED // 10 // count))
    values, sizes, labels = (
        np.stack([c.values[rows] for c in columns], 1),
        np.bincount(labels),
        labels[rows],
    )
    # Whether a column is filled in may tell as much as what it holds.
    sample = pd.DataFrame(np.hstack([values, np.isnan(values)]), dtype=float)
    usual, seen = sample.groupby(labels).median(), sample.groupby(labels).count()
    typos = (sample.notna() & (sample != usual.to_numpy()[labels])).groupby(labels).sum()
    in_all = (typos / seen).mul(sizes, axis=0).sum()
    few = (typos <= _TYPOS_IN_A_CLASS * seen).all() & (in_all <= max(1.5, _TYPOS * sizes.sum()))
    fixed = usual.loc[:, few & usual.notna().all() & (usual.max() > usual.min())]
    if fixed.empty or fixed.duplicated().any():
        return []
    found = list(fixed.columns[fixed.nunique() == count]) or list(fixed.columns)
    return sorted({index % len(columns) for index in found})


def _marks_repeats(column: Suspect, labels: NDArray[Any]) -> bool:
    """Rows of one value agree. In a measurement, so would those of neighbouring values."""
    # The lowest values, since a sample of rows would part the repeats.
    limit = np.nanquantile(_evenly(column.values), min(1, _SAMPLED / len(labels)))
    rows = np.flatnonzero(column.values <= limit)[: 10 * _SAMPLED]
    values, labels = _by_value(column.values[rows], labels[rows])
    same = values[1:] == values[:-1]
    if same.mean() < _OFTEN or (~same).sum() < FEW_VALUES:
        return False
    is_smooth = not column.are_categories and _agreement(labels, ~same) > _TELLING / 2
    return _agreement(labels, same) >= _NEARLY_ALL and not is_smooth


def _follows_the_order(column: NDArray[Any], labels: NDArray[Any], numeric: bool) -> bool:
    """It is like a counter, and a row's neighbour in it has the same label."""
    values, labels = _evenly(column).astype(float), _evenly(labels)
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    steps, whole = np.diff(values), _are_whole(values)
    in_order = max((steps >= 0).mean(), (steps <= 0).mean()) >= 1 - _TYPOS
    counts = np.unique(values, return_counts=True)[1]
    # Each once, or each as often as the next, which chance would not bring about.
    even = not numeric and whole and counts.var() < counts.mean() / 4 and counts.min() > 1
    distinct = even or len(counts) >= _NEARLY_ALL * len(values)
    # A target may well be a smooth function of a measurement that the file is sorted by.
    if not (
        all([whole, in_order, distinct]) if numeric else np.sum([whole, in_order, distinct]) >= 2
    ):
        return False
    values, labels = _by_value(values, labels)
    if numeric:
        return bool(np.ptp(labels[1:-1]) and np.corrcoef(labels[1:], labels[:-1])[0, 1] >= _TELLING)
    changes = values[1:] != values[:-1]
    # Where a measurement passes from one class to the next, they alternate for a while.
    ends = np.flatnonzero(np.diff(labels[1:][changes], prepend=-1, append=-1))
    return _agreement(labels, changes) >= _TELLING and bool(np.median(np.diff(ends)) >= _LONG_RUN)


def _agreement(labels: NDArray[Any], pairs: NDArray[np.bool_]) -> float:
    """Of these pairs of neighbours: 0 by chance or with too few to tell, and 1 if all agree."""
    one, other = labels[1:][pairs], labels[:-1][pairs]
    shares = np.unique(np.concatenate([one, other]), return_counts=True)[1] / (2 * len(one))
    expected = len(one) * (1 - np.square(shares).sum())
    return float(1 - (one != other).sum() / expected) if expected >= _ENOUGH_DISAGREEMENTS else 0


def _by_value(values: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Ties are mixed, or in a file sorted by class they would all agree."""
    mixed = np.random.default_rng(0).permutation(len(values))
    order = mixed[np.argsort(values[mixed], kind="stable")]
    return values[order], labels[order]


def _evenly(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: max(1, len(values) // _SAMPLED)]


def _are_whole(values: NDArray[Any]) -> bool:
    return bool(len(values) and (values == values.round()).all())
