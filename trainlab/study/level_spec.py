"""One level as a study gives it: a name, a table, or from Python a class, a function or arrays."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, TypeGuard

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, PrivateAttr, model_validator

CODE = "code"


class LevelSpec(BaseModel):
    """A level's name, with whatever options were written beside it."""

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str
    _held: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _from_name_or_table(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, cls):
            return value
        table = dict(value) if isinstance(value, Mapping) else {"name": value}
        name, held = table.get("name"), dict[str, Any]()
        if isinstance(name, partial) and not name.args:
            table, name = {**name.keywords, **table}, name.func
        if _is_code(name):
            name, held = name_of(name), {CODE: name}
        elif is_one_data_set(name):
            kind = type(name[0] if isinstance(name, tuple) else name)
            name, held = f"given:{kind.__name__}", {CODE: _returning(name)}
        if not isinstance(name, str):
            raise ValueError(_not_a_level(name))
        name = name.strip() if ":" in name else name.strip().lower()
        if name == "tensors":
            held = {key: table.pop(key) for key in list(table) if key.lower()[:1] in "xy"}
        for option, given in table.items():
            if option != "name" and _is_code(given):
                table[option], held[f"{CODE} {option}"] = name_of(given), given
        spec = validate({**table, "name": name})
        spec._held = held
        return spec

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def ranges(self) -> dict[str, Any]:
        """What follows each `tune` among its options, by names such as "betas[0]"."""
        found: dict[str, Any] = {}
        filled(self.options, found.setdefault)
        return found

    @property
    def held(self) -> dict[str, Any]:
        """What Python gave that no file could: arrays, or a class or a function. That is under
        `CODE`, followed for an option by its name."""
        return self._held


def filled(options: Mapping[str, Any], value: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Those options that hold a `{ tune = ends }`, with `value(name, ends)` in its place."""

    def fill(name: str, written: Any) -> Any:
        if isinstance(written, list | tuple):
            return tuple(fill(f"{name}[{place}]", each) for place, each in enumerate(written))
        return value(name, written["tune"]) if _is_tuned(written) else written

    return {name: fill(name, each) for name, each in options.items() if _is_tuned(each)}


def _is_tuned(written: object) -> bool:
    if isinstance(written, list | tuple):
        return any(map(_is_tuned, written))
    return isinstance(written, Mapping) and written.keys() == {"tune"}


def _is_code(value: object) -> TypeGuard[Callable[..., Any]]:
    return inspect.isclass(value) or inspect.isfunction(value)


def name_of(code: Callable[..., Any]) -> str:
    return f"{code.__module__}:{code.__qualname__}"


def is_torch_data(value: object) -> bool:
    """Whether it is a Dataset or a DataLoader. Reading a study imports no PyTorch."""
    data = sys.modules.get("torch.utils.data")
    return bool(data and isinstance(value, data.Dataset | data.DataLoader))


def is_one_data_set(value: object) -> bool:
    """A tuple of Datasets is one's splits, as it is when a function returns it."""
    parts = value if isinstance(value, tuple) and value else (value,)
    return all(map(is_torch_data, parts))


def _returning(data: object) -> Callable[[], object]:
    return lambda: data


def _not_a_level(given: object) -> str:
    if hasattr(given, "shape"):
        return 'give arrays as {"name": "tensors", "x": x, "y": y}'
    if callable(given) or hasattr(given, "param_groups"):
        return "give the class, not an instance of it, since each trial needs its own"
    return 'a level is a name, or a table such as { name = "mlp", depth = 3 }'
