"""Writing a file whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trainlab.errors import TrainlabError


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
