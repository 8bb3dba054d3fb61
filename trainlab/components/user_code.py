"""Importing "module:attribute" as its files now stand, and showing where it raised."""

import importlib.machinery
import importlib.util
import pkgutil
import re
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import psutil
import torch

from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime import inputs
from trainlab.runtime.inputs import Input, Inputs
from trainlab.runtime.observation import file_of, is_users, users_file
from trainlab.runtime.seeding import seeded
from trainlab.runtime.switches import pinned
from trainlab.store.records import digest

_OURS = Path(__file__).parents[1], Path(torch.__file__).parent
_STDLIB = Path(traceback.__file__).parent

mirror: Path | None = None  # on a cluster, the folder under which the user's files were copied

_imported_at = WeakKeyDictionary[ModuleType, float]()  # where trainlab did the import
_found_from = WeakKeyDictionary[ModuleType, tuple[Path | None]]()  # the last study's folder
_known_inputs: dict[str, dict[Input, str]] = defaultdict(dict)  # by a target's module


def load(target: str, folder: Path | None) -> Any:
    """Find `target` beside the study file, or else on the import path."""
    name = module_of(target)
    if (module := sys.modules.get(name)) and _found_from.get(module) == (folder,):
        return _attribute(target)
    if folder:
        _search_first(folder, name.partition(".")[0])
        if mirror:
            _search_first(mirrored(folder, mirror), name.partition(".")[0])
    before, now = set(sys.modules), time.time()
    try:
        # A module may set switches and draw random numbers as it is imported.
        with from_source(), pinned(), seeded("import"):
            attribute = _attribute(target)
    finally:
        for path, module in users_modules().items():
            if module.__name__ not in before:
                _imported_at[module] = now
                _known_inputs[name].setdefault(("file", str(path)), "")
    _found_from[sys.modules[name]] = (folder,)
    return attribute


def _attribute(target: str) -> Any:
    try:
        attribute = pkgutil.resolve_name(target)
    except FAULTS as error:
        raise TrainlabError(f"cannot import {target}: {described(error)}") from error
    if not callable(attribute):
        raise TrainlabError(f"{target} is neither a class nor a function")
    return attribute


def is_target(value: object, folder: Path | None) -> bool:
    """Whether an option is "module:attribute". No module is named like a device or a hub."""
    if not (isinstance(value, str) and re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", value)):
        return False
    package, path = re.split(r"[.:]", value)[0], [str(folder)] if folder else []
    beside = importlib.machinery.PathFinder.find_spec(package, path)
    spec = beside or (package not in sys.modules and importlib.util.find_spec(package))
    return package in sys.modules or bool(spec and spec.origin)  # a mere folder has no origin


def module_of(target: str) -> str:
    return target.partition(":")[0]


def mirrored(path: Path, root: Path) -> Path:
    return root / path.relative_to(path.anchor)


def module_digest(target: str) -> str:
    """Of the one file that names it. What else it needs shows only as it runs."""
    name = module_of(target)
    file = None if name.partition(".")[0] == "torch" else file_of(sys.modules.get(name))
    return digest([{name: inputs.file_checksum(file)} if file else {}, {}])


def from_source() -> AbstractContextManager[object]:
    """Python's cached bytecode misses an edit that keeps a file's size and second."""
    usual = importlib.machinery.SourceFileLoader.path_stats

    def path_stats(loader: Any, path: str) -> Any:
        if is_users(path):
            raise OSError  # which makes the loader compile the source, and cache nothing
        return usual(loader, path)

    return patch.object(importlib.machinery.SourceFileLoader, "path_stats", path_stats)


def users_modules() -> dict[Path, ModuleType]:
    """Those that this process has loaded, by their file."""
    return {file: each for each in sys.modules.copy().values() if (file := users_file(each))}


def forget_if_stale(target: str, seen: Inputs) -> bool:
    """Python keeps what it first imported, and what that read. If anything that `target` is known
    to need may have changed since, its modules are unloaded. `seen` adds to what is known."""
    name = module_of(target)
    known = _known_inputs[name]
    stale = any(key[0] == "variable" and known.get(key, now) != now for key, now in seen.items())
    known |= seen
    files = inputs.files(known) | {*filter(None, [file_of(sys.modules.get(name))])}
    modules = [module for file, module in users_modules().items() if file in files]
    started = psutil.Process().create_time()
    since = min((_imported_at.get(module, started) for module in modules), default=time.time())
    if not (stale or any(file.exists() and file.stat().st_ctime > since for file in files)):
        return False
    # Whole packages, since one keeps its submodules as attributes.
    packages = {module.__name__.partition(".")[0] for module in modules} - {"__main__"}
    for loaded in list(sys.modules):
        if loaded.partition(".")[0] in packages:
            del sys.modules[loaded]
    return bool(packages)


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
    except FAULTS as error:
        raise TrainlabError(f"{target} raised: {described(error)}") from error


def _search_first(folder: Path, package: str) -> None:
    """The folder stays on the path, since the user's code may import more as it runs."""
    importlib.invalidate_caches()
    beside = importlib.machinery.PathFinder.find_spec(package, [str(folder)])
    if beside is None:
        return
    loaded = file_of(sys.modules.get(package))
    if (
        loaded
        and beside.origin
        and not mirror
        and loaded.resolve() != Path(beside.origin).resolve()
    ):
        raise TrainlabError(f"{loaded} is already imported, and hides {beside.origin}; rename one")
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
