"""One workload of a ranking: each optimizer's curves, by search and seed."""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from trainlab.analysis.algoperf import first_reached
from trainlab.analysis.stats import Floats
from trainlab.store.records import TRIAL_KEYS, StudyRecord

Tuning = Literal["tuned", "scouted", "untuned"]

SCOUTS = 5  # a search's first trials, which are the small budget
_SHARE_OF_BUDGET = 2 / 3


class Contest:
    """A *merit* is the metric, turned so that more is better."""

    def __init__(
        self,
        searches: Sequence[StudyRecord],
        optimizers: Sequence[str],
        trials: pd.DataFrame,
        evaluations: pd.DataFrame,
    ) -> None:
        self.study, self._searches, self._optimizers = searches[0], searches, optimizers
        self.metric, self.updates = self.study.metric, self.study.cells[0].updates
        names = [each.name for each in searches]
        self.trials = trials[trials.study.isin(names) & trials.optimizer.isin(optimizers)]
        own = evaluations[evaluations.study.isin(names)].dropna(subset=self.metric.val)
        steps, merits = own.step.to_numpy(float), self.metric.sign * own[self.metric.val].to_numpy()
        self.steps: Floats = np.unique(steps)
        self._curves = {
            key: (steps[rows], merits[rows])
            for key, rows in own.groupby(TRIAL_KEYS).indices.items()
        }
        self._rows: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for row in self.trials.to_dict("records"):
            self._rows.setdefault((row["optimizer"], row["study"]), []).append(row)

    def curves(self, tuning: Tuning = "tuned") -> Floats:
        """Merits by optimizer, search, seed and evaluation; after a divergence, minus infinity."""
        every = [
            [
                self._standing_for(self._rows[optimizer, each.name], tuning)
                for each in self._searches
            ]
            for optimizer in self._optimizers
        ]
        return np.array([[list(map(self._curve, rows)) for rows in own] for own in every])

    def _standing_for(self, rows: list[dict[str, Any]], tuning: Tuning) -> list[dict[str, Any]]:
        """With less tuning, one of the search's own trials stands for all of its seeds."""
        finals = [row for row in rows if row["phase"] == "final"]
        most = {"tuned": 0, "scouted": SCOUTS, "untuned": 1}[tuning]
        if not (tried := [row for row in rows if 0 < row["search_trial"] <= most]):
            return finals
        return [max(tried, key=lambda row: self._curve(row)[-1])] * len(finals)

    def _curve(self, row: dict[str, Any]) -> Floats:
        curve = np.full(len(self.steps), -math.inf)
        if found := self._curves.get(tuple(row[key] for key in TRIAL_KEYS)):
            curve[np.searchsorted(self.steps, found[0])] = found[1]
        return curve

    def updates_to(self, target: float, tuning: Tuning = "tuned") -> Floats:
        """By optimizer, search and seed."""

        def reached(curve: Floats) -> float:
            seen = curve > -math.inf
            return first_reached(self.steps[seen], curve[seen], self.metric.sign * target)

        return np.apply_along_axis(reached, -1, self.curves(tuning))

    @cached_property
    def median_curves(self) -> Floats:
        """Of the tuned trials' merits, by optimizer."""
        return np.asarray(np.median(self.curves(), axis=(1, 2)))

    def usual_target(self, baselines: Sequence[int], tuning: Tuning = "tuned") -> float:
        """What the middle one of them has reached after two thirds of the budget."""
        by_then = self.steps <= max(_SHARE_OF_BUDGET * self.updates, self.steps[0])
        medians = np.median(self.curves(tuning)[list(baselines)], axis=(1, 2))
        merit = np.median(medians[:, by_then].max(axis=1))
        rounded = Context(prec=4, rounding=ROUND_FLOOR).create_decimal(float(merit))
        return self.metric.sign * float(rounded)

    def harder(self, target: float, baselines: Sequence[int]) -> float:
        """Halfway to the best that one of them gets."""
        return float(target + self.metric.sign * self.median_curves[list(baselines)].max()) / 2
