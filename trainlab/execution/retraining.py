"""Training stored trials again, from a manifest, without running any code that it names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from trainlab.engines.base import Cell, Trial
from trainlab.execution.dispatch import Dispatcher
from trainlab.execution.plan import Planner
from trainlab.execution.provenance import Machine
from trainlab.execution.rebuilding import Rebuilder
from trainlab.execution.runner import packed
from trainlab.execution.workers import Workers
from trainlab.progress import Progress
from trainlab.runtime.switches import pinned
from trainlab.search.base import Point
from trainlab.store.records import StudyRecord, TrialRecord
from trainlab.study.settings import Study


class Retraining:
    def __init__(
        self, stored: Sequence[StudyRecord], own: Sequence[Study], machine: Machine
    ) -> None:
        """`own` are the user's studies, which alone can supply custom code."""
        self._planner = Planner(machine)
        self._records = {(c.cell, c.provenance): (s, c) for s in stored for c in s.cells}
        self._rebuilder = Rebuilder(own, machine.device.type)
        self._cells: dict[tuple[str, str], Cell] = {}
        for study, cell in self._records.values():
            self._rebuilder.check(study, cell)

    @property
    def data(self) -> dict[str, str]:
        return self._planner.sources.checksums

    def run(
        self, wanted: Iterable[Mapping[str, Any]], workers: Workers, progress: bool
    ) -> list[TrialRecord]:
        """Rows of the `trials` table. Each new record carries its stored trial's provenance."""
        trials = []
        for row in wanted:
            cell = self._cell(row["cell"], row["provenance"])
            point = Point.of(row, cell.recipe.ranges)
            trials.append(Trial(cell, row["phase"], row["seed"], point, row["search_trial"]))
        return retrained(trials, self._planner.device, workers, "verify", progress)

    def _cell(self, key: str, provenance: str) -> Cell:
        if (key, provenance) not in self._cells:
            study, record = self._records[key, provenance]
            with pinned():
                recipe = self._rebuilder.recipe(study, record, self._planner.sources)
                cell = self._planner.cell(recipe, record.engine)
            self._cells[key, provenance] = replace(cell, provenance=provenance)
        return self._cells[key, provenance]


def retrained(
    trials: Sequence[Trial], device: torch.device, workers: Workers, title: str, progress: bool
) -> list[TrialRecord]:
    """Nothing is stored."""
    dispatcher, records = Dispatcher(), []
    dispatcher.add(packed(trials, device, keeps_weights=lambda _: False))
    with Progress(title, len(trials), "trials", shown=progress) as bar, workers:
        for _, outcomes, _ in dispatcher.outcomes(workers):
            records += [outcome.record for outcome in outcomes]
            bar.advance(len(outcomes))
    return records
