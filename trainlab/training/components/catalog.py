"""A level is data that checks itself; a catalog finds the levels of one setting by name."""

import inspect
import json
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from trainlab.errors import TrainlabError, explain, unknown
from trainlab.study import LevelSpec
from trainlab.training.components import user_code


class Level(BaseModel):
    """Its fields are the options that a study file may set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]

    @cached_property
    def label(self) -> str:
        """The name, with the options that differ from their defaults."""
        return _label(self.name, self.model_dump(mode="json", exclude_defaults=True))

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class UserLevel(Level):
    """A level named as "module:attribute", whose options are keyword arguments."""

    target: str
    folder: Path | None
    arguments: dict[str, Any]
    code: str  # its digest when the run was planned

    @cached_property
    def label(self) -> str:
        return _label(self.target, dict(sorted(self.arguments.items())))

    @property
    def options(self) -> dict[str, Any]:
        return self.arguments

    def load(self) -> Any:
        return _load_as_planned(self.target, self.folder, self.code)

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        return self.load()(*positional, **keywords, **self.arguments)


@cache
def _load_as_planned(target: str, folder: Path | None, code: str) -> Any:
    """A worker imports later than the plan was made, and must not file new code under old."""
    found = user_code.load(target, folder)
    if found.digest != code:
        raise TrainlabError(
            f"the code of {target} was edited after the run had started, or this worker has "
            "another version of a package that it imports"
        )
    return found.attribute


def _check_options(spec: LevelSpec, attribute: Any) -> None:
    try:
        json.dumps(spec.options)  # they are stored with the results
        if spec.options:
            inspect.signature(attribute).bind_partial(**spec.options)
    except (TypeError, ValueError) as error:
        raise TrainlabError(f"bad options for {spec.name}: {error}") from None


def _label(name: str, options: dict[str, Any]) -> str:
    def spell(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    written = ", ".join(f"{option}={spell(value)}" for option, value in options.items())
    return f"{name}({written})" if written else name


L = TypeVar("L", bound=Level)
C = TypeVar("C", bound=type[Level])


class Catalog(Generic[L]):
    def __init__(self, setting: str, user_level: type[L] | None = None) -> None:
        self.setting = setting
        self._user_level = user_level
        self._levels: dict[str, Any] = {}

    def add(self, name: str) -> Callable[[C], C]:
        def register(level: C) -> C:
            level.name = name
            self._levels[name] = level
            return level

        return register

    def __iter__(self) -> Iterator[str]:
        return iter(self._levels)

    def __len__(self) -> int:
        return len(self._levels)

    def __contains__(self, name: object) -> bool:
        return name in self._levels

    def __getitem__(self, name: str) -> type[L]:
        if name not in self:
            raise TrainlabError(unknown(self.setting, name, self))
        level: type[L] = self._levels[name]
        return level

    def resolve(self, spec: LevelSpec, folder: Path | None = None) -> L:
        if ":" in spec.name and self._user_level:
            attribute, code, _ = user_code.load(spec.name, folder)
            _check_options(spec, attribute)
            return self._user_level.model_validate(
                {"target": spec.name, "folder": folder, "arguments": spec.options, "code": code}
            )
        level = self[spec.name]
        try:
            return level.model_validate(spec.options)
        except ValidationError as error:
            problem = explain(error, "option", level.model_fields)
            raise TrainlabError(f"{self.setting} {spec.name}: {problem}") from None
