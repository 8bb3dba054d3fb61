"""Telling a project's files from its environment's."""

import json
import sysconfig
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()


def is_installed(path: Path) -> bool:
    """Not by `sys.prefix`, under which a project can lie too, as in /usr/src/app."""
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return path.resolve().is_relative_to(_STDLIB)


def copied_from(tree: Path) -> Iterator[Distribution]:
    """The packages that pip has installed from there, and not as editable."""
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        inside = f"{origin.get('url')}/".startswith(f"{tree.as_uri()}/")
        if inside and not origin.get("dir_info", {}).get("editable"):
            yield package
