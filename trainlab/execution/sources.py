"""The data sets of a plan. Each is opened once, before any worker starts."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch import Tensor

from trainlab.components import user_code
from trainlab.components.activations import Activation
from trainlab.components.catalog import UserLevel
from trainlab.components.models import Blueprint, Model
from trainlab.components.models.calling import ends_in_a_bias, output_of
from trainlab.components.norms import Norm
from trainlab.data.datasets import Dataset
from trainlab.data.download import data_root
from trainlab.data.source import Source
from trainlab.data.splits import Cut, Data
from trainlab.data.transforms import Raw, Standard
from trainlab.engines.recipe import Recipe
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.seeding import CPU, seeded
from trainlab.runtime.switches import eagerly
from trainlab.store.records import Scores, TensorSpec
from trainlab.tasks import Task
from trainlab.tasks.scoring import check_pairing, of_split, trivial_scores

T = TypeVar("T")

_EXAMPLE_ROWS = 8


class Sources:
    def __init__(self) -> None:
        self._data: dict[Hashable, tuple[str, Data]] = {}
        self._known: dict[Hashable, Any] = {}

    @property
    def checksums(self) -> dict[str, str]:
        """Of each data set that has been opened, and joined where several have one label."""
        found = defaultdict(set)
        for label, data in self._data.values():
            found[label].add(data.pairing_checksum)
        return {label: "+".join(sorted(each)) for label, each in found.items()}

    def data(self, dataset: Dataset, task: type[Task] | None) -> Data:
        if task and dataset.only_task not in (None, task):
            raise TrainlabError(f"{dataset.label} is no data set for the task {task.name}")
        if (dataset.identity, task) not in self._data:
            data = dataset.load(data_root(), task)
            for asked in (task, data.task):
                self._data[dataset.identity, asked] = dataset.label, data
        return self._data[dataset.identity, task][1]

    def source(self, recipe: Recipe) -> Source:
        data = self.data(recipe.dataset, recipe.task)
        cut = _cut(data, recipe.model, recipe.validation)
        integers = isinstance(recipe.scaling, Raw) and self.keeps_integers(
            data, recipe.model, recipe.activation, recipe.norm
        )
        standardised = isinstance(recipe.scaling, Standard) and self._can_be_negative(data, recipe)

        def made() -> Source:
            inputs, size = data.inputs(cut), data.train_size(cut)
            task = data.task.fitted(data.targets(cut)[0], data.outputs, standardised)
            given = recipe.dataset, data.legend, task, data.survey, data.checksum, cut
            if integers:
                return Source(*given, inputs, size, pixels=False)
            return Source(*given, _as_floats(inputs), size, data.pixels)

        with user_code.blamed(recipe.dataset.label):
            return self._once(("source", data, cut, integers, standardised), made)

    def trivial(self, recipe: Recipe) -> Scores:
        """The scores of the best answer that needs no look at the inputs."""
        source, targets = self.source(recipe), self.data(recipe.dataset, recipe.task).targets
        objective = recipe.objective(source)

        @seeded("trivial")
        def scored() -> Scores:
            if recipe.task.numeric:
                check_pairing(objective, next(iter(targets(source.cut)[0])))
            found = of_split("test", trivial_scores(objective, lambda: targets(source.cut)[2]))
            if recipe.validation:
                found |= of_split("val", trivial_scores(objective, lambda: targets(source.cut)[1]))
            return found

        levels = recipe.loss, recipe.metric
        with user_code.blamed(" or ".join(level.label for level in levels)):
            return self._once((id(source), *(level.identity for level in levels)), scored)

    def keeps_integers(self, data: Data, model: Model, activation: Activation, norm: Norm) -> bool:
        """Token ids must stay as they are, and counts must become floats. The model shows which."""

        def runs_on(inputs: tuple[TensorSpec, ...]) -> bool:
            with suppress(*FAULTS), seeded("build"):
                network = model.build(Blueprint(inputs, _outputs(data), False, activation, norm))
                with torch.no_grad(), eagerly():
                    output_of(network.eval(), _example(data, model, inputs), _outputs(data))
                return True
            return False

        if data.task.per_token:
            return True
        inputs = self._inputs(data, model)
        if len(inputs) > 1 or inputs[0].dtype == "float" or not isinstance(model, UserLevel):
            return len(inputs) > 1
        key = "integers", data, model.identity, activation.identity, norm.identity
        return self._once(key, lambda: runs_on(inputs) or not runs_on(_as_floats(inputs)))

    def _can_be_negative(self, data: Data, recipe: Recipe) -> bool:
        """A standardised target can, and the output of a model that ends in a ReLU cannot."""
        model, parts = recipe.model, (recipe.activation, recipe.norm)
        if not (data.task.numeric and isinstance(model, UserLevel)):
            return True

        def found() -> bool:
            inputs, outputs = _as_floats(self._inputs(data, model)), _outputs(data)
            with suppress(*FAULTS), seeded("build"):
                network = model.build(Blueprint(inputs, outputs, False, *parts))
                with eagerly():
                    return ends_in_a_bias(network, _example(data, model, inputs), outputs)
            return True  # its trials will tell what is wrong with it

        return self._once(("bias", data, *(each.identity for each in (model, *parts))), found)

    def _inputs(self, data: Data, model: Model) -> tuple[TensorSpec, ...]:
        cut = _cut(data, model, 0)
        return self._once(("inputs", data, cut), lambda: data.inputs(cut))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def _cut(data: Data, model: Model, validation: float) -> Cut:
    context = model.context_length() if data.task.per_token else None
    return Cut(validation, context, not (data.survey and isinstance(model, UserLevel)))


def _example(data: Data, model: Model, inputs: tuple[TensorSpec, ...]) -> Tensor:
    """A few real rows of the one input, as floats of a usual size or as the integers they are."""
    splits = data.splits(_cut(data, model, data.comes_with.get("validation", 0)), CPU)
    x = next(splits.train.batches(_EXAMPLE_ROWS)).x
    if inputs[0].dtype != "float":
        return x.to(getattr(torch, inputs[0].dtype))
    return (x / x.double().abs().max().clamp_min(1)).float()


def _outputs(data: Data) -> int:
    """Its classes, or the numbers in a row's target."""
    assert data.labels is not None
    return int(data.outputs or data.labels[0].size)


def _as_floats(inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
    return tuple(spec.model_copy(update={"dtype": "float"}) for spec in inputs)
