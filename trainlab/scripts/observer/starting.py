"""Choosing what to observe in this process."""

from __future__ import annotations

import platform
import sys
import time
from pathlib import Path
from typing import Any

import torch

from trainlab.installed import copied_from
from trainlab.scripts.observer import hooks, journal, protection
from trainlab.scripts.observer.loop import Listener, Loop


def start() -> None:
    orders = journal.orders()
    loop = Loop(keeps_optimizers=orders.mistakes)
    loop.add(_Progress(loop))
    if orders.times:
        from trainlab.scripts.observer.stopwatch import Stopwatch

        loop.add(Stopwatch(loop))
    if orders.mistakes:
        from trainlab.scripts.observer.mistakes import detectors

        loop.add(*detectors(loop))
    if orders.checksums:
        from trainlab.scripts.observer.checksums import Checksums

        loop.add(Checksums(loop))
    if orders.looks_from or orders.counts_from:
        from trainlab.scripts.observer.operators import CloseLook, Count

        loop.add(CloseLook(loop) if orders.looks_from else Count(loop))
    hooks.attach(loop)
    if orders.tree:
        hooks.replace(torch, "save")(_save)
    if orders.mistakes or orders.checksums:  # they would slow every module down
        hooks.attach_to_modules(loop)


def _save(original: Any, value: Any, f: Any, *given: Any, **named: Any) -> None:
    protection.before_writing(f)  # PyTorch opens it without Python
    original(value, f, *given, **named)


class _Progress(Listener):
    """It says where the script runs, and from time to time how far it has got."""

    _written_at = 0.0

    def training_starts(self) -> None:
        tree = journal.orders().tree
        for package in copied_from(Path(tree)) if tree else ():
            modules = {each.parts[0].removesuffix(".py") for each in package.files or ()}
            for name in modules & (sys.modules.keys() - {"trainlab"}):
                journal.write("installed copy", name=name)

    def update_ends(self) -> None:
        if self.loop.update == 1:
            self._introduce()
        elif (now := time.monotonic()) - self._written_at > journal.SECONDS_BETWEEN_WRITES:
            self._written_at = now
            journal.write("update", update=self.loop.update)

    def script_ends(self) -> None:
        if self.loop.update > 1:
            journal.write("update", update=self.loop.update - 1)

    def _introduce(self) -> None:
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
