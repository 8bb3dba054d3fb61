"""The `convergence` table: whether a study's leaders are still improving when training ends."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from trainlab.analysis import budgets, design
from trainlab.analysis.stats import mean_interval
from trainlab.store.records import Metric, StudyRecord

IMPROVING, LEVELLED_OFF, OPEN = "still improving", "levelled off", "open"
CURVE = "curve"
COLUMNS = (
    *("study", "budget", "dataset", "verdict", "leaders", "basis", "epochs", "decays"),
    *("gain", "low", "high", "margin"),
)

_MOST_LEADERS = 10


def convergence(study: StudyRecord, cells: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """On validation. `history` is that of the final trials."""
    table = pd.DataFrame(list(_rows(study, cells, history)), columns=COLUMNS)
    return table.astype({"epochs": "Int64"})


def quarter(epochs: Any) -> Any:
    """Of so many epochs, rounded up."""
    return -(-epochs // 4)


def _rows(
    study: StudyRecord, cells: pd.DataFrame, history: pd.DataFrame
) -> Iterator[dict[str, object]]:
    metric, parts = study.metric, list(budgets.each_budget(study).items())
    cells = cells[(cells.status == "ok") & cells[metric.val].notna()]
    history = history[["cell", "seed", "epoch", metric.val]]
    every_end, on_curves = _ends_and_gains(study, history[history.cell.isin(cells.cell)])
    lengths = history.groupby("cell").epoch.max()
    for (budget, part), shorter in zip(parts, [*parts[1:], None], strict=True):
        twins = _twins(study, part, shorter[1]) if shorter else {}
        for dataset, own in budgets.within(cells, part).groupby("dataset", sort=False):
            if (ends := every_end.reindex(own.cell).dropna()).empty:
                continue
            basis, gains = CURVE, on_curves.loc[ends.index]
            over_twins = ends - every_end.reindex(ends.index.map(twins)).to_numpy()
            if shorter and _leaders_gains(metric, ends, over_twins).notna().all():
                basis, gains = str(shorter[0]), over_twins
            best = own[own.cell.isin(_leaders(metric, ends))]
            decays = any(
                _may_decay(study, row.schedule, row.optimizer) for row in best.itertuples()
            )
            epochs = lengths[best.cell].unique()
            yield {
                "study": study.name,
                "budget": budget,
                "dataset": dataset,
                "basis": basis,
                "epochs": epochs[0] if len(epochs) == 1 else None,
                "decays": decays,
                **judged(metric, ends, gains, flattened=decays and basis == CURVE),
            }


def _ends_and_gains(study: StudyRecord, history: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By cell and seed: the last score, and the last quarter's mean less the one's before."""
    scores, trial = history[study.metric.val], [history.cell, history.seed]
    epochs = history.epoch.groupby(trial).transform("max")
    from_the_end = (epochs - history.epoch) // quarter(epochs)

    def mean(rows: pd.Series) -> pd.DataFrame:
        return scores.where(rows).groupby(trial).mean().unstack()

    return mean(history.epoch == epochs), mean(from_the_end == 0) - mean(from_the_end == 1)


def _twins(study: StudyRecord, part: StudyRecord, shorter: StudyRecord) -> dict[str, str | None]:
    """Each combination at the shorter budget, if that is near enough to say how this one ends."""
    if budgets.length(study, part) > 2 * budgets.length(study, shorter):
        return {}
    earlier = {budgets.without_budget(cell): cell.cell for cell in shorter.cells}
    return {cell.cell: earlier.get(budgets.without_budget(cell)) for cell in part.cells}


def _may_decay(study: StudyRecord, schedule: str, optimizer: str) -> bool:
    follows = study.levels["optimizer"][optimizer].get("schedule", True)
    return bool(follows) and schedule.partition("(")[0] != "constant"


def _leaders(metric: Metric, ends: pd.DataFrame) -> pd.Index:
    count = min(_MOST_LEADERS, math.ceil(len(ends) / 4))
    return (metric.sign * ends.mean(axis=1)).nlargest(count).index


def leaders_by_seed(metric: Metric, ends: pd.DataFrame) -> dict[int, pd.Index]:
    """A lucky last epoch makes both a leader and a gain, so the other seeds choose."""
    alone = ends.shape[1] == 1
    return {seed: _leaders(metric, ends if alone else ends.drop(columns=seed)) for seed in ends}


def _leaders_gains(metric: Metric, ends: pd.DataFrame, gains: pd.DataFrame) -> pd.Series:
    leaders = leaders_by_seed(metric, ends)
    return metric.sign * pd.Series([gains[s][own].mean(skipna=False) for s, own in leaders.items()])


def judged(
    metric: Metric, ends: pd.DataFrame, gains: pd.DataFrame, flattened: bool
) -> dict[str, object]:
    """A decaying rate has `flattened` the curves whether or not more training would help."""
    leaders = _leaders(metric, ends)
    gain, low, high = mean_interval(_leaders_gains(metric, ends, gains).to_frame().T).iloc[0]
    margin = design.margin(metric, ends.loc[leaders].mean(axis=None))
    verdict = OPEN
    if low > 0 and gain > margin:
        verdict = IMPROVING
    elif high <= margin and not flattened:
        verdict = LEVELLED_OFF
    figures = {"gain": gain, "low": low, "high": high, "margin": margin}
    return {"verdict": verdict, "leaders": len(leaders), **figures}
