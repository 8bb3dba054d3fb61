"""A copy of a project for a script to run in, so that what it writes leaves the project as it is.

What is too large to copy is linked. The observer keeps the script from writing through such links.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MOST_BYTES = 2**28  # of untracked files, the newest first, since data are older than outputs
_MOST_ENTRIES, _DEEPEST = 100, 4  # of an untracked folder that is taken file by file
_ANCESTORS = 2  # whose other entries are linked, for a path such as ../data


class Copying:
    def __init__(
        self, tree: Path, checkout: Path, tracked: list[str], is_taken: Callable[[str], bool]
    ) -> None:
        """The `tracked` files come from `checkout`, and those others that are taken from `tree`."""
        self._tree, self._checkout = tree, checkout
        self._tracked = {Path(name) for name in tracked if _is_file_or_link(checkout / name)}
        self._folders = {folder for path in self._tracked for folder in path.parents} | {Path()}
        self.untracked = [path for path in self._found(Path(), 0) if is_taken(path.as_posix())]
        self._copied, left = set[Path](), _MOST_BYTES
        states = {path: (tree / path).lstat() for path in self.untracked}
        for path in sorted(states, key=lambda path: (path.suffix != ".py", -states[path].st_mtime)):
            if _is_file_or_link(tree / path) and states[path].st_size <= left:
                self._copied.add(path)
                left -= states[path].st_size

    def _found(self, folder: Path, depth: int) -> Iterator[Path]:
        for entry in _entries(self._tree / folder):
            if (path := folder / entry.name) in self._tracked or entry.name in (
                ".git",
                "__pycache__",
            ):
                continue
            if path in self._folders:
                yield from self._found(path, 0) if _is_folder(entry) else ()
            elif depth < _DEEPEST and _is_folder(entry) and _is_small(entry):
                self._folders.add(path)
                yield from self._found(path, depth + 1)
            else:
                yield path

    def make(self, inside: Path) -> Path:
        top = self._tree.parents[:_ANCESTORS][-1] if self._tree.parents else self._tree
        copy = inside / self._tree.relative_to(top)
        for folder in self._folders:
            (copy / folder).mkdir(parents=True, exist_ok=True)
        for real, own in zip(self._tree.parents[:_ANCESTORS], copy.parents, strict=False):
            for entry in islice(_entries(real), 10 * _MOST_ENTRIES):
                with suppress(FileExistsError):
                    (own / entry.name).symlink_to(entry)
        for path in self._tracked:
            shutil.copy2(self._checkout / path, copy / path, follow_symlinks=False)
        for path in self.untracked:
            with suppress(FileNotFoundError, PermissionError):  # it has gone, or is another user's
                if path in self._copied:
                    shutil.copy2(self._tree / path, copy / path, follow_symlinks=False)
                else:
                    (copy / path).symlink_to(self._tree / path)
        return copy


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(PermissionError), os.scandir(folder) as listing:
        yield from map(Path, listing)


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_small(folder: Path) -> bool:
    """Such as one of checkpoints or logs, and unlike an environment or a set of images."""
    names = {entry.name for entry in islice(_entries(folder), _MOST_ENTRIES + 1)}
    return len(names) <= _MOST_ENTRIES and names.isdisjoint(["pyvenv.cfg", "conda-meta"])
