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


def score_columns(study: StudyRecord) -> tuple[str, str]:
    """At the usual rate, and at the chosen one."""
    return f"usual_{study.metric.name}", f"tuned_{study.metric.name}"


def tuning(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """The tuned score is the final seeds': the search's own best is flattered by being chosen."""
    tried = searched(study, trials)
    done = cells[cells.cell.isin(tried.cell) & cells.status.isin(["ok", "diverged"])]
    final = trials[trials.phase == "final"]
    tuned = validation_scores(study, final).groupby(final.cell).mean()
    at_usual = tried[tried.lr == tried.usual_lr].set_index("cell")
    tried = tried.assign(merit=study.metric.sign * tried.score)
    first = tried[tried.among_first].groupby("cell").merit
    chosen = tried.merge(done[["cell", "lr"]]).set_index("cell").merit
    untuned, when_tuned = score_columns(study)
    by_cell = {
        "usual_lr": at_usual.usual_lr,
        untuned: at_usual.score,
        when_tuned: tuned,
        "sensitivity": first.max() - first.mean(),
        "forgone": tried.groupby("cell").merit.max() - chosen,
        "lowest_lr": tried.groupby("cell").lr.min(),
        "highest_lr": tried.groupby("cell").lr.max(),
    }
    table = done.assign(
        **{name: values.reindex(done.cell).array for name, values in by_cell.items()}
    )
    ranks = table.groupby("dataset")[[untuned, when_tuned]]
    ranks = ranks.rank(method="min", ascending=not study.metric.higher_is_better).astype("Int64")
    return table.assign(usual_rank=ranks[untuned], tuned_rank=ranks[when_tuned])
