"""Training stored trials again, from a manifest, without running any code that it names."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from trainlab.errors import TrainlabError
from trainlab.progress import Progress
from trainlab.records import CellRecord, StudyRecord, TrialRecord
from trainlab.study import Study, with_included
from trainlab.training.engines.base import Cell, Trial
from trainlab.training.environment import Machine
from trainlab.training.plan import Planner
from trainlab.training.recipe import CATALOGS, Recipe, recipes
from trainlab.training.runner import packed
from trainlab.training.workers import Finished, Workers


class Retraining:
    def __init__(
        self, stored: Sequence[StudyRecord], own: Sequence[Study], machine: Machine
    ) -> None:
        """`own` are the user's studies, which alone can supply custom code."""
        self._planner = Planner(machine)
        self._records = {(c.cell, c.provenance): (s, c) for s in stored for c in s.cells}
        studies = with_included(own, machine.device.type)
        self._own = {recipe.key: recipe for study in studies for recipe in recipes(study)}
        self._cells: dict[tuple[str, str], Cell] = {}
        for _, cell in self._records.values():
            if (custom := _custom_code(cell)) and cell.cell not in self._own:
                remedy = "the study given lacks that combination" if own else "pass your study file"
                raise TrainlabError(
                    f"these results name the code {custom}, and a results folder is never trusted "
                    f"to say what runs; {remedy} (--study)"
                )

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
            recipe = self._own.get(key) or _built_in_recipe(study, record)
            cell = self._planner.cell(recipe, record.engine)
            self._cells[key, provenance] = replace(cell, provenance=provenance)
        return self._cells[key, provenance]


def _name(label: object) -> str:
    return str(label).partition("(")[0]


def _custom_code(cell: CellRecord) -> str | None:
    return next((name for name in map(_name, cell.settings.values()) if ":" in name), None)


def _built_in_recipe(study: StudyRecord, cell: CellRecord) -> Recipe:
    settings: dict[str, Any] = {k: value for k, value in cell.settings.items() if value is not None}
    for setting, catalog in CATALOGS.items():
        label = settings[setting]
        # Only the options that were written: some levels refuse one that they would ignore.
        fields = catalog[_name(label)].model_fields.items()
        usual = {name: to_jsonable_python(f.default) for name, f in fields if not f.is_required()}
        options = study.levels[setting][label].items()
        written = {name: value for name, value in options if (name, value) not in usual.items()}
        settings[setting] = {**written, "name": _name(label)}
    (recipe,) = recipes(Study(**settings))
    if recipe.key != cell.cell:
        raise TrainlabError(f"this trainlab cannot rebuild a stored combination: {cell.settings}")
    return recipe
