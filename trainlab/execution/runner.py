"""Training whatever a study still lacks, and storing each pack as it finishes."""

import gc
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from statistics import fmean

import torch

from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.choice import engine_of
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.dispatch import Dispatcher
from trainlab.execution.plan import PlannedStudy
from trainlab.execution.workers import Workers
from trainlab.progress import Progress
from trainlab.search.base import Proposal
from trainlab.store.checkpoints import CHECKPOINTS
from trainlab.store.folder import Store
from trainlab.store.recorder import Outcome, Recorder
from trainlab.study.settings import Study

_MOST_NOTES = 2
_MANY_TRIALS, _OBJECTS_BETWEEN_COLLECTIONS = 500, 20_000


@dataclass(eq=False)
class _Family:
    """Combinations that can share a stack. They tune in rounds, which keeps their stacks full."""

    study: Study
    cells: list[Cell]
    trials_out: int = 0
    trials_ahead: int = 0
    trials_done: int = 0
    seconds_spent: float = 0
    luck: dict[tuple[str, str], tuple[float, ...]] = field(default_factory=dict)  # by cell's key


class Runner:
    def __init__(
        self,
        studies: Sequence[PlannedStudy],
        device: torch.device,
        store: Store,
        checkpoints: bool = True,
        title: str = "",
    ) -> None:
        """Several studies keep the workers busier, but must not depend on each other's trials."""
        usual = studies[0].study.name if len(studies) == 1 else f"{len(studies)} studies"
        self._title = title or usual
        self._device, self._store = device, store
        self._completed, self._recorder = CompletedTrials(store), Recorder(store)
        self._checkpoints = store.folder.absolute() if checkpoints else None
        self._families = [family for planned in studies for family in _families(planned)]
        self._family_of = {
            each: family
            for family in self._families
            for cell in family.cells
            for each in (cell, cell.searcher)
        }
        self._dispatcher = Dispatcher()

    def run(self, workers: Workers, progress: bool = False) -> None:
        rounds = [packs for family in self._families if (packs := self._next_round(family))]
        if not rounds:
            return
        # One pack of each family goes first, so that the estimate soon knows what each costs.
        self._dispatcher.add(pack for packs in reversed(rounds) for pack in packs[:-1])
        self._dispatcher.add(packs[-1] for packs in reversed(rounds))

        bar = Progress(self._title, self._trials_ahead(), "trials", shown=progress)
        with bar, workers, _imports_left_uncollected(self._trials_ahead()):
            reported = -math.inf

            def report(at_most_every: float = 1) -> None:
                """This sums over all families, so doing it for each pack would be quadratic."""
                nonlocal reported
                if time.monotonic() - reported >= at_most_every:
                    done = sum(family.trials_done for family in self._families)
                    seconds = _seconds_ahead(self._families, workers.size(self._device))
                    bar.update(done, done + self._trials_ahead(), seconds, self._within_trials())
                    reported = time.monotonic()

            for pack, outcomes, seconds in self._dispatcher.outcomes(workers, report):
                self._finish(self._family_of[pack.cell], outcomes, seconds)
                if pack.checkpoint:  # one that ran out of time goes on in the next run
                    pack.checkpoint.remove(any(o.record.status == "error" for o in outcomes))
            report(at_most_every=0)
        with suppress(OSError):
            (self._store.folder / CHECKPOINTS).rmdir()

    def _within_trials(self) -> str:
        notes = (pack.checkpoint.progress() for pack in self._dispatcher.begun() if pack.checkpoint)
        return "; ".join(islice(filter(None, notes), _MOST_NOTES))

    def _trials_ahead(self) -> int:
        return sum(family.trials_ahead for family in self._families)

    def _finish(self, family: _Family, outcomes: Sequence[Outcome], seconds: float) -> None:
        self._recorder.trials([_with_luck(outcome, family) for outcome in outcomes])
        for outcome in outcomes:
            self._completed.add(outcome.record)
        family.trials_done += len(outcomes)
        family.trials_out -= len(outcomes)
        family.trials_ahead -= len(outcomes)
        family.seconds_spent += seconds
        if not family.trials_out:
            # To the front: finishing a family first leaves whole results behind an interruption.
            self._dispatcher.add(self._next_round(family))

    def _next_round(self, family: _Family) -> list[Pack]:
        searches = {cell: self._completed.proposal(cell) for cell in family.cells}
        tuning, later = tuning_trials(searches)
        final = [
            Trial(cell, "final", seed, search.chosen)
            for cell, search in searches.items()
            if search.chosen
            for seed in self._missing_seeds(cell, family.study)
        ]
        family.luck = {
            cell.key: tuple(-cell.recipe.metric.about.sign * cost for cost in search.luck)
            for cell, search in searches.items()
        }
        undecided = sum(bool(search.pending) for search in searches.values())
        family.trials_ahead = len(tuning + later + final) + undecided * len(family.study.seeds)
        family.trials_out = len(tuning or final)
        return list(self._packs(tuning or final, family.study))

    def _missing_seeds(self, cell: Cell, study: Study) -> Iterator[int]:
        statuses = self._completed.finals(cell)
        for seed in study.seeds:
            if seed not in statuses or (
                statuses[seed] == "ok"
                and _keeps_weights(cell, study)
                and not self._store.has_weights(*cell.key, seed)
            ):
                yield seed

    def _packs(self, trials: Iterable[Trial], study: Study) -> Iterator[Pack]:
        packs = packed(
            trials, self._device, lambda t: t.phase == "final" and _keeps_weights(t.cell, study)
        )
        return (replace(pack, results=self._checkpoints) for pack in packs)


def _with_luck(outcome: Outcome, family: _Family) -> Outcome:
    record = outcome.record
    if luck := family.luck.get((record.cell, record.provenance)):  # only a finished search has any
        return outcome._replace(record=record.model_copy(update={"search_luck": luck}))
    return outcome


def tuning_trials(searches: Mapping[Cell, Proposal]) -> tuple[list[Trial], list[Trial]]:
    """Those to train next, and as many of the same cost as will follow. Each search counts once."""
    now, later = list[Trial](), list[Trial]()
    for cell, search in {c.searcher.key: (c.searcher, s) for c, s in searches.items()}.values():
        own = [Trial(cell, "tune", seed, point, number) for number, seed, point in search.pending]
        now += own
        later += islice(cycle(own), search.later)
    return now, later


@contextmanager
def _imports_left_uncollected(trials: int) -> Iterator[None]:
    """Records come so fast that the collector would walk all of PyTorch again and again."""
    with ExitStack() as undo:
        if trials > _MANY_TRIALS and not gc.get_freeze_count():  # else the caller has seen to it
            gc.freeze()
            undo.callback(gc.unfreeze)
            undo.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield


def _seconds_ahead(families: Sequence[_Family], workers: int) -> float | None:
    """A family that has not started is taken to cost what the others of its study do.

    One study's trials can cost a thousand times another's, so each must have been sampled.
    """
    costs = {f: f.seconds_spent / f.trials_done for f in families if f.trials_done}
    by_study = defaultdict(list)
    for family, cost in costs.items():
        by_study[family.study.name].append(cost)
    usual = {name: fmean(sampled) for name, sampled in by_study.items()}
    ahead = [family for family in families if family.trials_ahead]
    if any(family.study.name not in usual for family in ahead):
        return None
    return sum(f.trials_ahead * costs.get(f, usual[f.study.name]) for f in ahead) / workers


def _keeps_weights(cell: Cell, study: Study) -> bool:
    return study.keep_weights or cell.recipe.model.timed_when_trained


def packed(
    trials: Iterable[Trial], device: torch.device, keeps_weights: Callable[[Trial], bool]
) -> Iterator[Pack]:
    """As few packs as will hold the trials."""
    groups = defaultdict(list)
    # Neighbours with the same optimizer are updated together.
    for trial in sorted(trials, key=lambda trial: trial.cell.recipe.optimizer.label):
        engine = engine_of(trial.cell)
        seed = None if engine.mixes_seeds(trial.cell.source) else trial.seed
        groups[engine.family(trial.cell), trial.phase, seed].append(trial)
    for alike in groups.values():
        size = math.ceil(len(alike) / math.ceil(len(alike) / alike[0].cell.stack_size))
        for start in range(0, len(alike), size):
            yield Pack(tuple(alike[start : start + size]), device, keeps_weights(alike[0]))


def _families(planned: PlannedStudy) -> list[_Family]:
    """In a mixed order, so that the work done so far is a fair sample of what is left."""
    groups: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in planned.cells:
        groups[engine_of(cell.searcher).family(cell.searcher)].append(cell)
    families = [_Family(planned.study, group) for group in groups.values()]
    return random.Random(0).sample(families, len(families))
