"""Rows that would give each other away, and so must stay in one split."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.errors import TrainlabError
from trainlab.wording import plural

Rows = NDArray[np.int64]

_NEARLY_ALL = 0.9
_AS_MANY = 0.7
_VALUES_MIXED, _WORDS_AT_A_TIME = 2**23, 2**14
_MOST_SHARED = 0.1  # of a given test split
_ROWS_FOR_OVERLAP, _FEWEST_TO_TELL = 64, 20
_STEPS_COMPARED, _LONGEST_SHIFT = 8, 32
_VARIED = 0.3  # of neighbouring rows; padding and blank margins match by chance


class Kinship(NamedTuple):
    groups: Rows | None = None  # a number for each row; None where each is alone
    overlap: int = 0  # the later rows that each shares values with

    def of(self, rows: Rows) -> Self:
        return self._replace(groups=None if self.groups is None else self.groups[rows])


def among(
    checksums: Rows | None,
    first_rows: NDArray[Any],
    names: NDArray[Any] | None,
    notes: list[str],
    windows: Sequence[NDArray[Any]] = (),
) -> Kinship:
    """That of all given rows, from their checksums, and the `names` of the user's own groups.
    A row of several inputs gives each in `windows`."""
    if names is None and (overlap := max(map(overlap_of, windows or [first_rows]))):
        notes.append(f"Each row overlaps the next {overlap:,}, so the last ones are held out")
        return Kinship(overlap=overlap)
    if names is not None:
        notes.append(f"{plural(len(first_of_each(names)), 'group')}, each kept in one split")
    return Kinship(
        _grouped(names, None if checksums is None else _copies(checksums, first_rows, notes))
    )


def row_checksums(x: NDArray[Any]) -> Rows:
    """Of 64 bits: the sum of a row's words, each scrambled with a factor for its place."""
    length = math.prod(x.shape[1:]) * x.itemsize
    word = np.dtype(f"u{math.gcd(length, 8)}")
    factors = _factors(length // word.itemsize)
    checksums, step = np.empty(len(x), np.uint64), max(1, _WORDS_AT_A_TIME // len(factors))
    for start in range(0, len(x), step):
        part = np.ascontiguousarray(x[start : start + step])
        part = part + 0 if x.dtype.kind == "f" else part  # which makes −0 into 0
        words = part.reshape(len(part), -1).view(word).astype(np.uint64)
        for _ in range(2):
            words ^= words >> np.uint64(32)
            words *= factors
        checksums[start : start + step] = (words ^ words >> np.uint64(29)).sum(axis=1)
    return checksums.view(np.int64)


@lru_cache(maxsize=4)
def _factors(count: int) -> NDArray[np.uint64]:
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


def first_of_each(keys: NDArray[Any]) -> Rows:
    """The rows whose key is new or missing."""
    return np.flatnonzero(~pd.Series(keys).duplicated() | pd.isna(keys))


def _copies(checksums: Rows, first_rows: NDArray[Any], notes: list[str]) -> Rows | None:
    """The checksums, if some rows are copies. In a few columns of a few values each, rows are equal
    by chance, and new data would meet the training rows as often."""
    if not (copies := len(checksums) - len(pd.unique(checksums))):
        return None
    sample = first_rows[: max(_FEWEST_TO_TELL, _VALUES_MIXED // first_rows[0].size)]
    mixed = np.random.default_rng(0).permuted(sample, axis=0)
    real, by_chance = (len(pd.unique(row_checksums(each))) for each in (sample, mixed))
    crowded = by_chance < _NEARLY_ALL * len(sample)
    # Mixing breaks up a category's indicators, which have about a row for each column.
    if crowded and (real >= _AS_MANY * by_chance or real <= 2 * sample[0].size):
        notes.append(f"Equal to another row, as chance explains: {plural(copies, 'row')}")
        return None
    notes.append(f"Equal to another row, and never in another split: {plural(copies, 'row')}")
    return checksums


def _grouped(*keys: NDArray[Any] | None) -> Rows | None:
    """Rows that share any key are one group. A missing key joins none."""
    codes = [pd.factorize(each)[0] for each in keys if each is not None]
    if not codes:
        return None
    from scipy.sparse import coo_array, csgraph  # most data have no groups

    size, each_code = len(codes[0]), np.concatenate(codes)
    rows = np.tile(np.arange(size), len(codes))[each_code >= 0]
    nodes = (each_code + size * np.repeat(np.arange(1, len(codes) + 1), size))[each_code >= 0]
    links = coo_array(
        (np.ones(len(rows), bool), (rows, nodes)), shape=(size * (len(codes) + 1),) * 2
    )
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][:size])[0]


def apart_from(kin: Kinship, size: int, where: str, notes: list[str]) -> Rows:
    """Of the first `size` rows, those that are no kin of the others, which are given to test on."""
    if kin.groups is None:
        return np.arange(size)
    train, held = np.split(kin.groups, [size])
    if (share := np.isin(held, train).mean()) > _MOST_SHARED:
        raise TrainlabError(
            f"{where}: {share:.0%} of the test rows repeat training rows, or share their group, so "
            "they would be scored too well. Take them out; or if different examples really have "
            "equal rows, set split_equal_rows = true"
        )
    if (shared := np.isin(train, held)).any():
        left_out = plural(int(shared.sum()), "training row")
        notes.append(f"Left out {left_out} equal to a test row, or in its group")
    return np.flatnonzero(~shared)


def refuse_shuffled_windows(x: NDArray[Any], where: str) -> None:
    """Those of one series, whose order is lost: no cut could keep the held-out ones apart."""
    for windows in (np.moveaxis(x, axis, 1) for axis in range(1, x.ndim) if x.ndim <= 3):
        length = windows.shape[1]
        if len(x) < _FEWEST_TO_TELL or (span := min(length // 2, _STEPS_COMPARED)) < 2:
            continue
        starts = pd.Series(row_checksums(windows[:, :span]))
        if len(distinct := starts.drop_duplicates()) < _NEARLY_ALL * len(x):
            continue  # then rows would meet by chance
        probes, known = windows[:_ROWS_FOR_OVERLAP], pd.Index(distinct)
        for shift in range(1, min(length - span, _LONGEST_SHIFT) + 1):
            places = known.get_indexer(row_checksums(probes[:, shift : shift + span]))
            later = distinct.index.to_numpy()[places]
            met = (places >= 0) & (later != np.arange(len(probes)))  # a periodic row meets itself
            alike = windows[later[met]][:, :-shift] == probes[met][:, shift:]
            # Each has its own successor, whereas padded ends would all meet one row.
            successors = np.unique(later[met][alike.all(axis=tuple(range(1, x.ndim)))])
            if len(successors) >= _VARIED * len(probes):
                raise TrainlabError(
                    f"{where}: the rows are overlapping windows that have been shuffled, so any "
                    "that are held out would be known from training. Give them in their order, "
                    "and trainlab shuffles them; or set split_equal_rows = true"
                )


def overlap_of(x: NDArray[Any]) -> int:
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
