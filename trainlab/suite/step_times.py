"""Each rival's mean step on this machine, in plain PyTorch.

`bench` times one step again and again. That would miss what an optimizer does only now and then,
such as refreshing a preconditioner, so these are consecutive updates.
"""

import random
from collections.abc import Sequence
from functools import partial
from itertools import chain, count

import numpy as np
import torch

from trainlab.components.models.odenet import solver_failures
from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.reference import ReferenceLearner
from trainlab.errors import FAULTS
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.plan import Plan
from trainlab.progress import Progress
from trainlab.runtime.seeding import seeded
from trainlab.search.base import Point
from trainlab.store.folder import Store
from trainlab.timing.cases import TIMING_SEED, Case, Timer, failure, timing
from trainlab.timing.footprint import clock

PASSES, UPDATES = 3, 100


def time_steps(plan: Plan, studies: Sequence[str], store: Store, progress: bool) -> None:
    """If one of a study's rivals lacks its time, all are timed again."""
    stored = store.timings(plan.manifest.machine, ["cell", "provenance", "status"]).to_pylist()
    timed = {(row["cell"], row["provenance"]) for row in stored if row["status"] == "ok"}
    completed, due = CompletedTrials(store), []
    for planned in (each for each in plan.studies if each.study.name in studies):
        chosen = {cell: completed.proposal(cell).chosen for cell in planned.cells}
        rivals = {Case(planned.study, cell, "initial"): at for cell, at in chosen.items() if at}
        if not timed.issuperset(case.cell.key for case in rivals):
            due.append(rivals)
    total = PASSES * sum(map(len, due))
    with timing(plan, store) as timer, Progress("timing", total, "passes", shown=progress) as bar:
        for rivals in due:
            _in_turns(rivals, plan.device, timer, bar)


def _in_turns(rivals: dict[Case, Point], device: torch.device, timer: Timer, bar: Progress) -> None:
    """So that a slow spell of the machine falls on all."""
    passes: dict[Case, list[list[float]]] = {case: [] for case in rivals}
    for number in range(PASSES):
        for case in random.Random(number).sample(list(passes), len(passes)):
            try:
                timer.check(case)
                passes[case].append(_seconds(case.cell, rivals[case], device))
            except FAULTS as error:
                status, message = failure(error, case)
                timer.add(case, TIMING_SEED, status, message=message)
                del passes[case]
            bar.advance()
    for case, seconds in passes.items():
        # A busy machine only ever adds time, so each update's fastest pass counts.
        step_ms = 1000 * float(np.min(seconds, axis=0).mean())
        timer.add(case, TIMING_SEED, "ok", step_ms=step_ms, rounds=len(seconds[0]))


def _seconds(cell: Cell, point: Point, device: torch.device) -> list[float]:
    """Of each update after the first, which makes the optimizer's state. It follows the schedule,
    since a rate that is right after a warm-up may diverge without one."""
    recipe = cell.recipe
    with recipe.switches(), seeded(TIMING_SEED, "timing", device=device), solver_failures():
        learner = ReferenceLearner(Pack((Trial(cell, "final", TIMING_SEED, point),), device))
        feed, seconds = recipe.feed(cell.source, device), []
        batches = chain.from_iterable(feed.training(TIMING_SEED, epoch) for epoch in count(1))
        updates = range(1 + min(UPDATES, recipe.updates(cell.source)))
        for factor, batch in zip(recipe.lr_factors(cell.source, updates), batches, strict=False):
            learner.stepper.scale_rates(factor)
            seconds.append(clock(partial(learner.update, batch), device))
    return seconds[1:]
