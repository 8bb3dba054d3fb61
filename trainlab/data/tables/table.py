"""A table's cells, by column, with the place that each row had in its file."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainlab.errors import TrainlabError, unknown
from trainlab.tasks.labels import plain
from trainlab.wording import first_of, plural

Decimal = Literal[".", ","]


class Dialect(NamedTuple):
    """What the file itself cannot always settle."""

    encoding: str = "utf-8"
    decimal: Decimal | None = None
    doubts_points: bool = False  # as with semicolons, or beside a file that had decimal commas
    header: bool = True
    keeps_gaps: bool = False  # whether a row of empty cells is a row, as it is for predicting
    evident: Decimal | None = None  # the mark of the columns that are numbers already


class Words(NamedTuple):
    """A column as text. Each distinct word is then worked on once."""

    distinct: pd.Series
    codes: NDArray[np.int32]

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.codes, minlength=len(self.distinct))


@dataclass
class Table:
    where: str
    names: list[str]
    columns: list[pa.Array]  # trimmed text, or numbers where the source has types
    lines: NDArray[np.int64]
    dialect: Dialect
    unit: str = "line"
    worded: Collection[int] = ()  # the places of the columns whose type is a category

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, where: str, dialect: Dialect) -> Self:
        if frame.empty:
            raise TrainlabError(f"{where} is empty")
        names = [str(name).strip() for name in frame.columns]
        columns = [_cells(column) for _, column in frame.items()]
        worded = np.flatnonzero([dtype.name == "category" for dtype in frame.dtypes]).tolist()
        return cls(
            where,
            names,
            columns,
            np.arange(len(frame)),
            dialect._replace(header=True),
            "row",
            worded,
        )

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str, remedy: str = "") -> int:
        """The place of the column with exactly this name, or else with it in another spelling."""
        places = [place for place, other in enumerate(self.names) if other == name.strip()]
        places = places or [p for p, other in enumerate(self.names) if plain(other) == plain(name)]
        if len(places) > 1:
            raise TrainlabError(
                f"{self.where}: columns {places[0] + 1} and {places[1] + 1} are both named "
                f"'{name}'; rename or delete one"
            )
        if not places:
            raise TrainlabError(f"{self.where}: {unknown('column', name, self.names)}{remedy}")
        return places[0]

    def others(self, taken: Collection[int]) -> list[int]:
        """The places of the other columns, less those that have neither name nor content."""
        return [
            place
            for place, name in enumerate(self.names)
            if place not in taken and (name or (self.words(place).distinct != "").any())
        ]

    def title(self, place: int) -> str:
        return f"'{self.names[place]}'" if self.names[place] else str(place + 1)

    def problem(self, place: int, what: str, row: int | None = None) -> TrainlabError:
        line = "" if row is None else f", {self.unit} {self.lines[row]}"
        return TrainlabError(f"{self.where}{line}, column {self.title(place)}: {what}")

    def word(self, place: int, row: int) -> str:
        return str(self.columns[place][int(row)].as_py())

    def words(self, place: int) -> Words:
        coded = self.columns[place].dictionary_encode(null_encoding="encode")
        distinct = pc.cast(coded.dictionary, pa.string()).fill_null("")
        return Words(distinct.to_pandas(), coded.indices.to_numpy())

    def rows_equal_to(self, cells: list[str]) -> NDArray[np.bool_]:
        equal = np.ones(len(self), bool)
        for column, cell in zip(self.columns, cells, strict=True):
            if equal.any():
                equal &= (
                    mask(pc.equal(column, cell))
                    if is_text(column)
                    else not cell and mask(column.is_null())
                )
        return equal

    def drop(self, rows: NDArray[np.bool_], why: str) -> list[str]:
        """It returns the note that says so, if there are any such rows."""
        if not rows.any():
            return []
        if rows.all():
            raise TrainlabError(f"{self.where} has no rows but those {why}")
        count, lines = int(rows.sum()), ", ".join(first_of(self.lines[rows]))
        self.columns = [column.filter(~rows) for column in self.columns]
        self.lines = self.lines[~rows]
        return [f"Left out {plural(count, 'row')} {why}: {self.unit}{'s' * (count > 1)} {lines}"]


def is_text(column: pa.Array) -> bool:
    return not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def mask(truths: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(truths.fill_null(False).to_numpy(zero_copy_only=False))


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iu" and not column.hasnans:
        return pa.array(column.to_numpy())
    if column.dtype.kind in "iuf":
        return pa.array(column.to_numpy(float, na_value=np.nan), from_pandas=True)
    text = column.astype(object).map(str, na_action="ignore").fillna("")
    return pc.utf8_trim_whitespace(pa.array(text.to_numpy(object), pa.large_string()))
