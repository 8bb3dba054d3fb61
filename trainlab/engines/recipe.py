"""One combination of settings, with every name and default resolved."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from trainlab.components.activations import ACTIVATIONS, Activation
from trainlab.components.catalog import Catalog, Level, UserLevel
from trainlab.components.inits import INITS, Init
from trainlab.components.models import MODELS, Blueprint, Model
from trainlab.components.models.calling import Inputs, forward
from trainlab.components.models.modes import evaluating
from trainlab.components.norms import NORMS, Norm
from trainlab.components.optimizers import OPTIMIZERS, Optimizer
from trainlab.components.schedules import SCHEDULES, Schedule
from trainlab.data.datasets import DATASETS, Dataset
from trainlab.data.feed import Feed, batch_sizes
from trainlab.data.source import Source, load_splits
from trainlab.data.splits import Batch, Splits
from trainlab.data.transforms import AUGMENTS, SCALINGS, Augment, Scaling, Standard
from trainlab.runtime.seeding import CPU, seeded
from trainlab.runtime.switches import compiling, eagerly, pinned
from trainlab.search.base import BOTH, Point
from trainlab.search.ranges import Range
from trainlab.store.records import (
    LOSS,
    Metric,
    Preprocessing,
    Settings,
    TensorSpec,
    digest,
)
from trainlab.study.combination import DEFAULTS, Combination
from trainlab.tasks import Task
from trainlab.tasks.losses import LOSSES, Loss
from trainlab.tasks.metrics import METRICS, MetricLevel
from trainlab.tasks.scoring import Objective

T = TypeVar("T")

CATALOGS: dict[str, Catalog[Any]] = {
    catalog.setting: catalog
    for catalog in (
        *(DATASETS, MODELS, INITS, ACTIVATIONS, NORMS, OPTIMIZERS, SCHEDULES, SCALINGS, AUGMENTS),
        *(LOSSES, METRICS),
    )
}
# The first release's settings. Any other is in a key only where it is not at its default, so that
# a new setting leaves all keys as they were.
_IN_EVERY_KEY = {
    *("dataset", "model", "init", "activation", "norm", "optimizer", "batch_size", "lr", "tune_on"),
    *("epochs", "schedule", "l1", "l2", "temperature", "scaling", "augment", "dtype"),
}
_TUNED = "optimizer."
_DEFAULTS = {name: value for name, value in DEFAULTS.items() if name not in _IN_EVERY_KEY}


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe(Combination):
    """A field that has the name of a study's setting is filled from it."""

    dataset: Dataset
    model: Model
    init: Init
    activation: Activation
    norm: Norm
    optimizer: Optimizer
    schedule: Schedule
    scaling: Scaling
    augment: Augment
    loss: Loss
    task: type[Task]
    metric: MetricLevel
    search_trials: int
    search_seed: int
    evaluations: int
    searched_as: Model | None = None  # a cheaper model, whose search chooses for this one
    deterministic: bool
    timeout: float | None
    checkpoint_seconds: float
    folder: Path  # where its study's paths start
    streamed: bool
    init_by_name: bool  # a user may rename a layer, and then its place decides its draws
    owner: str | None = None  # its study, where another has the same settings for other things

    @cached_property
    def levels(self) -> dict[str, Level]:
        return {setting: getattr(self, setting) for setting in CATALOGS}

    @cached_property
    def settings(self) -> Settings:
        """The combination as it appears in the tables."""
        values = {name: getattr(self, name) for name in DEFAULTS}
        return {name: v.label if isinstance(v, Level) else v for name, v in values.items()}

    @cached_property
    def off_default(self) -> Settings:
        return {k: v for k, v in self.settings.items() if k in _DEFAULTS and v != _DEFAULTS[k]}

    @cached_property
    def key(self) -> str:
        unsaid = (_DEFAULTS | {"loss": self.task.losses[0]}).items()
        # The default was once "loss", and what is stored under it must still find its partner.
        settings = self.settings | ({"tune_on": "loss"} if self.tune_on == BOTH else {})
        key = digest(dict(item for item in settings.items() if item not in unsaid))
        return digest([key, self.owner]) if self.owner else key

    @cached_property
    def metrics(self) -> tuple[Metric, Metric, Metric]:
        """The loss, the task's tracked metric, and the study's."""
        return LOSS, METRICS[self.task.metrics[0]]().about, self.metric.about

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Of what a search chooses beside the rate, by its column in the tables."""
        return {_TUNED + name: each for name, each in sorted(self.optimizer.ranges.items())}

    @property
    def is_tuned(self) -> bool:
        return not self.lr or bool(self.ranges)

    @property
    def search(self) -> tuple[str | None, int, int] | None:
        """What decides its search's choice, and is not in its key."""
        return (self.tune_on, self.search_trials, self.search_seed) if self.is_tuned else None

    @cached_property
    def searcher(self) -> "Recipe | None":
        if self.searched_as and self.is_tuned:
            return replace(self, model=self.searched_as, searched_as=None)
        return None

    @cached_property
    def untuned(self) -> Point:
        """Where a search starts, and what is timed or tried out without one."""
        middles = tuple((name, each.at(0.5)) for name, each in self.ranges.items())
        return Point(self.lr or self.optimizer.usual_lr(), middles)

    def optimizer_at(self, point: Point) -> Optimizer:
        values = {name.removeprefix(_TUNED): value for name, value in point.others}
        return self.optimizer.at(values) if values else self.optimizer

    @cached_property
    def user_levels(self) -> list[UserLevel]:
        return [level for level in self.levels.values() if isinstance(level, UserLevel)]

    @cached_property
    def own_levels(self) -> list[UserLevel]:
        """Those whose code must be observed. PyTorch's has a version, and arrays a checksum."""
        arrays = None if self.streamed else self.levels["dataset"]
        return [each for each in self.user_levels if each.source and each is not arrays]

    @cached_property
    def code_sources(self) -> frozenset[str]:
        return frozenset(level.source for level in self.user_levels if level.source)

    @contextmanager
    def switches(self) -> Iterator[None]:
        with (
            pinned(self.precision, self.deterministic),
            compiling(afresh=bool(self.own_levels))
            if self.compile or self.own_levels
            else nullcontext(),
        ):
            yield

    @property
    def torch_dtype(self) -> torch.dtype:
        return torch.float32 if self.dtype == "float32" else torch.float64

    def steps_per_epoch(self, source: Source) -> int:
        return len(batch_sizes(source.train_size, self.batch_size))

    def updates(self, source: Source) -> int:
        return self.steps or (self.epochs or 0) * self.steps_per_epoch(source)

    def evaluated_after(self, source: Source) -> list[int]:
        """The updates after which it is evaluated, beside the ends of epochs."""
        updates, count = self.updates(source), self.evaluations
        return sorted({-(-updates * number // count) for number in range(1, count + 1)})

    def lr_factors(self, source: Source, updates_made: Iterable[int]) -> list[float]:
        """Past the end of the budget, the last one stands."""
        updates = self.updates(source)
        made = [min(each, updates - 1) for each in updates_made]
        if not self.optimizer.schedule:
            return [1.0] * len(made)
        return self.schedule.factors(made, updates, self.steps_per_epoch(source))

    def objective(self, source: Source) -> Objective:
        return Objective(source.task, self.loss, self.metric, self.temperature)

    def feed(self, source: Source, device: torch.device) -> Feed:
        splits, dtype = load_splits(source, device), self.torch_dtype
        return Feed(source, splits, self.scaling, self.augment, self.batch_size, dtype, device)

    def network(self, source: Source, seed: int, device: torch.device = CPU) -> nn.Module:
        """The model before training. An init draws in float64 on the CPU, so alike anywhere."""
        network = self.sized(source, seed, device)
        self.init.apply(network, seed, self.init_by_name)
        return self.placed(network, device)

    def sized(self, source: Source, seed: int, device: torch.device = CPU) -> nn.Module:
        """`built`, with the layers that take their size from the first batch."""
        build = partial(self.built, source.inputs, source.task.outputs)

        def grows() -> bool:
            example = self.first_batch(source, seed=0, device=device).x
            return _shapes(build(0)) != _shapes(build(0, example, device))

        if isinstance(self.model, UserLevel) and self.remembered("grows", source, device, grows):
            return build(seed, self.first_batch(source, seed, device).x, device)
        return build(seed)

    def blueprint(self, inputs: tuple[TensorSpec, ...], outputs: int) -> Blueprint:
        return Blueprint(inputs, outputs, self.task.per_token, self.activation, self.norm)

    def built(
        self,
        inputs: tuple[TensorSpec, ...],
        outputs: int,
        seed: int,
        example: Inputs = None,
        device: torch.device = CPU,
    ) -> nn.Module:
        """On the CPU, as its constructor leaves it, and then perhaps a pass on `device`."""
        blueprint = self.blueprint(inputs, outputs)
        self.model.check(blueprint)
        with seeded(seed, "build", device=device):
            network = self.model.build(blueprint)
            if not isinstance(self.model, UserLevel) or self.dtype == "float64":
                network.double()
            if example is not None:
                with torch.no_grad(), eagerly(), evaluating(network.to(device)):
                    forward(network, example, outputs, self.precision, device)
                network.cpu()
        return network

    def placed(self, network: nn.Module, device: torch.device) -> nn.Module:
        """The user's model keeps the types that it gave its tensors."""
        if not isinstance(self.model, UserLevel) and self.dtype == "float32":
            network.float()
        return network.to(device)

    def first_batch(self, source: Source, seed: int, device: torch.device) -> Batch:
        return next(self.feed(source, device).training(seed, epoch=1))

    def remembered(
        self, what: str, source: Source, device: torch.device, find: Callable[[], T]
    ) -> T:
        """What a try of the user's code shows, which this process need not repeat for each seed."""
        code = tuple((level.identity, level.attribute()) for level in self.user_levels)
        found = _memory(self.key, code, source, device)
        if what not in found:
            found[what] = find()
        return found[what]

    @property
    def network_code(self) -> dict[str, str]:
        """The digest of each of the user's levels that a forward pass runs."""
        levels = self.model, self.activation, self.norm
        return {level.target: level.code for level in levels if isinstance(level, UserLevel)}

    def preprocessing(self, source: Source, splits: Splits) -> Preprocessing:
        learned = splits.channel_statistics if isinstance(self.scaling, Standard) else ()
        mean, std = [tuple(values.flatten().tolist()) for values in learned] or ((), ())
        return Preprocessing(
            **dict(source.legend),
            task=source.task.stored,
            inputs=source.inputs,
            shape=source.shape,
            pixels=source.pixels,
            code=self.network_code,
            scaling=self.scaling.name,
            mean=mean,
            std=std,
        )


@lru_cache(maxsize=2)
def _memory(*key: Hashable) -> dict[str, Any]:
    return {}


def _shapes(network: nn.Module) -> list[object]:
    return [None if nn.parameter.is_lazy(each) else each.shape for each in network.parameters()]
