"""The `effects` table: what each level, and each pair of levels, does to test accuracy.

An effect is worked out within each seed and then averaged, so that what a seed does to all
combinations at once cancels, and the interval comes from how the seeds disagree.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import pandas as pd

from trainlab.analysis.stats import mean_interval
from trainlab.records import StudyRecord

COLUMNS = (
    *("study", "factor", "level", "factor_2", "level_2", "score"),
    *("effect", "effect_low", "effect_high", "survivors_effect", "seeds", "diverged"),
)


def scores(trials: pd.DataFrame, chance: pd.Series) -> pd.Series:
    """A diverged trial scores chance: leaving it out would reward the levels that diverge."""
    return trials.test_accuracy.where(trials.status == "ok", chance).astype(float)


def scored(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """The final trials of the seeds that every combination has finished, with a `score`."""
    final = trials[(trials.phase == "final") & (trials.status != "error")]
    final = final[final.groupby("seed").cell.transform("size") == len(study.cells)]
    chance = final.cell.map({cell.cell: 1 / cell.classes for cell in study.cells})
    return final.assign(
        score=scores(final, chance),
        **{axis: final[axis].map(str) for axis in study.axes},
    )


def effects(study: StudyRecord, trials: pd.DataFrame) -> Iterator[dict[str, object]]:
    final = scored(study, trials)
    # In a part of the product each level meets other levels, and its mean would mix their effects.
    if final.empty or len(study.cells) < math.prod(final[axis].nunique() for axis in study.axes):
        return
    final = final.assign(diverged=final.status == "diverged")
    for size in (1, 2):
        for factors in map(list, itertools.combinations(study.axes, size)):
            groups = final.groupby(factors, sort=False)
            table = groups.agg(score=("score", "mean"), diverged=("diverged", "sum"))
            interval = mean_interval(_contrasts(final, factors, "score"))
            table["effect"] = interval["mean"]
            table["effect_low"], table["effect_high"] = interval["low"], interval["high"]
            table["survivors_effect"] = _contrasts(final, factors, "test_accuracy").mean(axis=1)
            for row in table.reset_index().to_dict("records"):
                names = [name for factor in factors for name in (factor, row.pop(factor))]
                labels = dict(zip(COLUMNS[1:5], names, strict=False))
                yield {"study": study.name, **labels, **row, "seeds": final.seed.nunique()}


def _contrasts(final: pd.DataFrame, factors: Sequence[str], metric: str) -> pd.DataFrame:
    """A row for each level or pair, and a column for each seed."""

    def mean_within(*columns: str) -> pd.Series:
        return final.groupby(["seed", *columns])[metric].transform("mean")

    overall = mean_within()
    contrast = mean_within(*factors) - overall
    if len(factors) == 2:  # what the pair does beyond the sum of its two levels
        for factor in factors:
            contrast -= mean_within(factor) - overall
    return final.assign(contrast=contrast).groupby([*factors, "seed"]).contrast.first().unstack()
