"""A plan's combinations as benchmark cases, whose timings go into a results folder."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from trainlab.analysis.budgets import BUDGETS
from trainlab.analysis.timings import timed_as
from trainlab.components.models.odenet import SolverError
from trainlab.engines.base import Cell
from trainlab.engines.execute import error_message
from trainlab.errors import FAULTS, last_line
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.jobs import CRASHED, TIMED_OUT
from trainlab.execution.plan import Plan, PlannedStudy
from trainlab.execution.runner import Runner
from trainlab.execution.workers import Processes
from trainlab.runtime import inputs
from trainlab.store.folder import Store
from trainlab.store.recorder import Recorder
from trainlab.store.records import Moment, Status, TimingRecord, Weights
from trainlab.study.settings import Study
from trainlab.timing.routine import SHORT_PASSES, Effort, Rounds, Routine

TIMING_SEED = 0


@dataclass(frozen=True)
class Case:
    study: Study
    cell: Cell
    weights: Moment
    pass_number: int = 1
    names_its_study: bool = False  # only where it must, or `-k odenet` would match the ResNets
    for_any_budget: bool = False

    @property
    def key(self) -> tuple[str, str, Moment]:
        return *self.cell.key, self.weights

    @property
    def id(self) -> str:
        """Such as mlp-kaiming-relu-batch-adam-bs32, in characters that `pytest -k` accepts."""
        words = [self.study.name] if self.names_its_study else []
        for setting in dict.fromkeys(["model", *self.study.axes]):
            if self.for_any_budget and setting in BUDGETS:
                continue
            level = self.cell.recipe.settings[setting]
            prefix = "bs" if setting == "batch_size" else f"{setting}_"
            words.append(level if isinstance(level, str) else f"{prefix}{level}")
        if self.weights == "trained":
            words.append("trained")
        return "-".join(re.sub(r"[^\w.+-]+", "_", word).strip("_") for word in words)

    def __repr__(self) -> str:
        return self.id


def cases(plan: Plan, each_budget: bool = False) -> list[Case]:
    """Shuffled, so that a machine's drift over the minutes cannot pass for a level's effect.

    On initial weights one case stands for all budgets, unless `each_budget` is to have its own.
    """
    timed = {planned.study.name for planned in plan.studies if planned.timed}
    stand_ins = timed_as([study for study in plan.manifest.studies if study.name in timed])
    found: dict[tuple[object, ...], Case] = {}
    for planned in plan.studies:
        for cell in planned.cells if planned.timed else []:
            stands_alone = each_budget or stand_ins[cell.key] == cell.key
            moments: list[Moment] = ["initial"] if stands_alone else []
            if cell.recipe.model.timed_when_trained:
                moments.append("trained")
            for weights in moments:
                shared = weights == "initial" and not each_budget
                case = Case(planned.study, cell, weights, for_any_budget=shared)
                found.setdefault(case.key, case)
    uses = Counter(case.id for case in found.values())
    named = [replace(case, names_its_study=uses[case.id] > 1) for case in found.values()]
    return random.Random(0).sample(named, len(named))


class Untimeable(Exception):
    pass


def failure(error: BaseException, case: Case) -> tuple[Status, str]:
    """The status and message of a timing that raised."""
    if isinstance(error, FloatingPointError | SolverError):
        return "diverged", str(error)
    if isinstance(error, Untimeable):
        return "error", str(error)
    return "error", error_message(error, case.cell.recipe)


class Timer:
    def __init__(self, plan: Plan, store: Store, effort: Effort = SHORT_PASSES) -> None:
        self._device, self._store = plan.device, store
        self._machine, self._recorder = plan.manifest.machine, Recorder(store)
        self._measure = Routine(plan.device, effort).measure

    def time(self, case: Case, rounds: Rounds | None = None) -> tuple[Status, str]:
        """One pass. A case that fails is recorded too, and its message is returned."""
        seed, weights = TIMING_SEED, None
        if case.weights == "trained":
            if not (trained := self._trained(case)):
                return self._why_untrained(case)
            seed, weights = trained
        try:
            self.check(case)
            figures = self._measure(rounds, case.cell, seed, weights, case.pass_number == 1)
        except FAULTS as error:
            status, message = failure(error, case)
            self.add(case, seed, status, message=message)
            return status, message
        if figures:
            self.add(case, seed, "ok", **figures)
        return "ok", ""

    def check(self, case: Case) -> None:
        """Timing happens in this process, so it must not meet code that ended a worker's."""
        for message in [case.cell.ending, *self._completed.errors(case.cell)]:
            if last_line(message).startswith((CRASHED, TIMED_OUT)):
                raise Untimeable(f"it was not timed, since training gave {last_line(message)}")
        for (kind, name), planned in case.cell.inputs.items():
            if kind == "file" and inputs.checksum(kind, name) != planned:
                raise Untimeable(inputs.changed_during_the_run(name))

    @cached_property
    def _completed(self) -> CompletedTrials:
        return CompletedTrials(self._store)

    def _trained(self, case: Case) -> tuple[int, Weights] | None:
        """The first seed that survives training, trained here and now if the folder lacks it."""
        for seed in case.study.seeds:
            if not self._store.has_weights(*case.cell.key, seed):
                alone = PlannedStudy(case.study.model_copy(update={"seeds": (seed,)}), [case.cell])
                Runner([alone], self._device, self._store).run(Processes(1))
            if self._store.has_weights(*case.cell.key, seed):
                return seed, self._store.weights(*case.cell.key, seed)
        return None

    def _why_untrained(self, case: Case) -> tuple[Status, str]:
        if set(case.study.seeds) - CompletedTrials(self._store).finals(case.cell).keys():
            return "error", "training raised an error, which the trials table holds"
        return "diverged", "every seed did, so there are no trained weights"

    def add(self, case: Case, seed: int, status: Status, **figures: Any) -> None:
        cell, provenance = case.cell.key
        self._recorder.timing(
            TimingRecord(
                cell=cell,
                provenance=provenance,
                weights=case.weights,
                pass_number=case.pass_number,
                seed=seed,
                status=status,
                timed_at=datetime.now(UTC).isoformat(timespec="seconds"),
                machine=self._machine,
                **figures,
            )
        )

    def write(self) -> None:
        self._recorder.flush()


@contextmanager
def timing(plan: Plan, store: Store, effort: Effort = SHORT_PASSES) -> Iterator[Timer]:
    """A timer for a folder that is being recorded into."""
    timer = Timer(plan, store, effort)
    try:
        yield timer
    finally:
        timer.write()
