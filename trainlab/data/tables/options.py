"""The options of data whose rows have columns."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, model_validator

from trainlab.data.tables.table import Decimal
from trainlab.study.values import as_tuple


def _as_name(value: Any) -> Any:
    """A column without a name goes by its number."""
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_tuple)]


class LeakOptions(BaseModel):
    keep: Names = ()  # columns, though they seem to give the label away
    split_equal_rows: bool = False


class TableOptions(LeakOptions):
    features: Names | None = Field(None, min_length=1)
    ignore: Names = ()
    categorical: Names = ()
    group: Name | None = None  # a column whose values each stay in one split
    missing: Literal["drop"] | FiniteFloat | None = None
    decimal: Decimal | None = None
    na: Literal["class", "missing"] | None = None  # what the label NA is

    @model_validator(mode="after")
    def _refuse_ignored_options(self) -> Self:
        if self.features and self.ignore:
            raise ValueError("give features or ignore, not both")
        return self
