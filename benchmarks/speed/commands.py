"""Whole `trainlab run` commands, watched from outside."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import trainlab
from trainlab.analysis.results import TABLES


def watch_run(
    settings: dict[str, Any], device: str, workers: int, folder: Path
) -> dict[str, float]:
    """Time and memory from the command's start to its exit, then the time to open each table."""
    folder.mkdir()
    script = "import json, sys, trainlab; trainlab.run(trainlab.Study(**json.loads(sys.argv[1])), "
    script += "sys.argv[2], device=sys.argv[3], workers=int(sys.argv[4])).cells"
    start = time.monotonic()
    arguments = [json.dumps(settings), str(folder), device, str(workers)]
    parent = psutil.Popen([sys.executable, "-c", script, *arguments])
    peaks: dict[int, int] = {}
    while parent.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in (parent, *parent.children()):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.25)
    seconds = time.monotonic() - start
    if parent.returncode:
        raise subprocess.CalledProcessError(parent.returncode, "trainlab.run")

    results = trainlab.load(folder)
    if results.errors:
        raise trainlab.TrainlabError(f"the run failed, so it has no speed:\n{results.errors[0]}")
    parent_bytes = peaks.pop(parent.pid)
    return {
        "workers": workers,
        "trials": len(results.trials),
        "seconds": seconds,
        "worker MB": (parent_bytes if workers == 0 else max(peaks.values())) / 1e6,
        "parent MB": parent_bytes / 1e6,
        **{f"{table} s": _seconds_to_open(folder, table) for table in TABLES if table != "timings"},
    }


def _seconds_to_open(folder: Path, table: str) -> float:
    start = time.monotonic()
    trainlab.load(folder).table(table)
    return time.monotonic() - start
