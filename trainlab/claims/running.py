"""Doing the experiments that some claims need, as one run of a results folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from trainlab.claims.claim import Claim
from trainlab.claims.experiments import Experiment, Measurement, Training, with_prerequisites
from trainlab.claims.measurements.digits import write_files
from trainlab.claims.measuring import measure, provenances
from trainlab.claims.sources import digits
from trainlab.data.datasets import DATASETS
from trainlab.data.download import data_root
from trainlab.errors import TrainlabError
from trainlab.execution.plan import PlannedStudy, make_plan
from trainlab.execution.provenance import incidental_environment
from trainlab.execution.runner import Runner
from trainlab.execution.workers import local_workers
from trainlab.probing import watching
from trainlab.store.folder import Store
from trainlab.store.records import ReproductionRecord


def carry_out(
    claims: Sequence[Claim],
    store: Store,
    full: bool,
    device: str,
    count: int | None,
    progress: bool,
) -> None:
    workers = local_workers(count)
    machine = workers.machine(device)
    needed = with_prerequisites([experiment for claim in claims for experiment in claim.needs])
    with store.held():
        skipped = _skipped(needed, full, machine.device.type, store)
        trainings = [e for e in needed if isinstance(e, Training) and e.name not in skipped]
        measured = [e for e in needed if isinstance(e, Measurement) and e.name not in skipped]
        studies = [training.study(full).beside(store.folder.resolve()) for training in trainings]
        plan = make_plan(studies, machine) if studies else None
        manifest = plan.manifest if plan else None
        if manifest:
            store.add_run(manifest)
        record = ReproductionRecord(
            claims=[claim.name for claim in claims],
            full=full,
            environment=manifest.environment
            if manifest
            else machine.environment | incidental_environment(),
            run=store.runs()[-1] if store.exists() else None,
            trains=plan is not None,
            measurements=provenances(measured, full, machine, manifest),
            seeds={each.name: list(each.seeds) for each in measured},
            skipped=skipped,
            earlier=_still_standing(store.reproduction(), claims),
        )
        store.set_reproduction(record)
        if plan:
            Runner(plan.studies, plan.device, store).run(workers, progress)
            for training, planned in zip(trainings, plan.studies, strict=True):
                if training.probed is not None:
                    chosen = _probed(training, planned)
                    watching.inspect(
                        chosen, plan.device, store, progress, training.probes_every_seed
                    )
        measure(measured, record.measurements, full, machine, store, workers, progress)


def _still_standing(
    last: ReproductionRecord | None, claims: Sequence[Claim]
) -> list[ReproductionRecord]:
    """The earlier reproductions, each with only the claims that are not being judged again."""
    again = {claim.name for claim in claims}
    return [
        record.model_copy(update={"claims": kept, "earlier": []})
        for record in ([*last.earlier, last] if last else [])
        if (kept := [name for name in record.claims if name not in again])
    ]


def _probed(training: Training, planned: PlannedStudy) -> PlannedStudy:
    every = [cell.recipe for cell in planned.cells]
    keys = {recipe.key for recipe in watching.matching(planned.study, every, training.probed or {})}
    return replace(planned, cells=[cell for cell in planned.cells if cell.recipe.key in keys])


def _skipped(needed: Sequence[Experiment], full: bool, device: str, store: Store) -> dict[str, str]:
    """Why each experiment that cannot be done here cannot."""
    missing = cache(partial(_missing, store=store))
    reasons: dict[str, str | None] = {}
    for each in needed:
        if isinstance(each, Measurement):
            reasons[each.name] = next(
                filter(None, (reasons[used.name] for used in each.uses)), None
            )
        elif each.only_full and not full:
            reasons[each.name] = "needs --full" + " and a GPU" * each.full_needs_gpu
        elif full and each.full_needs_gpu and device != "cuda":
            reasons[each.name] = "needs a GPU"
        else:
            reasons[each.name] = missing(each.study(full).dataset[0].name)
    return {name: reason for name, reason in reasons.items() if reason}


def _missing(dataset: str, store: Store) -> str | None:
    try:
        DATASETS["mnist" if dataset == "csv" else dataset]().load(data_root())
    except TrainlabError as error:
        return f"data missing: {error}"
    if dataset == "csv":
        write_files(store.folder / digits.FOLDER)
    return None
