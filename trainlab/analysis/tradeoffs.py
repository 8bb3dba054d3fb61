"""The `tradeoffs` table: the validation score against the time that plain PyTorch takes for it."""

import numpy as np
import pandas as pd

from trainlab.analysis.design import trivial
from trainlab.store.records import StudyRecord

_SHARE_OF_BEST = 0.8  # of its gain over the trivial baseline


def tradeoffs(
    study: StudyRecord,
    cells: pd.DataFrame,
    history: pd.DataFrame,
    evaluations: pd.DataFrame,
    target: float | None = None,
) -> pd.DataFrame:
    """For the combinations whose every seed survived. Without timings it counts only updates."""
    metric, target = study.metric, study.target if target is None else target
    metric.check_target(target)
    history = evaluations if study.evaluations else history
    whole = cells[cells.status == "ok"]
    # An ODE-net's step changes its cost as it trains.
    step_seconds = whole[["step_ms", "trained_step_ms"]].astype(float).mean(axis=1) / 1000
    table = whole.assign(
        train_seconds=step_seconds * whole.updates,
        target=_near_best(study, whole) if target is None else target,
    )

    epochs = history[(history.phase == "final") & history.cell.isin(whole.cell)]
    aims = table.set_index("cell").target.reindex(epochs.cell).to_numpy()
    firsts = (
        epochs[metric.sign * (epochs[metric.val] - aims) >= 0].groupby(["cell", "seed"]).step.min()
    )
    by_cell = firsts.groupby("cell").agg(["size", "mean"]).reindex(table.cell).set_axis(table.index)
    reached = by_cell["size"].fillna(0).astype(int)
    # A mean over the seeds that got there would flatter.
    updates = by_cell["mean"].where(reached == table.seeds).astype(float)
    return table.assign(
        on_front=_on_front(table.assign(merit=metric.sign * table[metric.val])),
        seeds_at_target=reached,
        updates_to_target=updates,
        seconds_to_target=updates * step_seconds,
    )


def _near_best(study: StudyRecord, cells: pd.DataFrame) -> pd.Series:
    """A round score that the best combination on each data set passes."""
    metric, floor = study.metric, trivial(study, cells, study.metric.val)
    best = cells.groupby("dataset")[metric.val].transform(
        "max" if metric.higher_is_better else "min"
    )
    near = floor + _SHARE_OF_BEST * (best - floor)
    if metric.percent:
        return np.floor(100 * near + 1e-9) / 100
    return near.map(lambda score: float(f"{score:.4g}")).astype(float)


def _on_front(table: pd.DataFrame) -> pd.Series:
    """Whether no other combination is as fast and as good, and better in one of the two."""
    timed = table.dropna(subset=["train_seconds", "merit"])
    points = timed[["dataset", "train_seconds", "merit"]]
    distinct = points.drop_duplicates().sort_values(list(points)[1:], ascending=[True, False])
    record = distinct.groupby("dataset").merit.cummax().groupby(distinct.dataset).shift()
    front = pd.MultiIndex.from_frame(distinct[~(distinct.merit <= record)])
    on_front = pd.Series(pd.MultiIndex.from_frame(points).isin(front), timed.index, "boolean")
    return on_front.reindex(table.index)
