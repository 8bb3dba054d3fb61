"""This machine's processor, and the commit that the current folder is at."""

import platform
import re
from pathlib import Path
from typing import Any

from trainlab.runtime.programs import output_of


def commit() -> dict[str, Any]:
    status = output_of("git", "status", "--porcelain=v2", "--branch", "--untracked-files=no") or ""
    head = re.search(r"^# branch\.oid (\w+)", status, re.MULTILINE)
    changes = [line for line in status.splitlines() if not line.startswith("#")]
    return {"git_commit": head[1] if head else None, "git_dirty": bool(changes) if head else None}


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if not {"model name", "cpu family", "model"} <= facts.keys():
        return platform.processor() or platform.machine()
    # Virtual machines give many generations of processor the same name.
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
