"""A real run on one worker, in which the baselines take each pack straight after the engine."""

import itertools
import math
import random
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

import trainlab
from benchmarks.speed.baselines import Baseline, Ensemble, LoaderLoop, PlainLoop
from trainlab.records import TrialRecord
from trainlab.store import Store
from trainlab.training.components.inits import weight_layers
from trainlab.training.device import pinned
from trainlab.training.engines.base import Pack
from trainlab.training.environment import Machine, this_machine
from trainlab.training.plan import make_plan
from trainlab.training.runner import Runner
from trainlab.training.timing.footprint import clock, device_rates
from trainlab.training.workers import Finished, Pool, work_on

STEPS_TIMED = 60  # the baselines would take hours in full, and their steps all cost the same


def race(study: trainlab.Study, machine: Machine, out: Path) -> pd.DataFrame:
    """Seconds for each contender, and the number of `trials`, by batch size."""
    contenders = _Contenders()
    start = time.monotonic()
    plan, store = make_plan([study], machine, "fused"), Store(out)
    with store.recording(plan.manifest):
        Runner(plan.studies[0], plan.device, store).run(contenders, progress=True)
    results = trainlab.load(out)
    if set(results.cells.status) - {"ok", "diverged"}:
        raise trainlab.TrainlabError(f"the run failed, so it has no speed:\n{results.errors[0]}")
    whole = time.monotonic() - start - contenders.seconds_aside

    seconds = pd.DataFrame(contenders.rows).groupby("batch_size").sum()
    # Planning, storing and opening the tables are shared out by trials.
    seconds["fused"] += (whole - seconds.fused.sum()) * seconds.trials / seconds.trials.sum()
    seconds["matmul"] = seconds.pop("flops") / contenders.flops_per_second
    return seconds


class _Contenders:
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self.seconds_aside = self.flops_per_second = 0.0
        self._draws = random.Random(0)

    def machine(self, device: str) -> Machine:
        return this_machine(device)

    @contextmanager
    def started(self, device: torch.device, useful: int) -> Iterator[Pool]:
        yield Pool(self._submit, lambda: 1, lambda: 1)

    def _submit(self, pack: Pack) -> Future[Finished]:
        future: Future[Finished] = Future()
        future.set_result(finished := work_on(pack))
        start = time.monotonic()
        records = [outcome.record for outcome in finished.outcomes]
        if all(record.status != "error" for record in records):
            with pinned():
                self._compare(pack, records, finished.seconds)
        self.seconds_aside += time.monotonic() - start
        return future

    def _compare(self, pack: Pack, records: list[TrialRecord], seconds: float) -> None:
        recipe = pack.cell.recipe
        steps = recipe.steps_per_epoch(pack.cell.source)
        # A loop would stop at the end of the epoch in which its model diverged.
        epochs = [math.ceil((r.diverged_step or recipe.epochs * steps) / steps) for r in records]
        tests = sum(record.test_loss is not None for record in records)
        # NaNs slow some kernels, so the single-model loops get a trial that stays finite.
        healthy = [t for t, r in zip(pack.trials, records, strict=True) if r.status == "ok"]
        alone = replace(pack, trials=(self._draws.choice(healthy or pack.trials),))
        self.rows.append(
            {
                "batch_size": recipe.batch_size,
                "trials": len(records),
                "fused": seconds,
                "plain": _seconds(PlainLoop(alone), pack, sum(epochs), tests),
                "vmap": _seconds(Ensemble(pack), pack, max(epochs), min(tests, 1)),
                "loader": _seconds(LoaderLoop(alone), pack, sum(epochs), tests),
                "flops": flops(pack, sum(epochs), tests),
            }
        )
        if len(self.rows) % 8 == 1:  # the best of many moments, so a busy one cannot flatter us
            rate, _ = device_rates.__wrapped__(pack.device, recipe.torch_dtype, "full")
            self.flops_per_second = max(self.flops_per_second, rate)


def _seconds(baseline: Baseline, pack: Pack, epochs: int, tests: int) -> float:
    """What it needs for this much training and evaluation. Building models is not charged."""
    steps = pack.cell.recipe.steps_per_epoch(pack.cell.source)
    timed = min(STEPS_TIMED, steps - 1)
    updates = baseline.epoch()
    next(updates)  # nor is the first step, which sets up the optimizer
    step = clock(lambda: list(itertools.islice(updates, timed)), pack.device) / timed
    splits = pack.cell.recipe.feed(pack.cell.source, pack.device).splits
    validation = clock(lambda: baseline.evaluate("validation"), pack.device)
    test = validation * len(splits.test.y) / len(splits.validation.y)
    return epochs * (steps * step + validation) + tests * test


def flops(pack: Pack, epochs: int, tests: int) -> int:
    """The operations in the matrix products of this much training and evaluation."""
    recipe, source = pack.cell.recipe, pack.cell.source
    splits = recipe.feed(source, pack.device).splits
    with torch.device("meta"):
        layers = weight_layers(recipe.architecture(source)).values()
    first, *others = (2 * layer.weight.numel() for layer in layers)
    forward = first + sum(others)
    training = 3 * forward - first  # the inputs need no gradient
    epoch = training * len(splits.train.y) + forward * len(splits.validation.y)
    return epochs * epoch + tests * forward * len(splits.test.y)
