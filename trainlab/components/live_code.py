"""Classes and functions that no module holds, such as a notebook's, and a digest of their code."""

import dis
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from trainlab.components import user_code
from trainlab.errors import TrainlabError

_ATOMS = str | bytes | int | float | complex | range | None
# What Python notes on a class, some of it only once the class is used.
_NOTES = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__doc__", "_abc_impl"}
_TORCH = Path(torch.__file__).parent


def find(target: str, given: Any) -> Any:
    """The code that `target` stands for, or None if workers can import it."""
    if given is None and target.startswith("__main__:"):
        with user_code.blamed(target):
            return pkgutil.resolve_name(target)
    return None if given is None or _is_importable(given) else given


def _is_importable(code: Any) -> bool:
    with suppress(ImportError, AttributeError, ValueError):
        name = f"{code.__module__}:{code.__qualname__}"
        return code.__module__ != "__main__" and pkgutil.resolve_name(name) is code
    return False


def digest(code: Any) -> str:
    """It covers the globals that the code reads, and not the cell or the line that it stands on."""
    checksum = hashlib.sha256()
    for part in _parts(code, {}):
        checksum.update(part.encode() + b"\0")
    return checksum.hexdigest()[:16]


def _parts(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    if isinstance(value, _ATOMS | torch.dtype) or value is Ellipsis:
        yield repr(value)
    elif id(value) in seen:
        yield f"as number {seen[id(value)][0]}"
    else:
        if not isinstance(value, tuple):  # whether equal ones are one object is Python's choice
            seen[id(value)] = len(seen), value  # held, so that its id is not used again
        yield type(value).__name__
        for inner in _made_of(_unwrapped(value)):
            yield from _parts(inner, seen)


def _unwrapped(value: Any) -> Any:
    """PyTorch wraps an optimizer's `step` when the class is first used."""
    while isinstance(value, FunctionType) and Path(value.__code__.co_filename).is_relative_to(
        _TORCH
    ):
        if not hasattr(value, "__wrapped__"):
            break
        value = value.__wrapped__
    return value


def _made_of(value: Any) -> list[Any]:
    if isinstance(value, ModuleType):
        return [value.__name__]  # a worker imports it, and is observed as it does
    if inspect.isclass(value) or inspect.isfunction(value):
        return _definition(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, torch.Tensor):
        return [value.dtype, value.detach().cpu().double().numpy()]
    if isinstance(value, np.memmap):
        raise TrainlabError(
            "your code holds a memmap, which would be copied whole to each worker; open it inside "
            "a function, and give that"
        )
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, Mapping):
        return [len(value), *value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    try:
        return [value.__reduce_ex__(4)]
    except TypeError as error:
        raise TrainlabError(
            f"your code uses an object that cannot reach a worker: {error}"
        ) from None


def _definition(code: Any) -> list[Any]:
    if _is_importable(code) or code.__module__ == "builtins":
        return [code.__qualname__, sys.modules[code.__module__]]
    if inspect.isclass(code):
        own = [
            (name, value)
            for name, value in vars(code).items()
            if name not in _NOTES and not _is_inherited(code, name) and name != "__annotations__"
        ]
        return [code.__bases__, own]
    cells = [cell.cell_contents for cell in code.__closure__ or ()]
    read = [code.__globals__.get(name) for name in _names(code.__code__, "LOAD_GLOBAL")]
    return [code.__code__, code.__defaults__, code.__kwdefaults__, cells, read]


def _is_inherited(owner: type, name: str) -> bool:
    own = _unwrapped(vars(owner)[name])
    return callable(own) and any(own is _unwrapped(getattr(b, name, None)) for b in owner.__bases__)


def _names(code: CodeType, operation: str) -> Iterator[str]:
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == operation)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, operation)
