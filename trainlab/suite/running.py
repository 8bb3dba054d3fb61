"""Training and timing what a ranking's folder still lacks."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainlab.components.optimizers import OPTIMIZERS
from trainlab.errors import TrainlabError, unknown
from trainlab.execution.plan import Plan, make_plan
from trainlab.execution.provenance import Machine, this_machine
from trainlab.execution.runner import Runner
from trainlab.execution.shards import Shard
from trainlab.execution.sizing import NoHiddenMatrix
from trainlab.execution.workers import Workers
from trainlab.store.folder import Store
from trainlab.store.records import RankingRecord, deciding
from trainlab.study.level_spec import LevelSpec
from trainlab.suite import baselines
from trainlab.suite.protocol import BASELINES, Entry, level
from trainlab.suite.step_times import time_steps


def carry_out(
    entry: Entry, store: Store, device: str, workers: Workers, shard: Shard | None, progress: bool
) -> None:
    machine = workers.machine(device)
    try:
        whole = _plan(entry, BASELINES, machine, workers, store)
    except NoHiddenMatrix as refusal:
        whole = _plan(
            entry, [each for each in BASELINES if each != "muon"], machine, workers, store
        )
        print(f"Muon is left out: {refusal}".partition(";")[0], file=sys.stderr)
    ranking = whole.manifest.ranking
    assert ranking
    if not entry.takes_stored:
        baselines.require_none(whole, store)
    plan = whole.part(shard) if shard else whole
    with store.recording(plan.manifest):
        # One at a time, since a worker holds only two data sets.
        for name, own in ranking.workloads.items():
            planned = [each for each in plan.studies if each.study.name in own]
            if entry.takes_stored:
                every = [c for each in whole.studies if each.study.name in own for c in each.cells]
                wanted = {cell for each in planned for cell in each.cells}
                baselines.adopt(name, every, wanted, plan.device, store, workers, progress)
            Runner(planned, plan.device, store, title=name).run(workers, progress)
        if shard:
            store.add_receipt(plan.manifest.id, str(shard), timed=False)
        elif _is_here(plan):
            workers.stop()
            time_steps(plan, [own[0] for own in ranking.workloads.values()], store, progress)


def _plan(
    entry: Entry, rivals: Iterable[str], machine: Machine, workers: Workers, store: Store
) -> Plan:
    given = {OPTIMIZERS.resolve(each, Path.cwd()).label: each for each in entry.candidates}
    optimizers = {label: level(label) for label in rivals} | given
    searches = {w.name: entry.protocol.studies(w, [*optimizers.values()]) for w in entry.workloads}
    ranking = RankingRecord(
        workloads={name: [each.name for each in own] for name, own in searches.items()},
        search_trials=entry.protocol.search_trials,
        candidates=[label for label in given if label not in BASELINES],
        names=_names(entry.names, optimizers, list(searches)),
    )
    studies = [study for own in searches.values() for study in own]
    plan = make_plan(studies, machine, workers=workers, store=store)
    return replace(plan, manifest=plan.manifest.model_copy(update={"ranking": ranking}))


def _names(
    given: Mapping[str, str], optimizers: Mapping[str, LevelSpec], workloads: Sequence[str]
) -> dict[str, str]:
    """An optimizer is known by its label or, if that is enough, without its options."""
    names, known = dict(BASELINES), [*optimizers, *workloads]
    for written, name in given.items():
        alike = [label for label, spec in optimizers.items() if spec.name == written]
        if len(meant := [written] if written in known else alike) != 1:
            raise TrainlabError(unknown("optimizer or workload", written, known))
        names[meant[0]] = name.strip()
    for labels in (optimizers, workloads):
        shown = [names.get(label, label) for label in labels]
        if len({*shown} - {""}) < len(shown):
            raise TrainlabError(f"each needs a name of its own, and these are {', '.join(shown)}")
    return names


def _is_here(plan: Plan) -> bool:
    """A cluster's steps cannot be timed on another kind of machine."""
    try:
        here = deciding(this_machine(plan.device.type).environment)
    except TrainlabError:  # it has no GPU
        return False
    return here.items() <= plan.manifest.environment.items()
