"""A level is data that checks itself; a catalog finds the levels of one setting by name."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from trainlab.components import live_code, user_code
from trainlab.errors import TrainlabError, explain, unknown
from trainlab.search.ranges import Range
from trainlab.study.level_spec import CODE, LevelSpec, filled

_RANGE = re.compile(r'\{"tune": \[([^]]*)]}')


class Level(BaseModel):
    """Its fields are the options that a study file may set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    _folder: Path = PrivateAttr(Path())  # where its study's paths start
    _held: dict[str, Any] = PrivateAttr(default_factory=dict)  # as in `LevelSpec`
    # The options that hold a range, as written. Their fields hold its middle.
    _tuned: dict[str, Any] = PrivateAttr(default_factory=dict)

    @cached_property
    def label(self) -> str:
        """The name, with the options that differ from their defaults."""
        options = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        if self._tuned:  # in the order of its fields, however they were written
            shown = options | self._tuned
            options = {name: shown[name] for name in self.option_fields() if name in shown}
        return _label(self.name, options)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True) | self._tuned

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Of the options that a search chooses."""
        found: dict[str, Range] = {}
        filled(self._tuned, lambda name, ends: found.setdefault(name, Range(*ends)))
        return found

    def at(self, values: Mapping[str, float]) -> Self:
        """With a value for each of its `ranges`, and still under its own label."""
        chosen = filled(self._tuned, lambda name, _: self.ranges[name].typed(values[name]))
        return self.model_copy(update=self._as_fields(chosen))

    def _as_fields(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    @property
    def identity(self) -> tuple[object, ...]:
        """What it is. A label tells that only for a level that is built in and names no file."""
        return self.label, *map(id, self._held.values())

    @property
    def in_memory(self) -> bool:
        """Whether no file holds it, as in a notebook, so that it travels with its trials."""
        return bool(self._held)

    @classmethod
    def option_fields(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}


class UserLevel(Level):
    """A level named as "module:attribute", whose options are keyword arguments. Those that a
    subclass declares as fields are trainlab's, unless the code has parameters of their names."""

    yields_to_any_keyword: ClassVar[bool] = False  # whether `**options` counts as having them

    target: str
    folder: Path | None
    arguments: dict[str, Any]
    code: str  # a digest of the file that it stands in, or of the code that no file holds
    of_code: tuple[str, ...] = ()  # the arguments that name a class or a function
    by_name: bool  # and not as an object, which the caller would go on holding after an edit

    @cached_property
    def label(self) -> str:
        return _label(self.target, dict(sorted(self.options.items())))

    @property
    def options(self) -> dict[str, Any]:
        own = self.model_fields_set - UserLevel.model_fields.keys()
        return self.arguments | self.model_dump(mode="json", include=own) | self._tuned

    def _as_fields(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"arguments": self.arguments | options}

    @property
    def identity(self) -> tuple[object, ...]:
        return self.label, self.code, self.source

    @property
    def source(self) -> str | None:
        """The module that a process takes it from; None for PyTorch's own."""
        targets = [self.target, *(self.arguments[name] for name in self.of_code)]
        modules = ["__main__"] if self.in_memory else map(user_code.module_of, targets)
        own = [module for module in modules if module.partition(".")[0] != "torch"]
        return f"{own[0]} in {self._folder}" if own else None

    def attribute(self) -> Any:
        """The class or the function."""
        return self._held.get(CODE) or user_code.load(self.target, self.folder)

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        return self.attribute()(*positional, **keywords, **self.arguments | self.code_options())

    def code_options(self) -> dict[str, Any]:
        return {
            name: self._held.get(f"{CODE} {name}")
            or user_code.load(self.arguments[name], self.folder)
            for name in self.of_code
        }

    def takes(self) -> Mapping[str, inspect.Parameter]:
        """The parameters that its options leave open."""
        parameters = _parameters(self.attribute())
        return {name: each for name, each in parameters.items() if name not in self.arguments}

    def offered(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values that its signature asks for, which must be all that it needs."""
        takes = self.takes()
        for name, parameter in takes.items():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.default is parameter.empty and not is_variadic and name not in values:
                raise TrainlabError(
                    f"{self.target} needs the argument {name}; give it as an option, or use one "
                    f"that trainlab fills in: {', '.join(values)}"
                )
        return {name: value for name, value in values.items() if name in takes}


def _parameters(attribute: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(attribute).parameters
    except ValueError:  # it is written in C
        return {}


def _check_options(target: str, arguments: dict[str, Any], attribute: Any) -> None:
    try:
        json.dumps(arguments)  # they are stored with the results
        if arguments:
            inspect.signature(attribute).bind_partial(**arguments)
    except (TypeError, ValueError) as error:
        raise TrainlabError(f"bad options for {target}: {error}") from None


def _label(name: str, options: dict[str, Any]) -> str:
    def spell(value: object) -> str:
        return value if isinstance(value, str) else _RANGE.sub(r"tune(\1)", json.dumps(value))

    written = ", ".join(f"{option}={spell(value)}" for option, value in options.items())
    return f"{name}({written})" if written else name


OWN = "own"  # the level of a setting that is left to the model's own code

L = TypeVar("L", bound=Level)
C = TypeVar("C", bound=type[Level])


class Catalog(Generic[L]):
    def __init__(self, setting: str, tunable: bool = False) -> None:
        self.setting, self._tunable = setting, tunable
        self._user_level: Any = None
        self._levels: dict[str, Any] = {}

    def add_user_level(self, level: C) -> C:
        """The class that stands for any "module:attribute"."""
        self._user_level = level
        return level

    def add(self, name: str) -> Callable[[C], C]:
        def register(level: C) -> C:
            level.name = name
            self._levels[name] = level
            return level

        return register

    def __iter__(self) -> Iterator[str]:
        """The levels that any built-in model could take."""
        return (name for name in self._levels if name != OWN)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in self._levels

    def __getitem__(self, name: str) -> type[L]:
        if name not in self:
            raise TrainlabError(unknown(self.setting, name, self))
        level: type[L] = self._levels[name]
        return level

    def resolve(self, spec: LevelSpec, folder: Path | None = None) -> L:
        if spec.ranges:
            return self._with_ranges(spec, folder)
        level = self._users(spec, folder) if ":" in spec.name else self._built_in(spec)
        level._folder = (folder or Path.cwd()).absolute()
        return level

    def _with_ranges(self, spec: LevelSpec, folder: Path | None) -> L:
        """Both ends must be values that the option takes."""
        about = f"{self.setting} {spec.name}: {', '.join(spec.ranges)}"
        if not self._tunable:
            raise TrainlabError(
                f"{about}: only an optimizer's options can be tuned; list several levels instead"
            )
        try:
            ranges = {name: Range.parse(ends) for name, ends in spec.ranges.items()}
        except ValueError as error:
            raise TrainlabError(f"{about}: {error}") from None

        def at(share: float) -> L:
            options = filled(spec.options, lambda name, _: ranges[name].at(share))
            return self.resolve(spec.model_copy(update=options), folder)

        *_, level = map(at, (0, 1, 0.5))
        level._tuned = to_jsonable_python(filled(spec.options, lambda _, ends: {"tune": ends}))
        return level

    def _users(self, spec: LevelSpec, folder: Path | None) -> L:
        if not self._user_level:
            raise TrainlabError(f"{self.setting} takes only its built-in levels, not {spec.name}")
        targets = {CODE: spec.name} | {
            f"{CODE} {name}": value
            for name, value in spec.options.items()
            if f"{CODE} {name}" in spec.held or user_code.is_target(value, folder)
        }
        found = {key: live_code.find(name, spec.held.get(key)) for key, name in targets.items()}
        live = {key: each for key, each in found.items() if each}
        if by_name := not (live or spec.held):
            for target in targets.values():
                user_code.forget_if_stale(target, {})
        attribute, *_ = [live.get(key) or user_code.load(t, folder) for key, t in targets.items()]
        code = "".join(
            live_code.digest(live[key]) if key in live else user_code.module_digest(target)
            for key, target in targets.items()
        )
        ours = self._user_level.model_fields.keys() - {
            *UserLevel.model_fields,
            *_parameters(attribute),
        }
        kinds = [each.kind for each in _parameters(attribute).values()]
        if self._user_level.yields_to_any_keyword and inspect.Parameter.VAR_KEYWORD in kinds:
            ours = set()
        arguments = spec.options
        fields = {name: arguments.pop(name) for name in ours & arguments.keys()}
        _check_options(spec.name, arguments, attribute)
        fields |= {"target": spec.name, "folder": folder, "code": code, "by_name": by_name}
        fields["of_code"] = [name for name in arguments if f"{CODE} {name}" in targets]
        level = self._validated(self._user_level, spec, fields | {"arguments": arguments})
        level._held = live
        return level

    def _built_in(self, spec: LevelSpec) -> L:
        level = self._validated(self[spec.name], spec, spec.options)
        level._held = spec.held
        return level

    def _validated(self, kind: type[L], spec: LevelSpec, fields: dict[str, Any]) -> L:
        try:
            return kind.model_validate(fields)
        except ValidationError as error:
            problem = explain(error, "option", kind.option_fields())
            raise TrainlabError(f"{self.setting} {spec.name}: {problem}") from None
