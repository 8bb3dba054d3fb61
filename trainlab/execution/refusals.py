"""Settings that do not suit each other, the data or the machine."""

from typing import Any

from trainlab.components import user_code
from trainlab.components.catalog import UserLevel
from trainlab.data.source import Source
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError
from trainlab.search.narrowing import fewest_trials
from trainlab.store.records import Scores


def check_task(recipe: Recipe) -> None:
    task = recipe.task
    for level, setting, names in (
        (recipe.loss, "loss", task.losses),
        (recipe.metric, "metric", task.metrics),
    ):
        if not (isinstance(level, UserLevel) or level.name in names):
            raise TrainlabError(
                f"the {setting} {level.name} is not for the task {task.name}; choose from "
                f"{', '.join(names)}, or set task"
            )
    if task.numeric and recipe.temperature != 1:
        raise TrainlabError(f"a temperature divides logits, and the task {task.name} has none")


def check_scores(recipe: Recipe, trivial: Scores) -> None:
    """What has no value for the trivial answer could not say whether a trial learned."""
    for split, name in {"val": "validation", "test": "test"}.items():
        lacking = (m for m in recipe.metrics if f"{split}_{m.name}" not in trivial)
        if (split == "test" or recipe.validation) and (metric := next(lacking, None)):
            raise TrainlabError(
                f"the {metric.name} is not finite on the {name} split of "
                f"{recipe.dataset.label} when every prediction is {recipe.task.trivial}. The split "
                "may lack a class; or let your function give a number there"
            )


def check_settings(recipe: Recipe, source: Source) -> None:
    as_given = len(source.inputs) > 1 or recipe.task.per_token or source.inputs[0].dtype != "float"
    for setting in ("scaling", "augment") if as_given else ():
        if (level := recipe.levels[setting]).name != "none":
            raise TrainlabError(
                f"the {setting} {level.label} is for one input of floats or pixels, and "
                f"{recipe.dataset.label} has {'several' if len(source.inputs) > 1 else 'tokens'}"
            )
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
    schedule, updates = recipe.schedule, recipe.updates(source)
    with user_code.blamed(schedule.label):
        ends = schedule.factors([0, updates - 1], updates, recipe.steps_per_epoch(source))
    if schedule.label != "constant" and ends == [1, 1] and not isinstance(schedule, UserLevel):
        budget = f"steps = {recipe.steps}" if recipe.steps else f"epochs = {recipe.epochs}"
        raise TrainlabError(
            f"the schedule {recipe.schedule.label} never changes the rate with {budget}; change "
            "it, or leave it out"
        )
    if recipe.search_trials < (fewest := fewest_trials(not recipe.lr, len(recipe.ranges))):
        raise TrainlabError(
            f"{recipe.search_trials} trials are too few to search {recipe.optimizer.label}; set "
            f"search_trials to {fewest} or more"
        )
    if recipe.lr is None:
        recipe.optimizer.usual_lr()  # refuses an optimizer that has none to search around


def check_precision(recipe: Recipe, environment: dict[str, Any]) -> None:
    """PyTorch ignores or emulates what it cannot do, which would file one precision as another."""
    if recipe.precision in ("full", "default"):
        return
    on_cuda = environment["device"] == "cuda"
    if recipe.dtype != "float32":
        problem = "has no effect on dtype float64"
    elif on_cuda and recipe.precision != "float16" and environment["cuda_capability"] < [8, 0]:
        problem = f"needs compute capability 8.0, which the {environment['device_name']} lacks"
    elif recipe.precision == "tf32" and not on_cuda:
        problem = "exists only on CUDA, and the device is the CPU"
    elif recipe.precision == "tf32" and environment.get("NVIDIA_TF32_OVERRIDE") == "0":
        problem = "is switched off by NVIDIA_TF32_OVERRIDE=0"
    else:
        return
    raise TrainlabError(f"the precision {recipe.precision} {problem}")
