"""A study as a factorial experiment: its scored trials, and the part of it that trains well."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from trainlab.analysis import budgets
from trainlab.analysis.stats import Floats
from trainlab.store.records import LOSS, Metric, StudyRecord

_LEAST_GAIN = 0.05  # over the trivial baseline
_LEAST_SHARE_OF_BEST = 0.25
_TOLERATED_FAILURES = 0.05
_MOSTLY, _OFTEN, _SEVERAL = 0.5, 0.2, 3
_CONTROL = "none"


def trivial(study: StudyRecord, rows: pd.DataFrame, column: str) -> pd.Series:
    """For each row, this score of the answer that needs no look at the inputs."""
    return rows.cell.map({c.cell: c.trivial.get(column) for c in study.cells}).astype(float)


def gain(metric: Metric, values: pd.Series, trivial: pd.Series) -> pd.Series:
    """Over the trivial baseline: in points, or as a share of it."""
    return metric.sign * (values - trivial) / (trivial.abs() if metric.relative else 1)


def margin(metric: Metric, score: float) -> float:
    """A difference too small to act on: the gate's margin, but less near a perfect score."""
    if metric.relative:
        return metric.margin / 100 * abs(score)
    return min(metric.margin / 100, abs(1 - score) / 10) if metric.percent else metric.margin / 100


def scores(study: StudyRecord, trials: pd.DataFrame, column: str | None = None) -> pd.Series:
    """On the test split. A trial that has none scores the trivial baseline: leaving it out would
    reward the levels that diverge. Where a metric has no bound, no trial scores worse than that."""
    metric, column = study.metric, column or study.metric.test
    floor = trivial(study, trials, column)
    values = trials[column].where(trials.status == "ok").astype(float).fillna(floor)
    return values if metric.percent else values.mask(metric.sign * (values - floor) < 0, floor)


def validation_scores(study: StudyRecord, trials: pd.DataFrame) -> pd.Series:
    return scores(study, trials, study.metric.val)


def scored(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """The final trials of the seeds that every combination has finished, with a `score`."""
    final = trials[(trials.phase == "final") & (trials.status != "error")]
    final = final[final.groupby("seed").cell.transform("size") == len(study.cells)]
    return final.assign(
        score=scores(study, final),
        **{axis: final[axis].map(str) for axis in study.axes},
    )


def is_whole(study: StudyRecord) -> bool:
    """In a part of the product each level meets other levels, and its mean would mix them."""
    levels = ({cell.settings[axis] for cell in study.cells} for axis in study.axes)
    return len(study.cells) == math.prod(map(len, levels))


def fails(study: StudyRecord, cells: pd.DataFrame) -> pd.Series:
    """Whether each combination has a diverged seed, or has finished and learned next to nothing."""
    metric, floor = study.metric, trivial(study, cells, study.metric.val)
    gains = gain(metric, cells[metric.val], floor).where(cells.status == "ok")
    budget = {c.cell: str(name) for name, part in budgets.parts(study).items() for c in part.cells}
    best = gains.groupby([cells.dataset, cells.cell.map(budget)]).transform("max")
    # One class may be 97%.
    least = _LEAST_GAIN if metric.relative else ((1 - floor) / 10).clip(upper=_LEAST_GAIN)
    # Where classes overlap, the best possible model wins little, and only its loss shows the gain.
    of_loss = gain(LOSS, cells[LOSS.val], trivial(study, cells, LOSS.val))
    learned = metric.percent & (of_loss >= _LEAST_GAIN)
    behind = (best >= least) & (gains < _LEAST_SHARE_OF_BEST * best)
    return (cells.diverged > 0) | behind | ((gains < least) & ~learned)


def broken_levels(study: StudyRecord, cells: pd.DataFrame) -> list[tuple[str, str]]:
    """The levels to leave out, worst first, so that hardly any of the other combinations fail.

    Dropping single combinations would keep only the lucky ones of a bad level, and flatter it.
    They are judged at the longest budget: a level that is only slow is not broken.
    """
    study = budgets.longest(study)
    cells = budgets.within(cells, study)
    left = cells.assign(**{axis: cells[axis].map(str) for axis in study.axes})
    metric = study.metric
    merit = metric.sign * left[metric.val]
    left = left.assign(merit=merit.fillna(0 if metric.percent else merit.min()))
    broken: list[tuple[str, str]] = []
    while left.fails.mean() > _TOLERATED_FAILURES:
        harms = {
            (axis, level): (rows.fails.mean(), -rows.merit.mean())
            for axis in varied(left, study.axes)
            for level, rows in left.groupby(axis, sort=False)
            if rows.fails.mean() > left.fails.mean() and _is_to_blame(level, rows.fails)
        }
        if not harms:
            break
        axis, level = max(harms, key=lambda key: harms[key])
        broken.append((axis, level))
        left = left[left[axis] != level]
    return broken


def _is_to_blame(level: str, fails: pd.Series) -> bool:
    if level == _CONTROL:  # what a norm does is measured against it
        return bool(fails.mean() > _MOSTLY)
    return bool(fails.mean() >= (_OFTEN if fails.sum() >= _SEVERAL else _MOSTLY))


def trains_well(study: StudyRecord, cells: pd.DataFrame) -> pd.Series:
    """Whether each combination is free of broken levels.

    None is until the whole product has finished, or if even those mostly fail.
    """
    well = pd.Series(is_whole(study) and cells.status.isin(["ok", "diverged"]).all(), cells.index)
    for axis, level in broken_levels(study, cells):
        well &= cells[axis].map(str) != level
    return well & (budgets.within(cells[well], budgets.longest(study)).fails.mean() < _MOSTLY)


def varied(rows: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    return [axis for axis in axes if rows[axis].nunique() > 1]


def terms(final: pd.DataFrame, axes: Sequence[str]) -> Iterator[list[str]]:
    """Each axis that varies, then each pair."""
    for size in (1, 2):
        yield from map(list, itertools.combinations(varied(final, axes), size))


def contrast(final: pd.DataFrame, factors: Sequence[str], metric: str = "score") -> pd.Series:
    """For each trial, what its level does within its seed, or its pair beyond the two levels."""

    values = final[metric].to_numpy(float, na_value=np.nan)
    given = ~np.isnan(values)
    codes = {column: pd.factorize(final[column])[0] for column in ("seed", *factors)}

    @np.errstate(invalid="ignore")
    def mean_within(*columns: str) -> Floats:
        """pandas would take ten times as long, and a report asks hundreds of times."""
        group = codes["seed"]
        for column in columns:
            group = group * (codes[column].max(initial=0) + 1) + codes[column]
        means = np.bincount(group, np.where(given, values, 0)) / np.bincount(group, given)
        return np.asarray(means[group])

    overall = mean_within()
    difference = mean_within(*factors) - overall
    if len(factors) == 2:
        for factor in factors:
            difference -= mean_within(factor) - overall
    return pd.Series(difference, final.index)
