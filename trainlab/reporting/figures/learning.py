"""How combinations learn: over time, and at other rates."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from trainlab.analysis import rates
from trainlab.analysis.overview import Overview
from trainlab.reporting.canvas import COLOURS, MARKERS, Canvas, logarithmic
from trainlab.reporting.document import Picture

_MOST_MARKED = 10  # points on a line


def lines(panel: Axes, rows: pd.DataFrame, x: str, y: str, names: list[str]) -> None:
    """The mean of `y` for each of `names`, which the column `name` holds."""
    for name, colour, marker in zip(names, COLOURS, MARKERS, strict=False):
        own = rows[rows["name"] == name].groupby(x)[y].mean()
        every = max(1, len(own) // _MOST_MARKED)
        style = {"color": colour, "marker": marker, "markevery": every, "markersize": 5}
        sns.lineplot(x=own.index.to_numpy(), y=own.to_numpy(), ax=panel, **style)


def within_reach(
    panel: Axes, axis: Literal["x", "y"], overview: Overview, scores: pd.Series
) -> None:
    """A metric with no bound can be vast in one trial, and would squeeze the others into a line."""
    if overview.metric.relative and scores.max() > 20 * scores.min() > 0:
        logarithmic(panel, axis)


def legend(canvas: Canvas, names: list[str]) -> None:
    handles = (Line2D([], [], color=c, marker=m) for c, m in zip(COLOURS, MARKERS, strict=True))
    canvas.legend(list(zip(handles, names, strict=False)))


def curves(overview: Overview) -> Iterator[Picture]:
    history = overview.table("history").query("phase == 'final' and status == 'ok'")
    if not (history.epoch > 1).any():
        return
    scale = overview.scale
    history = history.assign(
        name=overview.names(history), val=scale.factor * history[overview.metric.val]
    )
    names = list(history["name"].unique())

    def draw(canvas: Canvas) -> None:
        loss, scores = canvas.panels(2, 2, 3)
        lines(loss, history, "step", "train_loss", names)
        lines(scores, history, "step", "val", names)
        if history.train_loss.max() > 20 * history.train_loss.min() > 0:
            logarithmic(loss, "y")
        loss.set(xlabel="Updates", ylabel="Training loss")
        scores.set(xlabel="Updates", ylabel=scale.axis("Validation"))
        within_reach(scores, "y", overview, history.val)
        legend(canvas, names)

    yield Picture("curves", "Learning curves", "Means over the surviving seeds.", draw)


def sensitivity(overview: Overview) -> Iterator[Picture]:
    tuned, tried = overview.table("tuning"), rates.searched(overview.study, overview.trials)
    tried = tried[tried.cell.isin(tuned.cell) & (tried.among_first | overview.is_small)]
    if tried.empty:
        return
    by = overview.names(tried) if overview.is_small else tried.optimizer
    tried = tried.assign(name=by, val=overview.scale.factor * tried.score)
    names = list(by.unique())

    def draw(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 3)
        lines(panel, tried, "lr", "val", names)
        logarithmic(panel, "x")
        panel.set(xlabel="Learning rate", ylabel=overview.scale.axis("Validation"))
        legend(canvas, names)

    caption = f"On the tuning seed. {overview.scale.floor_note}"
    if not overview.is_small:
        caption += " Each line is a mean over an optimizer's combinations, at the five rates that "
        caption += "all of them tried; the middle one is its usual rate."
    if len(names) > len(COLOURS):
        caption += f" Only the first {len(COLOURS)} optimizers are drawn."
    yield Picture("rates", "Sensitivity to the rate", caption, draw)
