"""A table's file as people save it: finding its header and its delimiter, and parsing it."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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

from trainlab.data.tables.table import Dialect, Table
from trainlab.errors import TrainlabError
from trainlab.runtime.memory import must_fit
from trainlab.tasks.labels import plain

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_ROWS_AT_A_TIME = 1000
_BYTES_AT_A_TIME = 2**26
_BYTES_PER_BYTE = 16  # at the peak, for a file of short numbers
_BYTES_PER_CELL = 40
_PARQUET = (".parquet", ".pq")
_DAMAGE = (EOFError, ValueError, ImportError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Cells = tuple[list[pa.Array], NDArray[np.int64]]  # each column, and each row's line


def read_table(path: Path, expected: Sequence[str], dialect: Dialect) -> Table:
    """A header is the first line of full width among those with the most `expected` names."""
    if path.suffix.lower() in _PARQUET:
        with _reading(path):
            size = pq.read_metadata(path)
            must_fit(f"reading {path}", _BYTES_PER_CELL * size.num_rows * size.num_columns)
            frame = pd.read_parquet(path)
        return Table.of_frame(frame.reset_index() if frame.index.name else frame, str(path))
    return parsed(read_text(path, dialect.encoding), str(path), expected, dialect)


def parsed(text: str, where: str, expected: Sequence[str], dialect: Dialect) -> Table:
    delimiter, above, names = _header(text, where, expected if dialect.header else ())
    if not dialect.header:
        above, names = above - 1, [str(place + 1) for place in range(len(names))]
    body = text[sum(map(len, islice(_lines(text), above))) :]
    columns, lines = _regular(body, delimiter, len(names), above) or _irregular(
        body, delimiter, names, above, where
    )
    columns = list(map(pc.utf8_trim_whitespace, columns))
    dialect = dialect._replace(doubts_points=dialect.doubts_points or delimiter == ";")
    table = Table(where, names, columns, lines, dialect)
    if (blank := table.rows_equal_to([""] * len(names))).all():
        raise TrainlabError(f"{where} has no rows below its header")
    table.drop(blank, "that are blank")
    return table


def read_text(path: Path, encoding: str) -> str:
    """Its suffix may name a compression, as for pandas."""
    with _reading(path), get_handle(path, "rb", compression="infer", is_text=False) as opened:
        content, size = bytearray(), path.stat().st_size
        must_fit(f"reading {path}", _BYTES_PER_BYTE * size)
        while chunk := opened.handle.read(_BYTES_AT_A_TIME):
            content += chunk
            must_fit(f"reading {path}", _BYTES_PER_BYTE * len(content))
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


def _header(text: str, where: str, expected: Sequence[str]) -> tuple[str, int, list[str]]:
    wanted = set(map(plain, expected))
    candidates = [
        (delimiter, number, [name.strip() for name in _split(line, delimiter)])
        for number, line in enumerate(islice(_lines(text), _LINES_ABOVE_HEADER), start=1)
        for delimiter in _DELIMITERS
    ]
    if not text.strip():
        raise TrainlabError(f"{where} is empty")
    matches = [len(wanted.intersection(map(plain, set(names)))) for *_, names in candidates]
    most = max(matches)
    fitting = [each for each, count in zip(candidates, matches, strict=True) if count == most]
    delimiter, _, widest = max(fitting, key=lambda each: _width(each[2]))
    # Rows can hold an expected name too, and R's have one cell more than its header.
    least = min(_width(widest), max(2, _width(widest) - 1))
    width = _width if expected else len  # a row, unlike a header, may end in gaps
    return next(each for each in fitting if each[0] == delimiter and width(each[2]) >= least)


def _regular(body: str, delimiter: str, width: int, above: int) -> Cells | None:
    """Those of a file whose every line is a whole row, which pyarrow reads many times as fast."""
    content = body.encode().rstrip(b"\r\n") + b"\n"
    if b'"' in content and (content.count(b'"') % 2 or f'{delimiter} "'.encode() in content):
        return None
    names = list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        found = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
        if len(found) == content.count(b"\n"):
            columns = [column.combine_chunks() for column in found.columns]
            return columns, np.arange(len(found)) + above + 1
    return None


def _irregular(body: str, delimiter: str, names: list[str], above: int, where: str) -> Cells:
    """Rows may span lines, or have more or fewer empty cells at their end."""
    reader = csv.reader(_lines(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    width, named, lines = len(names), _width(names), list[int]()

    def rows() -> Iterator[list[str]]:
        line = above + 1
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    if len(row) < named or any(map(str.strip, row[width:])):
                        raise csv.Error(
                            f"it has {len(row)} cells, and line {max(1, above)} has {named}"
                        )
                    lines.append(line)
                    yield row if len(row) == width else (row + [""] * width)[:width]
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise TrainlabError(f"{where}, line {line}: {error}") from None

    remaining, chunks = rows(), [pa.array([], pa.large_string())]
    while chunk := list(chain.from_iterable(islice(remaining, _ROWS_AT_A_TIME))):
        chunks.append(pa.array(chunk, pa.large_string()))
    cells = pa.concat_arrays(chunks)
    columns = [cells.take(np.arange(place, len(cells), width)) for place in range(width)]
    return columns, np.array(lines, np.int64)


def _lines(text: str) -> Iterator[str]:
    """Without the copy at four bytes a character that `io.StringIO` would make."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, start=1) if cell), default=0)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a long line with the wrong delimiter is one cell past the module's limit
        return []
