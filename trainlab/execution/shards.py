"""Dividing a run among machines that cannot talk to each other, such as a CI matrix's jobs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from trainlab.errors import TrainlabError
from trainlab.store.records import PLAIN_ENGINE, StudyRecord, stack_signature


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise TrainlabError(f"shard '{text}': write I/N with I from 1 to N, such as 1/4")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def assign(studies: Iterable[StudyRecord], count: int) -> dict[str, int]:
    """Each combination's shard. Those that share a stack or a search stay together."""
    cells = [cell for study in studies for cell in study.cells]
    # Dealing them out in order of cost gives each shard its share of every kind.
    cells.sort(key=lambda cell: (cell.engine, cell.updates, cell.parameters))
    turns: dict[object, int] = {}
    places = {}
    for cell in cells:
        alone = cell.follows or cell.cell
        family = alone if cell.engine == PLAIN_ENGINE else stack_signature(cell.settings)
        lap, seat = divmod(turns.setdefault(family, len(turns)), count)
        places[cell.cell] = count - seat if lap % 2 else seat + 1  # there and back again
    return places
