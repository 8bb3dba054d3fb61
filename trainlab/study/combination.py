"""The settings that make a combination. This is the one place that declares them."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, StrictBool, create_model

from trainlab.store.records import Precision
from trainlab.study.level_spec import LevelSpec
from trainlab.study.values import Axis, Count, NonNegative, Positive, Share, lowered

VALIDATION_SHARE = 0.1

Named = Any  # a level of a catalog: in a study its name and options, and in a recipe the level
_OPEN: Any = None  # left to the model, the data or the task


@dataclass(frozen=True, eq=False, kw_only=True)
class Combination:
    """Each field is a setting of a study, an attribute of a recipe, and a column of the tables."""

    dataset: Named
    model: Named = _OPEN
    init: Named = _OPEN
    activation: Named = _OPEN
    norm: Named = _OPEN
    optimizer: Named = _OPEN
    batch_size: Count = _OPEN
    lr: float | None = None  # None where it is tuned
    tune_on: str | None = None
    epochs: Count = 5
    steps: Count = _OPEN  # a budget in updates, in place of the epochs
    schedule: Named = "constant"
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0
    temperature: Positive = 1.0
    validation: Share = VALIDATION_SHARE
    scaling: Named = _OPEN
    augment: Named = "none"
    dtype: Annotated[Literal["float32", "float64"], BeforeValidator(lowered)] = "float32"
    precision: Annotated[Precision, BeforeValidator(lowered)] = "full"
    loss: Named = _OPEN
    clip: NonNegative = 0.0  # the largest norm of the gradient; 0 is no limit
    compile: StrictBool = False


DEFAULTS = {field.name: field.default for field in fields(Combination)}


def as_axes() -> type[BaseModel]:
    """The same settings as a study takes them: each one level, or a list of them."""
    axes: dict[str, Any] = {}
    for field in fields(Combination):
        axis: Any = Axis[LevelSpec if field.type is Named else field.type]  # type: ignore[misc]
        if field.name == "dataset":
            axes[field.name] = axis, ...
        else:
            axes[field.name] = (
                (axis | None, None) if field.default is None else (axis, field.default)
            )
    config = ConfigDict(frozen=True, extra="forbid", validate_default=True)
    return create_model("Axes", __config__=config, **axes)
