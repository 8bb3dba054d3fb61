"""The `cells` table: each combination's seeds, summed up."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
    place, status = cells.index.get_indexer(trials.cell), trials.status.to_numpy()
    is_final = (trials.phase == "final").to_numpy()

    def count(holds: NDArray[np.bool_]) -> NDArray[np.int64]:
        return np.bincount(place[holds], minlength=len(cells))

    # Each copy of rows costs by the column, and most columns are not needed.
    chosen = trials[["cell", "lr", *study.tuned]][is_final].groupby("cell").first()
    lr = cells.lr.fillna(chosen.pop("lr"))
    tried = trials.lr[~is_final].groupby(place[~is_final])
    lowest, highest = (e.reindex(range(len(cells))).to_numpy() for e in (tried.min(), tried.max()))
    finished, diverged = (count(is_final & s) for s in (status != "error", status == "diverged"))
    standing = {
        "lr_on_edge": ((lr < lowest * _NEAR) | (lr > highest / _NEAR)) & (lowest < highest),
        "status": np.select(
            [count(status == "error") > 0, finished < len(study.seeds), diverged > 0],
            ["error", "unfinished", "diverged"],
            "ok",
        ),
        "seeds": finished,
        "diverged": diverged,
    }

    averaged = ["train_loss", *(m.val for m in study.metrics), "nfe_forward", "nfe_backward"]
    needed = ["cell", "seed", "search_luck", *averaged, *(m.test for m in study.metrics)]
    survivors = trials[needed][is_final & (status == "ok")]
    seeds = survivors.groupby("cell")[averaged]
    parts = [
        chosen,
        pd.DataFrame(standing, cells.index),
        *(_tested(study, metric, survivors) for metric in reversed(study.metrics)),
        # A mean over only the seeds that have a score would flatter.
        seeds.mean().where(seeds.count().eq(seeds.size(), axis=0)),
        timings[list(_TIMED)].set_axis(timings.cell),
    ]
    columns = [cells.assign(lr=lr), *(part.reindex(cells.index) for part in parts)]
    cells = pd.concat(columns, axis=1).reset_index()
    cells["fails"] = design.fails(study, cells)
    cells["trains_well"] = design.trains_well(study, cells)
    return cells


def _tested(study: StudyRecord, metric: Metric, survivors: pd.DataFrame) -> pd.DataFrame:
    """If a seed has no score on the test split, a mean over the others would flatter."""
    values = survivors[metric.test]
    whole = survivors[~survivors.cell.isin(survivors.cell[values.isna()])]
    if metric == study.metric:
        whole = with_luck(study, whole, metric.test)
    test = mean_interval(whole.pivot(index="cell", columns="seed", values=metric.test))
    lowest = 0 if metric.percent or (metric.relative and not (values < 0).any()) else None
    test = test.clip(lowest, None if metric.relative else 1)
    return test.set_axis([metric.test, f"{metric.test}_low", f"{metric.test}_high"], axis=1)
