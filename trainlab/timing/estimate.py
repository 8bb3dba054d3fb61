"""What a plan would train, and about how long that would take: `--dry-run`."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from trainlab.components import user_code
from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.engines.base import Pack, Trial
from trainlab.engines.choice import make_learner
from trainlab.engines.loop import Loop
from trainlab.errors import FAULTS, TrainlabError, last_line
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.plan import Plan, PlannedStudy
from trainlab.execution.runner import packed, tuning_trials
from trainlab.runtime.seeding import seeded
from trainlab.store.folder import Store
from trainlab.timing.footprint import clock

_SECONDS_TO_SAMPLE, _SECONDS_FOR_ONE = 10, 0.1
_MOST_STEPS = 20


class Estimate(NamedTuple):
    study: str
    engine: str
    combinations: int
    tuning_trials: int
    final_trials: int
    stored_trials: int
    worker_seconds: float


def estimates(plan: Plan, store: Store | None) -> Iterator[Estimate]:
    """From a few steps of each kind of pack. Nothing is stored."""
    completed = CompletedTrials(store)
    for planned in plan.studies:
        for engine in dict.fromkeys(cell.engine for cell in planned.cells):
            cells = [cell for cell in planned.cells if cell.engine == engine]
            trials = list(_due(PlannedStudy(planned.study, cells), completed))
            tuned = sum(trial.phase == "tune" for trial in trials)
            seconds = _total_seconds(list(packed(trials, plan.device, lambda _: False)))
            stored = len(cells) * len(planned.study.seeds) - (len(trials) - tuned)
            counts = len(cells), tuned, len(trials) - tuned, stored
            yield Estimate(planned.study.name, engine, *counts, seconds)


def _due(planned: PlannedStudy, completed: CompletedTrials) -> Iterator[Trial]:
    searches = {cell: completed.proposal(cell) for cell in planned.cells}
    yield from chain(*tuning_trials(searches))
    for cell, search in searches.items():
        point, done = search.chosen or cell.recipe.untuned, completed.finals(cell)
        yield from (
            Trial(cell, "final", seed, point) for seed in planned.study.seeds if seed not in done
        )


def _total_seconds(packs: list[Pack]) -> float:
    """Each model and batch size is sampled, and its other shapes of pack while there is time."""
    kinds: dict[Hashable, dict[Hashable, list[Pack]]] = defaultdict(lambda: defaultdict(list))
    for pack in packs:
        levels = pack.cell.recipe.settings
        shape = levels["activation"], levels["norm"], levels["optimizer"], len(pack.trials)
        kinds[levels["dataset"], levels["model"], levels["batch_size"]][shape].append(pack)
    total = 0.0
    for shapes in kinds.values():
        deadline = time.monotonic() + _SECONDS_TO_SAMPLE / len(kinds)
        seconds = work_sampled = 0.0
        for alike in random.Random(0).sample(list(shapes.values()), len(shapes)):
            seconds += _seconds(alike[0]) * _work(alike) / _work(alike[:1])
            work_sampled += _work(alike)
            if time.monotonic() > deadline:
                break
        total += seconds * sum(map(_work, shapes.values())) / work_sampled
    return total


def _work(packs: list[Pack]) -> float:
    return sum(len(pack.trials) * pack.cell.recipe.updates(pack.cell.source) for pack in packs)


def _seconds(pack: Pack) -> float:
    recipe, source, device = pack.cell.recipe, pack.cell.source, pack.device
    if ending := pack.cell.ending:
        raise TrainlabError(f"a step of {recipe.model.label} gave {last_line(ending)}")
    try:
        with recipe.switches(), seeded("estimate", device=device), solver_failures():
            feed = recipe.feed(source, device)
            learner = make_learner(pack)
            building = clock(lambda: make_learner(pack), device)
            loop = Loop(pack, learner, feed)
            steps: list[float] = []
            whole = max(1, len(feed.batch_sizes) - 1)  # the last batch is short
            sizes = feed.batch_sizes[: min(whole, learner.updates_at_a_time)]
            while len(steps) < 2 or (sum(steps) < _SECONDS_FOR_ONE and len(steps) < _MOST_STEPS):
                epoch, place = divmod(len(steps), whole // len(sizes))
                if not place:  # a loader starts its workers for each
                    loop.start_epoch(epoch + 1)
                steps.append(clock(lambda: loop.update(*sizes), device) / len(sizes))
            batch = next(feed.splits.test.batches(feed.evaluation_size))
            evaluating = min(clock(lambda: learner.scores([batch]), device) for _ in range(2))
    except SolverError:
        return 0  # it diverges at once
    except FAULTS as error:
        levels = ", ".join(level.label for level in recipe.user_levels)
        raise TrainlabError(
            f"a step of {levels or recipe.model.label} raised: {user_code.described(error)}"
        ) from error
    updates, splits = recipe.updates(source), feed.splits
    batches = [
        math.ceil(split.size / feed.evaluation_size) for split in (splits.validation, splits.test)
    ]
    evaluations = batches[0] * math.ceil(updates / len(feed.batch_sizes)) + batches[1]
    return building + updates * sum(steps[1:]) / len(steps[1:]) + evaluations * evaluating
