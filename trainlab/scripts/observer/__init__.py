"""What runs inside the user's script. It needs only PyTorch, and imports none of the rest.

`sitecustomize` calls `install` as each Python process starts. Whatever then happens in a process
goes to its `journal`, which trainlab's own process reads.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsFloat

from trainlab.scripts.observer import journal, protection


def log(**metrics: SupportsFloat) -> None:
    """Give trainlab a script's scores, as in `log(val_accuracy=0.93)`. The last of each counts.

    It does nothing unless trainlab has started the script.
    """
    if journal.is_observed():
        journal.write("metrics", values={name: float(value) for name, value in metrics.items()})


def install() -> None:
    if not journal.is_observed():
        return
    if journal.orders().tree:
        protection.install()
    sys.meta_path.insert(0, _Finder())
    if "torch" in sys.modules:
        _start()


def _start() -> None:
    from trainlab.scripts.observer.starting import start

    start()


class _Finder(MetaPathFinder):
    """It starts the observer once PyTorch is imported, so that other processes pay nothing. It also
    sends imports from the working tree, as an editable install makes them, to this side's copy."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        orders = journal.orders()
        if path is not None or not (name == "torch" or orders.tree):
            return None
        others = [each for each in sys.meta_path if each is not self]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and name == "torch":
            _then_start(spec.loader)
        elif spec and name != "trainlab" and orders.tree and orders.copy:
            file = spec.origin if spec.has_location and spec.origin else "/"
            folder = Path(next(iter(spec.submodule_search_locations or [file]))).parent.resolve()
            is_settled = "site-packages" in folder.parts or folder.is_relative_to(orders.copy)
            if folder.is_relative_to(orders.tree) and not is_settled:
                inside = Path(orders.copy, folder.relative_to(orders.tree))
                if not (spec := PathFinder.find_spec(name, [str(inside)])):
                    raise ModuleNotFoundError(f"No module named {name!r} on this side", name=name)
                if spec.submodule_search_locations:  # a namespace's would follow `sys.path` back
                    spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


def _then_start(loader: Any) -> None:
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        _start()

    loader.exec_module = exec_module
