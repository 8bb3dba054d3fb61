"""A study as a factorial experiment: its scored trials, and the part of it that trains well."""

import itertools
import math
from collections.abc import Iterator, Sequence

import pandas as pd

from trainlab.store.records import StudyRecord

_LEAST_GAIN = 0.05  # over chance
_LEAST_SHARE_OF_BEST = 0.25
_TOLERATED_FAILURES = 0.05
_MOSTLY, _OFTEN, _SEVERAL = 0.5, 0.2, 3
_CONTROL = "none"


def chance(study: StudyRecord, rows: pd.DataFrame) -> pd.Series:
    return rows.cell.map({cell.cell: cell.chance for cell in study.cells}).astype(float)


def scores(trials: pd.DataFrame, chance: pd.Series, metric: str = "test_accuracy") -> pd.Series:
    """A diverged trial scores chance: leaving it out would reward the levels that diverge."""
    return trials[metric].where(trials.status == "ok", chance).astype(float)


def validation_scores(study: StudyRecord, trials: pd.DataFrame) -> pd.Series:
    return scores(trials, chance(study, trials), "val_accuracy")


def scored(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """The final trials of the seeds that every combination has finished, with a `score`."""
    final = trials[(trials.phase == "final") & (trials.status != "error")]
    final = final[final.groupby("seed").cell.transform("size") == len(study.cells)]
    return final.assign(
        score=scores(final, chance(study, final)),
        **{axis: final[axis].map(str) for axis in study.axes},
    )


def is_whole(study: StudyRecord) -> bool:
    """In a part of the product each level meets other levels, and its mean would mix them."""
    levels = ({cell.settings[axis] for cell in study.cells} for axis in study.axes)
    return len(study.cells) == math.prod(map(len, levels))


def fails(study: StudyRecord, cells: pd.DataFrame) -> pd.Series:
    """Whether each combination has a diverged seed, or has finished and learned next to nothing."""
    gain = (cells.val_accuracy - chance(study, cells)).where(cells.status == "ok")
    enough = _LEAST_SHARE_OF_BEST * gain.groupby(cells.dataset).transform("max")
    least = ((1 - chance(study, cells)) / 10).clip(upper=_LEAST_GAIN)  # one class may be 97%
    return (cells.diverged > 0) | (gain < enough.clip(lower=least))


def broken_levels(study: StudyRecord, cells: pd.DataFrame) -> list[tuple[str, str]]:
    """The levels to leave out, worst first, so that hardly any of the other combinations fail.

    Dropping single combinations would keep only the lucky ones of a bad level, and flatter it.
    """
    left = cells.assign(**{axis: cells[axis].map(str) for axis in study.axes})
    left = left.assign(accuracy=left.val_accuracy.fillna(0))
    broken: list[tuple[str, str]] = []
    while left.fails.mean() > _TOLERATED_FAILURES:
        harms = {
            (axis, level): (rows.fails.mean(), -rows.accuracy.mean())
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
    return well & (cells.fails[well].mean() < _MOSTLY)


def varied(rows: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    return [axis for axis in axes if rows[axis].nunique() > 1]


def terms(final: pd.DataFrame, axes: Sequence[str]) -> Iterator[list[str]]:
    """Each axis that varies, then each pair."""
    for size in (1, 2):
        yield from map(list, itertools.combinations(varied(final, axes), size))


def contrast(final: pd.DataFrame, factors: Sequence[str], metric: str = "score") -> pd.Series:
    """For each trial, what its level does within its seed, or its pair beyond the two levels."""

    def mean_within(*columns: str) -> pd.Series:
        return final.groupby(["seed", *columns])[metric].transform("mean")

    overall = mean_within()
    difference = mean_within(*factors) - overall
    if len(factors) == 2:
        for factor in factors:
            difference -= mean_within(factor) - overall
    return difference
