"""One combination of settings, with every name and default resolved."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from trainlab.components.activations import ACTIVATIONS, Activation
from trainlab.components.catalog import Catalog, Level, UserLevel
from trainlab.components.inits import INITS, Init
from trainlab.components.models import MODELS, Blueprint, Model
from trainlab.components.norms import NORMS, Norm
from trainlab.components.optimizers import OPTIMIZERS, Optimizer
from trainlab.components.schedules import SCHEDULES, Schedule
from trainlab.data.datasets import DATASETS, Dataset
from trainlab.data.feed import Feed, batch_sizes
from trainlab.data.splits import Source, Splits, load_splits
from trainlab.data.transforms import AUGMENTS, SCALINGS, Augment, Scaling, Standard
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import CPU, seeded
from trainlab.runtime.switches import pinned
from trainlab.store.records import Precision, Preprocessing, Settings, digest
from trainlab.study.level_spec import LevelSpec
from trainlab.study.pairwise import covering
from trainlab.study.settings import VALIDATION_SHARE, Study

_ALL = DATASETS, MODELS, INITS, ACTIVATIONS, NORMS, OPTIMIZERS, SCHEDULES, SCALINGS, AUGMENTS
CATALOGS: dict[str, Catalog[Any]] = {catalog.setting: catalog for catalog in _ALL}
# Left out of a key, so that it pairs with runs that had no such setting.
_UNSAID = ("precision", "full"), ("steps", None), ("validation", VALIDATION_SHARE)
_NO_SETTINGS = ("deterministic", "timeout", "folder", "owner")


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
    # These are not among its `settings`.
    deterministic: bool
    timeout: float | None
    folder: Path  # where its study's paths start
    owner: str | None = None  # its study, where another has the same settings for other things

    @cached_property
    def levels(self) -> dict[str, Level]:
        return {setting: getattr(self, setting) for setting in CATALOGS}

    @cached_property
    def settings(self) -> Settings:
        """The combination as it appears in the tables."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NO_SETTINGS}
        return values | {setting: level.label for setting, level in self.levels.items()}

    @cached_property
    def key(self) -> str:
        key = digest(dict(item for item in self.settings.items() if item not in _UNSAID))
        return digest([key, self.owner]) if self.owner else key

    @cached_property
    def user_levels(self) -> list[UserLevel]:
        return [level for level in self.levels.values() if isinstance(level, UserLevel)]

    @cached_property
    def own_levels(self) -> list[UserLevel]:
        """Those whose code must be observed. PyTorch's has a version, and data have a checksum."""
        return [
            each for each in self.user_levels if each.source and each is not self.levels["dataset"]
        ]

    @cached_property
    def code_sources(self) -> frozenset[str]:
        return frozenset(level.source for level in self.user_levels if level.source)

    def switches(self) -> AbstractContextManager[None]:
        return pinned(self.precision, self.deterministic)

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

    def network(self, source: Source, seed: int, device: torch.device = CPU) -> nn.Module:
        """The model before training. Drawn in float64 on the CPU, so it is the same anywhere."""
        network = self.built(source.shape, source.classes, seed, device)
        self.init.apply(network, seed)
        return network.to(self.torch_dtype).to(device)

    def built(
        self, shape: tuple[int, ...], classes: int, seed: int, device: torch.device = CPU
    ) -> nn.Module:
        """The model as its constructor leaves it, before the init and its move to `device`."""
        blueprint = Blueprint(shape, classes, self.activation, self.norm, device)
        # Only the user's model runs as it is built, and the planner's machine may have no GPU.
        runs_on = device if isinstance(self.model, UserLevel) else CPU
        with seeded(seed, "build", device=runs_on):
            return self.model.build(blueprint).double()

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
    folder = (study.folder or Path.cwd()).absolute()
    whole = {"deterministic": study.deterministic, "timeout": study.timeout, "folder": folder}
    wanted: Iterable[Sequence[Any]] = itertools.product(*axes.values())
    if study.combinations:
        wanted = covering(list(axes.values()), study.combinations)
    for values in wanted:
        chosen = dict(zip(axes, values, strict=True))
        yield Recipe(**{**unless_given, **_defaults(chosen), **chosen, **budget, **whole})


def told_apart(found: Sequence[tuple[Study, list[Recipe]]]) -> list[tuple[Study, list[Recipe]]]:
    """Two studies may each have their own train.csv. Their combinations need different keys."""
    meanings = defaultdict(set)
    for recipe in (recipe for _, own in found for recipe in own):
        levels = tuple(level.identity for level in recipe.levels.values())
        meanings[recipe.key].add((levels, recipe.deterministic))
    return [
        (study, [replace(r, owner=study.name) if len(meanings[r.key]) > 1 else r for r in own])
        for study, own in found
    ]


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
