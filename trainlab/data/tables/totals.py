"""The rows at a spreadsheet's end that sum up the others."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.table import Table, is_text

Statistic = Callable[[NDArray[np.float64]], Any]

_TITLES: dict[str, Statistic] = {
    "(grand )?(totals?|totale?s|sum|summe|gesamt)": np.sum,
    "mean|average|avg": np.mean,
    "median": np.median,
    "max(imum)?": np.max,
    "min(imum)?": np.min,
    "count": len,
}
_MOST = 6
_FEWEST_SUMMED = 5
_LOOKED_AT = 100


def total_rows(table: Table, places: Sequence[int]) -> NDArray[np.bool_]:
    """The first is titled as a total, or holds the sums of the columns at these `places`, or holds
    what its title says. Any below it have such titles too."""
    start = end = len(table)
    for row in range(end - 1, max(_FEWEST_SUMMED, end - _MOST) - 1, -1):
        titled = _title(table, row)
        if titled is np.sum or _holds(titled or np.sum, table, row, places):
            start = row
        elif not titled:
            break
    return np.arange(end) >= start


def _title(table: Table, row: int) -> Statistic | None:
    texts = (place for place, column in enumerate(table.columns) if is_text(column))
    for place in texts:
        for title, statistic in _TITLES.items():
            if re.fullmatch(rf"(?i)({title})\W*", table.word(place, row)):
                words = table.words(place)
                if words.counts[words.codes[row]] == 1:  # or it is a category like any other
                    return statistic
    return None


def _holds(statistic: Statistic, table: Table, row: int, places: Sequence[int]) -> bool:
    """In most of the columns where it has a number."""
    if statistic is np.sum and not _stands_out(table, row, places):
        return False
    numbers, matches = Numbers(table, places), []
    for place in places:
        values = numbers.reading(place).values
        above = values[:row][np.isfinite(values[:row])]
        if np.isfinite(values[row]) and np.count_nonzero(above) >= _FEWEST_SUMMED:
            rounding = 0.02 * above.std()
            matches.append(np.isclose(values[row], statistic(above), rtol=1e-3, atol=rounding))
    return 2 * sum(matches) >= len(matches) > 0


def _stands_out(table: Table, row: int, places: Sequence[int]) -> bool:
    """Whether it has a number beyond all those just above, as a sum has."""
    start = max(0, row - _LOOKED_AT)
    numbers = Numbers(replace(table, columns=[c[start : row + 1] for c in table.columns]), places)
    sizes = (np.nan_to_num(np.abs(numbers.reading(place).values)) for place in places)
    return any(each[-1] / 2 > each[:-1].max() > 0 for each in sizes)
