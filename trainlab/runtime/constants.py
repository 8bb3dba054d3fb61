"""The plain values that the user's modules hold, which a caller may have set since the import."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from trainlab.store.records import digest

_PLAIN = bool | int | float | str | None
_DEEPEST, _LONGEST = 3, 1000


def constants(modules: Iterable[ModuleType]) -> dict[str, str]:
    """A digest of each, by a name such as "config.OPTIONS['width']"."""
    return {
        name: digest(repr(value))
        for module in modules
        for key, held in list(vars(module).items())
        if not key.startswith("__")
        for name, value in _inside(f"{module.__name__}.{key}", held, module.__name__, _DEEPEST)
    }


def _inside(name: str, value: object, module: str, depth: int) -> Iterator[tuple[str, object]]:
    parts: dict[str, object] = {}
    if isinstance(value, _PLAIN):
        yield name, value
    elif isinstance(value, list | tuple):
        if len(value) <= _LONGEST and all(isinstance(each, _PLAIN) for each in value):
            yield name, value
    elif isinstance(value, dict):
        parts = {f"[{key!r}]": each for key, each in value.items() if isinstance(key, _PLAIN)}
    elif _may_hold_settings(value, module):
        own = getattr(value, "__dict__", {})
        parts = {f".{key}": each for key, each in own.items() if not key.startswith("_")}
    if depth and len(parts) <= _LONGEST:
        for part, each in parts.items():
            yield from _inside(name + part, each, module, depth - 1)


def _may_hold_settings(value: object, module: str) -> bool:
    """A class of the module's own, an instance of one, or a namespace; not a library's state."""
    kind = value if isinstance(value, type) else type(value)
    is_namespace = kind.__name__.endswith("Namespace")
    return kind.__module__ == module or is_namespace
