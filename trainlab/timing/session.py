"""The timing passes of `trainlab bench`."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from trainlab.execution.plan import Plan
from trainlab.progress import Progress
from trainlab.store.folder import Store
from trainlab.timing.cases import cases, timing
from trainlab.timing.routine import SHORT_PASSES

# A shared machine runs at half speed for seconds on end, far longer than one case takes. So
# every case is timed once, and then every case again.
PASSES = SHORT_PASSES.passes


def time_plan(plan: Plan, store: Store, *, retime: bool, progress: bool) -> None:
    """Make the passes that the folder lacks; with `retime`, all of them."""
    everything, machine = cases(plan), plan.manifest.machine
    made = Counter[Hashable]() if retime else _passes_made(store, machine)
    total = sum(PASSES - made[case.key] for case in everything)
    with timing(plan, store) as timer, Progress("timing", total, "passes", shown=progress) as bar:
        for number in range(1, PASSES + 1):
            for case in [case for case in everything if made[case.key] == number - 1]:
                timer.time(replace(case, pass_number=number))
                bar.advance()
            timer.write()
            made = _passes_made(store, machine)
        bar.finish()  # a case that diverged or raised has made fewer passes


def _passes_made(store: Store, machine: str | None) -> Counter[Hashable]:
    made = Counter[Hashable]()
    columns = ["cell", "provenance", "weights", "status", "pass_number"]
    for row in store.timings(machine, columns).to_pylist():
        passes = {"ok": row["pass_number"], "diverged": PASSES, "error": 0}[row["status"]]
        made[row["cell"], row["provenance"], row["weights"]] = passes
    return made
