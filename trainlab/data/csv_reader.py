"""A CSV file as people save it: finding its header, and reading its cells as words or numbers."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainlab.errors import TrainlabError, unknown
from trainlab.runtime.memory import must_fit
from trainlab.tasks.labels import plain

Decimal = Literal[".", ","]

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_ROWS_AT_A_TIME = 1000
_BYTES_PER_BYTE = 16  # at the peak, for a file of short numbers
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_THOUSANDS = {".": r"[,'\x{2019}\s\x{a0}\x{202f}]", ",": r"[.'\x{2019}\s\x{a0}\x{202f}]"}


class Dialect(NamedTuple):
    """What the file itself cannot always settle."""

    encoding: str = "utf-8"
    decimal: Decimal | None = None
    doubts_points: bool = False  # because another file of the same data had decimal commas


class CsvTable:
    """Its header is the first line of full width among those with the most `expected` names."""

    @classmethod
    def read(cls, path: Path, expected: Sequence[str], dialect: Dialect) -> Self:
        return cls(read_text(path, dialect.encoding), str(path), expected, dialect)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        text = frame.to_csv(index=False, na_rep="NaN")
        return cls(text, "the DataFrame", list(map(str, frame.columns)), Dialect(decimal="."))

    def __init__(self, text: str, path: str, expected: Sequence[str], dialect: Dialect) -> None:
        self.path, self._dialect = path, dialect
        self._delimiter, above, self.names = self._header(text, expected)
        lines: list[int] = []
        rows, chunks = self._rows(text, above, lines), []
        while chunk := list(chain.from_iterable(islice(rows, _ROWS_AT_A_TIME))):
            chunks.append(pc.utf8_trim_whitespace(pa.array(chunk, pa.large_string())))
        if not chunks:
            raise TrainlabError(f"{path} has no rows below its header")
        # Each distinct word is then parsed once.
        coded = pa.concat_arrays(chunks).dictionary_encode()
        self._words = coded.dictionary
        self._cells = coded.indices.to_numpy().reshape(-1, len(self.names))
        self._lines = np.array(lines)

    def _header(self, text: str, expected: Sequence[str]) -> tuple[str, int, list[str]]:
        wanted = set(map(plain, expected))
        candidates = [
            (delimiter, number, [name.strip() for name in _split(line, delimiter)])
            for number, line in enumerate(islice(_file(text), _LINES_ABOVE_HEADER), start=1)
            for delimiter in _DELIMITERS
        ]
        if not candidates:
            raise TrainlabError(f"{self.path} is empty")

        def matched(names: list[str]) -> int:
            return len(wanted.intersection(map(plain, names)))

        most = max(matched(names) for *_, names in candidates)
        fitting = [each for each in candidates if matched(each[2]) == most]
        delimiter, _, widest = max(fitting, key=lambda each: _width(each[2]))
        # Rows can hold an expected name too, and R's have one cell more than its header.
        least = min(_width(widest), max(2, _width(widest) - 1))
        return next(each for each in fitting if each[0] == delimiter and _width(each[2]) >= least)

    def _rows(self, text: str, above: int, lines: list[int]) -> Iterator[list[str]]:
        body = islice(_file(text), above, None)
        reader = csv.reader(body, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        width, line = len(self.names), above + 1
        named = _width(self.names)
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    if len(row) < named or any(map(str.strip, row[width:])):
                        raise csv.Error(
                            f"it has {len(row)} cells, and the header on line {above} has {named}"
                        )
                    lines.append(line)
                    yield row if len(row) == width else (row + [""] * width)[:width]
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise TrainlabError(f"{self.path}, line {line}: {error}") from None

    def find(self, name: str, remedy: str = "") -> int:
        """The place of the column with exactly this name, or else with it in another spelling."""
        places = [place for place, other in enumerate(self.names) if other == name.strip()]
        places = places or [p for p, other in enumerate(self.names) if plain(other) == plain(name)]
        if len(places) > 1:
            raise TrainlabError(
                f"{self.path}: columns {places[0] + 1} and {places[1] + 1} are both named "
                f"'{name}'; rename or delete one"
            )
        if not places:
            raise TrainlabError(f"{self.path}: {unknown('column', name, self.names)}{remedy}")
        return places[0]

    def problem(self, row: int, place: int, what: str) -> TrainlabError:
        column = f"'{self.names[place]}'" if self.names[place] else place + 1
        return TrainlabError(f"{self.path}, line {self._lines[row]}, column {column}: {what}")

    def keep(self, rows: NDArray[np.bool_]) -> None:
        self._cells, self._lines = self._cells[rows], self._lines[rows]

    def words(self, place: int) -> pd.Series:
        return self._words.take(self._cells[:, place]).to_pandas()

    def numbers(self, places: Sequence[int], remedy: str) -> NDArray[np.float64]:
        """A blank cell gives NaN. `remedy` says what to do about text."""
        cells = self._cells[:, places]
        used = np.zeros(len(self._words), bool)
        used[cells] = True
        words = pc.replace_substring(self._words, "−", "-")
        for spelling, value in {"(?i)^true$": "1", "(?i)^false$": "0"}.items():
            words = pc.replace_substring_regex(words, spelling, value)
        readings = {mark: _read(words, mark) for mark in _THOUSANDS}
        values = readings[self._dialect.decimal or self._mark(readings, used, cells, places)]
        blank = pc.is_in(pc.utf8_lower(words), pa.array(_BLANKS, pa.large_string()))
        wrong = used & ~np.isfinite(values) & ~blank.to_numpy(zero_copy_only=False)
        if wrong.any():
            raise self._at_first(wrong, cells, places, f"is not a number; {remedy}")
        return values[cells]

    def _mark(
        self,
        readings: dict[str, NDArray[np.float64]],
        used: NDArray[np.bool_],
        cells: NDArray[np.int32],
        places: Sequence[int],
    ) -> Decimal:
        """The file's decimal mark. 1,234 and 1.234 can be read both ways, and settle nothing."""
        point, comma = (used & ~np.isnan(readings[mark]) for mark in ".,")
        only_point, only_comma = point & ~comma, comma & ~point
        if only_point.any() and only_comma.any():
            rarer = min(only_comma, only_point, key=lambda words: words[cells].sum())
            raise self._at_first(
                rarer, cells, places, "has another decimal mark than other numbers in the file"
            )
        if only_point.any() or only_comma.any():
            return "." if only_point.any() else ","
        unsure = point & (readings["."] != readings[","])
        # Only with semicolons is a point commonly not decimal.
        if self._delimiter != ";" and not self._dialect.doubts_points:
            unsure &= pc.match_substring(self._words, ",").to_numpy(zero_copy_only=False)
        if unsure.any():
            raise self._at_first(
                unsure, cells, places, 'could be a fraction or thousands; set decimal to "." or ","'
            )
        return "."

    def _at_first(
        self, words: NDArray[np.bool_], cells: NDArray[np.int32], places: Sequence[int], what: str
    ) -> TrainlabError:
        row, column = divmod(int(words[cells].argmax()), len(places))
        word = self._words[cells[row, column]].as_py()
        return self.problem(row, places[column], f"{word[:40]!r} {what}")

    def others(self, taken: Collection[int]) -> list[int]:
        """The places of the other columns, less those that have neither name nor content."""
        return [
            place
            for place, name in enumerate(self.names)
            if place not in taken and (name or (self.words(place) != "").any())
        ]


def read_text(path: Path, encoding: str) -> str:
    try:
        must_fit(f"reading {path}", _BYTES_PER_BYTE * path.stat().st_size)
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise TrainlabError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise TrainlabError(f"unknown encoding '{encoding}'") from None
    except UnicodeDecodeError as error:
        lines = (error.object[: error.start] + b".").splitlines()
        raise TrainlabError(
            f"{path}, line {len(lines)}, character {len(lines[-1])}: this is not {encoding} text; "
            'save the file in UTF-8, or set encoding, such as "cp1252" or "utf-16"'
        ) from None


def _file(text: str) -> Iterator[str]:
    """Its lines, without the copy at four bytes a character that `io.StringIO` would make."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, start=1) if cell), default=0)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a long line with the wrong delimiter is one cell past the module's limit
        return []


def _read(words: pa.Array, mark: str) -> NDArray[np.float64]:
    """Each word's value with this decimal mark, or NaN if it is then no number."""
    thousands = _THOUSANDS[mark]
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    number = rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$"
    numbers = pc.if_else(pc.match_substring_regex(words, number), words, None)
    bare = pc.replace_substring(pc.replace_substring_regex(numbers, thousands, ""), ",", ".")
    return np.asarray(pc.cast(bare, pa.float64()).to_numpy(zero_copy_only=False))
