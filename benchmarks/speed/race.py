"""A real run on one worker, in which the baselines take each pack straight after the engine."""

import itertools
import math
import random
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

import trainlab
from benchmarks.speed.baselines import Baseline, Ensemble, LoaderLoop, PlainLoop, TunedLoop
from trainlab.components.weights import weight_layers
from trainlab.engines.base import Pack, Trial
from trainlab.execution.jobs import Done, Job
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import Machine
from trainlab.execution.runner import Runner
from trainlab.execution.workers import ThisProcess
from trainlab.runtime.switches import pinned
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord
from trainlab.timing.footprint import clock, device_rates

STEPS_TIMED = 20  # the baselines would take hours in full, and their steps all cost the same
_TRIAL = ["cell", "seed", "lr"]
_LOOPS = {"plain": PlainLoop, "tuned": TunedLoop, "loader": LoaderLoop}


class Cost(NamedTuple):
    epoch: float  # with its validation
    test: float

    def of(self, epochs: int, tested: bool) -> float:
        return epochs * self.epoch + tested * self.test


def race(study: trainlab.Study, machine: Machine, out: Path) -> pd.DataFrame:
    """Seconds for each contender, and the number of `trials`, by batch size."""
    contenders = _Contenders()
    start = time.monotonic()
    plan, store = make_plan([study], machine, "fused"), Store(out)
    with store.recording(plan.manifest):
        Runner(plan.studies[:1], plan.device, store).run(contenders, progress=True)
    results = trainlab.load(out)
    if set(results.cells.status) - {"ok", "diverged"}:
        raise trainlab.TrainlabError(f"the run failed, so it has no speed:\n{results.errors[0]}")
    whole = time.monotonic() - start - contenders.seconds_aside

    # A loop would never train the rates that the runner tried ahead and then threw away.
    kept = results.trials[_TRIAL].merge(pd.DataFrame(contenders.by_trial)).drop(columns=_TRIAL)
    seconds = pd.concat([kept, pd.DataFrame(contenders.by_pack)]).groupby("batch_size").sum()
    # Planning, storing and opening the tables are shared out by trials.
    seconds["fused"] += (whole - seconds.fused.sum()) * seconds.trials / seconds.trials.sum()
    seconds["matmul"] = seconds.pop("flops") / contenders.flops_per_second
    return seconds


class _Contenders(ThisProcess):
    def __init__(self) -> None:
        self.by_trial: list[dict[str, object]] = []
        self.by_pack: list[dict[str, float]] = []
        self.seconds_aside = self.flops_per_second = 0.0
        self._draws = random.Random(0)

    def perform(self, job: Job[Any]) -> Done[Any]:
        done = super().perform(job)
        start = time.monotonic()
        records = [outcome.record for outcome in done.result or []]
        if all(record.status != "error" for record in records):
            pairs = zip(job.cells, records, strict=True)
            pack = Pack(tuple(Trial(c, r.phase, r.seed, r.lr) for c, r in pairs), job.device)
            with pinned():
                self._compare(pack, records, done.seconds)
        self.seconds_aside += time.monotonic() - start
        return done

    def _compare(self, pack: Pack, records: list[TrialRecord], seconds: float) -> None:
        recipe = pack.cell.recipe
        steps = recipe.steps_per_epoch(pack.cell.source)
        # A loop would stop at the end of the epoch in which its model diverged.
        updates = recipe.updates(pack.cell.source)
        epochs = [math.ceil((record.diverged_step or updates) / steps) for record in records]
        tested = ["test_loss" in record.scores for record in records]
        # NaNs slow some kernels, so each optimizer is timed on a trial that stays finite, if any.
        pairs = sorted(zip(pack.trials, records, strict=True), key=lambda p: p[1].status == "ok")
        samples = {trial.cell.recipe.optimizer: trial for trial, _ in pairs}
        arithmetic = flops(pack)
        costs = {
            optimizer: self._loops(replace(pack, trials=(trial,))) | {"flops": arithmetic}
            for optimizer, trial in samples.items()
        }
        for index, (trial, record) in enumerate(zip(pack.trials, records, strict=True)):
            row = {key: getattr(record, key) for key in _TRIAL}
            for name, cost in costs[trial.cell.recipe.optimizer].items():
                row[name] = cost.of(epochs[index], tested[index])
            self.by_trial.append(row | {"batch_size": recipe.batch_size, "trials": 1})
        vmap = _seconds(Ensemble(pack), pack).of(max(epochs), any(tested))
        self.by_pack.append({"batch_size": recipe.batch_size, "fused": seconds, "vmap": vmap})
        if len(self.by_pack) % 8 == 1:  # the best of many moments, so a busy one cannot flatter us
            rate, _ = device_rates.__wrapped__(pack.device, recipe.torch_dtype, "full")
            self.flops_per_second = max(self.flops_per_second, rate)

    def _loops(self, alone: Pack) -> dict[str, Cost]:
        order = self._draws.sample(list(_LOOPS), len(_LOOPS))  # the first meets a cold cache
        return {name: _seconds(_LOOPS[name](alone), alone) for name in order}


def _seconds(baseline: Baseline, pack: Pack) -> Cost:
    """Training and evaluation alone: building models is not charged."""
    steps = pack.cell.recipe.steps_per_epoch(pack.cell.source)
    timed = min(STEPS_TIMED, steps - 1)
    updates = baseline.epoch()
    next(updates)  # nor is the first step, which sets up the optimizer
    step = clock(lambda: list(itertools.islice(updates, timed)), pack.device) / timed
    splits = pack.cell.recipe.feed(pack.cell.source, pack.device).splits
    validation = min(clock(lambda: baseline.evaluate("validation"), pack.device) for _ in range(2))
    test = validation * splits.test.size / splits.validation.size
    return Cost(steps * step + validation, test)


def flops(pack: Pack) -> Cost:
    """The operations in the matrix products of one trial."""
    recipe, source = pack.cell.recipe, pack.cell.source
    splits = recipe.feed(source, pack.device).splits
    with torch.device("meta") as meta:
        layers = weight_layers(recipe.network(source, 0, meta)).values()
    first, *others = (2 * layer.weight.numel() for layer in layers)
    forward = first + sum(others)
    training = 3 * forward - first  # the inputs need no gradient
    epoch = training * splits.train.size + forward * splits.validation.size
    return Cost(epoch, forward * splits.test.size)
