"""From studies to the combinations to train. Every bad setting is refused here, before any work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import torch

from trainlab.errors import TrainlabError, unknown
from trainlab.records import CellRecord, Engine, Manifest, Rates, StudyRecord, digest
from trainlab.shards import Shard, assign
from trainlab.study import EngineChoice, Study, with_included
from trainlab.training import tuning
from trainlab.training.components.catalog import UserLevel
from trainlab.training.data.splits import Source, open_source
from trainlab.training.engines import fused
from trainlab.training.engines.base import Cell
from trainlab.training.environment import Machine, incidental_environment
from trainlab.training.recipe import Recipe, recipes
from trainlab.training.sizing import Sizer

# A larger model fills the device by itself, so stacking would only add its padding.
_LARGEST_WORTH_STACKING = 250_000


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


def make_plan(
    studies: Sequence[Study],
    machine: Machine,
    engine: str = "auto",
    rates: Rates | None = None,
    narrowed: Callable[[Study], list[Recipe]] | None = None,
) -> Plan:
    """A combination with a rate in `rates` trains at it, and is not tuned.

    `narrowed` chooses among a study's combinations.
    """
    if engine not in (engines := get_args(EngineChoice)):
        raise TrainlabError(unknown("engine", engine, engines))
    named = with_included(studies, machine.device.type)
    if engine != "auto":
        named = [study.model_copy(update={"engine": engine}) for study in named]
    resolved = [(study, list((narrowed or recipes)(study))) for study in named]  # before a download
    planner = Planner(machine, rates)
    planned = [part for study, found in resolved for part in planner.parts(study, found)]
    names = [part.study.name for part in planned]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TrainlabError(f"two studies are named '{repeated[0]}'; give one another name")
    manifest = Manifest(
        started=datetime.now(UTC),
        environment=planner.environment | incidental_environment() | {"data": planner.checksums},
        studies=[_study_record(study, planner.device) for study in planned],
    )
    return Plan(planned, planner.device, manifest)


class Planner:
    def __init__(self, machine: Machine, rates: Rates | None = None) -> None:
        self.device, self.environment = machine
        self._rates = rates or {}
        self._sources: dict[str, Source] = {}
        self._sizer = Sizer()

    @property
    def checksums(self) -> dict[str, str]:
        """Of each data set that has been opened."""
        return {label: source.checksum for label, source in self._sources.items()}

    def parts(self, study: Study, found: list[Recipe]) -> Iterator[PlannedStudy]:
        """On both engines, what was stacked trains again as a second study, at the same rates."""
        engine = study.engine
        cells = [self.cell(recipe, engine) for recipe in found]
        yield PlannedStudy(study, cells)
        twins = [self._twin(cell) for cell in cells if engine == "both" and cell.engine == "fused"]
        if twins:
            renamed = study.model_copy(update={"name": f"{study.name}-reference"})
            yield PlannedStudy(renamed, twins, timed=False)  # its steps are the first study's

    def _twin(self, stacked: Cell) -> Cell:
        twin = self.cell(stacked.recipe, "reference")
        if twin.recipe.lr or twin.given_lr:
            return twin
        provenance = digest([twin.provenance, stacked.provenance])
        return replace(twin, provenance=provenance, tuned_under=stacked.provenance)

    def cell(self, recipe: Recipe, requested_engine: str) -> Cell:
        if recipe.dataset.label not in self._sources:
            self._sources[recipe.dataset.label] = open_source(recipe.dataset)
        source = self._sources[recipe.dataset.label].holding_out(recipe.validation)
        _check(recipe, source)
        _check_precision(recipe, self.environment)
        parameters = self._sizer.parameters(recipe, source)
        engine = _engine(recipe, parameters, requested_engine)
        stack_size = fused.stack_size(recipe, source, self.device) if engine == "fused" else 1
        user_code = [level.code for level in recipe.levels.values() if isinstance(level, UserLevel)]
        lr = None if recipe.lr else self._rates.get(recipe.key)
        provenance = digest([self.environment, source.checksum, engine, user_code, lr])
        return Cell(recipe, source, engine, stack_size, parameters, provenance, given_lr=lr)


def _engine(recipe: Recipe, parameters: int, requested: str) -> Engine:
    obstacle = fused.obstacle(recipe)
    if requested == "fused":
        if obstacle:
            raise TrainlabError(f"the fused engine cannot stack the {obstacle}; use 'auto'")
        return "fused"
    if requested == "reference" or obstacle:
        return "reference"
    return "fused" if parameters <= _LARGEST_WORTH_STACKING else "reference"


def _check(recipe: Recipe, source: Source) -> None:
    if recipe.norm.uses_batch() and recipe.batch_size == 1:
        raise TrainlabError(f"the norm {recipe.norm.label} needs a batch_size of at least 2")
    if recipe.scaling.needs_pixels and not source.pixels:
        raise TrainlabError(
            f"the scaling {recipe.scaling.label} is for pixels, which {recipe.dataset.label} does "
            "not hold; use none or standard"
        )
    if recipe.augment.name != "none" and len(source.shape) == 1:
        raise TrainlabError(
            f"the augment {recipe.augment.label} is for sequences and images, and "
            f"{recipe.dataset.label} is a table"
        )
    (last_factor,) = recipe.lr_factors(source, [recipe.updates(source) - 1])
    if recipe.schedule.name != "constant" and last_factor == 1:
        budget = f"steps = {recipe.steps}" if recipe.steps else f"epochs = {recipe.epochs}"
        raise TrainlabError(
            f"the schedule {recipe.schedule.label} never changes the rate with {budget}; change "
            "it, or leave it out"
        )
    if recipe.lr is None:
        recipe.optimizer.usual_lr()  # refuses an optimizer that has none to search around


def _check_precision(recipe: Recipe, environment: dict[str, Any]) -> None:
    """PyTorch ignores or emulates what it cannot do, which would file one precision as another."""
    if recipe.precision == "full":
        return
    on_cuda = environment["device"] == "cuda"
    if recipe.dtype != "float32":
        problem = "has no effect on dtype float64"
    elif on_cuda and environment["cuda_capability"] < [8, 0]:
        problem = f"needs compute capability 8.0, which the {environment['device_name']} lacks"
    elif recipe.precision == "tf32" and not on_cuda:
        problem = "exists only on CUDA, and the device is the CPU"
    elif recipe.precision == "tf32" and environment.get("NVIDIA_TF32_OVERRIDE") == "0":
        problem = "is switched off by NVIDIA_TF32_OVERRIDE=0"
    else:
        return
    raise TrainlabError(f"the precision {recipe.precision} {problem}")


def _study_record(planned: PlannedStudy, device: torch.device) -> StudyRecord:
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
            stack_size=cell.stack_size if device.type == "cuda" else None,
            parameters=cell.parameters,
            updates=cell.recipe.updates(cell.source),
            classes=cell.source.classes,
            commonest_share=cell.source.commonest_share,
            usual_lr=None if cell.recipe.lr or cell.given_lr else _first_rate(cell.recipe),
        )
        for cell in planned.cells
    ]
    study, used = planned.study, [cell.recipe for cell in planned.cells]
    in_memory = any(level.in_memory for recipe in used for level in recipe.levels.values())
    reads_files = any(recipe.dataset.reads_files for recipe in used)
    return StudyRecord(
        name=study.name,
        description=study.description,
        seeds=list(study.seeds),
        axes=study.axes,
        levels=levels,
        cells=cells,
        written=study.written if planned.timed and not in_memory else None,
        folder=str(study.folder or Path.cwd()) if reads_files else None,
    )


def _first_rate(recipe: Recipe) -> float:
    return tuning.rate(recipe.optimizer.usual_lr(), rung=0)
