"""A table's file as people save it: finding its header and its delimiter, and parsing it."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pandas.io.common import get_handle

from trainlab.data.tables.numbers import MARKS, needs_mark
from trainlab.data.tables.table import Decimal, Dialect, Table, is_text
from trainlab.errors import TrainlabError
from trainlab.runtime.memory import must_fit
from trainlab.tasks.labels import plain

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_ROWS_AT_A_TIME, _ROWS_SAMPLED = 1000, 50
_BYTES_AT_A_TIME = 2**22
_BYTES_PER_BYTE = 16  # at the peak, for a file of short numbers
_BYTES_PER_CELL = 40
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_PARQUET = (".parquet", ".pq")
_DAMAGE = (EOFError, ValueError, ImportError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Cells = tuple[list[pa.Array], NDArray[np.int64]]  # each column, and each row's line


def read_table(
    path: Path, expected: Sequence[str], dialect: Dialect, as_written: Sequence[str] = ()
) -> Table:
    """A header is the first line of full width among those with the most `expected` names. The
    columns that are named `as_written` stay text, whatever they hold."""
    if path.suffix.lower() in _PARQUET:
        with _reading(path):
            size = pq.read_metadata(path)
            must_fit(f"reading {path}", _BYTES_PER_CELL * size.num_rows * size.num_columns)
            frame = pd.read_parquet(path)
        named = any(frame.index.names) and frame.columns.intersection(frame.index.names).empty
        return Table.of_frame(frame.reset_index() if named else frame, str(path), dialect)
    content = _content(path)
    if not (dialect.encoding == "utf-8" and content.isascii()):
        content = _decoded(content, path, dialect.encoding).encode()
    return parsed(content, str(path), expected, dialect, as_written)


def parsed(
    content: bytes,
    where: str,
    expected: Sequence[str],
    dialect: Dialect,
    as_written: Sequence[str] = (),
) -> Table:
    """From UTF-8."""
    head = list(islice(_lines(content), _LINES_ABOVE_HEADER))
    delimiter, above, names = _header(head, where, expected if dialect.header else ())
    if not dialect.header:
        above, names = above - 1, [str(place + 1) for place in range(len(names))]
    dialect = dialect._replace(doubts_points=dialect.doubts_points or delimiter == ";")
    body = _Body(content, len("".join(head[:above]).encode()), above, delimiter, names, where)
    spared = set(map(plain, as_written if dialect.header else [*as_written, names[-1]]))
    worded = [place for place, name in enumerate(names) if plain(name) in spared]
    mark, fractions, whole = body.numbers(dialect.decimal, worded)
    cells = body.regular(fractions, whole, mark) if whole else None
    cells = cells or (body.regular(fractions, (), mark) if fractions else None)
    if cells and any(pc.index(cells[0][place], "NA").as_py() >= 0 for place in worded):
        cells = None  # how the numbers' gaps are written may tell what that label is
    dialect = dialect._replace(evident=mark if cells and fractions else None)
    table = _table(cells or body.regular() or body.irregular(), where, names, dialect)
    if dialect.keeps_gaps and table.rows_equal_to(empty := [""] * len(names)).any():
        table = _table(body.irregular(), where, names, dialect)  # which tells them from empty lines
        blank = np.logical_and.accumulate(table.rows_equal_to(empty)[::-1])[::-1]
    else:
        blank = table.rows_equal_to([""] * len(names))
    if blank.all():
        raise TrainlabError(f"{where} has no rows below its header")
    table.drop(blank, "that are blank")
    return table


def _table(cells: Cells, where: str, names: list[str], dialect: Dialect) -> Table:
    columns = [pc.utf8_trim_whitespace(each) if is_text(each) else each for each in cells[0]]
    return Table(where, names, columns, cells[1], dialect)


def read_text(path: Path, encoding: str) -> str:
    return _decoded(_content(path), path, encoding)


def _content(path: Path) -> bytes:
    """Its suffix may name a compression, as for pandas."""
    with _reading(path), get_handle(path, "rb", compression="infer", is_text=False) as opened:
        chunks, size = list[bytes](), max(path.stat().st_size, _BYTES_AT_A_TIME)
        must_fit(f"reading {path}", _BYTES_PER_BYTE * size)
        while chunk := opened.handle.read(size):
            chunks.append(chunk)
            must_fit(f"reading {path}", _BYTES_PER_BYTE * sum(map(len, chunks)))
    return b"".join(chunks)


def _decoded(content: bytes, path: Path, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise TrainlabError(f"unknown encoding '{encoding}'") from None
    except UnicodeDecodeError as error:
        lines = (error.object[: error.start] + b".").splitlines()
        raise TrainlabError(
            f"{path}, line {len(lines)}, character {len(lines[-1])}: this is not {encoding} text; "
            'save the file in UTF-8, or set encoding, such as "cp1252" or "utf-16"'
        ) from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, *_DAMAGE) as error:
        reason = getattr(error, "strerror", None) or error
        raise TrainlabError(f"cannot read {path}: {reason}") from None


def _header(head: list[str], where: str, expected: Sequence[str]) -> tuple[str, int, list[str]]:
    wanted = set(map(plain, expected))
    candidates = [
        (delimiter, number, [name.strip() for name in _split(line, delimiter)])
        for number, line in enumerate(head, start=1)
        for delimiter in _DELIMITERS
    ]
    if not "".join(head).strip():
        raise TrainlabError(f"{where} is empty")
    matches = [len(wanted.intersection(map(plain, set(names)))) for *_, names in candidates]
    most = max(matches)
    fitting = [each for each, count in zip(candidates, matches, strict=True) if count == most]
    delimiter, _, widest = max(fitting, key=lambda each: _width(each[2]))
    # Rows can hold an expected name too, and R's have one cell more than its header.
    least = min(_width(widest), max(2, _width(widest) - 1))
    width = _width if expected else len  # a row, unlike a header, may end in gaps
    return next(each for each in fitting if each[0] == delimiter and width(each[2]) >= least)


@dataclass
class _Body:
    """The rows of a file."""

    content: bytes
    start: int
    above: int  # lines
    delimiter: str
    names: list[str]
    where: str

    def numbers(
        self, decimal: Decimal | None, but: Sequence[int]
    ) -> tuple[Decimal, list[int], list[int]]:
        """From the first rows: the decimal mark, the columns that need it, and those of whole
        numbers. They can skip being text."""
        rows = [_split(line, self.delimiter) for line in islice(self._lines(), _ROWS_SAMPLED)]
        columns = enumerate(zip(self.names, *rows, strict=False))
        heads = {place: cells for place, (_, *cells) in columns if place not in but}
        fractions = {
            mark: [place for place, cells in heads.items() if needs_mark(cells, mark)]
            for mark in ([decimal] if decimal else MARKS)
        }
        mark = max(fractions, key=lambda mark: len(fractions[mark]))
        return mark, fractions[mark], [p for p, cells in heads.items() if "".join(cells).isdigit()]

    def regular(
        self, fractions: Sequence[int] = (), whole: Sequence[int] = (), mark: Decimal = "."
    ) -> Cells | None:
        """If every line is a whole row, pyarrow can read them, and many times as fast."""
        content, start, end = self.content, self.start, len(self.content)
        while end > start + 1 and content[end - 1] in b"\r\n" and content[end - 2] in b"\r\n":
            end -= 1
        quoted = content.find(b'"', start) >= 0
        if quoted and (content.count(b'"', start) % 2 or f'{self.delimiter} "'.encode() in content):
            return None
        types = {str(n): pa.large_string() for n in range(len(self.names))}
        types |= {str(place): pa.float64() for place in fractions}
        types |= {str(place): pa.int64() for place in whole}
        with suppress(pa.ArrowInvalid):
            found = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(content)[start:end]),
                pyarrow.csv.ReadOptions(column_names=list(types), block_size=_BYTES_AT_A_TIME),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=types, decimal_point=mark),
            )
            if not quoted or len(found) == content.count(b"\n", start, end - 1) + 1:
                columns = [column.combine_chunks() for column in found.columns]
                return columns, np.arange(len(found)) + self.above + 1
        return None

    def irregular(self) -> Cells:
        """Rows may span lines, or have more or fewer empty cells at their end."""
        lines, width = list[int](), len(self.names)
        rows, chunks = self._rows(lines), [pa.array([], pa.large_string())]
        while chunk := list(chain.from_iterable(islice(rows, _ROWS_AT_A_TIME))):
            chunks.append(pa.array(chunk, pa.large_string()))
        cells = pa.concat_arrays(chunks)
        columns = [cells.take(np.arange(place, len(cells), width)) for place in range(width)]
        return columns, np.array(lines, np.int64)

    def _rows(self, lines: list[int]) -> Iterator[list[str]]:
        reader = csv.reader(
            self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        width, named, line = len(self.names), _width(self.names), self.above + 1
        try:
            for row in reader:
                if any(map(str.strip, row)) or len(row) >= max(2, named):
                    if len(row) < named or any(map(str.strip, row[width:])):
                        raise csv.Error(
                            f"it has {len(row)} cells, and line {max(1, self.above)} has {named}; "
                            "mend it or delete it"
                        )
                    lines.append(line)
                    yield row if len(row) == width else (row + [""] * width)[:width]
                line = self.above + reader.line_num + 1
        except csv.Error as error:
            raise TrainlabError(f"{self.where}, line {line}: {error}") from None

    def _lines(self) -> Iterator[str]:
        return _lines(self.content, self.start)


def _lines(content: bytes, start: int = 0) -> Iterator[str]:
    return (line[0].decode() for line in _LINE.finditer(content, start))


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, start=1) if cell), default=0)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a long line with the wrong delimiter is one cell past the module's limit
        return []
