"""From studies to the combinations to train. Every bad setting is refused here, before any work."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import torch

from trainlab.errors import TrainlabError, unknown
from trainlab.records import CellRecord, Engine, Manifest, StudyRecord, digest
from trainlab.study import Study
from trainlab.training.components.catalog import UserLevel
from trainlab.training.data.download import data_root
from trainlab.training.data.splits import Source, open_source
from trainlab.training.device import choose_device
from trainlab.training.engines import fused
from trainlab.training.engines.base import Cell
from trainlab.training.environment import deciding_environment, incidental_environment
from trainlab.training.recipe import Recipe, recipes

# A larger model fills the device by itself, so stacking would only add its padding.
_LARGEST_WORTH_STACKING = 250_000


@dataclass(frozen=True)
class PlannedStudy:
    study: Study
    cells: list[Cell]


@dataclass(frozen=True)
class Plan:
    studies: list[PlannedStudy]
    device: torch.device
    manifest: Manifest


def make_plan(studies: Sequence[Study], device: str = "auto", engine: str = "auto") -> Plan:
    if engine not in (engines := ("auto", "fused", "reference")):
        raise TrainlabError(unknown("engine", engine, engines))
    names = [study.name for study in studies]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TrainlabError(f"two studies are named '{repeated[0]}'; give one another name")
    planner = _Planner(choose_device(device), engine)
    resolved = [(study, list(recipes(study))) for study in studies]  # before any download
    planned = [PlannedStudy(study, list(map(planner.cell, found))) for study, found in resolved]
    checksums = {label: source.checksum for label, source in planner.sources.items()}
    manifest = Manifest(
        started=datetime.now(UTC),
        environment=planner.environment | incidental_environment() | {"data": checksums},
        studies=[_study_record(study, planner.device) for study in planned],
    )
    return Plan(planned, planner.device, manifest)


class _Planner:
    def __init__(self, device: torch.device, engine: str) -> None:
        self.device, self._requested_engine = device, engine
        self.environment = deciding_environment(device)
        self.sources: dict[str, Source] = {}
        self._parameters: dict[tuple[str, ...], int] = {}

    def cell(self, recipe: Recipe) -> Cell:
        if recipe.dataset.label not in self.sources:
            self.sources[recipe.dataset.label] = open_source(recipe.dataset, data_root())
        source = self.sources[recipe.dataset.label]
        _check(recipe, source)
        parameters = self._count_parameters(recipe, source)
        engine = self._engine(recipe, parameters)
        stack_size = fused.stack_size(recipe, source, self.device) if engine == "fused" else 1
        user_code = [level.code for level in recipe.levels.values() if isinstance(level, UserLevel)]
        provenance = digest([self.environment, source.checksum, engine, user_code])
        return Cell(recipe, source, engine, stack_size, parameters, provenance)

    def _count_parameters(self, recipe: Recipe, source: Source) -> int:
        """Building the model also refuses the settings that it cannot take."""
        parts = recipe.dataset, recipe.model, recipe.activation, recipe.norm
        shape = tuple(part.label for part in parts)
        if shape not in self._parameters:
            try:
                with torch.device("meta"), torch.random.fork_rng(devices=[]):
                    network = recipe.architecture(source)
                self._parameters[shape] = sum(weight.numel() for weight in network.parameters())
            except TrainlabError:
                raise
            except Exception as error:
                raise TrainlabError(
                    f"cannot build {recipe.model.label} with activation {recipe.activation.label} "
                    f"and norm {recipe.norm.label}: {type(error).__name__}: {error}"
                ) from error
        return self._parameters[shape]

    def _engine(self, recipe: Recipe, parameters: int) -> Engine:
        obstacle = fused.obstacle(recipe)
        if self._requested_engine == "fused":
            if obstacle:
                raise TrainlabError(f"the fused engine cannot stack the {obstacle}; use 'auto'")
            return "fused"
        if self._requested_engine == "reference" or obstacle:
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
    last_step = recipe.epochs - 1 / recipe.steps_per_epoch(source)
    if recipe.schedule.name != "constant" and recipe.schedule.factor(last_step, recipe.epochs) == 1:
        raise TrainlabError(
            f"the schedule {recipe.schedule.label} never changes the rate with epochs = "
            f"{recipe.epochs}; change it, or leave it out"
        )
    if recipe.lr is None:
        recipe.optimizer.usual_lr()  # refuses an optimizer that has none to search around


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
            updates=cell.recipe.epochs * cell.recipe.steps_per_epoch(cell.source),
            classes=cell.source.classes,
        )
        for cell in planned.cells
    ]
    study = planned.study
    return StudyRecord(
        name=study.name,
        description=study.description,
        seeds=list(study.seeds),
        axes=study.axes,
        levels=levels,
        cells=cells,
    )
