"""From a table's columns to features, alike for training, testing and predicting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlab.data.problems import Problems
from trainlab.data.tables.categories import NO_CATEGORY, category_words, coded
from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.table import Table
from trainlab.runtime.memory import must_fit
from trainlab.store.records import Columns
from trainlab.tasks.labels import plain
from trainlab.wording import plural

Values = NDArray[np.float64]  # a column's numbers, or those of its categories; a gap is NaN

_ENOUGH_TO_MEET_ONE = 20


def values(table: Table, columns: Columns) -> Values:
    """Those of another table than the one that `columns` were found in."""
    problems, places = Problems(), {}
    for name in columns.names:
        with problems.gathering():
            places[name] = table.find(name)
    numbers = Numbers(table, [p for name, p in places.items() if name not in columns.categories])
    found = np.empty((len(table), len(places)))
    for index, (name, place) in enumerate(places.items()):
        with problems.gathering():
            if name not in columns.categories:
                found[:, index] = numbers.read(place, "the training rows have numbers there")
                continue
            known = columns.categories[name]
            found[:, index] = codes = coded(category_words(table, place, known), known)
            if (codes == NO_CATEGORY).sum() >= _ENOUGH_TO_MEET_ONE and not (codes >= 0).any():
                raise table.problem(place, "it has none of the training rows' categories")
    problems.refuse()
    return found


def fitted(columns: Columns, train: Values, *others: Values) -> tuple[Columns, list[Values]]:
    """With only the categories that training meets, and with its medians to fill gaps."""
    parts, categories, medians = [train, *others], {}, {}
    for index, name in enumerate(columns.names):
        seen = train[~np.isnan(train[:, index]), index]
        if name not in columns.categories:
            medians[name] = float(np.median(seen, overwrite_input=True)) if len(seen) else 0.0
            continue
        met = np.flatnonzero(np.bincount(seen.astype(int)))
        categories[name] = tuple(columns.categories[name][code] for code in met)
        renumbered = np.full(len(columns.categories[name]) + 1, NO_CATEGORY)
        renumbered[met] = np.arange(len(met))
        for column in (part[:, index] for part in parts if len(met) < len(renumbered) - 1):
            known = ~np.isnan(column)
            column[known] = renumbered[column[known].astype(int)]
    return columns.model_copy(update={"categories": categories, "medians": medians}), parts


def features(columns: Columns, found: Values, where: str) -> Values:
    """With the gaps filled, and with an indicator for each category."""
    widths = [len(columns.categories.get(name, "1")) for name in columns.names]
    must_fit(where, 3 * 8 * len(found) * sum(widths))
    if (gaps := np.isnan(found)).any():
        found = found.copy("K")
        for index in np.flatnonzero(gaps.any(axis=0)):
            found[gaps[:, index], index] = _fill(columns, columns.names[index])
    if not columns.categories:
        return found
    x, starts = np.zeros((len(found), sum(widths)), order="F"), np.cumsum([0, *widths])
    for name, column, start in zip(columns.names, found.T, starts, strict=False):
        if name in columns.categories:
            rows = np.flatnonzero(column >= 0)
            x[rows, start + column[rows].astype(int)] = 1
        else:
            x[:, start] = column
    return x


def _fill(columns: Columns, name: str) -> float:
    if name in columns.categories:
        return NO_CATEGORY
    return columns.medians.get(name, math.nan) if columns.fill is None else columns.fill


def gaps_and_unseen(columns: Columns, *parts: Values) -> list[str]:
    """The notes on what `features` does with them."""
    gaps, unseen = (
        dict(zip(columns.names, np.sum([test(part).sum(0) for part in parts], 0), strict=True))
        for test in (np.isnan, lambda part: part == NO_CATEGORY)
    )
    filled = [
        f"{count:,} in '{name}' with {_fill(columns, name):g}"
        for name, count in gaps.items()
        if count and name not in columns.categories
    ]
    empty, new = (
        [
            f"{plural(counts[name], 'row')} in '{name}'"
            for name in columns.categories
            if counts[name]
        ]
        for counts in (gaps, unseen)
    )
    titles = {
        "Filled gaps" + " with training medians" * (columns.fill is None): filled,
        "Gaps that set no category": empty,
        "Categories unseen in training, which set none": new,
    }
    return [f"{title}: {', '.join(parts)}" for title, parts in titles.items() if parts]


def pixel_names(count: int) -> tuple[str, ...]:
    return tuple(f"pixel{index}" for index in range(count))


def image_shape(names: Sequence[str]) -> tuple[int, ...] | None:
    """That of a square image whose columns are named as Kaggle does, from pixel0 or pixel1 on."""
    side, spelled = math.isqrt(len(names)), tuple(map(plain, names))
    counted = pixel_names(len(names) + 1)
    is_image = side > 1 and side**2 == len(names) and spelled in (counted[:-1], counted[1:])
    return (1, side, side) if is_image else None


def as_pixels(*parts: NDArray[Any]) -> list[NDArray[Any]]:
    """As bytes if all of them can be."""
    are_bytes = all(((x >= 0) & (x <= 255) & (x == x.round())).all() for x in parts)
    return [x.astype(np.uint8) if are_bytes else x for x in parts]
