"""Running each stage in a process of its own, within its time, and keeping what it found."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from trainlab.errors import last_line
from trainlab.execution.provenance import code_digest, sources, this_machine
from trainlab.own_files import OwnFiles
from trainlab.store.folder import Store
from trainlab.store.records import digest

ROOT = Path(__file__).parents[2]
STAGES = "benchmarks.gpu_check.stages"

_RECORD = "gpu-check.json"


class Check:
    def __init__(self, out: Path, device: str, stages: Sequence[str]) -> None:
        self._started = time.monotonic()
        self._out, self._device, self._names = out, device, stages
        self._environment = this_machine(device).environment
        code = code_digest(sources(*(ROOT / name for name in ("trainlab", "benchmarks", "tests"))))
        self._key = digest([self._environment, code])
        self._files = OwnFiles(out, ".trainlab-files")
        self._files.check(_RECORD, "summary.md", *(f"{name}.log" for name in stages))
        earlier = json.loads((out / _RECORD).read_text()) if (out / _RECORD).exists() else {}
        # What another card or other code found says nothing of these.
        self._stages: dict[str, Any] = earlier["stages"] if earlier.get("key") == self._key else {}

    @property
    def not_passed(self) -> list[str]:
        return [n for n in self._names if self._stages.get(n, {}).get("status") != "passed"]

    def run(self, shares: Mapping[str, float], seconds: float) -> bool:
        """A stage gets its share of the time that is left, and so some of what others saved."""
        with Store(self._out).held():
            for place, name in enumerate(shares):
                left = self._started + seconds - time.monotonic()
                limit = max(1, left * shares[name] / sum(list(shares.values())[place:]))
                print(f"{name}: running for at most {limit:.0f} s", file=sys.stderr, flush=True)
                self._stages[name], log = self._stage(name, limit)
                record = {
                    "key": self._key,
                    "environment": self._environment,
                    "stages": self._stages,
                }
                written = {_RECORD: json.dumps(record, indent=1), "summary.md": self._summary()}
                self._files.write(
                    {f"{name}.log": log} | {n: t.encode() for n, t in written.items()}
                )
                print(f"{name}: {self._stages[name]['status']}", file=sys.stderr, flush=True)
        print(self._summary())
        return set(shares).isdisjoint(self.not_passed)

    def _stage(self, name: str, limit: float) -> tuple[dict[str, Any], bytes]:
        resumes = self._stages.get(name, {}).get("status") == "out of time"
        with tempfile.TemporaryDirectory(prefix="trainlab_") as scratch:
            log, figures = Path(scratch, "log"), Path(scratch, "figures")
            figures.touch()
            # A folder for each try, so that no figure is of work that an earlier one did.
            attempt = self._stages.get(name, {}).get("attempt", 0) + (not resumes)
            folder = self._out / f"{name}-{self._key[:8]}-{attempt}"
            arguments = name, self._device, folder, figures
            start = time.monotonic()
            with log.open("wb") as output:
                process = psutil.Popen(
                    [sys.executable, "-u", "-m", STAGES, *map(str, arguments)],
                    cwd=ROOT,
                    env=_variables(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            status = _outcome(process, limit)
            found = self._stages[name]["figures"] if resumes else {}
            for line in figures.read_text().splitlines():
                found |= json.loads(line)
            stage = {"status": status, "seconds": round(time.monotonic() - start, 1)}
            if status == "failed":
                stage["reason"] = last_line(log.read_text(errors="replace"))
            return stage | {"attempt": attempt, "figures": found}, log.read_bytes()

    def _summary(self) -> str:
        facts = "{device_name}, PyTorch {torch}, Python {python}".format_map(self._environment)
        if self._device == "cuda":
            facts += ", driver {driver}; host {cpu}".format_map(self._environment)
        else:
            facts += ". A rehearsal at a small size: its figures mean nothing"
        lines = [f"# gpu-check: {facts}"]
        for name in self._names:
            stage = self._stages.get(name)
            state = "{status}, after {seconds:.0f} s".format_map(stage) if stage else "not run"
            lines += ["", f"## {name}: {state}"]
            if stage:
                reason = {"reason": stage["reason"]} if "reason" in stage else {}
                lines += [
                    f"- {what}: {value}" for what, value in (reason | stage["figures"]).items()
                ]
        return "\n".join([*lines, ""])


def _variables() -> dict[str, str]:
    """Stages start in the checkout, where this directory's relative paths would mean others."""
    variables = dict(os.environ)
    for name in {"PYTHONPATH", "TRAINLAB_DATA"}.intersection(variables):
        entries = filter(None, variables[name].split(os.pathsep))
        variables[name] = os.pathsep.join(str(Path(e).expanduser().absolute()) for e in entries)
    return variables


def _outcome(process: psutil.Popen, limit: float) -> str:
    """Nothing that the stage started is left to share the card with the next."""
    try:
        return "failed" if process.wait(limit) else "passed"
    except psutil.TimeoutExpired:
        return "out of time"
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            psutil.wait_procs(family, timeout=3)
