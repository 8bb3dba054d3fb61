"""The files, folders, libraries and variables that a user's code reads, and their checksums."""

import hashlib
import importlib.metadata
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from trainlab.store.records import InputKind, InputRecord, digest

Input = tuple[InputKind, str]  # a file or folder is named by its absolute path
Inputs = Mapping[Input, str]  # the checksum of each

CHANGING = "changing"  # the checksum of a file that was read twice, with different content
UNOBSERVED: Inputs = {("unobserved", ""): CHANGING}  # it matches nothing, so nothing is reused

_PATHS = ("file", "folder")
_WORTH_REMEMBERING = 2**20  # bytes
_ROUNDS = 20_000
_TOP_OF_A_MODULE = re.compile(r"^(\w+)(?:[./][^,\n]*)?\.(?:py|so|pyd),", re.MULTILINE)


def checksum(kind: InputKind, name: str) -> str:
    """Of the thing as it is now. It is empty if there is none."""
    if kind == "file":
        return file_checksum(Path(name))
    if kind == "folder":
        return _listing_checksum(Path(name))
    if kind == "library":
        return _library_checksum(name)
    if kind == "variable" and name in os.environ:
        return _secret_checksum(name, os.environ[name])
    return ""


def files(inputs: Iterable[Input]) -> set[Path]:
    return {Path(name) for kind, name in inputs if kind == "file"}


def portable(inputs: Inputs, folder: Path) -> tuple[InputRecord, ...]:
    """A copy of a project must look at its own files, and not at the original's."""
    return tuple(
        InputRecord(
            kind=kind, name=os.path.relpath(name, folder) if kind in _PATHS else name, checksum=seen
        )
        for (kind, name), seen in sorted(inputs.items())
    )


def located(record: InputRecord, folder: Path) -> Input:
    is_path = record.kind in _PATHS
    return record.kind, os.path.normpath(folder / record.name) if is_path else record.name


def changed_during_the_run(name: str) -> str:
    return (
        f"{name} changed after the run had started, or differs between its workers. The next run "
        "trains again whatever read it"
    )


def file_checksum(path: Path) -> str:
    try:
        if not path.is_file():  # reading a pipe would take its content
            return "folder" if path.is_dir() else ""
        found = path.stat()
        read = _file_checksum if found.st_size > _WORTH_REMEMBERING else _file_checksum.__wrapped__
        return read(path, found.st_ino, found.st_size, found.st_ctime_ns)
    except OSError:
        return ""


@cache
def _file_checksum(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listing_checksum(folder: Path) -> str:
    try:
        return digest(sorted({path.name for path in folder.iterdir()} - {"__pycache__"}))
    except OSError:
        return ""


@cache
def providers() -> dict[str, list[str]]:
    """Of each top-level package. `packages_distributions` may look for every installed file."""
    found = defaultdict(list)
    for distribution in importlib.metadata.distributions():
        name = distribution.name
        for package in _packages_of(distribution):
            found[package].append(name)
    return dict(found)


def _packages_of(distribution: importlib.metadata.Distribution) -> set[str]:
    if declared := (distribution.read_text("top_level.txt") or "").split():
        return set(declared)
    return set(_TOP_OF_A_MODULE.findall(distribution.read_text("RECORD") or ""))


def _library_checksum(package: str) -> str:
    """Its version, and its files as they were installed, which can change under one version."""
    try:
        found = [
            importlib.metadata.distribution(n) for n in sorted({*providers().get(package, [])})
        ]
    except importlib.metadata.PackageNotFoundError:
        return ""
    listed = (line for each in found for line in (each.read_text("RECORD") or "").splitlines())
    own = [x for x in listed if x.startswith((f"{package}/", f"{package}.")) and ".pyc," not in x]
    return digest([[each.version for each in found], sorted(own)]) if found else ""


@cache
def _secret_checksum(name: str, value: str) -> str:
    """A variable may hold a password, and results get published."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), _ROUNDS).hex()[:16]
