"""The data behind the page's table of combinations, which explorer.js draws."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from trainlab.analysis import rates
from trainlab.analysis.overview import Overview

_LAYER_NUMBERS = ("output_mean", "output_std", "gradient_mean_abs", "saturated", "dead")
_MOST_EPOCHS = 40
_MOST_DETAIL = 130_000  # rows of layers and history


def data(overview: Overview) -> dict[str, Any]:
    board, failing = (
        overview.table(name).set_index("cell") for name in ("leaderboard", "failures")
    )
    cells = overview.cells.join(board[["rank", "tied"]], on="cell")
    cells = cells.join(failing[["cause", "evidence", "seed"]], on="cell")
    cells = cells.sort_values("rank", kind="stable")
    outcome = cells.cause.fillna(cells.status).mask(cells.tied.fillna(False), "best or tied")
    scale = overview.scale
    words = {
        axis: [overview.spelled(axis, level) for level in cells[axis]]
        for axis in overview.study.axes or ["model"]
    }
    searched = [
        c.cell for c in overview.study.cells if c.settings["tune_on"] and not c.settings["lr"]
    ]
    numbers = {
        "tuned lr": cells.lr.where(cells.cell.isin(searched)),
        **{name: cells[name] for name in overview.study.tuned},
        scale.column("val"): scale.factor * cells[scale.metric.val],
        scale.column("test"): scale.factor * cells[scale.metric.test],
        "step ms": cells.step_ms,
    }
    columns = [
        {"title": "rank", "values": [None if pd.isna(r) else int(r) for r in cells["rank"]]},
        *({"title": axis, "values": levels, "filtered": True} for axis, levels in words.items()),
        *({"title": t, "values": _rounded(v)} for t, v in numbers.items() if v.notna().any()),
        {"title": "outcome", "values": list(outcome), "filtered": True},
    ]
    details = _details(overview, cells.cell)
    combinations = [
        {
            "name": cell.name,
            "evidence": cell.evidence,
            "worst": f"{cell.seed:.0f}",
            **details[cell.cell],
        }
        if cell.fails
        else {"name": cell.name, **details[cell.cell]}
        for cell in cells.itertuples()
    ]
    score = {"title": scale.axis("Validation"), "factor": scale.factor}
    return {"columns": columns, "combinations": combinations, "score": score}


def _details(overview: Overview, cells: pd.Series) -> dict[str, dict[str, Any]]:
    """Each combination's search and trials. A large study keeps those of the best and worst."""
    layers, history = overview.table("layers"), overview.table("history")
    history = history[history.phase == "final"]
    epochs = history.groupby(["cell", "seed"]).epoch.transform("max")
    history = history[(epochs - history.epoch) % -(-epochs // _MOST_EPOCHS) == 0]
    half = math.ceil(len(cells) * _MOST_DETAIL / max(1, len(layers) + len(history)) / 2)
    kept = {*cells.head(half), *cells.tail(half)}

    curves = _series(history, kept, ["step", "train_loss", overview.metric.val], "seed")
    numbers = _series(layers, kept, _LAYER_NUMBERS, "seed", "moment")
    tried = rates.searched(overview.study, overview.trials).sort_values("lr", kind="stable")
    searches = _series(tried.assign(all=0), kept, ["lr", overview.metric.val], "all")
    names = layers.drop_duplicates(["cell", "layer"]).groupby("cell")["name"].agg(list)

    details: dict[str, dict[str, Any]] = defaultdict(lambda: {"trials": [], "omitted": True})
    for cell in kept:
        details[cell] = {"trials": [], "search": searches.get((cell, 0)), "layers": names.get(cell)}
    for trial in overview.trials[overview.trials.phase == "final"].itertuples():
        if trial.cell in kept:
            key = trial.cell, trial.seed
            where = "" if pd.isna(trial.diverged_step) else f" at step {trial.diverged_step}"
            details[trial.cell]["trials"].append(
                {"seed": str(trial.seed), "status": trial.status + where, "curve": curves.get(key)}
                | {moment: numbers.get((*key, moment)) for moment in ("initial", "trained")}
            )
    return details


def _series(
    rows: pd.DataFrame, cells: set[str], columns: Sequence[str], *by: str
) -> dict[Any, list[list[float | None]]]:
    """For each cell and group, a list of each column's values."""
    rows = rows[rows.cell.isin(cells)]
    values = [list(rows[name]) if name == "step" else _rounded(rows[name]) for name in columns]
    return {
        key: [[column[place] for place in places] for column in values]
        for key, places in rows.groupby(["cell", *by]).indices.items()
    }


def _rounded(values: pd.Series) -> list[float | None]:
    rounded = (float(f"{value:.3g}") for value in values.astype(float))
    return [(value or 0) if math.isfinite(value) else None for value in rounded]
