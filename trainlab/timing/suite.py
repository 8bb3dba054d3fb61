"""The cases of a user's pytest session, as one run of a results folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.components.catalog import UserLevel
from trainlab.engines.base import Cell
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.plan import PlannedStudy, make_plan
from trainlab.execution.provenance import this_machine
from trainlab.execution.repeats import repeat_a_sample
from trainlab.execution.runner import Runner
from trainlab.execution.workers import local_workers
from trainlab.store.folder import Store
from trainlab.store.records import Rates, Settings
from trainlab.study.settings import Study, built_in_file, default_studies
from trainlab.timing.cases import Case, cases, timing
from trainlab.timing.routine import LONG_PASSES, Repeatable

PASSES = LONG_PASSES.passes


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
        self.machine, self._rates = this_machine(device), rates
        self._workers = local_workers(workers)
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
        return [Marked(case, train, passes) for case in cases(plan, each_budget=train)]

    @contextmanager
    def running(self, selected: Sequence[Marked], out: Path, timed: bool) -> Iterator[None]:
        """Train first, so that no timing has company. The later passes come after the tests."""
        recipes: dict[str, dict[str, Recipe]] = {}
        studies: list[Study] = []
        meanings: dict[object, object] = {}
        for case, *_ in selected:
            alone = case.study.model_copy(update={"include": (), "include_on_cuda": ()})
            if not any(alone.name == s.name and alone.written == s.written for s in studies):
                studies.append(alone)
            for level in case.cell.recipe.levels.values():
                meaning = level.code if isinstance(level, UserLevel) else level.identity
                if meanings.setdefault((alone.name, type(level), level.label), meaning) != meaning:
                    raise TrainlabError(
                        f"two studies are named '{alone.name}', and each has its own "
                        f"{level.label}; give one another name"
                    )
            recipes.setdefault(alone.name, {})[case.cell.recipe.key] = replace(
                case.cell.recipe, owner=None
            )

        def narrowed(study: Study, _: list[Recipe]) -> list[Recipe]:
            return list(recipes[study.name].values())

        self._store, self._trains_ahead = Store(out), timed
        with ExitStack() as session:
            with self._workers:
                self._plan = make_plan(
                    studies,
                    self.machine,
                    rates=self._rates,
                    narrowed=narrowed,
                    workers=self._workers,
                    store=self._store,
                    afresh=any(each.trains for each in selected),  # a gate reuses no trial
                )
                self._cells = {
                    (planned.study.name, _settings(cell)): cell
                    for planned in self._plan.studies
                    for cell in planned.cells
                }
                session.enter_context(self._store.recording(self._plan.manifest))
                timer = session.enter_context(timing(self._plan, self._store, LONG_PASSES))
                self._timer = timer
                if timed:
                    self._train([self._planned(each.case) for each in selected if each.trains])
                else:
                    session.enter_context(self._workers)  # each test trains its own case
            if timed:
                repeat_a_sample(self._plan, self._store, self._workers)
            yield
            for number in range(2, PASSES + 1):
                for case, _, passes in self._timed.values():
                    if number <= passes:
                        timer.time(replace(case, pass_number=number))

    def _planned(self, collected: Case) -> Case:
        """Collecting runs no rehearsal, so its combinations lack their provenance."""
        cell = self._cells[collected.study.name, _settings(collected.cell)]
        return replace(collected, cell=cell)

    def _train(self, wanted: Sequence[Case]) -> None:
        keys = {case.cell.recipe.key for case in wanted}
        for planned in self._plan.studies:
            if cells := [cell for cell in planned.cells if cell.recipe.key in keys]:
                part = PlannedStudy(planned.study, cells)
                Runner([part], self._plan.device, self._store, checkpoints=False).run(self._workers)
        self._completed = CompletedTrials(self._store)

    def bound(self, marked: Marked) -> BoundCase:
        def run(benchmark: BenchmarkFixture) -> None:
            case = self._planned(marked.case)
            if marked.trains and not self._trains_ahead:  # under xdist, each worker its own
                self._train([case])
            if marked.trains and (errors := self._completed.errors(case.cell)):
                pytest.fail(f"training raised:\n{errors[0]}", pytrace=False)
            benchmark.group = case.study.name
            # Plain values, which JSON can hold and --benchmark-group-by=param:NAME can use.
            benchmark.params = {**case.cell.recipe.settings, "weights": case.weights}
            status, message = self._timer.time(case, partial(_rounds, benchmark))
            if status == "diverged":
                pytest.skip(f"diverged: {message}")
            if status == "error":
                pytest.fail(message, pytrace=False)
            if self._trains_ahead:
                self._timed[case.key] = marked._replace(case=case)

        return BoundCase(marked.case.cell.recipe.settings, run)


def _rounds(benchmark: BenchmarkFixture, step: Repeatable) -> list[float] | None:
    rounds, warmup_rounds = LONG_PASSES.rounds, LONG_PASSES.warmup_rounds
    benchmark.pedantic(step, setup=step.restore, rounds=rounds, warmup_rounds=warmup_rounds)
    return None if benchmark.stats is None else benchmark.stats.stats.data


def _settings(cell: Cell) -> tuple[object, ...]:
    return tuple(cell.recipe.settings.values())
