"""Training stored trials again, from a manifest, without running any code that it names."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from trainlab.progress import Progress
from trainlab.records import StudyRecord, TrialRecord
from trainlab.study import Study
from trainlab.training.engines.base import Cell, Trial
from trainlab.training.environment import Machine
from trainlab.training.plan import Planner
from trainlab.training.rebuilding import Rebuilder
from trainlab.training.runner import packed
from trainlab.training.workers import Finished, Workers


class Retraining:
    def __init__(
        self, stored: Sequence[StudyRecord], own: Sequence[Study], machine: Machine
    ) -> None:
        """`own` are the user's studies, which alone can supply custom code."""
        self._planner = Planner(machine)
        self._records = {(c.cell, c.provenance): (s, c) for s in stored for c in s.cells}
        self._rebuilder = Rebuilder(own, machine.device.type)
        self._cells: dict[tuple[str, str], Cell] = {}
        for _, cell in self._records.values():
            self._rebuilder.check(cell)

    @property
    def data(self) -> dict[str, str]:
        return self._planner.checksums

    def run(
        self, wanted: Iterable[Mapping[str, Any]], workers: Workers, progress: bool
    ) -> list[TrialRecord]:
        """Rows of the `trials` table. Each new record carries its stored trial's provenance."""
        trials = [
            Trial(self._cell(row["cell"], row["provenance"]), row["phase"], row["seed"], row["lr"])
            for row in wanted
        ]
        queue = list(packed(trials, self._planner.device, keeps_weights=lambda _: False))
        records: list[TrialRecord] = []
        running: set[Future[Finished]] = set()
        with (
            Progress("verify", len(trials), "trials", shown=progress) as bar,
            workers.started(self._planner.device, useful=len(queue)) as pool,
        ):
            while queue or running:
                while queue and len(running) < pool.room():
                    running.add(pool.submit(queue.pop()))
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for outcomes, _ in (future.result() for future in done):
                    records += [outcome.record for outcome in outcomes]
                    bar.advance(len(outcomes))
        return records

    def _cell(self, key: str, provenance: str) -> Cell:
        if (key, provenance) not in self._cells:
            study, record = self._records[key, provenance]
            recipe = self._rebuilder.recipe(study, record)
            cell = self._planner.cell(recipe, record.engine)
            self._cells[key, provenance] = replace(cell, provenance=provenance)
        return self._cells[key, provenance]
