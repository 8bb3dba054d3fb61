"""What a results folder already knows about each combination."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trainlab.engines.base import Cell
from trainlab.search.base import Fixed, Proposal, Search
from trainlab.search.ladder import Ladder
from trainlab.store.folder import Store
from trainlab.store.records import TRIAL_KEYS, InputRecord, Metric, TrialRecord

_COLUMNS = (*TRIAL_KEYS, "status", "scores")
_STORED_COLUMNS = (*_COLUMNS, "message", "inputs")


class CompletedTrials:
    """The trials that need no more training: stored earlier, or finished in this run."""

    def __init__(self, store: Store | None) -> None:
        self._rows: dict[Hashable, dict[Hashable, Mapping[str, Any]]] = defaultdict(dict)
        self._inputs: dict[Hashable, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
        self._errors: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)
        for row in store.rows(TrialRecord, _STORED_COLUMNS) if store else []:
            key, trial = (row["cell"], row["provenance"]), (row["seed"], row["lr"])
            self._inputs[key].update(tuple(each.items()) for each in row.pop("inputs") or ())
            if row["status"] == "error":  # an earlier run's error gets another try
                self._errors[key][trial] = row["message"]
            else:
                self._errors[key].pop(trial, None)
                self._enter(row)

    def inputs(self, cell: Cell) -> list[InputRecord] | None:
        """What its stored trials read, or None if it has none."""
        if cell.key not in self._inputs:
            return None
        return [InputRecord.model_validate(dict(each)) for each in self._inputs[cell.key]]

    def errors(self, cell: Cell) -> list[str]:
        """The messages of its stored trials whose last try failed."""
        return list(self._errors[cell.key].values())

    def add(self, record: TrialRecord) -> None:
        self._enter({column: getattr(record, column) for column in _COLUMNS})

    def _enter(self, row: Mapping[str, Any]) -> None:
        which = row["lr"] if row["phase"] == "tune" else row["seed"]
        self._rows[row["cell"], row["provenance"], row["phase"]][which] = row

    def finals(self, cell: Cell) -> dict[int, str]:
        """Each finished seed's status."""
        return {row["seed"]: row["status"] for row in self._rows[*cell.key, "final"].values()}

    def worst_seed(self, cell: Cell, seeds: Sequence[int]) -> int | None:
        """Of those that have finished, the first to diverge, or else the worst on validation."""
        rows = self._rows[*cell.key, "final"]
        finished = (seed for seed in sorted(seeds) if seed in rows)
        metric = cell.recipe.metric.about
        return min(
            finished,
            key=lambda seed: (rows[seed]["status"] == "ok", -_cost(rows[seed], metric)),
            default=None,
        )

    def proposal(self, cell: Cell) -> Proposal:
        """What its search makes of the trials so far."""
        if cell.tuned_under:
            tuned = replace(cell, provenance=cell.tuned_under, tuned_under=None)
            return Proposal(chosen=self.proposal(tuned).chosen)
        recipe, rows = cell.recipe, self._rows[*cell.key, "tune"].values()
        if any(row["status"] == "error" for row in rows):
            return Proposal()  # a choice without that rate might not be the best
        scored = {each.name: each for each in recipe.metrics}
        metric = scored[recipe.tune_on or "loss"]
        return search_of(cell).proposal({row["lr"]: _cost(row, metric) for row in rows})


def search_of(cell: Cell) -> Search:
    lr = cell.recipe.lr or cell.given_lr
    return Fixed(lr) if lr else Ladder(cell.recipe.optimizer.usual_lr())


def _cost(row: Mapping[str, Any], metric: Metric) -> float:
    """On validation. Of a share, it is what is still wrong."""
    if (value := row["scores"].get(metric.val)) is None:
        return math.inf
    return 1 - value if metric.higher_is_better and not metric.relative else -metric.sign * value
