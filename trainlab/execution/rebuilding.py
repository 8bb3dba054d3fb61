"""Stored combinations as recipes again, without running any code that their folder names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from trainlab.engines.recipe import CATALOGS, Recipe, recipes
from trainlab.errors import TrainlabError
from trainlab.runtime.switches import pinned
from trainlab.store.records import CellRecord, StudyRecord
from trainlab.study.settings import Study, with_included

_OF_THE_NETWORK = ("model", "activation", "norm")


class Rebuilder:
    @pinned()
    def __init__(self, own: Sequence[Study], device: str) -> None:
        """`own` are the user's studies, which alone can supply custom code and tensors."""
        studies = with_included(own, device)
        self._own = {
            recipe.key: recipe
            for study in studies
            for plain in recipes(study)
            for recipe in (plain, replace(plain, owner=study.name))
        }

    def check(self, cell: CellRecord, settings: Sequence[str] = tuple(CATALOGS)) -> None:
        names = (_name(cell.settings[setting]) for setting in settings)
        custom = next((name for name in names if ":" in name or name == "tensors"), None)
        if custom and cell.cell not in self._own:
            remedy = (
                "the study given lacks that combination" if self._own else "pass your study file"
            )
            why = "the tensors are not stored with these results"
            if custom != "tensors":
                why = (
                    f"these results name the code {custom}, and a results folder is never trusted "
                    "to say what runs"
                )
            raise TrainlabError(f"{why}; {remedy} (--study)")

    def recipe(self, study: StudyRecord, cell: CellRecord) -> Recipe:
        self.check(cell)
        if cell.cell in self._own:
            return self._own[cell.cell]
        folder = Path(study.folder) if study.folder else None
        (recipe,) = recipes(Study(**_written(study, cell, list(cell.settings))).beside(folder))
        recipe = replace(recipe, owner=cell.owner, deterministic=cell.deterministic)
        if recipe.key != cell.cell:
            raise TrainlabError(
                f"this trainlab cannot rebuild a stored combination: {cell.settings}"
            )
        return recipe

    def for_predicting(self, study: StudyRecord, cell: CellRecord) -> Recipe:
        """Right in what a forward pass needs, since the data and the optimizer may be gone."""
        self.check(cell, _OF_THE_NETWORK)
        if cell.cell in self._own:
            return self._own[cell.cell]
        needed = [*_OF_THE_NETWORK, "scaling", "dtype", "precision"]
        (recipe,) = recipes(Study(dataset="generated", **_written(study, cell, needed)))
        return replace(recipe, deterministic=cell.deterministic)


def _name(label: object) -> str:
    return str(label).partition("(")[0]


def _written(study: StudyRecord, cell: CellRecord, wanted: Sequence[str]) -> dict[str, Any]:
    """These settings as a study file would have them."""
    settings: dict[str, Any] = {k: v for k in wanted if (v := cell.settings.get(k)) is not None}
    for setting in settings.keys() & CATALOGS.keys():
        label = settings[setting]
        # Only the options that were written: some levels refuse one that they would ignore.
        fields = CATALOGS[setting][_name(label)].option_fields().items()
        usual = {name: to_jsonable_python(f.default) for name, f in fields if not f.is_required()}
        options = study.levels[setting][label].items()
        written = {name: value for name, value in options if (name, value) not in usual.items()}
        settings[setting] = {**written, "name": _name(label)}
    return settings
