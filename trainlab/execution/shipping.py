"""Carrying the user's files to another machine, where they keep their places in a mirror."""

import os
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainlab.components.user_code import mirrored
from trainlab.engines.base import Cell
from trainlab.execution.jobs import Done, Job
from trainlab.execution.rehearsal import rehearsal_job
from trainlab.execution.workers import Workers
from trainlab.installed import is_installed
from trainlab.runtime import inputs
from trainlab.runtime.inputs import Input
from trainlab.runtime.seeding import CPU

_LARGEST = 10_000_000  # bytes


@dataclass(frozen=True)
class Shipment:
    files: dict[Path, bytes | None]  # one that is too large must lie at the same path there
    import_path: list[Path]

    def unpack(self, mirror: Path) -> None:
        for path, content in self.files.items():
            if not os.path.lexists(copy := mirrored(path, mirror)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if content is None:
                    copy.symlink_to(path)
                else:
                    copy.write_bytes(content)


class Packer:
    """A rehearsal on this machine shows which files a combination needs."""

    def __init__(self, here: Workers) -> None:
        self._here = here
        self._files: dict[object, dict[Path, bytes | None]] = {}

    def shipment(self, job: Job[Any]) -> Shipment:
        path = [entry for entry in map(_absolute, sys.path) if not is_installed(entry)]
        files: dict[Path, bytes | None] = {}
        for cell in dict.fromkeys(job.cells):
            code = tuple(level.identity for level in cell.recipe.user_levels)
            if cell.recipe.code_sources and code not in self._files:
                self._files[code] = self._needed(cell, [*path, cell.recipe.folder])
            files |= self._files.get(code, {})
        return Shipment(files, path)

    def _needed(self, cell: Cell, roots: list[Path]) -> dict[Path, bytes | None]:
        read: set[Path] = set()
        for trains in (True, False):  # a crash tells nothing, and building alone may not crash
            ((_, done),) = self._here.finished(deque([rehearsal_job(cell, CPU, trains)]))
            read = set(filter(Path.is_file, inputs.files(done.inputs)))
            if not done.ending:
                break
        modules = {path for path in read if path.suffix == ".py"}
        packages = [path.parent for path in modules if path.name == "__init__.py"]
        roots = [*roots, *(path.parent for path in modules)]
        # A package travels whole, since training may import more of it than a few updates do.
        whole = (path for package in packages for path in package.rglob("*.py"))
        return {
            path: path.read_bytes() if path.stat().st_size <= _LARGEST else None
            for path in {*whole, *_inside(read, roots)}
        }


def at_home(done: Done[Any], mirror: Path) -> Done[Any]:
    """With each mirrored file under the path that it has on the user's machine."""

    def home(key: Input) -> Input:
        return key[0], key[1].removeprefix(str(mirror))

    seen = {home(key): checksum for key, checksum in done.inputs.items()}
    return replace(done, inputs=seen, opened=frozenset(map(home, done.opened)))


def _absolute(entry: str) -> Path:
    return Path(entry).absolute()


def _inside(files: Iterable[Path], roots: list[Path]) -> list[Path]:
    return [path for path in files if any(map(path.is_relative_to, roots))]
