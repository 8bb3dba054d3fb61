"""Settings that do not suit each other, the data or the machine."""

from typing import Any

from trainlab.data.splits import Source
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError


def check_settings(recipe: Recipe, source: Source) -> None:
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


def check_precision(recipe: Recipe, environment: dict[str, Any]) -> None:
    """PyTorch ignores or emulates what it cannot do, which would file one precision as another."""
    if recipe.precision in ("full", "default"):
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
