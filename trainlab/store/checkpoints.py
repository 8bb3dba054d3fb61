"""The checkpoints of unfinished trials: trees of tensors and plain values, with no pickle."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainlab.files import atomic_write

CHECKPOINTS = "checkpoints"

Arrays = dict[str, NDArray[Any]]


class Checkpoint(NamedTuple):
    """One pack's. Its worker writes it, and the runner removes it once the trials are stored."""

    results: Path
    name: str

    @property
    def is_reachable(self) -> bool:
        """A cluster's worker may not share the disk."""
        return (self.results / "trainlab.json").is_file()

    def write(self, tree: Any, arrays: Arrays) -> None:
        entries: dict[str, Any] = {
            "tree": np.frombuffer(json.dumps(tree).encode(), np.uint8),
            **arrays,
        }
        with atomic_write(self._path("npz")) as file:
            np.savez(file, **entries)

    def read(self) -> tuple[Any, Arrays] | None:
        """A damaged one is as good as none: its trial starts again."""
        with (
            suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile),
            np.load(self._path("npz"), allow_pickle=False) as stored,
        ):
            arrays = dict(stored)
            return json.loads(arrays.pop("tree").tobytes()), arrays
        return None

    def note_progress(self, words: str) -> None:
        with suppress(OSError):
            self._path("progress").parent.mkdir(exist_ok=True)
            self._path("progress").write_text(words)

    def progress(self) -> str:
        with suppress(OSError):
            return self._path("progress").read_text(errors="replace")
        return ""

    def remove(self, keep_state: bool = False) -> None:
        self._path("progress").unlink(missing_ok=True)
        if not keep_state:
            self._path("npz").unlink(missing_ok=True)

    def _path(self, suffix: str) -> Path:
        return self.results / CHECKPOINTS / f"{self.name}.{suffix}"
