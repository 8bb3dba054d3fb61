"""A copy of a project for a script to run in, so that what it writes leaves the project as it is.

Any program can write through a link. So only environments are linked, and what the user shares.
"""

import os
import shlex
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trainlab.errors import TrainlabError
from trainlab.wording import listed

_MOST_BYTES, _MOST_FILES = 10**9, 20_000  # of what git does not track
_ANCESTORS, _MOST_NEIGHBOURS = 2, 1000  # whose other entries are linked, for a path such as ../data


class _Entry(NamedTuple):
    path: Path
    is_linked: bool = False
    size: int = 0


class Copying:
    def __init__(
        self,
        tree: Path,
        checkout: Path,
        tracked: list[str],
        is_taken: Callable[[Path], bool],
        shared: Collection[Path],
    ) -> None:
        """Of the files that are taken, the `tracked` come from `checkout`, the rest from `tree`."""
        self._tree, self._checkout = tree, checkout
        self._is_taken, self._shared = is_taken, shared
        self._tracked = {
            path
            for path in map(Path, tracked)
            if _is_file_or_link(checkout / path) and is_taken(path)
        }
        self._folders = {folder for path in self._tracked for folder in path.parents} | {Path()}
        found = {
            top: list(islice(self._entries_of(top), _MOST_FILES + 1))
            for folder in self._folders
            for top in self._inside(folder)
            if top not in self._tracked and top not in self._folders
        }
        self._refuse_too_much(found)
        self._untracked = [entry for entries in found.values() for entry in entries]

    @property
    def untracked(self) -> list[Path]:
        return [entry.path for entry in self._untracked]

    def _inside(self, folder: Path) -> Iterator[Path]:
        names = _names_in(self._tree / folder)
        return (folder / name for name in names if name not in (".git", "__pycache__"))

    def _entries_of(self, path: Path) -> Iterator[_Entry]:
        real = self._tree / path
        if not self._is_taken(path):
            return
        if _is_environment(real) or self._is_shared(path):
            yield _Entry(path, is_linked=True)
        elif _is_file_or_link(real):
            yield _Entry(path, size=real.lstat().st_size)
        elif real.is_dir():
            yield _Entry(path)
            for each in self._inside(path):
                yield from self._entries_of(each)

    def _is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._shared))

    def _refuse_too_much(self, found: dict[Path, list[_Entry]]) -> None:
        sizes = {top: sum(entry.size for entry in entries) for top, entries in found.items()}
        files, size, largest = sum(map(len, found.values())), sum(sizes.values()), []
        for top in sorted(
            found, key=lambda t: -sizes[t] / _MOST_BYTES - len(found[t]) / _MOST_FILES
        ):
            if files > _MOST_FILES or size > _MOST_BYTES:
                files, size = files - len(found[top]), size - sizes[top]
                largest.append(shlex.quote(os.path.relpath(self._tree / top)))
        if largest:
            raise TrainlabError(
                f"each run gets a copy of the project, with up to {_MOST_BYTES / 1e9:g} GB and "
                f"{_MOST_FILES:,} files that git does not track. Too large for it: "
                f"{listed(largest[:5])}. Pass --share {largest[0]} if the script only reads that, "
                f"or --leave-out {largest[0]} if it needs nothing from there"
            )

    def make(self, inside: Path) -> Path:
        top = self._tree.parents[:_ANCESTORS][-1] if self._tree.parents else self._tree
        copy = inside / self._tree.relative_to(top)
        for folder in self._folders:
            (copy / folder).mkdir(parents=True, exist_ok=True)
        for real, own in zip(self._tree.parents[:_ANCESTORS], copy.parents, strict=False):
            for name in islice(_names_in(real), _MOST_NEIGHBOURS):
                with suppress(FileExistsError):
                    (own / name).symlink_to(real / name)
        for path in self._tracked:
            self._put(self._checkout, _Entry(path, self._is_shared(path)), copy)
        for entry in self._untracked:
            with suppress(FileNotFoundError, PermissionError):  # it has gone, or is another user's
                self._put(self._tree, entry, copy)
        return copy

    def _put(self, origin: Path, entry: _Entry, copy: Path) -> None:
        real, own = origin / entry.path, copy / entry.path
        if entry.is_linked:
            own.symlink_to(real)
        elif real.is_symlink():
            own.symlink_to(self._moved(self._tree / entry.path, real.readlink(), copy))
        elif real.is_dir():
            own.mkdir()
        else:
            shutil.copy2(real, own)

    def _moved(self, link: Path, target: Path, copy: Path) -> Path:
        """Into the copy. A link that leads out of it would let any program write there."""
        for spelling in (os.path.normpath, os.path.realpath):
            if (path := Path(spelling(link.parent / target))).is_relative_to(self._tree):
                return copy / path.relative_to(self._tree)
        if path.is_file() or path.is_dir():
            name = shlex.quote(os.path.relpath(link))
            raise TrainlabError(
                f"{name} leads out of the project, to {path}. Pass --share {name} if the script "
                f"only reads that, or --leave-out {name} if it needs nothing from there"
            )
        return path


def _names_in(folder: Path) -> Iterator[str]:
    with (
        suppress(PermissionError, FileNotFoundError, NotADirectoryError),
        os.scandir(folder) as listing,
    ):
        yield from (entry.name for entry in listing)


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _is_environment(path: Path) -> bool:
    return any(os.path.lexists(path / name) for name in ("pyvenv.cfg", "conda-meta"))
