"""Making the measurements that a results folder lacks."""

import pkgutil
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from trainlab.claims import measurements
from trainlab.claims.experiments import Measurement
from trainlab.claims.measurements.setup import Setup
from trainlab.execution.provenance import Machine, code_digest, sources
from trainlab.execution.workers import ThisProcess, Workers, results
from trainlab.progress import Progress
from trainlab.runtime.seeding import seeded
from trainlab.runtime.switches import pinned
from trainlab.store.folder import Store
from trainlab.store.records import Manifest, MeasurementRecord, digest

_CODE = code_digest(sources(Path(measurements.__file__).parent))


def provenances(
    wanted: Sequence[Measurement], full: bool, machine: Machine, manifest: Manifest | None
) -> dict[str, str]:
    """Each covers the code, the environment, and whatever the measurement uses."""
    studies = manifest.studies if manifest else []
    found = {s.name: digest([s.seeds, [[c.cell, c.provenance] for c in s.cells]]) for s in studies}
    own: dict[str, str] = {}
    for each in wanted:
        used = [(found | own)[experiment.name] for experiment in each.uses]
        own[each.name] = digest(
            [machine.environment, _CODE, each.function, each.keywords(full), used]
        )
    return own


def measure(
    wanted: Sequence[Measurement],
    provenance: Mapping[str, str],
    full: bool,
    machine: Machine,
    store: Store,
    workers: Workers,
    progress: bool,
) -> None:
    stored = store.read(MeasurementRecord, list(MeasurementRecord.model_fields)).to_pylist()
    done = {
        (row["name"], row["seed"]): MeasurementRecord(**row)
        for row in stored
        if provenance.get(row["name"]) == row["provenance"] and not row["error"]
    }
    due = [(each, seed) for each in wanted for seed in each.seeds if (each.name, seed) not in done]
    due.sort(key=lambda pair: not pair[0].long)

    def job(each: Measurement, seed: int) -> "partial[MeasurementRecord]":
        used = (done.get((experiment.name, seed)) for experiment in each.uses)
        setup = Setup(seed, machine, store.folder, {r.name: list(r.readings) for r in used if r})
        return partial(
            _measured, each.name, provenance[each.name], each.function, setup, each.keywords(full)
        )

    with Progress("measurements", len(due), "made", shown=progress) as bar:
        for pool, alone in ((workers, False), (ThisProcess(), True)):
            jobs = [job(each, seed) for each, seed in due if each.runs_alone == alone]
            for record in results(pool, jobs, machine.device):
                store.add([record])
                done[record.name, record.seed] = record
                bar.advance()


def _measured(
    name: str, provenance: str, function: str, setup: Setup, keywords: Mapping[str, Any]
) -> MeasurementRecord:
    record = partial(MeasurementRecord, name=name, provenance=provenance, seed=setup.seed)
    try:
        measurement = pkgutil.resolve_name(f"{measurements.__name__}.{function}")
        with pinned(), seeded(setup.seed, name, device=setup.device):
            return record(readings=tuple(measurement(setup, **keywords)))
    except Exception:
        return record(error=traceback.format_exc())
