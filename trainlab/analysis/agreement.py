"""Whether the order of a study's combinations carries over from one run to another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from trainlab.analysis.budgets import BUDGETS
from trainlab.analysis.design import validation_scores
from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.analysis.stats import rank_correlation

_FEWEST = 8  # among fewer, a correlation is mostly luck
_UNRELIABLE_BELOW, _CARRIES_FROM, _PARTLY_FROM = 0.4, 0.9, 0.5


@dataclass(frozen=True)
class Agreement:
    """Validation scores of two runs, with a row for each combination and a column for each seed."""

    base: pd.DataFrame
    new: pd.DataFrame

    @property
    def correlation(self) -> float:
        return rank_correlation(self.base.mean(axis=1), self.new.mean(axis=1))

    @cached_property
    def within(self) -> float:
        """Between two seeds of one run: the most that noise lets two seeds agree."""
        base, new = (max(_between_seeds(side, side), 0) for side in (self.base, self.new))
        return math.sqrt(base * new)

    @cached_property
    def across(self) -> float:
        """Between a seed of each. Equal seeds share their luck, so they are never paired."""
        return _between_seeds(self.base, self.new)

    @property
    def verdict(self) -> str:
        if len(self.base) < _FEWEST or not self.within >= _UNRELIABLE_BELOW:
            return "cannot tell"
        if self.across >= _CARRIES_FROM * self.within:
            return "carries over"
        return "partly carries over" if self.across >= _PARTLY_FROM * self.within else "changes"


def _between_seeds(one: pd.DataFrame, other: pd.DataFrame) -> float:
    found = [rank_correlation(one[a], other[b]) for a in one for b in other if a != b]
    return float(np.mean(found)) if found else math.nan


@dataclass(frozen=True)
class Match:
    """Two studies, whose combinations are paired by their axes alone."""

    base: Overview
    new: Overview

    @cached_property
    def axes(self) -> list[str]:
        return list(dict.fromkeys([*self.base.study.axes, *self.new.study.axes]))

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The finished combinations of both, with `_base` and `_new` columns."""
        base, new = (
            side.cells[side.cells.status.isin(["ok", "diverged"])].astype(
                dict.fromkeys(self.axes, str)
            )
            for side in (self.base, self.new)
        )
        return base.merge(new, on=self.axes, suffixes=("_base", "_new"))

    def agreement(self, pairs: pd.DataFrame) -> Agreement:
        return Agreement(_by_seed(self.base, pairs.cell_base), _by_seed(self.new, pairs.cell_new))

    @property
    def differences(self) -> dict[str, tuple[object, object]]:
        """The other settings in which the two differ."""
        base, new = (side.study.cells[0].settings for side in (self.base, self.new))
        shared = (setting for setting in base if setting in new and setting not in self.axes)
        return {name: (base[name], new[name]) for name in shared if base[name] != new[name]}


def _by_seed(side: Overview, cells: pd.Series) -> pd.DataFrame:
    final = side.trials[side.trials.phase == "final"]
    final = final.assign(score=validation_scores(side.study, final))
    return (
        final.pivot(index="cell", columns="seed", values="score").loc[cells].set_axis(cells.index)
    )


def _at_one_budget(base: Overview, new: Overview) -> Match:
    """The longest that both have, or else each one's longest."""
    pairs = [Match(one, other) for one in base.parts for other in new.parts]
    return next((pair for pair in pairs if not pair.differences.keys() & BUDGETS), pairs[0])


def matches(base: Results, new: Results) -> Iterator[Match]:
    """Each study of `base` with its namesake, or else with a study that has the same axes.

    They are held to one budget, since any two runs agree that training longer helps.
    """
    names = {study.name for study in base.studies}
    for study in base.studies:
        rivals = [other for other in new.studies if other.name == study.name] or [
            other
            for other in new.studies
            if other.name not in names and set(other.axes) == set(study.axes)
        ]
        if rivals:
            match = _at_one_budget(Overview(base, study), Overview(new, rivals[0]))
            comparable = all(
                axis in side.cells for side in (match.base, match.new) for axis in match.axes
            )
            if (
                match.axes
                and comparable
                and study.metric == rivals[0].metric
                and len(match.pairs) > 1
            ):
                yield match
