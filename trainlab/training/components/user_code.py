"""Importing "module:attribute", together with a digest of the very code that was imported."""

import ast
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import psutil
import torch

from trainlab.errors import TrainlabError
from trainlab.files import is_installed
from trainlab.records import digest

_PART_OF_EVERY_PROVENANCE = ("torch", "trainlab")
_OURS = Path(__file__).parents[2], Path(torch.__file__).parent
_STDLIB = Path(traceback.__file__).parent

_imported_from = WeakKeyDictionary[ModuleType, str]()  # the digest of each file at its import


class UserCode(NamedTuple):
    attribute: Any
    digest: str  # of its module, and of the modules that that one imports in turn
    local_files: dict[str, Path]  # those of these modules that are not installed, by name


def load(target: str, folder: Path | None) -> UserCode:
    """Find `target` beside the study file, or else on the import path."""
    name = target.partition(":")[0]
    if folder:
        _search_first(folder, name.partition(".")[0])
    try:
        files: dict[str, Path] = {}
        libraries: set[str] = set()
        _collect(name, name.partition(".")[0], files, libraries)
        sums = {n: hashlib.sha256(path.read_bytes()).hexdigest() for n, path in files.items()}
        if any(_may_be_stale(module, files[module], sums[module]) for module in files):
            for module in files:
                sys.modules.pop(module, None)
        attribute = pkgutil.resolve_name(target)
    except Exception as error:
        raise TrainlabError(f"cannot import {target}: {described(error)}") from error
    if not callable(attribute):
        raise TrainlabError(f"{target} is neither a class nor a function")
    _imported_from.update({sys.modules[n]: sums[n] for n in files if n in sys.modules})
    local_files = {module: path for module, path in files.items() if not is_installed(path)}
    return UserCode(attribute, digest([sums, _versions(libraries)]), local_files)


def module_digest(*modules: str) -> str:
    """Of modules that code in memory uses: their files and those they import, or a version."""
    files: dict[str, Path] = {}
    libraries: set[str] = set()
    loaded = set(sys.modules)  # looking for a submodule imports its parent
    for module in modules:
        _collect(module, "", files, libraries)
    sums = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    if stale := [n for n in files if n in loaded and _may_be_stale(n, files[n], sums[n])]:
        raise TrainlabError(
            f"{files[stale[0]]} may have changed since Python imported it, and workers would run "
            "the new code; restart Python"
        )
    _imported_from.update({sys.modules[n]: sums[n] for n in files if n in sys.modules})
    return digest([sums, _versions(libraries)])


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """A traceback from the first frame on that is not trainlab's, PyTorch's or Python's."""

    def is_ours(frame: traceback.FrameSummary) -> bool:
        path = Path(frame.filename)
        in_python = path.is_relative_to(_STDLIB) and "site-packages" not in path.parts
        return "<frozen" in frame.filename or in_python or any(map(path.is_relative_to, _OURS))

    return list(dropwhile(is_ours, traceback.extract_tb(error.__traceback__)))


def described(error: BaseException) -> str:
    """On one line, or where it passed through the user's code, with that part of its traceback."""
    lines = [*traceback.format_list(users_frames(error)), *traceback.format_exception_only(error)]
    return ("\n" if len(lines) > 1 else "") + "".join(lines).rstrip()


@contextmanager
def blamed(target: str) -> Iterator[None]:
    """For the user's code where it runs before any trial, and so has none to fail."""
    try:
        yield
    except TrainlabError:
        raise
    except Exception as error:
        raise TrainlabError(f"{target} raised: {described(error)}") from error


def _search_first(folder: Path, package: str) -> None:
    """The folder stays on the path, since the user's code may import more as it runs."""
    importlib.invalidate_caches()
    beside = importlib.machinery.PathFinder.find_spec(package, [str(folder)])
    if beside is None:
        return
    loaded = getattr(sys.modules.get(package), "__file__", None)
    if loaded and beside.origin and Path(loaded).resolve() != Path(beside.origin).resolve():
        raise TrainlabError(f"{loaded} is already imported, and hides {beside.origin}; rename one")
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _may_be_stale(name: str, path: Path, checksum: str) -> bool:
    """Python keeps running the code that it first imported, whatever the file holds by now."""
    module = sys.modules.get(name)
    if module is None:
        return False
    if module in _imported_from:
        return _imported_from[module] != checksum
    return bool(path.stat().st_mtime > psutil.Process().create_time())


def _collect(name: str, own_package: str, files: dict[str, Path], libraries: set[str]) -> None:
    package = name.partition(".")[0]
    foreign = package != own_package
    if name in files or package in _PART_OF_EVERY_PROVENANCE:
        return
    if (foreign and package in sys.stdlib_module_names) or not (path := _source_path(name)):
        return
    if foreign and is_installed(path):
        libraries.add(package)
        return
    files[name] = path
    if path.suffix == ".py":
        parent = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in [parent, *_imported_names(path.read_bytes(), parent)]:
            _collect(imported, own_package, files, libraries)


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


def _versions(packages: set[str]) -> dict[str, str]:
    providers = importlib.metadata.packages_distributions() if packages else {}
    names = {name for package in packages for name in providers.get(package, [])}
    return {name: importlib.metadata.version(name) for name in names}
