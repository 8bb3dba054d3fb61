"""The `cells` table: each combination's seeds, summed up."""

import numpy as np
import pandas as pd

from trainlab.analysis import design
from trainlab.analysis.stats import mean_interval
from trainlab.store.records import StudyRecord

_AVERAGED = ("train_loss", "val_loss", "val_accuracy", "test_loss", "nfe_forward", "nfe_backward")
_TIMED = ("step_ms", "trained_step_ms", "peak_bytes", "trained_peak_bytes")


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
    edges = [edge.reindex(cells.index) for edge in (tuning.min(), tuning.max())]
    cells["lr_on_edge"] = (cells.lr == edges[0]) | (cells.lr == edges[1])

    finished = count(final[final.status != "error"])
    diverged = count(final[final.status == "diverged"])
    cells["status"] = np.select(
        [count(trials[trials.status == "error"]) > 0, finished < len(study.seeds), diverged > 0],
        ["error", "unfinished", "diverged"],
        "ok",
    )
    cells["seeds"], cells["diverged"] = finished, diverged

    test = mean_interval(survivors.pivot(index="cell", columns="seed", values="test_accuracy"))
    test = test.clip(0, 1).reindex(cells.index)
    cells["test_accuracy"] = test["mean"]
    cells["test_accuracy_low"], cells["test_accuracy_high"] = test["low"], test["high"]
    cells = cells.join(survivors.groupby("cell")[list(_AVERAGED)].mean())
    cells = cells.join(timings.set_index("cell")[list(_TIMED)]).reset_index()
    cells["fails"] = design.fails(study, cells)
    cells["trains_well"] = design.trains_well(study, cells)
    return cells
