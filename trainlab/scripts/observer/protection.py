"""Keeping a script that runs in a copy from changing the project's own files, in a folder that is
shared with it or by an absolute path."""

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
    if event == "open" and details[2] & _WRITING:
        before_writing(details[0])
    elif event == "shutil.rmtree":
        _refuse_if_the_projects(Path(os.fsdecode(details[0])).resolve())
    elif event in ("os.remove", "os.rename"):
        for name in details[: 1 + (event == "os.rename")]:
            # A name beside a folder's descriptor is that of `rmtree`, which has been seen.
            if event != "os.remove" or details[1] == -1:
                path = Path(os.fsdecode(name))
                _refuse_if_the_projects(path.parent.resolve() / path.name)


def before_writing(name: Any) -> None:
    if isinstance(name, (str, bytes, os.PathLike)):
        _refuse_if_the_projects(Path(os.fsdecode(name)).resolve())


def _refuse_if_the_projects(path: Path) -> None:
    """Caches and locks may come and go, as in a shared folder of data."""
    orders = journal.orders()
    if not path.is_relative_to(orders.tree) or path.is_relative_to(orders.folder):
        return
    if path.is_relative_to(orders.copy) or "__pycache__" in path.parts or not path.exists():
        return
    if (state := path.stat()).st_size and state.st_mtime < orders.since:
        raise PermissionError(
            f"trainlab runs the script in a copy, and lets it change nothing in the project: "
            f"{path}. Have it write by a relative path, to a folder that is not shared"
        )
