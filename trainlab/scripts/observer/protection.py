"""Keeping a script that runs in a copy from writing to the project itself: through a link, or by an
absolute path. Even a new file would be there for the next run, and for the other side."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from trainlab.scripts.observer import journal

_WRITING = os.O_WRONLY | os.O_RDWR


def install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event == "shutil.rmtree" or (event == "open" and details[2] & _WRITING):
        before_writing(details[0])
    elif event == "os.rename":
        _before_changing_entries(*details[:2])
    # A name beside a folder's descriptor is that of `rmtree`, which has been seen.
    elif event == "os.remove" and details[1] == -1:
        _before_changing_entries(details[0])
    elif event == "os.mkdir" and not os.path.lexists(details[0]):
        before_writing(details[0])


def before_writing(name: Any) -> None:
    if isinstance(name, (str, bytes, os.PathLike)):
        path = Path(os.fsdecode(name))
        _refuse_if_the_projects(path, path.resolve())


def _before_changing_entries(*names: Any) -> None:
    """A link itself may come and go."""
    for path in (Path(os.fsdecode(name)) for name in names):
        _refuse_if_the_projects(path, path.parent.resolve() / path.name)


def _refuse_if_the_projects(named: Path, real: Path) -> None:
    orders = journal.orders()
    if any(map(real.is_relative_to, [orders.copy, orders.folder, "/dev"])):
        return
    is_through_a_link = Path(os.path.normpath(named.absolute())).is_relative_to(orders.copy)
    is_harmless = "__pycache__" in real.parts or real.suffix == ".lock"
    if (is_through_a_link or real.is_relative_to(orders.tree)) and not is_harmless:
        raise PermissionError(
            f"trainlab runs the script in a copy, and lets it write nothing to the project, as to "
            f"{real}. Have it write by a relative path; if that is shared or a link, pass it to "
            "--leave-out"
        )
