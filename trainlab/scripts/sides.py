"""Where each side of a script's gate runs: in a copy, so that the working tree stays as it is."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from trainlab.errors import TrainlabError
from trainlab.gate.git import checked_out, git, working_tree
from trainlab.gate.sides import python_of
from trainlab.runtime.host import commit
from trainlab.scripts.launching import Place

_CODE = (".py", ".pyc")
_MOST_COPIED, _MOST_ENTRIES = 2**24, 100  # bytes of an untracked file, and files of such a folder


@dataclass(frozen=True)
class Side:
    tree: Path
    files: Path  # the working tree, or a commit's checkout
    facts: dict[str, Any]  # of its commit
    venv: Path | None = None

    @classmethod
    def here(cls) -> Self:
        return cls(tree := working_tree(), tree, commit())

    def in_environment(self, venv: str | Path) -> Self:
        return replace(self, venv=python_of(venv).parent.parent)

    @contextmanager
    def at_commit(self, ref: str) -> Iterator[Self]:
        with checked_out(ref) as (folder, name):
            _refuse_changed_submodules(folder, self.tree)
            yield replace(self, files=folder, facts={"git_commit": name, "git_dirty": False})

    @contextmanager
    def place(self) -> Iterator[Place]:
        """A fresh copy for each run, which so finds no checkpoint of an earlier one."""
        with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
            copy = Path(folder).resolve() / self.tree.name
            for name in _listed(self.files):
                self._take(self.files / name, copy / name)
            for name in _listed(self.tree, "--others", "--directory"):
                self._take_untracked(self.tree / name, copy / name)
            directory = copy / Path.cwd().resolve().relative_to(self.tree)
            directory.mkdir(parents=True, exist_ok=True)
            place = Place(directory, {}, str(self.tree), str(copy))
            yield replace(place, variables=self._variables(place))

    def _take(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            leads_to = source.readlink()
            inside = Path(os.path.normpath(source.parent / leads_to)).is_relative_to(self.files)
            own = self.tree / source.parent.relative_to(self.files) / leads_to
            target.symlink_to(leads_to if inside and not leads_to.is_absolute() else own)
        elif source.is_file():
            shutil.copy2(source, target)
        elif source.is_dir():  # a submodule
            target.symlink_to(self.tree / source.relative_to(self.files))

    def _take_untracked(self, source: Path, target: Path) -> None:
        """Data are shared through links. Code that a commit lacks is no part of its side."""
        if os.path.lexists(target) and not (source.is_dir() and not target.is_symlink()):
            return
        if source.name in ("__pycache__", ".git"):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and (target.exists() or _is_small(source)):
            target.mkdir(exist_ok=True)
            for each in source.iterdir():
                self._take_untracked(each, target / each.name)
        elif source.suffix in _CODE and self.files != self.tree:
            return
        elif source.is_file() and source.stat().st_size < _MOST_COPIED:
            shutil.copy2(source, target)
        else:
            target.symlink_to(source)

    def _variables(self, place: Place) -> dict[str, str]:
        variables = {}
        if path := os.environ.get("PYTHONPATH"):
            entries = (place.moved(f"{each}/").rstrip("/") for each in path.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(entries)
        if self.venv:
            path = f"{self.venv / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
            variables |= {"PATH": path, "VIRTUAL_ENV": str(self.venv)}
        return variables


def _is_small(folder: Path) -> bool:
    """Such as one of checkpoints or logs, and unlike an environment or a set of images."""
    if folder.is_symlink() or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists():
        return False
    return next((False for n, _ in enumerate(folder.rglob("*")) if n >= _MOST_ENTRIES), True)


def _listed(repository: Path, *options: str) -> list[str]:
    listing = git("cannot list the files", "ls-files", "-z", *options, inside=repository)
    return [name.rstrip("/") for name in listing.split("\0") if name]


def _refuse_changed_submodules(checkout: Path, tree: Path) -> None:
    """Both sides share the working tree's."""
    pins = [
        {line for line in _listed(folder, "--stage") if line.startswith("160000")}
        for folder in (checkout, tree)
    ]
    if changed := pins[0] - pins[1]:
        name = min(changed).partition("\t")[2]
        raise TrainlabError(f"the submodule {name} differs at that commit, and is not checked out")
