"""Stored combinations as recipes again, without running any code that their folder names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from trainlab.components.catalog import Level
from trainlab.engines.recipe import CATALOGS, Recipe
from trainlab.errors import TrainlabError
from trainlab.execution.resolving import named_levels, whole_study
from trainlab.execution.sources import Sources
from trainlab.runtime.switches import pinned
from trainlab.store.records import CellRecord, StudyRecord
from trainlab.study.level_spec import LevelSpec
from trainlab.study.settings import Study, with_included
from trainlab.tasks import TASKS

_OF_THE_NETWORK = ("model", "activation", "norm")
# What stands in where a forward pass has no need of the real level, which may be gone.
_STAND_INS = {"dataset": "generated", "init": "own", "optimizer": "sgd", "schedule": "constant"}
_STAND_INS |= {"loss": "mse", "metric": "loss"}


class Rebuilder:
    @pinned()
    def __init__(self, own: Sequence[Study], device: str) -> None:
        """`own` are the user's studies, which alone can supply custom code and tensors."""
        self._studies = with_included(own, device)
        self._own: dict[tuple[str | None, str, str], Level] = {
            (owner, setting, level.label): level
            for study in self._studies
            for setting, levels in named_levels(study).items()
            for level in (levels if setting in CATALOGS else ())
            for owner in (None, study.name)
        }

    def check(
        self, study: StudyRecord, cell: CellRecord, settings: Iterable[str] = CATALOGS
    ) -> None:
        for setting in settings:
            name = _name(label := _label(study, cell, setting))
            if (":" in name or name == "tensors") and (cell.owner, setting, label) not in self._own:
                remedy = (
                    "the study given lacks that combination"
                    if self._own
                    else "pass your study file"
                )
                why = "the tensors are not stored with these results"
                if name != "tensors":
                    why = (
                        f"these results name the code {name}, and a results folder is never "
                        "trusted to say what runs"
                    )
                raise TrainlabError(f"{why}; {remedy} (--study)")

    def recipe(self, study: StudyRecord, cell: CellRecord, sources: Sources) -> Recipe:
        self.check(study, cell)
        recipe = self._rebuilt(study, cell, {})
        if recipe.key != cell.cell:
            raise TrainlabError(
                f"this trainlab cannot rebuild a stored combination: {cell.settings}"
            )
        return replace(recipe, streamed=bool(sources.data(recipe.dataset, recipe.task).survey))

    def for_predicting(self, study: StudyRecord, cell: CellRecord) -> Recipe:
        """Right in what a forward pass needs, since the data and the optimizer may be gone."""
        self.check(study, cell, _OF_THE_NETWORK)
        absent = {
            setting: CATALOGS[setting][name]()
            for setting, name in _STAND_INS.items()
            if (cell.owner, setting, _label(study, cell, setting)) not in self._own
        }
        return self._rebuilt(study, cell, absent)

    def _rebuilt(self, study: StudyRecord, cell: CellRecord, levels: dict[str, Level]) -> Recipe:
        folder = Path(study.folder) if study.folder else None
        for setting in CATALOGS.keys() - levels.keys():
            label = _label(study, cell, setting)
            own = self._own.get((cell.owner, setting, label))
            levels[setting] = own or CATALOGS[setting].resolve(_spec(study, setting, label), folder)
        named = [each for each in self._studies if each.name == study.name] or self._studies
        given = next(iter(named), None) or Study(dataset="generated").beside(folder)
        values: dict[str, Any] = whole_study(given) | cell.settings | levels
        values |= {"task": TASKS[study.task], "deterministic": cell.deterministic}
        values["evaluations"] = study.evaluations
        return Recipe(**values, streamed=False, init_by_name=cell.init_by_name, owner=cell.owner)


def _label(study: StudyRecord, cell: CellRecord, setting: str) -> str:
    """The metric is the whole study's."""
    return str(cell.settings.get(setting) or next(iter(study.levels[setting])))


def _name(label: str) -> str:
    return label.partition("(")[0]


def _spec(study: StudyRecord, setting: str, label: str) -> LevelSpec:
    """Only the options that were written: some levels refuse one that they would ignore."""
    fields = CATALOGS[setting][_name(label)].option_fields().items()
    usual = {name: to_jsonable_python(f.default) for name, f in fields if not f.is_required()}
    options = study.levels[setting][label].items()
    written = {name: value for name, value in options if (name, value) not in usual.items()}
    return LevelSpec.model_validate({**written, "name": _name(label)})
