"""Sending packs to workers, and getting an outcome for each trial whatever becomes of them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.execute import execute, failed
from trainlab.execution.jobs import SPOILT, Job
from trainlab.execution.workers import Workers
from trainlab.runtime import inputs
from trainlab.runtime.inputs import CHANGING, Input, Inputs
from trainlab.store.recorder import Outcome


class Dispatcher:
    def __init__(self) -> None:
        self._queue: deque[Job[list[Outcome]]] = deque()
        self._packs: dict[Job[list[Outcome]], Pack] = {}
        self._inputs: dict[Cell, dict[Input, str]] = {}

    def add(self, packs: Iterable[Pack]) -> None:
        """Ahead of those that are waiting."""
        for pack in reversed(list(packs)):
            job = Job(partial(execute, pack), pack.device, [trial.cell for trial in pack.trials])
            self._packs[job] = pack
            self._queue.appendleft(job)

    def begun(self) -> list[Pack]:
        """Those that have left the queue, and have not come back."""
        waiting = set(self._queue)
        return [pack for job, pack in self._packs.items() if job not in waiting]

    def outcomes(
        self, workers: Workers, tick: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Pack, list[Outcome], float]]:
        """Each pack with its outcomes and seconds. More may be added meanwhile."""
        for job, done in workers.finished(self._queue, tick):
            pack = self._packs.pop(job)
            if done.ending and job.code and len(pack.trials) > 1:
                # The user's code may end its process in one trial, and not in its neighbours.
                self.add(replace(pack, trials=(trial,)) for trial in pack.trials)
                continue
            found = done.result or [failed(trial, done.ending) for trial in pack.trials]
            if done.spoilt:  # so that it is not timed, in a process that could not be replaced
                found = [_with_line(outcome, SPOILT) for outcome in found]
            pairs = zip(pack.trials, found, strict=True)
            yield pack, [self._with_inputs(*pair, done.inputs) for pair in pairs], done.seconds

    def _with_inputs(self, trial: Trial, outcome: Outcome, seen: Inputs) -> Outcome:
        """A combination's trials must all have read the same, or its mean would be a mixture."""
        recipe = trial.cell.recipe
        if not recipe.own_levels:
            return outcome
        known = self._inputs.setdefault(trial.cell, dict(trial.cell.inputs))
        for (kind, name), checksum in seen.items():
            differs = checksum == CHANGING or known.setdefault((kind, name), checksum) != checksum
            if differs and kind in ("file", "library"):  # a scheduler gives each its own variables
                outcome = failed(trial, inputs.changed_during_the_run(name))
        records = inputs.portable({**trial.cell.inputs, **seen}, recipe.folder)
        return outcome._replace(record=outcome.record.model_copy(update={"inputs": records}))


def _with_line(outcome: Outcome, line: str) -> Outcome:
    if (record := outcome.record).status != "error":
        return outcome
    return Outcome(record.model_copy(update={"message": f"{record.message}\n{line}"}))
