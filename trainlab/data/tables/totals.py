"""The rows at a spreadsheet's end that sum up the others."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.table import Table, is_text

_TITLE = re.compile(r"(?i)(grand )?(totals?|totale?s|sum|summe|gesamt|mean|average|avg)\W*")
_MOST = 3
_FEWEST_SUMMED = 5
_LOOKED_AT = 1000


def total_rows(table: Table, places: Sequence[int]) -> NDArray[np.bool_]:
    """Such a row is titled so, or holds the sums of the columns at these `places`."""
    end = len(table)
    while end > max(_FEWEST_SUMMED, len(table) - _MOST) and (
        _is_titled(table, end - 1) or _holds_sums(table, end - 1, places)
    ):
        end -= 1
    return np.arange(len(table)) >= end


def _is_titled(table: Table, row: int) -> bool:
    for place, column in enumerate(table.columns):
        if is_text(column) and _TITLE.fullmatch(table.word(place, row)):
            words = table.words(place)
            if words.counts[words.codes[row]] == 1:  # or it is a category like any other
                return True
    return False


def _holds_sums(table: Table, row: int, places: Sequence[int]) -> bool:
    """In most of the columns where it has a number."""
    start = max(0, row - _LOOKED_AT)
    if start and not _stands_out(table, start, row, places):
        return False
    numbers, sums = Numbers(table, places), []
    for place in places:
        values = numbers.reading(place).values
        above = values[:row][np.isfinite(values[:row])]
        if np.isfinite(values[row]) and np.count_nonzero(above) >= _FEWEST_SUMMED:
            is_large = abs(values[row]) > np.abs(above).max()
            sums.append(is_large and np.isclose(values[row], above.sum(), rtol=1e-3))
    return 2 * sum(sums) >= len(sums) > 0


def _stands_out(table: Table, start: int, row: int, places: Sequence[int]) -> bool:
    """Whether it has a number far beyond those just above, which spares reading all of them."""
    end = replace(table, columns=[column[start : row + 1] for column in table.columns])
    numbers = Numbers(end, places)
    sizes = (np.nan_to_num(np.abs(numbers.reading(place).values)) for place in places)
    return any(each[-1] > _FEWEST_SUMMED * each[:-1].max() > 0 for each in sizes)
