"""From studies to the combinations to train. Every bad setting is refused here, before any work."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, get_args

import torch

from trainlab.components import user_code
from trainlab.data.source import Source
from trainlab.engines.base import Cell
from trainlab.engines.choice import chosen_engine, engine_of
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError, unknown
from trainlab.execution.provenance import Machine, incidental_environment
from trainlab.execution.refusals import check_precision, check_scores, check_settings, check_task
from trainlab.execution.rehearsal import (
    Rehearsal,
    check_this_process,
    forget_stale_modules,
    rehearse,
)
from trainlab.execution.resolving import named_levels, recipes, told_apart
from trainlab.execution.reuse import Reuse
from trainlab.execution.shards import Shard, assign
from trainlab.execution.sizing import Sizer
from trainlab.execution.sources import Sources
from trainlab.execution.workers import Workers
from trainlab.runtime.switches import pinned
from trainlab.search.base import Point
from trainlab.search.ranges import rounded
from trainlab.store.folder import Store
from trainlab.store.records import (
    PLAIN_ENGINE,
    CellRecord,
    Manifest,
    Rates,
    StudyRecord,
    deciding,
    digest,
)
from trainlab.study.settings import EngineChoice, Study, with_included

_S = TypeVar("_S", Study, StudyRecord)

_OWN_RATE = "It takes no lr, so it is not tuned, and the tables show its rate as 1"


@dataclass(frozen=True)
class PlannedStudy:
    study: Study
    cells: list[Cell]
    timed: bool = True


@dataclass(frozen=True)
class Plan:
    studies: list[PlannedStudy]
    device: torch.device
    manifest: Manifest

    def part(self, shard: Shard) -> "Plan":
        """One shard's combinations, under the whole run's manifest."""
        places = assign(self.manifest.studies, shard.count)
        studies = [
            replace(
                planned, cells=[c for c in planned.cells if places[c.recipe.key] == shard.number]
            )
            for planned in self.studies
        ]
        environment = self.manifest.environment | {"shard": str(shard)}
        return Plan(
            studies, self.device, self.manifest.model_copy(update={"environment": environment})
        )

    def with_more_seeds(self, seeds: Mapping[str, list[int]], spare: bool) -> "Plan":
        """`seeds` are by study. Those that are `spare` train, but stay out of the tables."""

        def extended(study: _S, field: str) -> _S:
            more = [*getattr(study, field), *seeds.get(study.name, [])]
            return study.model_copy(update={field: type(study.seeds)(more)})

        studies = [replace(each, study=extended(each.study, "seeds")) for each in self.studies]
        records = [extended(s, "spare_seeds" if spare else "seeds") for s in self.manifest.studies]
        return Plan(studies, self.device, self.manifest.model_copy(update={"studies": records}))

    def as_stored(self, manifest: Manifest) -> "Plan":
        """Under the provenances that an earlier process found for the same studies."""
        stored = {(s.name, c.cell): c.provenance for s in manifest.studies for c in s.cells}
        studies = []
        for planned in self.studies:
            keys = [(planned.study.name, cell.recipe.key) for cell in planned.cells]
            pairs = zip(planned.cells, keys, strict=True)
            cells = [replace(cell, provenance=stored[key]) for cell, key in pairs if key in stored]
            studies.append(replace(planned, cells=cells))
        return Plan(studies, self.device, manifest)


def make_plan(
    studies: Sequence[Study],
    machine: Machine,
    engine: str = "auto",
    rates: Rates | None = None,
    narrowed: Callable[[Study, list[Recipe]], list[Recipe]] | None = None,
    *,
    workers: Workers | None = None,
    store: Store | None = None,
    afresh: bool = False,
) -> Plan:
    """A combination with a rate in `rates` trains at it, and is not tuned.

    `narrowed` chooses among a study's combinations. To be trained, a plan with the user's code
    needs `workers` to rehearse it, and the `store` whose trials it keeps, unless `afresh`.
    """
    if engine not in (engines := get_args(EngineChoice)):
        raise TrainlabError(unknown("engine", engine, engines))
    named = with_included(studies, machine.device.type)
    if engine != "auto":
        named = [study.model_copy(update={"engine": engine}) for study in named]
    loaded = list(sys.modules.values())
    with pinned():
        for _ in range(2):  # only a rehearsal shows all that this process must import again
            for study in named:  # first, since opening a data set may download it
                named_levels(study)
            planner = Planner(machine, rates, Reuse(store, afresh))
            whole = [(study, list(recipes(study, planner.sources))) for study in named]
            resolved = told_apart([(s, narrowed(s, own) if narrowed else own) for s, own in whole])
            every = [recipe for _, found in resolved for recipe in found]
            every += [recipe.searcher for recipe in every if recipe.searcher]
            rehearsals = planner.rehearse(every, workers) if workers else {}
            if not forget_stale_modules(rehearsals):
                break
        if refusal := next((each.refusal for each in rehearsals.values() if each.refusal), None):
            raise TrainlabError(refusal)
        if workers and workers.beside_this_process and rehearsals:
            new = {f for f, module in user_code.users_modules().items() if module not in loaded}
            check_this_process(rehearsals, machine.device, workers, new)
        planned = [part for study, found in resolved for part in planner.parts(study, found)]
        records = [_study_record(part, planner) for part in planned]
    names = [part.study.name for part in planned]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TrainlabError(f"two studies are named '{repeated[0]}'; give one another name")
    manifest = Manifest(
        started=datetime.now(UTC),
        environment=planner.environment
        | incidental_environment()
        | {"data": planner.sources.checksums},
        studies=records,
        machine=digest(planner.environment),
    )
    return Plan(planned, planner.device, manifest)


class Planner:
    def __init__(
        self, machine: Machine, rates: Rates | None = None, reuse: Reuse | None = None
    ) -> None:
        self.device, self.environment = machine
        self._rates, self._reuse = rates or {}, reuse or Reuse(None, afresh=False)
        self.sources = Sources()
        self._sizer = Sizer(self.device)
        self._rehearsals: dict[Recipe, Rehearsal] = {}
        self._model_notes: dict[Recipe, Sequence[str]] = {}

    def rehearse(self, found: Sequence[Recipe], workers: Workers) -> dict[Cell, Rehearsal]:
        """Each combination with code of the user's, and one for each function that gives data."""
        wanted = {r if r.own_levels else r.dataset.identity: r for r in found if r.code_sources}
        drafts = [Cell(r, self._source(r), PLAIN_ENGINE, 1, 0, "") for r in wanted.values()]
        rehearsals = rehearse(drafts, self.device, workers)
        self._rehearsals = {c.recipe: each for c, each in rehearsals.items() if c.recipe.own_levels}
        return rehearsals

    def parts(self, study: Study, found: list[Recipe]) -> Iterator[PlannedStudy]:
        """On both engines, what was stacked trains again as a second study, at the same rates."""
        engine = study.engine
        cells = [self._planned(recipe, engine) for recipe in found]
        yield PlannedStudy(study, cells)
        stacked = [cell for cell in cells if engine == "both" and cell.engine != PLAIN_ENGINE]
        if twins := [self._planned(cell.recipe, PLAIN_ENGINE, cell) for cell in stacked]:
            renamed = study.model_copy(update={"name": f"{study.name}-reference"})
            yield PlannedStudy(renamed, twins, timed=False)  # its steps are the first study's

    def _planned(self, recipe: Recipe, engine: str, follows: Cell | None = None) -> Cell:
        cell = self.cell(recipe, engine)
        if recipe.searcher:
            follows = self._planned(recipe.searcher, engine)
        if follows and recipe.is_tuned and not cell.given:
            cell = replace(cell, provenance=digest([cell.provenance, follows.key]), follows=follows)
        return self._reuse.settled(cell, self._rehearsals.get(recipe, Rehearsal()))

    def cell(self, recipe: Recipe, requested_engine: str) -> Cell:
        source = self._source(recipe)
        rehearsal = self._rehearsals.get(recipe) or Rehearsal(
            self._sizer.parameters(recipe, source), notes=self._sizer.notes(recipe, source)
        )
        self._model_notes[recipe] = rehearsal.notes
        engine = chosen_engine(recipe, source, self.device, rehearsal.parameters, requested_engine)
        stack_size = engine.stack_size(recipe, source, self.device, rehearsal.parameters)
        code = [level.code for level in recipe.user_levels], rehearsal.checksum
        rate = self._rates.get(recipe.key) if recipe.is_tuned else None
        given = Point.of(rate) if rate else None
        job = recipe.task.name, recipe.metric.label, [spec.dtype for spec in source.inputs]
        causes = [
            deciding(self.environment, engine.portable),
            source.checksum,
            job,
            engine.name,
            code,
            given or recipe.search,
            recipe.deterministic,
            recipe.evaluations,
        ]
        size = stack_size, rehearsal.parameters
        return Cell(
            recipe, source, engine.name, *size, digest(causes), given, ending=rehearsal.ending
        )

    def notes(self, found: Sequence[Recipe]) -> dict[str, list[str]]:
        """What was read, left out or replaced in the user's data and code, by a level's label."""
        notes = defaultdict[str, dict[str, None]](dict)
        for recipe in found:
            for level, own in (
                (recipe.dataset, self.sources.data(recipe.dataset, recipe.task).notes),
                (recipe.model, self._model_notes[recipe]),
                (recipe.optimizer, () if recipe.optimizer.takes_a_rate() else [_OWN_RATE]),
            ):
                notes[level.label] |= dict.fromkeys(own)
        return {label: list(own) for label, own in notes.items() if own}

    def _source(self, recipe: Recipe) -> Source:
        """Its data, if its settings suit them and this machine."""
        check_task(recipe)
        source = self.sources.source(recipe)
        check_settings(recipe, source)
        check_scores(recipe, self.sources.trivial(recipe))
        check_precision(recipe, self.environment)
        return source


def _study_record(planned: PlannedStudy, planner: Planner) -> StudyRecord:
    levels: dict[str, dict[str, dict[str, Any]]] = {}
    for cell in planned.cells:
        for setting, level in cell.recipe.levels.items():
            if level.label not in levels.setdefault(setting, {}):
                levels[setting][level.label] = level.options
    cells = [
        CellRecord(
            cell=cell.recipe.key,
            provenance=cell.provenance,
            settings=cell.recipe.settings,
            engine=cell.engine,
            stack_size=cell.stack_size if planner.device.type == "cuda" else None,
            parameters=cell.parameters,
            updates=cell.recipe.updates(cell.source),
            classes=0 if cell.recipe.task.numeric else cell.source.task.outputs,
            trivial=planner.sources.trivial(cell.recipe),
            usual_lr=_first_rate(cell),
            follows=cell.follows.recipe.key if cell.follows else None,
            ranges=dict(cell.recipe.ranges),
            deterministic=cell.recipe.deterministic,
            owner=cell.recipe.owner,
            init_by_name=cell.recipe.init_by_name,
            portable=engine_of(cell).portable,
        )
        for cell in planned.cells
    ]
    study, used = planned.study, [cell.recipe for cell in planned.cells]
    used[0].metric.about.check_target(study.target)
    in_memory = any(level.in_memory for recipe in used for level in recipe.levels.values())
    reads_files = any(recipe.dataset.reads_files for recipe in used)
    return StudyRecord(
        name=study.name,
        description=study.description,
        task=used[0].task.name,
        trivial=used[0].task.trivial,
        metric=used[0].metric.about,
        tracked=used[0].metrics[1],
        seeds=list(study.seeds),
        target=study.target,
        evaluations=study.evaluations,
        axes=study.axes,
        levels=levels,
        cells=cells,
        notes=planner.notes(used) if planned.timed else {},
        written=study.written if planned.timed and not in_memory else None,
        folder=str(study.folder or Path.cwd()) if reads_files else None,
    )


def _first_rate(cell: Cell) -> float | None:
    if cell.given or not cell.recipe.is_tuned:
        return None
    return cell.recipe.lr or rounded(cell.recipe.untuned.lr)
