"""The `leaderboard` table: combinations by their validation score, and which of them are tied."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.analysis.design import scores, validation_scores
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import dunnett, error_of_a_gap, split
from trainlab.store.records import Metric, StudyRecord

CONFIRMED = 10  # the best, which a report names: each is behind only if the test split agrees
_POOLED = 50  # combinations that hardly learn have less noise than the contenders


def ranked(cells: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Ranked on validation. A mean over survivors would flatter, so no seed may be lost."""
    return best_first(cells[(cells.status == "ok") & cells[metric.val].notna()], metric)


def best_first(rows: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    order = {"val_loss": True, metric.val: not metric.higher_is_better}
    columns = list(reversed(order))
    return rows.sort_values(columns, ascending=[order[name] for name in columns], kind="stable")


def leaderboard(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Scores on different data sets are not rivals, so each has its own ranks."""
    metric = study.metric
    board, final = ranked(cells, metric), trials[trials.phase == "final"]
    # One seed's score of a million would widen the margin until everything was tied.
    by_seed = _by_seed(study, final, validation_scores(study, final))
    rivals = board.groupby("dataset", sort=False)
    margins = {dataset: tie_margin(by_seed.loc[part.cell]) for dataset, part in rivals}
    behind = (rivals[metric.val].transform("first") - board[metric.val]).abs()
    margin = board.dataset.map(margins).astype(float)
    tied = behind <= margin + 1e-12
    named = None if study.axes == ["model"] else CONFIRMED
    on_test = metric.sign * _by_seed(study, final, scores(study, final))
    for _, part in board[margin.notna()].groupby("dataset", sort=False):
        if (best := part.iloc[:named])[metric.test].notna().all():
            tied[best.index] |= _near_the_first(on_test.loc[best.cell])
    return board.assign(
        rank=rivals.cumcount() + 1,
        behind=behind,
        tie_margin=margin,
        tied=tied.astype("boolean").mask(margin.isna()),
    ).loc[rivals.ngroup().sort_values(kind="stable").index]


def _by_seed(study: StudyRecord, final: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    lucky = with_luck(study, final.assign(score=values))
    return lucky.pivot(index="cell", columns="seed", values="score")


def _near_the_first(by_seed: pd.DataFrame) -> NDArray[np.bool_]:
    """All seeds share one small validation split, so the test split must confirm what it shows."""
    means = split(by_seed)[0].mean(1)
    return np.asarray(means[0] - means <= tie_margin(by_seed) + 1e-12)


def tie_margin(by_seed: pd.DataFrame) -> float:
    """Gupta's rule: the true best lies this near the leader in 95% of studies, however many run.

    Rows are combinations, best first.
    """
    error, freedom = error_of_a_gap(by_seed.head(_POOLED))
    return dunnett(len(by_seed) - 1, freedom) * error if freedom else math.nan
