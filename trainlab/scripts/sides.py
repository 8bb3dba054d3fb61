"""What one side of a script's gate runs: which commit, in which environment."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from trainlab.errors import TrainlabError
from trainlab.gate.git import checked_out, git, working_tree
from trainlab.gate.sides import python_of
from trainlab.runtime.host import commit
from trainlab.scripts import launching
from trainlab.scripts.copying import Copying
from trainlab.scripts.launching import Place
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import Orders
from trainlab.scripts.script import Script

_NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")


@dataclass(frozen=True)
class Side:
    script: Script
    tree: Path  # the repository's top, or else the current folder
    checkout: Path | None  # that has its tracked files, if there is a repository
    facts: dict[str, Any]  # of its commit
    venv: Path | None = None

    @classmethod
    def here(cls, script: Script) -> Self:
        with suppress(TrainlabError):
            return cls(script, tree := working_tree(), tree, commit())
        return cls(script, Path.cwd().resolve(), None, commit())

    @property
    def is_a_commit(self) -> bool:
        return self.checkout not in (None, self.tree)

    def in_environment(self, venv: str | Path) -> Self:
        return replace(self, venv=python_of(venv).parent.parent)

    @contextmanager
    def at_commit(self, ref: str) -> Iterator[Self]:
        with checked_out(ref) as (folder, name):
            side = replace(self, checkout=folder, facts={"git_commit": name, "git_dirty": False})
            side._refuse_shared_code(_listed(self.tree, "diff", "--name-only", "-z", name, "--"))
            yield side

    def _refuse_shared_code(self, changed: list[str]) -> None:
        """Both sides get the working tree's submodules, and what has been compiled in it."""
        if submodules := [name for name in changed if (self.tree / name).is_dir()]:
            raise TrainlabError(
                f"the submodule {submodules[0]} differs from that commit's, and is not checked out"
            )
        built = [path for path in self._copying.untracked if path.suffix == ".so"]
        if built and (sources := [name for name in changed if name.endswith(_NATIVE)]):
            raise TrainlabError(
                f"{sources[0]} has changed, but both sides would load {built[0]}. Delete that, and "
                "build it in the command"
            )

    @cached_property
    def _copying(self) -> Copying:
        tracked, absent = [], {self._own(each) for each in self.script.leave_out}
        if self.checkout:
            tracked = _listed(self.checkout, "ls-files", "-z")
        if self.is_a_commit:
            # What a commit lacks is no part of its side, unless it is data or has been generated.
            now = _listed(self.tree, "ls-files", "-z")
            new = _listed(self.tree, "ls-files", "-z", "-o", "--exclude-standard", "--", "*.py")
            lacking = {*now, *new}.difference(tracked)
            absent |= {Path(name) for name in lacking if not (self.tree / name).is_dir()}
        return Copying(
            self.tree,
            self.checkout or self.tree,
            tracked,
            lambda path: absent.isdisjoint([path, *path.parents]),
            {self._own(each) for each in self.script.share},
        )

    def _own(self, name: str | Path) -> Path:
        path = Path(name).expanduser().absolute()
        path = Path(os.path.normpath(path.parent.resolve() / path.name))
        if not (os.path.lexists(path) and self.tree in path.parents):
            raise TrainlabError(f"{name} is no file or folder inside the project, {self.tree}")
        return path.relative_to(self.tree)

    def run(self, seed: int, orders: Orders) -> Observed:
        with self.place() as place:
            return launching.run(self.script, seed, orders, place)

    @contextmanager
    def place(self) -> Iterator[Place]:
        """A fresh copy for each run, which so finds no checkpoint of an earlier one."""
        with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
            copy = self._copying.make(Path(folder).resolve())
            if self.checkout:  # scripts often log their commit
                own = git("", "rev-parse", "--absolute-git-dir", inside=self.checkout)
                (copy / ".git").write_text(f"gitdir: {own}\n")
            directory = copy / Path.cwd().resolve().relative_to(self.tree)
            directory.mkdir(parents=True, exist_ok=True)
            for path in map(self._own, self.script.leave_out):
                if (self.tree / path).is_dir():  # a script may expect its folder of outputs
                    (copy / path).mkdir(parents=True, exist_ok=True)
            yield Place(directory, self._variables(), str(self.tree), str(copy))

    def _variables(self) -> dict[str, str]:
        # Or uv would install the copy into the user's environment, and git refresh their index.
        variables = {"UV_NO_SYNC": "1", "GIT_OPTIONAL_LOCKS": "0"}
        if self.venv:
            path = f"{self.venv / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
            variables |= {"PATH": path, "VIRTUAL_ENV": str(self.venv)}
        return variables


def _listed(repository: Path, *command: str) -> list[str]:
    names = git("cannot list the files", *command, inside=repository).split("\0")
    return list(filter(None, names))
