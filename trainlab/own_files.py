"""Replacing and deleting only the files that trainlab wrote."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from trainlab.errors import TrainlabError
from trainlab.files import atomic_write


class OwnFiles:
    """Files that trainlab writes among the user's. A list beside them holds each one's checksum,
    so that it replaces or deletes only what it wrote, and only while that is unedited."""

    def __init__(self, folder: Path, listing: str) -> None:
        self._folder, self._listing = folder, folder / listing
        text = self._listing.read_text(errors="replace") if self._listing.is_file() else ""
        entries = (line.partition("\t") for line in text.splitlines())
        self._listed = {(name, checksum) for name, _, checksum in entries}

    def check(self, *names: str) -> None:
        for name in names:
            path = self._folder / name
            is_empty = path.is_file() and not path.stat().st_size  # as mktemp leaves one
            if os.path.lexists(path) and not (is_empty or self.wrote(name)):
                raise _in_the_way(path)

    def write(self, files: Mapping[str, bytes], dropping_others: bool = False) -> None:
        """All of them or, if one is in the way, none."""
        new = {(name, hashlib.sha256(content).hexdigest()) for name, content in files.items()}
        self.check(*(name for name, checksum in new if self._checksum(name) != checksum))
        self._list(self._listed | new)  # first, so that a crash leaves nothing unlisted
        for name, content in files.items():
            with atomic_write(self._folder / name) as file:
                file.write(content)
        others = {(name, checksum) for name, checksum in self._listed if name not in files}
        for name, _ in others if dropping_others else ():
            inside = (self._folder / name).resolve().is_relative_to(self._folder.resolve())
            if inside and self.wrote(name):
                (self._folder / name).unlink()
        self._list(new if dropping_others else new | others)

    def wrote(self, name: str) -> bool:
        checksum = self._checksum(name)
        # A list may name a file without a checksum, as those of stored reports do.
        return bool(checksum) and not self._listed.isdisjoint([(name, checksum), (name, "")])

    def _checksum(self, name: str) -> str:
        path = self._folder / name
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

    def _list(self, entries: set[tuple[str, str]]) -> None:
        with atomic_write(self._listing) as file:
            file.write("".join(f"{name}\t{each}\n" for name, each in sorted(entries)).encode())
        self._listed = entries


def check_signature(path: Path, start: bytes) -> None:
    """For a file of a fixed name, which trainlab knows as its own by how it starts."""
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes().startswith(start)):
        raise _in_the_way(path)


def _in_the_way(path: Path) -> TrainlabError:
    return TrainlabError(
        f"{path} is in the way: trainlab did not write it, or it has been edited since. Choose "
        "another place for the output"
    )
