"""From a study to its recipes: names become levels, and the model and the data fill in the rest."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from trainlab.components.catalog import Level, UserLevel
from trainlab.components.models import Model
from trainlab.components.models.mlp import MLP
from trainlab.components.models.odenet import ODENet
from trainlab.data.splits import Data
from trainlab.engines.recipe import CATALOGS, Recipe
from trainlab.errors import TrainlabError, unknown
from trainlab.execution.sources import Sources
from trainlab.search.base import BOTH
from trainlab.study.combination import DEFAULTS
from trainlab.study.level_spec import LevelSpec
from trainlab.study.pairwise import covering
from trainlab.study.settings import Study
from trainlab.tasks import TASKS, Task
from trainlab.tasks.metrics import MetricLevel

Axes = dict[str, Sequence[Any]]

_FOR_TABLES = MLP(depth=2, width=128)
_LEAST_UPDATES, _USUAL_BATCH = 500, 64


def named_levels(study: Study) -> Axes:
    """Each setting's levels, and the metric as one more. It opens no data."""
    given: Axes = {**study.given, **({"metric": [study.metric]} if study.metric else {})}
    return {
        setting: _resolve(setting, values, study.folder) if setting in CATALOGS else values
        for setting, values in given.items()
    }


def recipes(study: Study, sources: Sources | None = None) -> Iterator[Recipe]:
    """The product of the study's axes, or the part of it that the study asks for."""
    sources, axes = sources or Sources(), named_levels(study)
    asked = TASKS[study.task] if study.task else None
    opened = {dataset.identity: sources.data(dataset, asked) for dataset in axes["dataset"]}
    task = _one_task(opened.values())
    metric = _metric(study, axes, task, opened.values())
    whole: dict[str, Any] = whole_study(study) | {"task": task, "metric": metric}
    whole["tune_on"] = _tuned_on(study, task, metric)
    wanted: Iterable[Sequence[Any]] = itertools.product(*axes.values())
    if study.combinations:
        wanted = covering(list(axes.values()), study.combinations)
    for values in wanted:
        chosen = dict(zip(axes, values, strict=True))
        data = opened[chosen["dataset"].identity]
        if "validation" not in study.model_fields_set:
            chosen["validation"] = data.comes_with.get("validation", chosen["validation"])
        recipe = Recipe(**_with_defaults(chosen, data, sources) | whole)
        if study.search_solver:
            recipe = replace(recipe, searched_as=_searched_as(recipe.model, study, axes))
        if data.is_own_table and study.model_fields_set.isdisjoint(["epochs", "steps"]):
            recipe = _trained_enough(recipe, data)
        if not recipe.optimizer.takes_a_rate():
            recipe = _at_its_own_rate(recipe, study)
        yield recipe if recipe.is_tuned else replace(recipe, tune_on=None)


def _trained_enough(recipe: Recipe, data: Data) -> Recipe:
    """The usual epochs would be a dozen updates on a small table. All batch sizes get as many."""
    assert data.labels is not None
    epochs = math.ceil(_LEAST_UPDATES / math.ceil(len(data.labels) / _USUAL_BATCH))
    return replace(recipe, epochs=max(recipe.epochs, epochs))


def _searched_as(model: Model, study: Study, axes: Axes) -> ODENet | None:
    """The study's first ODE-net with its `search_solver`, that is this one in all else."""
    every = [each for each in axes.get("model", ()) if isinstance(each, ODENet)]
    if every and not isinstance(model, ODENet):
        return None
    for other in every:
        if other.solver == study.search_solver and other.differs_only_in_solver(model):
            return None if other is model else other
    raise TrainlabError(
        f"search_solver: list an odenet with the solver {study.search_solver} among the models"
        + f", which is {model.label} in all else" * bool(every)
    )


def _at_its_own_rate(recipe: Recipe, study: Study) -> Recipe:
    """Its rate counts as 1, which a schedule then scales."""
    if "lr" in study.axes or (study.lr and "optimizer" not in study.axes):
        raise TrainlabError(f"{recipe.optimizer.label} takes no lr; leave lr out of the study")
    return replace(recipe, lr=1.0)


def whole_study(study: Study) -> dict[str, Any]:
    """The fields of a recipe that are the same in all of a study."""
    shared = {f.name for f in fields(Recipe)} & Study.model_fields.keys()
    values = {name: getattr(study, name) for name in shared - DEFAULTS.keys()}
    unused = ["epochs" if study.steps else "steps", *["lr"] * (not study.lr)]
    return values | dict.fromkeys(unused) | {"folder": (study.folder or Path.cwd()).absolute()}


def told_apart(found: Sequence[tuple[Study, list[Recipe]]]) -> list[tuple[Study, list[Recipe]]]:
    """Two studies may each have their own train.csv. Their combinations need different keys."""
    meanings = defaultdict(set)
    for recipe in (recipe for _, own in found for recipe in own):
        levels = tuple(level.identity for level in recipe.levels.values())
        search = recipe.search, recipe.searcher and recipe.searcher.key
        meanings[recipe.key].add(
            (levels, recipe.deterministic, recipe.evaluations, recipe.task, search)
        )
    return [
        (study, [replace(r, owner=study.name) if len(meanings[r.key]) > 1 else r for r in own])
        for study, own in found
    ]


def _resolve(setting: str, specs: Sequence[LevelSpec], folder: Path | None) -> list[Level]:
    levels: dict[str, Level] = {}
    for spec in specs:
        level = CATALOGS[setting].resolve(spec, folder)
        if levels.setdefault(level.label, level) is not level:
            raise TrainlabError(f"{setting} lists {level.label} twice")
    return list(levels.values())


@cache
def _plain(setting: str, name: str) -> Any:
    return CATALOGS[setting][name]()


def _with_defaults(chosen: Mapping[str, Any], data: Data, sources: Sources) -> dict[str, Any]:
    task = data.task
    usual = _FOR_TABLES if data.is_own_table else _plain("model", task.model)
    model = chosen.get("model") or usual
    defaults = {**model.defaults(), **data.comes_with, "loss": task.losses[0]}
    if model is _FOR_TABLES:
        defaults["init"] = "torch"  # from Kaiming's larger weights, a few rows leave much noise
    values = {k: _plain(k, v) if k in CATALOGS else v for k, v in defaults.items()}
    values |= {**chosen, "model": model, "streamed": data.survey is not None}
    values["init_by_name"] = not isinstance(model, UserLevel)
    if "scaling" not in values:
        # A stream's own transforms have made its floats what the user's model expects.
        ready = values["streamed"] and isinstance(model, UserLevel) and not data.pixels
        as_given = sources.keeps_integers(data, model, values["activation"], values["norm"]) or (
            ready and data.has_floats
        )
        scaling = "none" if as_given else chosen["dataset"].default_scaling
        values["scaling"] = _plain("scaling", scaling)
    return values


def _one_task(opened: Iterable[Data]) -> type[Task]:
    first, *others = dict.fromkeys(data.task for data in opened)
    if others:
        raise TrainlabError(
            f"a study has one task, and these data sets are for {first.name} and {others[0].name}"
        )
    return first


def _metric(study: Study, axes: Axes, task: type[Task], opened: Iterable[Data]) -> MetricLevel:
    """A loss ranks combinations only where it means the same in all."""
    own_model = any(isinstance(model, UserLevel) for model in axes.get("model", []))
    of_units = ["scaling", *["model"] * own_model] * task.numeric
    unlike = [axis for axis in ("loss", "temperature", *of_units) if axis in study.axes]
    if "metric" not in axes:
        names = {task.default_metric(data.labels) for data in opened}
        name = min(names - {task.metrics[0]}, default=task.metrics[0])
        is_plain = all(loss.label == task.losses[0] for loss in axes.get("loss", []))
        return _plain(
            "metric", "perplexity" if name == "loss" and (unlike or not is_plain) else name
        )
    (metric,) = axes["metric"]
    if metric.label == "loss" and unlike:
        raise TrainlabError(
            f"with {unlike[0]} as an axis, the losses cannot be compared; choose another metric"
        )
    return metric


def _tuned_on(study: Study, task: type[Task], metric: MetricLevel) -> str:
    scored = {name.lower(): name for name in ("loss", task.metrics[0], metric.about.name)}
    scored |= {"metric": metric.about.name, BOTH: BOTH}
    if (wanted := study.tune_on or BOTH) not in scored:
        raise TrainlabError(f"tune_on: {unknown('score', wanted, scored)}")
    return scored[wanted]
