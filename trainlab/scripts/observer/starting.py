"""Choosing what to observe in this process."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from trainlab.scripts.observer import hooks, journal, protection
from trainlab.scripts.observer.loop import Listener, Loop


def start() -> None:
    orders = journal.orders()
    loop = Loop(keeps_optimizers=orders.mistakes)
    loop.add(_Introduction)
    if orders.times:
        from trainlab.scripts.observer.stopwatch import Stopwatch

        loop.add(Stopwatch)
    if orders.mistakes:
        from trainlab.scripts.observer.mistakes import DETECTORS

        loop.add(*DETECTORS)
    if orders.checksums:
        from trainlab.scripts.observer.checksums import Checksums

        loop.add(Checksums)
    if orders.looks_from or orders.counts_from:
        from trainlab.scripts.observer.operators import CloseLook, Count

        loop.add(CloseLook if orders.looks_from else Count)
    hooks.attach(loop)
    if orders.tree:
        hooks.replace(torch, "save")(_save)
    if orders.mistakes or orders.checksums:  # they would slow every module down
        hooks.attach_to_modules(loop)


def _save(original: Any, value: Any, f: Any, *given: Any, **named: Any) -> None:
    protection.before_writing(f, keeps_content=False)  # PyTorch opens it without Python
    original(value, f, *given, **named)


class _Introduction(Listener):
    def training_starts(self) -> None:
        for name in _installed_copies(journal.orders().tree):
            journal.write("installed copy", name=name)

    def update_ends(self) -> None:
        if self.loop.update > 1:
            journal.write("update", update=self.loop.update)
            return
        on_cuda = torch.cuda.is_initialized() and any(p.is_cuda for p in self.loop.parameters())
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        journal.write(
            "update",
            update=1,
            rank=torch.distributed.get_rank() if distributed else 0,
            prefix=sys.prefix,
            directory=str(Path.cwd()),
            main=str(Path(getattr(sys.modules["__main__"], "__file__", None) or "").resolve()),
            environment={
                "device": "cuda" if on_cuda else "cpu",
                **({"device_name": torch.cuda.get_device_name()} if on_cuda else {}),
                "threads": torch.get_num_threads(),
                "python": platform.python_version(),
                "torch": str(torch.__version__),
            },
        )


def _installed_copies(tree: str) -> Iterator[str]:
    """The imported packages that pip has copied from the working tree."""
    for package in distributions() if tree else ():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        inside = f"{origin.get('url')}/".startswith(f"{Path(tree).as_uri()}/")
        if inside and not origin.get("dir_info", {}).get("editable"):
            modules = {each.parts[0].removesuffix(".py") for each in package.files or ()}
            yield from modules & (sys.modules.keys() - {"trainlab"})
