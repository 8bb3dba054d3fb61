"""What a results folder already knows about each combination."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trainlab.engines.base import Cell
from trainlab.search import ladder
from trainlab.store.folder import Store
from trainlab.store.records import TRIAL_KEYS, InputRecord, TrialRecord

_COLUMNS = (*TRIAL_KEYS, "status", "val_loss", "val_accuracy")
_STORED_COLUMNS = (*_COLUMNS, "message", "inputs")


class CompletedTrials:
    """The trials that need no more training: stored earlier, or finished in this run."""

    def __init__(self, store: Store | None) -> None:
        self._rows: dict[Hashable, dict[Hashable, Mapping[str, Any]]] = defaultdict(dict)
        self._inputs: dict[Hashable, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
        self._errors: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)
        for row in store.read(TrialRecord, _STORED_COLUMNS).to_pylist() if store else []:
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
        """Of those that have finished, the first to diverge, or else the lowest on validation."""
        rows = self._rows[*cell.key, "final"]
        finished = (seed for seed in sorted(seeds) if seed in rows)
        return min(
            finished,
            key=lambda seed: (rows[seed]["status"] == "ok", rows[seed]["val_accuracy"] or 0),
            default=None,
        )

    def search(self, cell: Cell) -> ladder.Search:
        recipe = cell.recipe
        if lr := recipe.lr or cell.given_lr:
            return ladder.Search(chosen=lr)
        if cell.tuned_under:
            tuned = replace(cell, provenance=cell.tuned_under, tuned_under=None)
            return ladder.Search(chosen=self.search(tuned).chosen)
        costs = {}
        for row in self._rows[*cell.key, "tune"].values():
            if row["status"] == "error":  # a choice without this rate might not be the best
                return ladder.Search()
            if row["status"] == "diverged":
                costs[row["lr"]] = math.inf
            else:
                on_loss = recipe.tune_on == "loss"
                costs[row["lr"]] = row["val_loss"] if on_loss else 1 - row["val_accuracy"]
        return ladder.search(recipe.optimizer.usual_lr(), costs)
