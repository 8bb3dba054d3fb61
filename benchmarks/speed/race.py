"""A real run on one worker, in which the baselines are sampled between the engine's packs."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

import trainlab
from benchmarks.speed.sampling import Sampler, kind, under_vmap
from trainlab.data.source import load_splits
from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.compiled.kernels import Call
from trainlab.engines.recipe import Recipe
from trainlab.execution.jobs import Done, Job
from trainlab.execution.plan import Plan, make_plan
from trainlab.execution.provenance import Machine
from trainlab.execution.runner import Runner
from trainlab.execution.workers import ThisProcess
from trainlab.search.base import Point
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord
from trainlab.timing.footprint import device_rates


def race(study: trainlab.Study, machine: Machine, out: Path, jax: bool = False) -> pd.DataFrame:
    """Seconds for each contender, and the number of `trials`, by batch size."""
    _warm_up(study, machine)
    contenders = _Contenders(jax)
    start = time.monotonic()
    _run(make_plan([study], machine), out, contenders, progress=True)
    whole = time.monotonic() - start - contenders.seconds_aside

    trials = contenders.by_trial()
    others = pd.DataFrame(contenders.by_pack + contenders.sampler.jax_seconds)
    seconds = pd.concat([trials, others]).groupby("batch_size").sum()
    # Planning, storing and opening the tables are shared out by trials.
    seconds["trainlab"] += (whole - seconds.trainlab.sum()) * seconds.trials / seconds.trials.sum()
    seconds["matmul"] = seconds.pop("flops") / contenders.flops_per_second
    return seconds


def _run(plan: Plan, out: Path, workers: ThisProcess, progress: bool) -> None:
    with (store := Store(out)).recording(plan.manifest):
        Runner(plan.studies[:1], plan.device, store).run(workers, progress)
    results = trainlab.load(out)
    if set(results.cells.status) - {"ok", "diverged"}:
        raise trainlab.TrainlabError(f"the run failed, so it has no speed:\n{results.errors[0]}")


def _warm_up(study: trainlab.Study, machine: Machine) -> None:
    """Two steps of each kind of trial, so that compiling and loading kernels is not charged."""
    settings = {name: value for name, value in study.written.items() if name != "epochs"}
    # With a seed of its own, it leaves nothing that the run could use.
    tiny = settings | {"steps": 2, "lr": 0.001, "seeds": [max(study.seeds) + 1]}
    plan = make_plan([trainlab.Study(**tiny)], machine, narrowed=_one_of_each_kind)
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
        _run(plan, Path(folder), ThisProcess(), progress=False)
    load_splits.cache_clear()  # every run must load its data


def _one_of_each_kind(_: trainlab.Study, recipes: list[Recipe]) -> list[Recipe]:
    """The inits take turns."""
    kinds = defaultdict[Hashable, list[Recipe]](list)
    for recipe in recipes:
        kinds[kind(recipe)].append(recipe)
    return [alike[turn % len(alike)] for turn, alike in enumerate(kinds.values())]


class _Contenders(ThisProcess):
    def __init__(self, jax: bool) -> None:
        self.sampler = Sampler(jax)
        self.by_pack: list[dict[str, float]] = []
        self.seconds_aside = self.flops_per_second = 0.0
        self._trials: list[tuple[Recipe, int, bool]] = []

    def perform(self, job: Job[Any]) -> Done[Any]:
        done = self._with_kernels_timed(job)
        start = time.monotonic()
        records = [outcome.record for outcome in done.result or []]
        if all(record.status != "error" for record in records):
            pairs = zip(job.cells, records, strict=True)
            pack = Pack(tuple(Trial(c, r.phase, r.seed, Point(r.lr)) for c, r in pairs), job.device)
            self._compare(pack, records, done.seconds)
        self.seconds_aside += time.monotonic() - start
        return done

    def _with_kernels_timed(self, job: Job[Any]) -> Done[Any]:
        perform, self._in_kernels = Call.perform, 0.0

        def timed(call: Call) -> None:
            start = time.perf_counter()
            perform(call)
            self._in_kernels += time.perf_counter() - start

        with patch.object(Call, "perform", timed):
            return super().perform(job)

    def by_trial(self) -> pd.DataFrame:
        """What each trial would cost the baselines that are charged trial by trial."""
        self.sampler.finish()
        return pd.DataFrame(
            {"batch_size": recipe.batch_size, "trials": 1}
            | {name: c.of(epochs, tested) for name, c in self.sampler.costs[kind(recipe)].items()}
            for recipe, epochs, tested in self._trials
        )

    def _compare(self, pack: Pack, records: list[TrialRecord], seconds: float) -> None:
        recipe = pack.cell.recipe
        epochs = [_epochs(pack.cell, record) for record in records]
        tested = ["test_loss" in record.scores for record in records]
        self._trials += zip((t.cell.recipe for t in pack.trials), epochs, tested, strict=True)
        self.sampler.after(pack, finite=[record.status == "ok" for record in records])
        vmap = under_vmap(pack).of(max(epochs), any(tested))
        spent = {"trainlab": seconds, "kernels": self._in_kernels, "vmap": vmap}
        self.by_pack.append({"batch_size": recipe.batch_size, **spent})
        if len(self.by_pack) % 8 == 1:  # the best of many moments, so a busy one cannot flatter us
            rate, _ = device_rates.__wrapped__(pack.device, recipe.torch_dtype, "full")
            self.flops_per_second = max(self.flops_per_second, rate)


def _epochs(cell: Cell, record: TrialRecord) -> int:
    """A loop would stop at the end of the epoch in which its model diverged."""
    updates = record.diverged_step or cell.recipe.updates(cell.source)
    return math.ceil(updates / cell.recipe.steps_per_epoch(cell.source))
