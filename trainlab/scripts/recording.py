"""`trainlab record`: a script's runs as a results folder."""

import math
import platform
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trainlab.analysis.recording import CHECKSUMS
from trainlab.errors import TrainlabError
from trainlab.own_files import OwnFiles
from trainlab.runtime.host import cpu_name
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import Orders
from trainlab.scripts.script import Script
from trainlab.scripts.sides import Side
from trainlab.store.folder import Store
from trainlab.store.recorder import Recorder
from trainlab.store.records import (
    ChecksumRecord,
    Manifest,
    ScriptRecord,
    ScriptRunRecord,
    UpdateRecord,
    digest,
)
from trainlab.version import VERSION

_COUNTED = (2, 5)  # the first and last update whose work is counted
_WORK = ("operators", "flops", "bytes")
_CHECKSUMMED = {"loaded": "batch", "batch": "batch", "gradient": "gradients", "update": "weights"}
_LOGS = ".trainlab-logs"


def record(script: Script, out: Path, runs: int, checksums: bool, progress: bool) -> None:
    if runs < 1:
        raise TrainlabError(f"--runs {runs}: give 1 or more")
    side = Side.here(script)
    with writing(script, Store(out), side.facts) as writer:
        for seed in range(runs):
            if progress:
                print(f"Run {seed + 1} of {runs}", file=sys.stderr)
            observed, sums = side.run(seed, Orders(times=True)), []
            if checksums and not observed.failure:  # in a run of their own, which they slow down
                sums = _checksums(again := side.run(seed, Orders(checksums=True)))
                observed = again if again.failure else observed
            writer.add(seed, observed, checksums=sums)
            if observed.failure:
                return
            if not seed:
                writer.add_work(count(side))


def count(side: Side) -> Observed:
    first, last = _COUNTED
    last = min(last, side.script.steps or last)
    return side.run(0, Orders(counts_from=min(first, last), steps=last))


def _checksums(observed: Observed) -> list[ChecksumRecord]:
    found: list[ChecksumRecord] = []
    for journal in observed.leaders:
        seen = defaultdict[tuple[int, str], list[object]](list)
        for event in journal.of("stage"):
            seen[event["update"], _CHECKSUMMED.get(event["stage"], "")].append(event["sums"])
        for event in journal.of("random"):
            seen[event["update"], "random_state"].append(event["streams"])
        for update in range(1, journal.updates + 1):
            sums = {name: digest(seen[update, name]) for name in CHECKSUMS}
            found.append(ChecksumRecord(update=len(found) + 1, **sums))
    return found


class Writer:
    """The folder's run is made with the first record, which tells the script's environment."""

    def __init__(self, script: Script, store: Store, facts: Mapping[str, Any]) -> None:
        self._script, self._store, self._facts = script, store, facts
        self._work: dict[str, int] = {}
        self._manifest: Manifest | None = None
        self._started = datetime.now(UTC)

    def keep_output(self, observed: Observed, name: object) -> str:
        log = f"logs/{self._started:%Y%m%d-%H%M%S-%f}-{name}.log"
        OwnFiles(self._store.folder, _LOGS).write({log: observed.output.encode()})
        return log

    def add_work(self, observed: Observed) -> None:
        self.keep_output(observed, "count")
        counts = [event for each in observed.leaders for event in each.of("work")]
        if updates := len({event["update"] for event in counts}):
            self._work = {name: sum(c.get(name, 0) for c in counts) // updates for name in _WORK}
        if self._manifest:
            self._describe(self._manifest.environment)

    def add(
        self,
        seed: int,
        observed: Observed,
        sitting: str | None = None,
        checksums: Sequence[ChecksumRecord] = (),
    ) -> None:
        manifest = self._manifest or self._describe({**_environment(observed), **self._facts})
        times = [event for each in observed.leaders for event in each.of("times")]
        names = UpdateRecord.model_fields.keys() - {"update"}
        updates = [
            UpdateRecord(update=number, **{name: event[name] for name in names})
            for number, event in enumerate(times, 1)
        ]
        diverged = any(not math.isfinite(each.loss or 0) for each in updates)
        Recorder(self._store).script_run(
            ScriptRunRecord(
                run=manifest.id,
                seed=seed,
                status="error" if observed.failure else "diverged" if diverged else "ok",
                message=f"{observed.last_lines}\nthe script {observed.failure}".strip()
                if observed.failure
                else None,
                log=self.keep_output(observed, seed),
                sitting=sitting,
                scores=observed.metrics,
                updates=tuple(updates),
                checksums=tuple(checksums),
            )
        )

    def _describe(self, environment: Mapping[str, Any]) -> Manifest:
        script = self._script
        about = ScriptRecord(command=list(script.command), steps=script.steps, work=self._work)
        self._manifest = Manifest(
            started=self._started, environment=dict(environment), studies=[], script=about
        )
        self._store.add_run(self._manifest)
        return self._manifest


@contextmanager
def writing(script: Script, store: Store, facts: Mapping[str, Any]) -> Iterator[Writer]:
    with store.held():
        if store.exists() and not store.newest().script:
            raise TrainlabError(f"{store.folder} holds a study's results; choose another folder")
        yield Writer(script, store, facts)


def _environment(observed: Observed) -> dict[str, Any]:
    own = observed.trainers[0].introduction["environment"] if observed.trainers else {}
    unseen = dict.fromkeys(["device", "threads", "python", "torch"], "unknown")
    system = f"{platform.system()} {platform.machine()}"
    host = {"device_name": cpu_name(), "cpu": cpu_name(), "system": system, "trainlab": VERSION}
    return unseen | host | own | {"processes": len(observed.trainers)}
