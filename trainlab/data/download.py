"""Getting a published data set's files into place, whole and only once."""

import hashlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from trainlab.errors import TrainlabError

_PATIENCE_SECONDS = 30


def data_root() -> Path:
    root = os.environ.get("TRAINLAB_DATA") or platformdirs.user_cache_path("trainlab")
    return Path(root).expanduser().resolve()


@dataclass(frozen=True)
class Archive:
    urls: Sequence[str]  # mirrors, in the order to try them
    md5: str
    members: Mapping[str, str]  # the MD5 of each file that it unpacks to


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other processes from filling the same folder at the same time."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise TrainlabError(
            f"cannot keep data in {folder}: {error.strerror}; point TRAINLAB_DATA elsewhere"
        ) from None
    try:
        yield
    finally:
        lock.release()


def ensure(archive: Archive, folder: Path) -> None:
    """Make sure that `folder` holds the archive's files, exactly as published."""
    if _missing(archive, folder):
        with exclusive(folder):
            if missing := _missing(archive, folder):  # whoever held the lock may have fetched them
                _fetch(archive, folder, missing)
    for name, md5 in archive.members.items():
        with (folder / name).open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if found.hexdigest() != md5:
            raise TrainlabError(
                f"{folder / name} is truncated, damaged or another file. Move it away, and the "
                f"published one is fetched; or put that there, unpacked, from {archive.urls[0]}"
            )


def _missing(archive: Archive, folder: Path) -> list[str]:
    return [name for name in archive.members if not (folder / name).is_file()]


def _fetch(archive: Archive, folder: Path, missing: Sequence[str]) -> None:
    from torchvision.datasets.utils import extract_archive  # slow to import, and seldom needed

    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        packed = folder / archive.urls[0].rpartition("/")[2]  # where a user may have put it
        if not packed.is_file():
            packed = _download(archive, Path(scratch, packed.name), folder / missing[0])
        try:
            if packed.name not in archive.members:
                extract_archive(str(packed), scratch)
            unpacked = {path.name: path for path in Path(scratch).rglob("*")}
            for name in missing:
                unpacked[name].replace(folder / name)
        except Exception as error:
            raise TrainlabError(
                f"cannot unpack {folder / missing[0]} from {packed} ({error}). Move the archive "
                f"away, and {archive.urls[0]} is fetched"
            ) from error


def _download(archive: Archive, destination: Path, wanted: Path) -> Path:
    from torchvision.datasets.utils import download_url

    # torchvision sets no timeout of its own, so a silent mirror would hang the run.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_PATIENCE_SECONDS)
    try:
        for url in archive.urls:
            print(f"Downloading {url}", file=sys.stderr)
            try:
                download_url(url, str(destination.parent), destination.name, archive.md5)
            except Exception as error:
                failure = error
            else:
                return destination
    finally:
        socket.setdefaulttimeout(timeout)
    raise TrainlabError(
        f"{wanted} is missing, and the download failed ({failure}). Fetch {archive.urls[0]} and "
        f"put it in {wanted.parent}, or set TRAINLAB_DATA to a folder that has the data."
    )
