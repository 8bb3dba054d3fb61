"""The `leaderboard` table: combinations by validation accuracy, and which of them are tied."""

import math

import numpy as np
import pandas as pd

from trainlab.analysis.stats import dunnett

_POOLED = 50  # combinations near chance have less noise than the contenders


def ranked(cells: pd.DataFrame) -> pd.DataFrame:
    """Ranked on validation. A mean over survivors would flatter, so no seed may be lost."""
    return best_first(cells[(cells.status == "ok") & cells.val_accuracy.notna()])


def best_first(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(["val_accuracy", "val_loss"], ascending=[False, True], kind="stable")


def leaderboard(cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """One study's. Accuracies on different data sets are not rivals, so each has its own ranks."""
    board, final = ranked(cells), trials[trials.phase == "final"]
    by_seed = final.pivot(index="cell", columns="seed", values="val_accuracy")
    rivals = board.groupby("dataset", sort=False)
    margins = {dataset: tie_margin(by_seed.loc[part.cell]) for dataset, part in rivals}
    behind = rivals.val_accuracy.transform("max") - board.val_accuracy
    margin = board.dataset.map(margins).astype(float)
    return board.assign(
        rank=rivals.cumcount() + 1,
        behind=behind,
        tie_margin=margin,
        tied=(behind <= margin + 1e-12).astype("boolean").mask(margin.isna()),
    ).loc[rivals.ngroup().sort_values(kind="stable").index]


def tie_margin(by_seed: pd.DataFrame) -> float:
    """Gupta's rule: the true best lies this near the leader in 95% of studies, however many run.

    Rows are combinations, best first. What a seed does to all of them is not noise.
    """
    values = by_seed.head(_POOLED).to_numpy(float)
    count, seeds = values.shape
    if count < 2 or seeds < 2:
        return math.nan
    residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    freedom = (count - 1) * (seeds - 1)
    spread = math.sqrt(np.square(residuals).sum() / freedom)
    return dunnett(len(by_seed) - 1, freedom) * spread * math.sqrt(2 / seeds)
