"""The orders that a process is given, and the file in which it reports, one event to a line."""

from __future__ import annotations

import json
import os
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

VARIABLE = "TRAINLAB_OBSERVER"
SECONDS_BETWEEN_WRITES = 0.1  # of what every update has, since writing would slow a short step


class Orders(NamedTuple):
    folder: str = ""  # for the journals
    times: bool = False
    checksums: bool = False
    mistakes: bool = False
    steps: int | None = None  # the updates after which the script is ended
    turn: int | None = None  # the updates after which it waits for the other side
    looks_from: int | None = None  # the first update whose operators are recorded
    counts_from: int | None = None  # and counted
    tree: str = ""  # the working tree,
    copy: str = ""  # and the copy of it in which this side runs


def is_observed() -> bool:
    return VARIABLE in os.environ


@cache
def orders() -> Orders:
    return Orders(**json.loads(os.environ[VARIABLE]))


def write(event: str, **facts: Any) -> None:
    _file(os.getpid()).write(json.dumps({"event": event, **facts}).encode() + b"\n")


@cache
def _file(pid: int) -> IO[bytes]:
    """Unbuffered, since a process may end in any way, or fork."""
    return Path(orders().folder, f"{pid}.jsonl").open("ab", buffering=0)
