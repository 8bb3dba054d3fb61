"""What one side of the gate runs: which interpreter, which code and which study file."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, NoReturn

from trainlab.errors import TrainlabError
from trainlab.gate.git import checked_out, git, working_tree
from trainlab.installed import copied_from, is_installed
from trainlab.study.settings import built_in_file

_SERVER = Path("gate", "server.py")


class Checkout(NamedTuple):
    """A commit's files, beside the working tree that they stand in for."""

    tree: Path
    folder: Path
    changed: frozenset[Path]  # the working tree's files and submodules that differ from it

    def counterpart(self, path: str | Path) -> Path | None:
        path = Path(path).resolve()
        if not path.is_relative_to(self.tree):
            return None
        found = self.folder / path.relative_to(self.tree)
        return found if found.exists() else None


def python_of(venv: str | Path) -> Path:
    python = Path(venv).expanduser().absolute() / "bin" / "python"
    if not os.access(python, os.X_OK):
        raise TrainlabError(f"{venv} is not a Python environment: it has no bin/python")
    return python


def _own_import_path() -> tuple[Path, ...]:
    """What this process imports from, less what belongs to its interpreter and environment."""
    entries = (Path(entry).absolute() for entry in sys.path)
    return tuple(e for e in entries if e.exists() and not is_installed(e))


@dataclass(frozen=True)
class Side:
    """By default, what this process would run."""

    name: str
    study: str
    python: Path = field(default_factory=lambda: Path(sys.executable))
    package: Path = Path(__file__).resolve().parent.parent
    import_path: tuple[Path, ...] = field(default_factory=_own_import_path)
    directory: Path = field(default_factory=Path.cwd)
    variables: Mapping[str, str] = field(default_factory=dict)
    checkout: Checkout | None = None

    def in_environment(self, venv: str | Path) -> "Side":
        python = python_of(venv)
        # The other entries come from this environment's editable installs, perhaps of PyTorch.
        given = [str(self.directory), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        kept = {Path(entry).absolute() for entry in given}
        return replace(
            self, python=python, import_path=tuple(p for p in self.import_path if p in kept)
        )

    @contextmanager
    def at_commit(self, ref: str) -> Iterator["Side"]:
        """Whatever of this side the repository tracks is replaced by its version at `ref`."""
        tree = working_tree()
        with checked_out(ref) as (folder, commit):
            listing = "-C", str(tree), "diff", "--name-only", "--no-renames", "-z", commit, "--"
            changed = filter(None, git(f"cannot compare with {ref}", *listing).split("\0"))
            checkout = Checkout(tree, folder, frozenset(tree / n for n in changed))
            study = None if built_in_file(self.study) else checkout.counterpart(self.study)
            package = checkout.counterpart(self.package) or self.package
            if not (package / _SERVER).exists():
                raise TrainlabError(
                    f"trainlab at {ref} is older than 0.7, and cannot take turns with this one. "
                    "Choose a later commit, or store a baseline with that one"
                )
            yield replace(
                self,
                study=str(study or self.study),
                package=package,
                import_path=tuple(checkout.counterpart(p) or p for p in self.import_path),
                directory=checkout.counterpart(self.directory) or checkout.folder,
                checkout=checkout,
            )

    def check_files(self, modules: list[str], installed: list[str], others: list[str]) -> None:
        """A base that ran the new code, or read its settings, would pass whatever they do."""
        if not self.checkout:
            return
        for file in modules:
            if Path(file).is_relative_to(self.checkout.tree):
                raise TrainlabError(
                    f"the base imports {file} from the working tree, not from its commit. Commit "
                    "the module and the study file, and put the module's top folder on PYTHONPATH; "
                    "submodules are not checked out"
                )
        for path in {*map(Path, others)} - {Path(self.study).resolve()}:
            if not self.checkout.changed.isdisjoint([path, *path.parents]):
                raise TrainlabError(
                    f"the base opens {path} in the working tree, where it differs from the commit. "
                    "Name it by a path from the study file or from your module's __file__"
                )
        for package in copied_from(self.checkout.tree):
            if {str(Path(each.locate()).resolve()) for each in package.files or []} & {*installed}:
                refuse_installed_copy(package.name)


def refuse_installed_copy(name: str) -> NoReturn:
    raise TrainlabError(
        f"{name} is an installed copy of this repository, so both sides would run the same code; "
        "install it with `pip install --editable`"
    )
