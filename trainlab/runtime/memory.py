"""Refusing what cannot fit in memory, before any of it is loaded."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from trainlab.errors import TrainlabError

_OWN_GROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup v2, and v1


def must_fit(what: str, needed: float) -> None:
    """`needed` is in bytes."""
    total = psutil.virtual_memory().total
    available = min([total, *_container_limits()])
    if needed > available:
        whose = "this machine has" if available == total else "this container or job may use"
        raise TrainlabError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {whose} "
            f"{available / 1e9:,.1f}"
        )


def _container_limits() -> Iterator[int]:
    """Those of this process's control group and of each above it, as Docker and Slurm set them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # a container sees only its own; "max" is none
                yield int((_CGROUPS / controller / each / _LIMIT_FILES[controller]).read_text())
