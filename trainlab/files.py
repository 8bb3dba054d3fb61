"""Writing a file whole, and telling a project's files from its environment's."""

import os
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trainlab.errors import TrainlabError

_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A crash leaves the old content or the new, never a part."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TrainlabError(f"cannot write {path}: {error.strerror or error}") from error


def is_installed(path: Path) -> bool:
    """Not by `sys.prefix`, under which a project can lie too, as in /usr/src/app."""
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return path.resolve().is_relative_to(_STDLIB)
