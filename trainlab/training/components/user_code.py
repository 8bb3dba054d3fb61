"""Importing "module:attribute", and noticing when the code behind it changes."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from trainlab.errors import TrainlabError
from trainlab.records import digest

# Python keeps running the code that it first imported, whatever the file holds by now.
_first_seen: dict[ModuleType, str] = {}


@contextmanager
def _searching(folder: Path | None) -> Iterator[None]:
    entries = [str(folder)] if folder else []
    sys.path[:0] = entries
    try:
        yield
    finally:
        for entry in entries:
            sys.path.remove(entry)


def load(target: str, folder: Path | None) -> Any:
    """Find `target` beside the study file, or else on the import path."""
    try:
        with _searching(folder):
            found = pkgutil.resolve_name(target)
    except Exception as error:
        raise TrainlabError(f"cannot import {target}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise TrainlabError(f"{target} is neither a class nor a function")
    return found


def source_digest(target: str, folder: Path | None) -> str:
    """A digest of the module behind `target`, and of the modules that it imports in turn."""
    load(target, folder)
    name = target.partition(":")[0]
    package = name.partition(".")[0]
    beside = folder and importlib.machinery.PathFinder.find_spec(package, [str(folder)])
    if beside and beside.origin and beside.origin != getattr(sys.modules[package], "__file__", ""):
        raise TrainlabError(f"another module named {package} hides {beside.origin}; rename it")
    if name == "__main__":
        raise TrainlabError(f"move {target} into a module, which workers can import")
    sources: dict[str, str] = {}
    with _searching(folder):
        _collect(name, package, sources)
    return digest(sources)


def _collect(name: str, own_package: str, sources: dict[str, str]) -> None:
    package = name.partition(".")[0]
    if name in sources or package in ("torch", "trainlab"):  # already part of the provenance
        return
    path = _source_path(name)
    if path is None or (package in sys.stdlib_module_names and package != own_package):
        return
    if package != own_package and {"site-packages", "dist-packages"} & set(path.parts):
        sources[package] = str(getattr(sys.modules.get(package), "__version__", ""))
        return
    content = path.read_bytes()
    sources[name] = hashlib.sha256(content).hexdigest()
    module = sys.modules.get(name)
    if module and _first_seen.setdefault(module, sources[name]) != sources[name]:
        raise TrainlabError(f"{path} has changed since it was imported; restart Python")
    if path.suffix == ".py":
        parent = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in [parent, *_imported_names(content, parent)]:
            _collect(imported, own_package, sources)


def _source_path(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # `from module import function` names no module
        return None
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def _imported_names(source: bytes, parent: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
