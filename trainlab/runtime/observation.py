"""Seeing what code loads and reads as it runs.

An audit hook cannot be removed, so only trainlab's own processes get one, and never the caller's.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch

from trainlab.installed import is_installed
from trainlab.runtime.inputs import CHANGING, Input, Inputs, checksum, providers
from trainlab.store.records import InputKind

_TRAINLAB = Path(__file__).parent.parent
_LIBRARIES = f"{os.sep}site-packages{os.sep}"
_NOT_FILES = ("<frozen", "/proc/", "/sys/", "/dev/")
_COMPILERS_CACHES = ("torchinductor_", ".triton")  # they follow from the code
_MOVED_CACHES = [*filter(None, map(os.getenv, ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]))]
_IN_EVERY_PROVENANCE = {"torch", "trainlab"}
_MAY_BE_USED = {"numpy", "scipy", "pandas", "PIL"}  # loaded already, so an import does not show
_PATH_MODULES = ("pathlib", "genericpath", "glob", "os")
_HOW = os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOOKUPS = ("get", "getenv", "__contains__")

_FIRST_FILES = 64  # of each suffix, in a function that gives data

# While data load: how many files of a suffix count, and how many have been seen.
_quota: ContextVar[tuple[int, Counter[str]] | None] = ContextVar("quota", default=None)


@contextmanager
def loading_data(by_the_user: bool = False) -> Iterator[None]:
    """Data are known by their own checksum, and may lie in a million files. But a few that a
    user's function opens may be settings, which it keeps for the rest of the code."""
    token = _quota.set((_FIRST_FILES * by_the_user, Counter()))
    try:
        yield
    finally:
        _quota.reset(token)


def watch_files(on_open: Callable[[Path, bool], None]) -> None:
    """From now on, call this with each of the user's files, and whether it is being written."""
    busy = threading.local()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            name, writes = arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        elif event in ("import", "os.rename"):  # an import names its file if that is compiled
            name, writes = arguments[1], event == "os.rename"
        elif event == "os.mkdir":
            name, writes = arguments[0], True
        else:
            return
        if isinstance(name, str | bytes | os.PathLike) and not getattr(busy, "now", False):
            busy.now = True
            try:
                if is_users(path := _absolute(name)):
                    if event == "open" and arguments[2] & _HOW == os.O_RDWR:  # as "r+" does
                        on_open(Path(path), False)
                    on_open(Path(path), writes)
            finally:
                busy.now = False

    sys.addaudithook(hook)


@cache
def is_users(name: str) -> bool:
    """Whether a file is neither the system's, the environment's nor trainlab's."""
    if _LIBRARIES in name:  # as nearly all are, and taking a path apart is slow
        return False
    path = Path(name)
    return not (
        (name.startswith((*_NOT_FILES, *_MOVED_CACHES)) and not name.startswith("/dev/shm/"))
        or "\0" in name
        or path.suffix == ".pyc"
        or any(part.startswith(_COMPILERS_CACHES) for part in path.parts)
        or path.parent.suffix in (".egg-info", ".dist-info")
        or path.is_relative_to(_TRAINLAB)
        or is_installed(path)
    )


def file_of(module: object) -> Path | None:
    name = _file_name(module)
    return _path_if_absolute(name) if name else None


def users_file(module: object) -> Path | None:
    """Each plan and job asks this of thousands of modules, so a library's costs no `Path`."""
    name = _file_name(module)
    return file_of(module) if name and is_users(name) else None


def _file_name(module: object) -> str | None:
    name = getattr(module, "__dict__", {}).get("__file__")  # a lazy module must not be woken
    return name if isinstance(name, str) else None


@cache
def _path_if_absolute(name: str) -> Path | None:
    return path if (path := Path(name)).is_absolute() else None


class Observer:
    """Python loads a module once, and code keeps what it has read. So all that a process has read
    so far counts for each of its trials."""

    def __init__(self) -> None:
        self._preloaded = _packages() - _MAY_BE_USED | _IN_EVERY_PROVENANCE
        self._seen: dict[Input, str] = {}
        self._written: set[Input] = set()
        self._lately: set[Input] = set()
        self._started = self.read_its_output = False

    def start(self) -> None:
        if not self._started:
            self._started = True
            _observers.append(self)
            watch_files(self._opened)
            _watch_variables(lambda name: self._note("variable", name))
            _watch_missing_files(lambda path: self._opened(path, writes=False))
            _watch_listings(self._listed)
            _watch_saving(lambda path: self._opened(path, writes=True))

    def adopt(self, inputs: Inputs) -> None:
        self._seen = {**inputs, **self._seen}

    def report(self, peek: bool = False) -> tuple[Inputs, frozenset[Input]]:
        """All that has been read, and what of it was opened since the last report.

        A file that the code writes is its output, such as a log, unless it first read that file.
        If it then changes it, as it may a checkpoint that it resumes from, no run repeats another.
        """
        with loading_data():
            libraries = (_packages() - self._preloaded).intersection(providers())
            for package in libraries - {name for kind, name in self._seen if kind == "library"}:
                self._seen["library", package] = checksum("library", package)
            read_first = {key for key in self._written if self._seen.get(key)}
            outputs = self._written - {k for k in read_first if checksum(*k) == self._seen[k]}
        rewritten = read_first & outputs
        self.read_its_output |= bool(rewritten)  # the next process may find it settled
        inputs = {key: seen for key, seen in self._seen.items() if key not in outputs}
        inputs |= {("unobserved", Path(name).name): CHANGING for _, name in rewritten}
        lately, self._lately = self._lately - outputs, self._lately if peek else set()
        return inputs, frozenset(lately)

    def _opened(self, path: Path, writes: bool) -> None:
        key: Input = "file", str(path)
        if writes:
            self._written.add(key)
        elif key in self._written:
            self.read_its_output = True
        elif any(path == Path(entry).absolute() for entry in sys.path) and not path.is_file():
            pass  # Python tries each entry of its import path as an archive
        elif path.suffix in (".py", ".so") or _within_quota(path.suffix):
            self._note(*key)

    def _listed(self, folder: str) -> None:
        if _quota.get() is None:  # the checksum of data covers which files they came from
            self._note("folder", folder)

    def _note(self, kind: InputKind, name: str) -> None:
        now = checksum(kind, name)
        if self._seen.setdefault((kind, name), now) != now and kind == "file":
            self._seen[kind, name] = CHANGING
        self._lately.add((kind, name))


_observers: list[Observer] = []  # a process has one at most


def is_observing() -> bool:
    return bool(_observers)


def read_so_far() -> Inputs:
    return _observers[0].report(peek=True)[0] if _observers else {}


def adopt(inputs: Inputs) -> bool:
    """Count what an earlier process read as read by this one, if all of it is unchanged."""
    with loading_data():
        if any(checksum(*key) != then for key, then in inputs.items()):
            return False
    for observer in _observers:
        observer.adopt(inputs)
    return True


def _within_quota(suffix: str) -> bool:
    if (quota := _quota.get()) is None:
        return True
    most, seen = quota
    seen[suffix] += 1
    return seen[suffix] <= most


def _packages() -> set[str]:
    """The installed ones that are loaded."""
    loaded = sys.modules.copy().items()
    return {name for name, module in loaded if "." not in name and not users_file(module)}


def _watch_variables(on_read: Callable[[str], None]) -> None:
    """Those that the user's own code asks for. Python has no audit event for this."""

    class Watched(os._Environ[str]):
        def __getitem__(self, name: str) -> str:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_code.co_name in _LOOKUPS:
                if is_users(caller.f_code.co_filename):
                    break
                caller = caller.f_back
            if is_users(caller.f_code.co_filename):
                on_read(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched


def _watch_missing_files(on_missing: Callable[[Path], None]) -> None:
    """Those that the user's own code looks for, and would read if they were there."""
    stat = os.stat

    @wraps(stat)
    def watched(path: Any, **options: Any) -> os.stat_result:
        try:
            return stat(path, **options)
        except FileNotFoundError:
            if _asked_by_the_user() and is_users(name := _absolute(path)):
                on_missing(Path(name))
            raise

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([watched] * (stat in able))
    os.stat = watched


def _watch_listings(on_list: Callable[[str], None]) -> None:
    """Those that the user's own code asks for. Every import lists folders too."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            name = _absolute(arguments[0] or ".")
            if _asked_by_the_user() and is_users(name):
                on_list(name)

    sys.addaudithook(hook)


def _asked_by_the_user() -> bool:
    """Whether the user's code called the caller, directly or through Python's tools for paths."""
    caller = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__", "").split(".")[0] in _PATH_MODULES:
        caller = caller.f_back
    return is_users(caller.f_code.co_filename)


def _watch_saving(on_write: Callable[[Path], None]) -> None:
    """`torch.save` writes from C++, unseen, and `torch.load` reads from Python."""
    save = torch.save

    @wraps(save)
    def watched(obj: object, f: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(f, str | os.PathLike):
            on_write(Path(_absolute(f)))
        save(obj, f, *arguments, **options)

    torch.save = watched


def _absolute(name: Any) -> str:
    """Links are not followed, so that one which is pointed elsewhere counts as a change."""
    return os.path.abspath(os.fsdecode(name))  # noqa: PTH100
