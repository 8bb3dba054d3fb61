"""How long the timing passes of `trainlab bench` take."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import trainlab
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import Machine
from trainlab.execution.runner import Runner
from trainlab.execution.workers import local_workers
from trainlab.store.folder import Store
from trainlab.timing.cases import cases
from trainlab.timing.session import time_plan


def time_cases(
    studies: Sequence[trainlab.Study], machine: Machine, out: Path, workers: int | None = None
) -> dict[str, float]:
    """The `workers` train what is timed on trained weights, and end before the clock starts."""
    plan, store = make_plan(studies, machine), Store(out)
    with store.recording(plan.manifest):
        for planned in plan.studies:
            if cells := [cell for cell in planned.cells if cell.recipe.model.timed_when_trained]:
                runner = Runner([replace(planned, cells=cells)], plan.device, store)
                runner.run(local_workers(workers), progress=True)
        start = time.monotonic()
        time_plan(plan, store, retime=False, progress=True)
        seconds = time.monotonic() - start
    results = trainlab.load(out)
    if errors := results.errors + results.timing_errors:
        raise trainlab.TrainlabError(f"the run failed, so it has no speed:\n{errors[0]}")
    return {"cases": len(cases(plan)), "seconds": seconds}
