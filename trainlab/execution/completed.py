"""What a results folder already knows about each combination."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from trainlab.engines.base import Cell
from trainlab.search.base import BOTH, Attempt, Cost, Fixed, Point, Proposal, Search
from trainlab.search.narrowing import Narrowing
from trainlab.store.folder import Store
from trainlab.store.records import LOSS, TRIAL_KEYS, InputRecord, Metric, TrialRecord

_COLUMNS = (*TRIAL_KEYS, "hyperparameters", "status", "scores")
_STORED_COLUMNS = (*_COLUMNS, "message", "inputs")


class CompletedTrials:
    """The trials that need no more training: stored earlier, or finished in this run."""

    def __init__(self, store: Store | None) -> None:
        self._rows: dict[Hashable, dict[Any, Mapping[str, Any]]] = defaultdict(dict)
        self._inputs: dict[Hashable, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
        self._errors: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)
        self._proposals: dict[Hashable, Proposal] = {}
        for row in store.rows(TrialRecord, _STORED_COLUMNS) if store else []:
            key, trial = (row["cell"], row["provenance"]), _identity(row)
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
        keys = dict.fromkeys([cell.searcher.key, cell.key])
        return [message for key in keys for message in self._errors[key].values()]

    def add(self, record: TrialRecord) -> None:
        self._enter({column: getattr(record, column) for column in _COLUMNS})

    def _enter(self, row: Mapping[str, Any]) -> None:
        self._rows[row["cell"], row["provenance"], row["phase"]][_identity(row)] = row
        if row["phase"] == "tune":
            self._proposals.pop((row["cell"], row["provenance"]), None)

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
        """What its search makes of the trials so far. Those pending are its `searcher`'s."""
        cell = cell.searcher
        if cell.key not in self._proposals:
            self._proposals[cell.key] = self._proposal(cell)
        return self._proposals[cell.key]

    def _proposal(self, cell: Cell) -> Proposal:
        recipe, rows = cell.recipe, self._rows[*cell.key, "tune"]
        if any(row["status"] == "error" for row in rows.values()):
            return Proposal()  # a choice without that trial might not be the best
        scored, reported = {each.name: each for each in recipe.metrics}, recipe.metric.about
        metrics = LOSS, scored.get(str(recipe.tune_on), reported), reported
        costs = {at: Cost(*(_cost(row, each) for each in metrics)) for at, row in rows.items()}
        return search_of(cell).proposal(costs)


def search_of(cell: Cell) -> Search:
    recipe = cell.recipe
    if cell.given or not recipe.is_tuned:
        return Fixed(cell.given or recipe.untuned)
    tunes_lr, with_the_loss = not recipe.lr, recipe.tune_on == BOTH
    return Narrowing(
        *(recipe.untuned.lr, recipe.search_trials, tunes_lr, recipe.ranges, with_the_loss),
        seed=recipe.search_seed,
    )


def stored_point(row: Mapping[str, Any]) -> Point:
    return Point.of({"lr": row["lr"], **row["hyperparameters"]})


def _identity(row: Mapping[str, Any]) -> Attempt | int:
    """Among a combination's trials of one phase."""
    if row["phase"] == "final":
        return row["seed"]
    return Attempt(row["search_trial"], row["seed"], stored_point(row))


def _cost(row: Mapping[str, Any], metric: Metric) -> float:
    value = row["scores"].get(metric.val)
    return math.inf if value is None else -metric.sign * value
