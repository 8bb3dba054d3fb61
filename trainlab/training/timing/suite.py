"""The cases of a user's pytest session, as one run of a results folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.errors import TrainlabError
from trainlab.records import Rates, Settings, TrialRecord
from trainlab.store import Store
from trainlab.study import Study, built_in_file, default_studies
from trainlab.training.environment import this_machine
from trainlab.training.plan import PlannedStudy, make_plan
from trainlab.training.recipe import Recipe
from trainlab.training.runner import Runner
from trainlab.training.timing.cases import Case, cases, timing
from trainlab.training.timing.session import PASSES
from trainlab.training.workers import LocalWorkers


class Marked(NamedTuple):
    case: Case
    trains: bool
    passes: int

    def __repr__(self) -> str:
        return self.case.id


@dataclass(frozen=True)
class BoundCase:
    """What a test gets as `trainlab_case`."""

    settings: Settings
    run: Callable[[BenchmarkFixture], None]


class Suite:
    def __init__(self, device: str, workers: int | None, rates: Rates | None) -> None:
        self.machine, self._workers, self._rates = (
            this_machine(device),
            LocalWorkers(workers),
            rates,
        )
        self._timed: dict[object, Marked] = {}

    def cases(
        self, folder: Path, *sources: Study | str | Path, train: bool = True, passes: int = PASSES
    ) -> list[Marked]:
        """With no study, those of `make bench`."""
        if not 1 <= passes <= PASSES:
            raise TrainlabError(f"passes = {passes}: it must be from 1 to {PASSES}")
        studies = [
            source.beside(source.folder or folder)
            if isinstance(source, Study)
            else Study.read(source if built_in_file(source) else folder / source)
            for source in sources or default_studies(self.machine.device.type)
        ]
        plan = make_plan(studies, self.machine, rates=self._rates)
        return [Marked(case, train, passes) for case in cases(plan)]

    @contextmanager
    def running(self, selected: Sequence[Marked], out: Path, timed: bool) -> Iterator[None]:
        """Train first, so that no timing has company. The later passes come after the tests."""
        recipes: dict[str, dict[str, Recipe]] = {}
        studies: list[Study] = []
        for case, *_ in selected:
            alone = case.study.model_copy(update={"include": (), "include_on_cuda": ()})
            if not any(alone.name == s.name and alone.written == s.written for s in studies):
                studies.append(alone)
            recipes.setdefault(alone.name, {})[case.cell.recipe.key] = case.cell.recipe

        def narrowed(study: Study) -> list[Recipe]:
            return list(recipes[study.name].values())

        self._plan = make_plan(studies, self.machine, rates=self._rates, narrowed=narrowed)
        self._store, self._trains_ahead = Store(out), timed
        with self._store.recording(self._plan.manifest), timing(self._plan, self._store) as timer:
            self._timer = timer
            if timed:
                self._train([each.case for each in selected if each.trains], self._workers)
            yield
            for number in range(2, PASSES + 1):
                for case, _, passes in self._timed.values():
                    if number <= passes:
                        timer.time_again(replace(case, pass_number=number))

    def _train(self, wanted: Sequence[Case], workers: LocalWorkers) -> None:
        keys = {case.cell.recipe.key for case in wanted}
        for planned in self._plan.studies:
            if cells := [cell for cell in planned.cells if cell.recipe.key in keys]:
                Runner([PlannedStudy(planned.study, cells)], self._plan.device, self._store).run(
                    workers
                )
        columns = ["cell", "provenance", "phase", "seed", "lr", "status", "message"]
        rows = self._store.read(TrialRecord, columns).to_pylist() if wanted else []
        newest = {tuple(row[name] for name in columns[:5]): row for row in rows}
        self._errors: dict[Any, str] = {
            key[:2]: row["message"] for key, row in newest.items() if row["status"] == "error"
        }

    def bound(self, marked: Marked) -> BoundCase:
        def run(benchmark: BenchmarkFixture) -> None:
            case = marked.case
            if marked.trains and not self._trains_ahead:  # under xdist, each worker its own
                self._train([case], LocalWorkers(1))
            if marked.trains and (error := self._errors.get(case.cell.key)):
                pytest.fail(f"training raised:\n{error}", pytrace=False)
            self._timer.time(benchmark, case)
            if self._trains_ahead:
                self._timed[case.key] = marked

        return BoundCase(marked.case.cell.recipe.settings, run)
