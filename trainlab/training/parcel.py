"""Carrying a pack to another machine, with the user's own modules that it needs."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from trainlab.training.components import user_code
from trainlab.training.components.catalog import UserLevel
from trainlab.training.engines.base import Cell, Pack

Files = dict[str, bytes]  # by their path from the folder that they are imported from


class Parcel:
    def __init__(self, pack: Pack, known: dict[str, Files]) -> None:
        """`known` keeps each level's files, as they were when the run first read them."""
        self._files: Files = {}
        cells = {trial.cell: self._packed(trial.cell, known) for trial in pack.trials}
        trials = tuple(trial._replace(cell=cells[trial.cell]) for trial in pack.trials)
        self._pack = replace(pack, trials=trials)

    def _packed(self, cell: Cell, known: dict[str, Files]) -> Cell:
        moved: dict[str, Any] = {}
        for setting, level in cell.recipe.levels.items():
            if isinstance(level, UserLevel) and not level.in_memory:
                if level.code not in known:
                    known[level.code] = _read(level)
                self._files |= known[level.code]
                moved[setting] = level.model_copy(update={"folder": None})
        return replace(cell, recipe=replace(cell.recipe, **moved)) if moved else cell

    @contextmanager
    def opened(self) -> Iterator[Pack]:
        """The modules are forgotten afterwards, since a worker outlives many edits of them."""
        packages = {path.partition("/")[0].partition(".")[0] for path in self._files}

        def unload() -> dict[str, ModuleType]:
            names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
            return {name: sys.modules.pop(name) for name in names}

        with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
            for name, content in self._files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            earlier = unload()
            sys.path.insert(0, folder)
            try:
                yield self._pack
            finally:
                sys.path.remove(folder)
                unload()
                sys.modules.update(earlier)


def _read(level: UserLevel) -> Files:
    files = {}
    for module, path in user_code.load(level.target, level.folder).local_files.items():
        depth = module.count(".") + 1 + (path.stem == "__init__")
        files["/".join(path.parts[-depth:])] = path.read_bytes()
    return files
