"""A table's cells as numbers, however they are written."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainlab.data.tables.table import Decimal, Table, is_text, mask

_GAPS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "?",
    "-",
    ".",
    "unknown",
    "missing",
)
MARKS: tuple[Decimal, ...] = (".", ",")
_USUAL_GAPS = pa.array(["", "NA", "?"], pa.large_string())
_THOUSANDS = {".": r"[,'\x{2019}\s\x{a0}\x{202f}]", ",": r"[.'\x{2019}\s\x{a0}\x{202f}]"}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SPELLINGS = {"−": "-", r"^\((.*)\)$": r"-\1", "(?i)^true$": "1", "(?i)^false$": "0"}
_UNITS = "$€£¥%"
_SAMPLED = 200  # cells of each column
_FEW_VALUES = 10
_FEW_STRAYS = 0.05


class Reading(NamedTuple):
    values: NDArray[np.float64]  # NaN for a gap, and for text
    text: NDArray[np.bool_]


class Numbers:
    """Those of some columns, which share a decimal mark."""

    def __init__(self, table: Table, places: Sequence[int]) -> None:
        self._table = table
        columns = [table.columns[place] for place in places if is_text(table.columns[place])]
        self._known = table.dialect.decimal or table.dialect.evident
        self._known = self._known or _evident(list(map(_sample, columns)))
        self._known = self._known or _evident([pc.unique(_marked(each)) for each in columns])
        self._mark: Decimal = self._known or "."

    def read(self, place: int, remedy: str) -> NDArray[np.float64]:
        """A gap gives NaN. `remedy` says what to do about text."""
        return self._checked(place, self.reading(place), remedy)

    def unless_text(self, place: int) -> NDArray[np.float64] | None:
        """None for a column of words, or of a few numbers among words, as in 1, 2 and 3+."""
        column = self._table.columns[place]
        if 2 * self._words(_sample(column)).sum() > len(_sample(column)):
            return None
        reading = self.reading(place)
        if reading.text.any():
            words = column.filter(self._words(column))
            numbers = len(pc.unique(column)) - len(pc.unique(words))
            few = len(pc.unique(words)) <= _FEW_VALUES or len(words) < _FEW_STRAYS * len(column)
            if len(words) and (numbers <= _FEW_VALUES or not few):
                return None
        return self._checked(place, reading, "mend it, or list the column in categorical or ignore")

    def reading(self, place: int) -> Reading:
        return _reading(self._table.columns[place], self._mark)

    def _words(self, column: pa.Array) -> NDArray[np.bool_]:
        """The cells that are no number with either mark."""
        if not is_text(column):
            return np.zeros(len(column), bool)
        coded = pc.utf8_trim(column, _UNITS + " ").dictionary_encode()
        point, comma = (_reading(coded.dictionary, mark).text for mark in MARKS)
        return (point & comma)[coded.indices.to_numpy()]

    def _checked(self, place: int, reading: Reading, remedy: str) -> NDArray[np.float64]:
        table, column = self._table, self._table.columns[place]
        if reading.text.any():
            row = int(reading.text.argmax())
            what = f"is not a number; {remedy}"
            if not any(_reading(column[row : row + 1], m).text[0] for m in {*MARKS} - {self._mark}):
                what = "has another decimal mark than other numbers in the file"
            raise table.problem(place, f"{table.word(place, row)[:40]!r} {what}", row)
        if is_text(column) and not table.dialect.decimal and self._is_doubtful(column):
            row = int(mask(pc.match_substring_regex(column, _EITHER_WAY)).argmax())
            what = 'could be a fraction or thousands; set decimal to "." or ","'
            raise table.problem(place, f"{table.word(place, row)!r} {what}", row)
        return reading.values

    def _is_doubtful(self, column: pa.Array) -> bool:
        """Whether all its marks stand as in 1,234 or 1.234, and nothing settles what they are."""
        for cells in (_sample(column), column):
            marked = _marked(cells)
            if not mask(pc.match_substring_regex(marked, _EITHER_WAY)).all():
                return False
        if not len(marked):
            return False
        has_commas = mask(pc.match_substring(marked, ",")).any()
        doubts_points = self._table.dialect.doubts_points
        if not self._known and (has_commas or doubts_points):
            return True
        if (
            has_commas and self._mark == "," and not doubts_points
        ):  # another column's 1,2 may list two
            return True
        # Whoever writes 1.250 for a fraction also writes 950.000, whatever other columns show.
        as_fractions = mask(pc.match_substring(marked, self._mark)).any()
        whole = mask(pc.match_substring_regex(column, r"^[-+]?[1-9]\d{0,2}$")).any()
        large = mask(pc.match_substring_regex(column, r"^[-+]?[1-9]\d\d$")).any()
        return bool(as_fractions and whole and (large or mask(pc.ends_with(marked, "0")).any()))


def needs_mark(cells: Sequence[str], mark: Decimal) -> bool:
    """Whether they are plain numbers, of which some can only be a fraction with this mark."""
    filled = [cell for cell in set(cells) if cell.lower() not in _GAPS]
    number = re.compile(rf"[-+]?\d*[{mark}]?\d+([eE][-+]?\d+)?")
    telling = (mark in cell and not re.match(_EITHER_WAY, cell) for cell in filled)
    return any(telling) and all(map(number.fullmatch, filled))


def _sample(column: pa.Array) -> pa.Array:
    return column.take(np.arange(0, len(column), max(1, len(column) // _SAMPLED)))


def _marked(column: pa.Array) -> pa.Array:
    """Its cells that have a digit beside a point or a comma."""
    marked = column.filter(pc.or_(*(pc.match_substring(column, mark) for mark in MARKS)))
    return marked.filter(pc.match_substring_regex(marked, r"\d"))


def _evident(columns: list[pa.Array]) -> Decimal | None:
    """The mark that more cells need. 1,234 and 1.234 can be read both ways, and settle nothing."""
    if not columns:
        return None
    words = pa.concat_arrays(columns)
    bare = pc.utf8_trim(words, _UNITS + " ")
    point, comma = (~np.isnan(_spelled_out(bare, mark)) for mark in MARKS)
    if (point == comma).all():
        return None
    return "." if point.sum() >= comma.sum() else ","


def _reading(column: pa.Array, mark: Decimal) -> Reading:
    values = _plain(column, mark)
    if values is None:
        coded = column.dictionary_encode()
        words, codes = coded.dictionary, coded.indices.to_numpy()
        gaps = mask(pc.is_in(pc.utf8_lower(words), pa.array(_GAPS, pa.large_string())))
        values = _spelled_out(_without_unit(words, gaps), mark)
        return Reading(values[codes], (~np.isfinite(values) & ~gaps)[codes])
    return Reading(values, np.isinf(values))


def _plain(column: pa.Array, mark: Decimal) -> NDArray[np.float64] | None:
    """Most columns need only pyarrow's own conversion."""
    if not is_text(column):
        return _floats(column)
    with suppress(pa.ArrowInvalid):
        for cells in (_sample(column), column):  # it is slow to fail
            if pc.any(gaps := pc.is_in(cells, _USUAL_GAPS)).as_py():
                cells = pc.if_else(gaps, None, cells)
            if mark == ",":
                if pc.any(pc.match_substring(cells, ".")).as_py():
                    return None
                cells = pc.replace_substring(cells, ",", ".")
            values = _floats(cells)
        return values
    return None


def _without_unit(words: pa.Array, gaps: NDArray[np.bool_]) -> pa.Array:
    """A currency's sign, or a percent sign, that all of them but 0 have."""
    for unit in _UNITS:
        if (mask(pc.match_substring(words, unit)) | gaps | mask(pc.equal(words, "0"))).all():
            return pc.utf8_trim_whitespace(pc.replace_substring(words, unit, ""))
    return words


def _spelled_out(words: pa.Array, mark: Decimal) -> NDArray[np.float64]:
    """Each word's value with this decimal mark, or NaN if it is then no number."""
    for spelling, value in _SPELLINGS.items():
        words = pc.replace_substring_regex(words, spelling, value)
    thousands = _THOUSANDS[mark]
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    number = rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"
    numbers = pc.if_else(pc.match_substring_regex(words, number), words, None)
    return _floats(
        pc.replace_substring(pc.replace_substring_regex(numbers, thousands, ""), ",", ".")
    )


def _floats(column: pa.Array) -> NDArray[np.float64]:
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
