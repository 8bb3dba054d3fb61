"""The kinds of value that settings and options take."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from trainlab.study.level_spec import is_one_data_set

T = TypeVar("T")


def _is_list(value: object) -> bool:
    single = isinstance(value, str | Mapping | BaseModel) or callable(value)  # as nn.Sequential
    return isinstance(value, Iterable) and not (single or is_one_data_set(value))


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


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def rates_or_none(value: object) -> object:
    """No list of rates means that the rate is tuned."""
    rates = [lowered(rate) for rate in as_tuple(value)]
    if value is None or rates == ["tune"]:
        return None
    if any(isinstance(rate, Mapping) for rate in rates):
        raise ValueError('write lr = "tune", whose search finds its own range')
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
Share = Annotated[NonNegative, Field(lt=1)]
Word = Annotated[str, BeforeValidator(lowered)]
