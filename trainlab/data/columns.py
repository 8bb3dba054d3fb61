"""From a table's columns to features and labels, alike for training and for predicting."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.data import leaks
from trainlab.data.csv_reader import CsvTable
from trainlab.errors import TrainlabError
from trainlab.runtime.memory import must_fit
from trainlab.store.records import Columns
from trainlab.tasks.labels import label_names, plain, respelt, spelling_key

_MOST_CATEGORIES = 1000
_NO_CATEGORY = -1
_IN_TRAINING = "list the column in categorical or in ignore"


def feature_places(csv_table: CsvTable, label: int, ignore: Sequence[str]) -> Iterator[int]:
    """Every other column but row numbers, which in a sorted file would give the label away."""
    for place in csv_table.others([label, *map(csv_table.find, ignore)]):
        name = csv_table.names[place]
        leading = all(map(leaks.is_index, csv_table.names[: place + 1]))
        if leading or leaks.names_the_rows(name, csv_table.words(place)):
            continue
        if not name:
            raise csv_table.problem(0, place, "it has values but no name; name it or delete it")
        if plain(re.sub(r"\.\d+$", "", name)) == plain(csv_table.names[label]):
            raise csv_table.problem(0, place, "it is named like the label; list it in ignore")
        yield place


def _category_words(csv_table: CsvTable, place: int) -> pd.Series:
    """Alike for 1, 1.0 and 1,00, and for true and TRUE. An empty cell is missing."""
    words = csv_table.words(place).str.normalize("NFC")
    words = words.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    words = words.str.replace(r"^(-?\d+)[.,](\d*[1-9])0*$", r"\1.\2", regex=True)
    lowered = words.str.lower()
    return words.mask(lowered.isin(["true", "false"]), lowered).mask(lowered.isin(["", "nan"]))


def categories(csv_table: CsvTable, place: int) -> tuple[str, ...]:
    words = _category_words(csv_table, place)
    found = sorted(words.dropna().unique())
    if len(found) > _MOST_CATEGORIES:
        raise csv_table.problem(
            0, place, f"{len(found):,} categories are more than {_MOST_CATEGORIES:,}; ignore it"
        )
    if odd := respelt(words.fillna("").to_numpy(str), "category"):
        raise csv_table.problem(odd[0], place, odd[1])
    return tuple(found)


def labels(csv_table: CsvTable, place: int) -> NDArray[np.str_]:
    """A missing one is the empty string."""
    return label_names(csv_table.words(place).to_numpy(str))


def values(
    csv_table: CsvTable, columns: Columns, remedy: str = _IN_TRAINING
) -> NDArray[np.float64]:
    """A column for each name: its numbers, or the number of its category. A blank gives NaN."""
    places = [csv_table.find(name) for name in columns.names]
    numeric = [index for index, name in enumerate(columns.names) if name not in columns.categories]
    numbers = csv_table.numbers([places[index] for index in numeric], remedy)
    if not columns.categories:
        return numbers
    found = np.empty((len(numbers), len(places)))
    found[:, numeric] = numbers
    for name, known in columns.categories.items():
        index = columns.names.index(name)
        words = _category_words(csv_table, places[index])
        by_key = {spelling_key(word): code for code, word in enumerate(known)}
        by_word = {word: by_key.get(spelling_key(word)) for word in words.dropna().unique()}
        codes = words.map(by_word).astype(float)
        if codes.isna().all():
            raise csv_table.problem(
                0, places[index], "it has none of the training rows' categories"
            )
        found[:, index] = codes.fillna(_NO_CATEGORY).mask(words.isna())
    return found


def features(
    csv_table: CsvTable, columns: Columns, found: NDArray[np.float64], remedy: str
) -> NDArray[np.float64]:
    """`values` with the blanks filled, and with an indicator for each category."""
    if (blank := np.isnan(found)).any():
        if columns.fill is None:
            row, index = np.argwhere(blank)[0]
            raise csv_table.problem(
                row, csv_table.find(columns.names[index]), f"it has no value; {remedy}"
            )
        fills = [_NO_CATEGORY if n in columns.categories else columns.fill for n in columns.names]
        found = np.where(blank, fills, found)
    if not columns.categories:
        return found
    must_fit(csv_table.path, 3 * 8 * len(found) * sum(map(len, columns.categories.values())))
    return np.column_stack(
        [
            column[:, None] == np.arange(len(columns.categories[name]))
            if name in columns.categories
            else column
            for name, column in zip(columns.names, found.T, strict=True)
        ]
    ).astype(np.float64)


def labelled(
    csv_table: CsvTable,
    columns: Columns,
    label: int,
    missing: float | Literal["drop"] | None,
    chosen: bool,
    numeric: bool,
) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """The features and labels of the rows that are kept. `chosen` columns may count the rows."""
    found = values(csv_table, columns)
    y: NDArray[Any] = _numbers(csv_table, columns, label) if numeric else labels(csv_table, label)
    blank = np.isnan(y[:, 0]) if numeric else y == ""
    if missing == "drop":
        whole = ~blank & ~np.isnan(found).any(axis=1)
        if not whole.any():
            raise TrainlabError(f"every row of {csv_table.path} lacks a value; ignore some columns")
        csv_table.keep(whole)
        found, y, blank = found[whole], y[whole], blank[whole]
    if blank.any():
        raise csv_table.problem(
            int(blank.argmax()), label, 'it has no label, or NA; set missing = "drop"'
        )
    if not numeric and (odd := respelt(y)):
        raise csv_table.problem(odd[0], label, odd[1])
    if (index := leaks.copy_of_label(found, y)) is not None:
        raise csv_table.problem(
            0,
            csv_table.find(columns.names[index]),
            "it is the label in other words; list it in ignore",
        )
    if not chosen and (index := leaks.counter(found)) is not None:
        raise csv_table.problem(
            0,
            csv_table.find(columns.names[index]),
            "it counts the rows, which in a sorted file gives the label away; list it in ignore, "
            "or name the columns to use in features",
        )
    return features(csv_table, columns, found, 'set missing to "drop", or to a number'), y


def _numbers(csv_table: CsvTable, columns: Columns, label: int) -> NDArray[np.float64]:
    """The label's, read with the features, which may settle the decimal mark."""
    numeric = [csv_table.find(name) for name in columns.names if name not in columns.categories]
    return csv_table.numbers([*numeric, label], "regression needs one")[:, -1:]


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
