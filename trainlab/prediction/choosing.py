"""Choosing the one trial of a run that new examples are given to."""

from collections.abc import Mapping

import pandas as pd

from trainlab.analysis.ranking import best_first, ranked
from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError, unknown
from trainlab.study.filters import matches


def best_trial(results: Results, where: Mapping[str, object]) -> pd.Series:
    """On validation, the best combination and then its best seed. `where` narrows the choice."""
    trials = results.trials[results.trials.phase == "final"]
    settings = ["study", *results.studies[0].cells[0].settings, "seed"]
    for setting, wanted in where.items():
        if setting not in settings:
            raise TrainlabError(unknown("setting", setting, settings))
        trials = trials[matches(setting, list(trials[setting]), wanted)]
    trials = trials[trials.status == "ok"].drop_duplicates(["cell", "seed"])
    if trials.empty:
        raise TrainlabError(f"{results.folder} holds no such trial that finished without diverging")
    if trials.dataset.nunique() > 1:
        raise TrainlabError(
            f"this run has several data sets; choose one, as with --where 'dataset="
            f"{trials.dataset.iloc[0]}'"
        )
    metrics = {study.metric for study in results.studies if study.name in set(trials.study)}
    if len(metrics) > 1:
        raise TrainlabError(
            f"this run's studies have different metrics; choose one, as with --where 'study="
            f"{trials.study.iloc[0]}'"
        )
    (metric,) = metrics
    if trials.cell.nunique() > 1:
        best = ranked(results.cells[results.cells.cell.isin(trials.cell)], metric)
        if best.empty:
            raise TrainlabError(
                "no combination has a validation score on every seed to be chosen by; name "
                "one with --where"
            )
        trials = trials[trials.cell == best.cell.iloc[0]]
    return best_first(trials, metric).iloc[0]
