"""A study as its user wrote it. A setting given as a list is an axis.

This module checks the form of a study. What its names mean is for `execution.plan` to say, so
that a study can be written and read without PyTorch.
"""

import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from trainlab.errors import TrainlabError, explain, unknown
from trainlab.store.records import Precision
from trainlab.study.level_spec import LevelSpec

BUILT_IN_FOLDER = Path(__file__).parents[1] / "studies"
MAX_TRIALS = 1_000_000
VALIDATION_SHARE = 0.1

EngineChoice = Literal["auto", "fused", "reference", "both"]
T = TypeVar("T")

_NOT_AXES = ("seeds", "include", "include_on_cuda")


def _is_list(value: object) -> bool:
    single = isinstance(value, str | Mapping | BaseModel) or callable(value)  # as nn.Sequential
    return isinstance(value, Iterable) and not single


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if _is_list(value) else (value,)


def _already_listed(value: Any) -> tuple[Any, ...]:
    if not _is_list(value):  # `seeds = 3` could mean three seeds, or the seed 3
        raise ValueError("write a list, such as [0, 1, 2]")
    return tuple(value)


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("the list is empty")
    if len(set(map(repr, values))) < len(values):
        raise ValueError("the list repeats a value")
    return values


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _rates(value: object) -> object:
    """No list of rates means that the rate is tuned."""
    rates = [_lowered(rate) for rate in as_tuple(value)]
    if value is None or rates == ["tune"]:
        return None
    if "tune" in rates:
        raise ValueError('give "tune" or numbers, not both')
    return value


Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Rate = Annotated[Positive, Field(le=1e30)]  # PyTorch raises on a step beyond float32
Axis = Annotated[tuple[T, ...], BeforeValidator(as_tuple), AfterValidator(_distinct)]
Included = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]
Seeds = Annotated[
    tuple[Annotated[Whole, Field(lt=2**63)], ...],
    BeforeValidator(_already_listed),
    AfterValidator(_distinct),
]


class Study(BaseModel):
    """What to train: the product of the axes. A setting left out takes the model's default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field("study", min_length=1)
    description: str = ""

    dataset: Axis[LevelSpec]
    model: Axis[LevelSpec] = (LevelSpec(name="mlp"),)
    init: Axis[LevelSpec] | None = None
    activation: Axis[LevelSpec] | None = None
    norm: Axis[LevelSpec] | None = None
    optimizer: Axis[LevelSpec] | None = None
    batch_size: Axis[Count] | None = None
    lr: Annotated[Axis[Rate] | None, BeforeValidator(_rates)] = None
    epochs: Axis[Count] = (5,)
    steps: Axis[Count] | None = None  # a budget in updates, in place of the epochs
    schedule: Axis[LevelSpec] = (LevelSpec(name="constant"),)
    l1: Axis[NonNegative] = (0.0,)
    l2: Axis[NonNegative] = (0.0,)
    temperature: Axis[Positive] = (1.0,)
    validation: Axis[Annotated[NonNegative, Field(lt=1)]] = (VALIDATION_SHARE,)
    scaling: Axis[LevelSpec] | None = None
    augment: Axis[LevelSpec] = (LevelSpec(name="none"),)
    dtype: Axis[Annotated[Literal["float32", "float64"], BeforeValidator(_lowered)]] = ("float32",)
    precision: Axis[Annotated[Precision, BeforeValidator(_lowered)]] = ("full",)

    seeds: Seeds = (0, 1, 2)
    tune_on: Annotated[Literal["loss", "accuracy"] | None, BeforeValidator(_lowered)] = None
    keep_weights: bool = False
    deterministic: bool = True
    timeout: Annotated[Positive, Field(le=1e7)] | None = None  # seconds for one trial
    combinations: Count | None = None  # only so many, in which every pair of levels occurs
    engine: Annotated[EngineChoice, BeforeValidator(_lowered)] = "auto"
    include: Included = ()
    include_on_cuda: Included = ()

    _folder: Path | None = PrivateAttr(None)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise TrainlabError(explain(error, "setting", Study.model_fields)) from None

    @model_validator(mode="after")
    def _check_as_a_whole(self) -> Self:
        if self.lr and self.tune_on:
            raise ValueError('tune_on has no effect unless lr = "tune"')
        if 0 in self.validation and not self.lr:
            raise ValueError("with validation = 0 there is nothing to tune on; give lr")
        if self.steps and "epochs" in self.model_fields_set:
            raise ValueError("give epochs or steps, not both")
        trials = math.prod(map(len, self.given.values())) * len(self.seeds)
        if trials > MAX_TRIALS:
            raise ValueError(f"the study has {trials:,} trials; the limit is {MAX_TRIALS:,}")
        return self

    @property
    def given(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each setting that is not left to the model or the data set."""
        return {k: value for k, value in self if isinstance(value, tuple) and k not in _NOT_AXES}

    @property
    def axes(self) -> list[str]:
        return [setting for setting, levels in self.given.items() if len(levels) > 1]

    @property
    def written(self) -> dict[str, Any]:
        """The settings of a study file for this study alone, without those that it includes."""
        left_out = {"include", "include_on_cuda"}
        return self.model_dump(mode="json", exclude=left_out, exclude_unset=True, exclude_none=True)

    @property
    def folder(self) -> Path | None:
        """Where the study file lies, and with it the user's own modules."""
        return self._folder

    def beside(self, folder: Path | None) -> Self:
        """The same study, with its paths starting at `folder`."""
        moved = self.model_copy()
        moved._folder = folder
        return moved

    def included(self, device: str) -> list["Study"]:
        """The other studies that run with this one on this kind of device."""
        names = [*self.include, *(self.include_on_cuda if device == "cuda" else ())]
        folder = self.folder or Path()
        studies = [
            Study.read(built_in_file(name) or folder / Path(name).expanduser()) for name in names
        ]
        for study in studies:
            if study.include or study.include_on_cuda:
                raise TrainlabError(f"{self.name} includes {study.name}, which includes others")
        return studies

    @classmethod
    def read(cls, source: str | Path) -> Self:
        """Read the built-in study of this name, or the TOML file at this path."""
        path = built_in_file(source) or Path(source).expanduser()
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise TrainlabError(f"there is no study file at {path}")
            raise TrainlabError(unknown("study", str(source), built_in_studies()))
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            study = cls(**{"name": path.stem, **settings})
        except UnicodeDecodeError:
            raise TrainlabError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise TrainlabError(f"{path} is not valid TOML: {error}") from None
        except (OSError, TrainlabError) as error:
            raise TrainlabError(f"{path}: {error}") from None
        return study.beside(path.resolve().parent)


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.toml"))}


def built_in_file(source: str | Path) -> Path | None:
    """A `Path` is always the user's file, whatever its name."""
    return built_in_studies().get(source.lower()) if isinstance(source, str) else None


def with_included(studies: Sequence[Study], device: str) -> list[Study]:
    return [*studies, *(other for study in studies for other in study.included(device))]


def default_studies(device: str) -> list[str]:
    """What `bench` runs if no study is named. The first two alone would leave a GPU idle."""
    return ["grid", "resnet-vs-odenet", *(["throughput"] if device == "cuda" else [])]
