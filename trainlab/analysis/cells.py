"""The `cells` table: each combination's seeds, summed up."""

import numpy as np
import pandas as pd

from trainlab.analysis import design
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import mean_interval
from trainlab.store.records import Metric, StudyRecord

_NEAR = 2  # times; a search leans away from the rates that it has not tried
_TIMED = ("step_ms", "trained_step_ms", "peak_bytes", "trained_peak_bytes", "compile_seconds")


def summarise(
    study: StudyRecord, planned: pd.DataFrame, trials: pd.DataFrame, timings: pd.DataFrame
) -> pd.DataFrame:
    """One study's table, from its planned combinations and whatever has finished of them."""
    cells = planned.set_index("cell")
    final = trials[trials.phase == "final"]
    tuning = trials[trials.phase == "tune"].groupby("cell").lr
    survivors = final[final.status == "ok"]

    def count(rows: pd.DataFrame) -> pd.Series:
        return rows.groupby("cell").size().reindex(cells.index, fill_value=0)

    cells["lr"] = cells.lr.fillna(final.groupby("cell").lr.first())
    cells = cells.join(final.groupby("cell")[study.tuned].first())
    lowest, highest = (edge.reindex(cells.index) for edge in (tuning.min(), tuning.max()))
    near_an_end = (cells.lr < lowest * _NEAR) | (cells.lr > highest / _NEAR)
    cells["lr_on_edge"] = near_an_end & (lowest < highest)

    finished = count(final[final.status != "error"])
    diverged = count(final[final.status == "diverged"])
    cells["status"] = np.select(
        [count(trials[trials.status == "error"]) > 0, finished < len(study.seeds), diverged > 0],
        ["error", "unfinished", "diverged"],
        "ok",
    )
    cells["seeds"], cells["diverged"] = finished, diverged

    for metric in reversed(study.metrics):
        cells = cells.join(_tested(study, metric, survivors))
    averaged = [
        "train_loss",
        *(metric.val for metric in study.metrics),
        "nfe_forward",
        "nfe_backward",
    ]
    seeds = survivors.groupby("cell")[averaged]
    # A mean over only the seeds that have a score would flatter.
    cells = cells.join(seeds.mean().where(seeds.count().eq(seeds.size(), axis=0)))
    cells = cells.join(timings.set_index("cell")[list(_TIMED)]).reset_index()
    cells["fails"] = design.fails(study, cells)
    cells["trains_well"] = design.trains_well(study, cells)
    return cells


def _tested(study: StudyRecord, metric: Metric, survivors: pd.DataFrame) -> pd.DataFrame:
    """If a seed has no score on the test split, a mean over the others would flatter."""
    values = survivors[metric.test]
    whole = survivors[values.notna().groupby(survivors.cell).transform("all").astype(bool)]
    if metric == study.metric:
        whole = with_luck(study, whole, metric.test)
    test = mean_interval(whole.pivot(index="cell", columns="seed", values=metric.test))
    lowest = 0 if metric.percent or (metric.relative and not (values < 0).any()) else None
    test = test.clip(lowest, None if metric.relative else 1)
    return test.set_axis([metric.test, f"{metric.test}_low", f"{metric.test}_high"], axis=1)
