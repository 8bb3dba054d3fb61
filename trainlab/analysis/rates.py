"""The `tuning` table: what each search for a learning rate changed."""

import numpy as np
import pandas as pd

from trainlab.analysis.design import validation_scores
from trainlab.store.records import StudyRecord

_FIRST_RATES = 1.01  # every search tries those within a decade of the usual one


def searched(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """The finished tuning trials, with their validation `score` and their search's `usual_lr`."""
    tried = trials[(trials.phase == "tune") & (trials.status != "error")]
    usual = tried.cell.map({cell.cell: cell.usual_lr for cell in study.cells}).astype(float)
    return tried.assign(
        score=validation_scores(study, tried),
        usual_lr=usual,
        among_first=np.log10(tried.lr / usual).abs() < _FIRST_RATES,
    )


def tuning(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Tuned accuracy is the final seeds': the search's own best is flattered by being chosen."""
    tried = searched(study, trials)
    done = cells[cells.cell.isin(tried.cell) & cells.status.isin(["ok", "diverged"])]
    final = trials[trials.phase == "final"]
    tuned = validation_scores(study, final).groupby(final.cell).mean()
    at_usual = tried[tried.lr == tried.usual_lr].set_index("cell")
    first = tried[tried.among_first].groupby("cell").score
    chosen = tried.merge(done[["cell", "lr"]]).set_index("cell").score
    by_cell = {
        "usual_lr": at_usual.usual_lr,
        "usual_accuracy": at_usual.score,
        "tuned_accuracy": tuned,
        "sensitivity": first.max() - first.mean(),
        "forgone": tried.groupby("cell").score.max() - chosen,
        "lowest_lr": tried.groupby("cell").lr.min(),
        "highest_lr": tried.groupby("cell").lr.max(),
    }
    table = done.assign(
        **{name: values.reindex(done.cell).array for name, values in by_cell.items()}
    )
    ranks = table.groupby("dataset")[["usual_accuracy", "tuned_accuracy"]]
    ranks = ranks.rank(method="min", ascending=False).astype("Int64")
    return table.assign(usual_rank=ranks.usual_accuracy, tuned_rank=ranks.tuned_accuracy)
