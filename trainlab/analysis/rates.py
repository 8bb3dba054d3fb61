"""The `tuning` table: what each search changed."""

import numpy as np
import pandas as pd

from trainlab.analysis.design import validation_scores
from trainlab.analysis.stats import is_unlike
from trainlab.search.base import SCOUTING_SEED, SEEDS_OF_A_SEARCH
from trainlab.store.records import StudyRecord

_NEAR = 1.01  # decades


def searched(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """The finished tuning trials, with their validation `score` and their search's `usual_lr`."""
    tried = trials[(trials.phase == "tune") & (trials.status != "error")]
    usual = tried.cell.map({cell.cell: cell.usual_lr for cell in study.cells}).astype(float)
    scouts = (tried.seed - SCOUTING_SEED) % SEEDS_OF_A_SEARCH == 0
    return tried.assign(
        score=validation_scores(study, tried),
        usual_lr=usual,
        scouts=scouts,
        untuned=scouts & (tried.lr == usual),
        near_usual=scouts & (np.log10(tried.lr / usual).abs() < _NEAR),
    )


def best_so_far(study: StudyRecord, trials: pd.DataFrame) -> pd.DataFrame:
    """Each tuning trial, with the `best` score of its search up to then."""
    tried, sign = searched(study, trials).sort_values("search_trial"), study.metric.sign
    return tried.assign(best=sign * (sign * tried.score).groupby(tried.cell).cummax())


def score_columns(study: StudyRecord) -> tuple[str, str]:
    """At the usual rate, and at the chosen one."""
    return f"usual_{study.metric.name}", f"tuned_{study.metric.name}"


def tuning(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """The tuned score is the final seeds': the search's own best is flattered by being chosen."""
    tried = searched(study, trials)
    done = cells[cells.cell.isin(tried.cell) & cells.status.isin(["ok", "diverged"])]
    final = trials[trials.phase == "final"]
    tuned = validation_scores(study, final).groupby(final.cell).mean()
    at_usual = tried[tried.untuned].set_index("cell")
    near = (study.metric.sign * tried.score)[tried.near_usual].groupby(tried.cell)
    untuned, when_tuned = score_columns(study)
    by_cell = {
        "usual_lr": at_usual.usual_lr,
        untuned: at_usual.score,
        when_tuned: tuned,
        "sensitivity": near.max() - near.mean(),
        "search_trials": tried.groupby("cell").size(),
        "lowest_lr": tried.groupby("cell").lr.min(),
        "highest_lr": tried.groupby("cell").lr.max(),
    }
    table = done.assign(
        **{name: values.reindex(done.cell).array for name, values in by_cell.items()}
    )
    ranks = table.groupby("dataset")[[untuned, when_tuned]]
    ranks = ranks.rank(method="min", ascending=not study.metric.higher_is_better).astype("Int64")
    return table.assign(usual_rank=ranks[untuned], tuned_rank=ranks[when_tuned])


def gain(study: StudyRecord, tuned: pd.DataFrame, trials: pd.DataFrame) -> float | None:
    """Of these rows of `tuning` on average, or None if it could be the luck of the usual rate's
    one seed."""
    final = trials[(trials.phase == "final") & trials.cell.isin(tuned.cell)]
    by_seed = validation_scores(study, final).groupby(final.seed).mean()
    untuned = tuned[score_columns(study)[0]].mean()
    return study.metric.sign * (by_seed.mean() - untuned) if is_unlike(untuned, by_seed) else None
