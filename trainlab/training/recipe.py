"""One combination of settings, with every name and default resolved."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from trainlab.errors import TrainlabError
from trainlab.level_spec import LevelSpec
from trainlab.records import Precision, Preprocessing, Settings, digest
from trainlab.study import VALIDATION_SHARE, Study
from trainlab.training.components.activations import ACTIVATIONS, Activation
from trainlab.training.components.catalog import Catalog, Level, UserLevel
from trainlab.training.components.inits import INITS, Init
from trainlab.training.components.norms import NORMS, Norm
from trainlab.training.components.optimizers import OPTIMIZERS, Optimizer
from trainlab.training.components.schedules import SCHEDULES, Schedule
from trainlab.training.covering import covering
from trainlab.training.data.datasets import DATASETS, Dataset
from trainlab.training.data.feed import Feed, batch_sizes
from trainlab.training.data.splits import Source, Splits, load_splits
from trainlab.training.data.transforms import AUGMENTS, SCALINGS, Augment, Scaling, Standard
from trainlab.training.models import MODELS, Blueprint, Model
from trainlab.training.seeding import seeded

_ALL = DATASETS, MODELS, INITS, ACTIVATIONS, NORMS, OPTIMIZERS, SCHEDULES, SCALINGS, AUGMENTS
CATALOGS: dict[str, Catalog[Any]] = {catalog.setting: catalog for catalog in _ALL}
# Left out of a key, so that it pairs with runs that had no such setting.
_UNSAID = ("precision", "full"), ("steps", None), ("validation", VALIDATION_SHARE)


@dataclass(frozen=True, eq=False)
class Recipe:
    dataset: Dataset
    model: Model
    init: Init
    activation: Activation
    norm: Norm
    optimizer: Optimizer
    batch_size: int
    lr: float | None  # None where it is tuned
    tune_on: Literal["loss", "accuracy"] | None
    epochs: int | None  # None where the budget is in steps
    steps: int | None
    schedule: Schedule
    l1: float
    l2: float
    temperature: float
    validation: float
    scaling: Scaling
    augment: Augment
    dtype: Literal["float32", "float64"]
    precision: Precision

    @cached_property
    def levels(self) -> dict[str, Level]:
        return {setting: getattr(self, setting) for setting in CATALOGS}

    @cached_property
    def settings(self) -> Settings:
        """The combination as it appears in the tables."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {setting: level.label for setting, level in self.levels.items()}

    @cached_property
    def key(self) -> str:
        return digest(dict(item for item in self.settings.items() if item not in _UNSAID))

    @property
    def torch_dtype(self) -> torch.dtype:
        return torch.float32 if self.dtype == "float32" else torch.float64

    def steps_per_epoch(self, source: Source) -> int:
        return len(batch_sizes(source.train_size, self.batch_size))

    def updates(self, source: Source) -> int:
        return self.steps or (self.epochs or 0) * self.steps_per_epoch(source)

    def lr_factors(self, source: Source, updates_made: Iterable[int]) -> list[float]:
        """Schedules count in epochs, of which a budget in steps may make a fraction."""
        steps = self.steps_per_epoch(source)
        epochs = self.updates(source) / steps
        return [self.schedule.factor(made / steps, epochs) for made in updates_made]

    def feed(self, source: Source, device: torch.device) -> Feed:
        splits = load_splits(source, device)
        return Feed(splits, self.scaling, self.augment, self.batch_size, self.torch_dtype)

    def network(self, source: Source, seed: int) -> nn.Module:
        """The model before training. Drawn in float64 on the CPU, so it is the same anywhere."""
        network = self.built(source.shape, source.classes, seed)
        self.init.apply(network, seed)
        return network.to(self.torch_dtype)

    def built(self, shape: tuple[int, ...], classes: int, seed: int) -> nn.Module:
        """The model as its constructor leaves it, before the init."""
        with seeded(seed, "build"):
            return self.model.build(Blueprint(shape, classes, self.activation, self.norm)).double()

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
            shape=source.shape,
            pixels=source.pixels,
            code=self.network_code,
            scaling=self.scaling.name,
            mean=mean,
            std=std,
        )


def recipes(study: Study) -> Iterator[Recipe]:
    """The product of the study's axes, or the part of it that the study asks for."""
    axes = {
        setting: _resolve(setting, values, study.folder) if setting in CATALOGS else values
        for setting, values in study.given.items()
    }
    unless_given = {"lr": None, "tune_on": None if study.lr else study.tune_on or "loss"}
    budget = {"epochs" if study.steps else "steps": None}
    wanted: Iterable[Sequence[Any]] = itertools.product(*axes.values())
    if study.combinations:
        wanted = covering(list(axes.values()), study.combinations)
    for values in wanted:
        chosen = dict(zip(axes, values, strict=True))
        yield Recipe(**{**unless_given, **_defaults(chosen), **chosen, **budget})


def _resolve(setting: str, specs: tuple[LevelSpec, ...], folder: Path | None) -> list[Level]:
    levels: dict[str, Level] = {}
    for spec in specs:
        level = CATALOGS[setting].resolve(spec, folder)
        if levels.setdefault(level.label, level) is not level:
            raise TrainlabError(f"{setting} lists {level.label} twice")
    return list(levels.values())


def _defaults(chosen: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {**chosen["model"].defaults(), "scaling": chosen["dataset"].default_scaling}
    return {
        setting: CATALOGS[setting][value]() if setting in CATALOGS else value
        for setting, value in defaults.items()
        if setting not in chosen
    }
