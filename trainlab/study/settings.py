"""A study as its user wrote it. A setting given as a list is an axis.

This module checks the form of a study. What its names mean is for `execution.plan` to say, so
that a study can be written and read without PyTorch.
"""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from trainlab.errors import TrainlabError, explain, unknown
from trainlab.study.combination import DEFAULTS, as_axes
from trainlab.study.level_spec import LevelSpec
from trainlab.study.values import (
    Axis,
    Count,
    Included,
    Positive,
    Rate,
    Seeds,
    Whole,
    Word,
    lowered,
    rates_or_none,
)

BUILT_IN_FOLDER = Path(__file__).parents[1] / "studies"
MAX_TRIALS = 1_000_000
SEARCH_TRIALS, FEWEST_SEARCH_TRIALS = 19, 5
OF_THE_SEARCH = {"tune_on", "search_trials", "search_seed", "search_solver"}

EngineChoice = Literal["auto", "compiled", "fused", "reference", "both"]


class Study(as_axes()):  # type: ignore[misc]
    """What to train: the product of the axes. A setting left out follows the model or the data."""

    lr: Annotated[Axis[Rate] | None, BeforeValidator(rates_or_none)] = None
    tune_on: Word | None = None
    search_trials: Annotated[Count, Field(ge=FEWEST_SEARCH_TRIALS, le=200)] = SEARCH_TRIALS
    search_seed: Annotated[Whole, Field(le=10_000)] = 0  # each gives an independent search
    search_solver: Word | None = None  # with which the ODE-nets share one search
    name: str = Field("study", min_length=1)
    description: str = ""
    task: Word | None = None
    metric: LevelSpec | None = None
    seeds: Seeds = (0, 1, 2)
    target: Annotated[float, Field(allow_inf_nan=False)] | None = None  # on validation
    evaluations: Annotated[Whole, Field(le=10_000)] = 0  # on validation, evenly through a trial
    keep_weights: bool = False
    deterministic: bool = True
    timeout: Annotated[Positive, Field(le=1e7)] | None = None  # seconds for one trial
    checkpoint_seconds: Positive = 60
    combinations: Count | None = None  # only so many, in which every pair of levels occurs
    engine: Annotated[EngineChoice, BeforeValidator(lowered)] = "auto"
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
        has_ranges = any(spec.ranges for spec in self.optimizer or ())
        if self.lr and not has_ranges:
            for setting in sorted(OF_THE_SEARCH & self.model_fields_set):
                if getattr(self, setting):
                    raise ValueError(f'{setting} has no effect unless lr = "tune"')
        elif 0 in self.validation:
            remedy = "give lr, and a number for each option" if has_ranges else "give lr"
            raise ValueError(f"with validation = 0 there is nothing to tune on; {remedy}")
        if 0 in self.validation and (self.evaluations or self.target is not None):
            raise ValueError("evaluations and target are of the validation split, which is empty")
        if self.steps and "epochs" in self.model_fields_set:
            raise ValueError("give epochs or steps, not both")
        trials = math.prod(map(len, self.given.values())) * len(self.seeds)
        if trials > MAX_TRIALS:
            raise ValueError(f"the study has {trials:,} trials; the limit is {MAX_TRIALS:,}")
        return self

    @property
    def given(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each setting that is not left to the model or the data set."""
        values = ((name, getattr(self, name)) for name in DEFAULTS)
        return {name: levels for name, levels in values if isinstance(levels, tuple)}

    @property
    def axes(self) -> list[str]:
        return [setting for setting, levels in self.given.items() if len(levels) > 1]

    @property
    def written(self) -> dict[str, Any]:
        """The settings of a study file for this study alone, without those that it includes."""
        left_out = {"include", "include_on_cuda"}
        options = {"exclude": left_out, "exclude_unset": True, "exclude_none": True}
        return dict(self.model_dump(mode="json", **options))

    @property
    def folder(self) -> Path | None:
        """Where the study file lies, and with it the user's own modules."""
        return self._folder

    def beside(self, folder: Path | None) -> Self:
        """The same study, with its paths starting at `folder`."""
        moved: Self = self.model_copy()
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
    """What `bench` runs if no study is named. The small networks would leave a GPU idle."""
    large = ["throughput"] if device == "cuda" else []
    return ["grid", "equal-updates", "resnet-vs-odenet", *large]
