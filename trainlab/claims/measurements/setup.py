"""What a measurement is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trainlab.engines.base import Cell, Pack, Trial
from trainlab.execution.plan import Planner
from trainlab.execution.provenance import Machine
from trainlab.execution.resolving import recipes
from trainlab.store.records import Reading
from trainlab.study.settings import Study


@dataclass(frozen=True)
class Setup:
    seed: int
    machine: Machine
    folder: Path  # of results, whose newest run has the studies that it uses
    earlier: dict[str, list[Reading]]  # this seed's, of the measurements that it uses

    @property
    def device(self) -> torch.device:
        return self.machine.device

    def cell(self, engine: str = "reference", **settings: Any) -> Cell:
        planner = Planner(self.machine)
        (recipe,) = recipes(Study(**{"lr": 0.1, **settings}), planner.sources)
        return planner.cell(recipe, engine)

    def pack(self, cell: Cell) -> Pack:
        return Pack((Trial(cell, "final", self.seed, cell.recipe.untuned),), self.device)


def readings(series: str, x: float = 0, **quantities: Any) -> list[Reading]:
    return [
        Reading(
            series=series,
            x=x,
            quantity=quantity,
            value=torch.as_tensor(value, dtype=torch.float64).item(),
        )
        for quantity, value in quantities.items()
    ]
