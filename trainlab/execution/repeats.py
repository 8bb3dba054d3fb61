"""Training a sample of a run's trials a second time, to see whether training is deterministic."""

import random
from collections.abc import Collection

from trainlab.engines.base import Trial
from trainlab.execution.completed import stored_point
from trainlab.execution.plan import Plan
from trainlab.execution.retraining import retrained
from trainlab.execution.workers import Workers
from trainlab.store.folder import Store
from trainlab.store.records import TRIAL_KEYS, RepeatRecord, TrialRecord

MOST_REPEATED = 20
_BITS = ("status", "fingerprint", "diverged_step", "scores")


def repeat_a_sample(
    plan: Plan,
    store: Store,
    workers: Workers,
    among: Collection[tuple[str, str, int]] | None = None,
    progress: bool = False,
) -> list[Trial]:
    """Enough final trials to meet every level on each engine. `among` names those to choose from,
    by combination, engine and seed. It returns those that came out otherwise."""
    cells = {c.key: c for study in plan.studies for c in study.cells if c.recipe.deterministic}
    stored = {
        Trial(cell, "final", row["seed"], stored_point(row)): row
        for row in store.rows(TrialRecord, [*TRIAL_KEYS, "hyperparameters", *_BITS])
        if (cell := cells.get((row["cell"], row["provenance"])))
        and row["phase"] == "final"
        and row["status"] != "error"
        and (among is None or (row["cell"], cell.engine, row["seed"]) in among)
    }
    trials = sorted(
        stored, key=lambda trial: (trial.cell.recipe.key, trial.cell.engine, trial.seed)
    )
    random.Random(0).shuffle(trials)
    trials.sort(key=lambda trial: stored[trial]["status"] != "ok")  # the others have no weights
    sample: list[Trial] = []
    met: set[object] = set()
    while trials and len(sample) < MOST_REPEATED:
        best = max(trials, key=lambda trial: len(_levels(trial) - met))
        if _levels(best) <= met:
            break
        sample.append(best)
        met |= _levels(best)
    if not sample:
        return []

    workers.stop()  # the order of a set, for one, differs only between processes
    first = {(*trial.cell.key, trial.seed): trial for trial in sample}
    repeats = []
    for again in retrained(sample, plan.device, workers, "training a sample again", progress):
        row = stored[first[again.cell, again.provenance, again.seed]]
        same = all(getattr(again, name) == row[name] for name in _BITS)
        repeats.append(
            RepeatRecord(cell=again.cell, provenance=again.provenance, seed=again.seed, same=same)
        )
    store.add(repeats)
    return [first[r.cell, r.provenance, r.seed] for r in repeats if not r.same]


def _levels(trial: Trial) -> set[object]:
    return {(trial.cell.engine, *level) for level in trial.cell.recipe.settings.items()}
