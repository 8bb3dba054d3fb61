"""How combinations learn: over time, and at other rates."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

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


def searches(overview: Overview) -> Iterator[Picture]:
    tuned, tried = overview.table("tuning"), rates.best_so_far(overview.study, overview.trials)
    tried, scale = tried[tried.cell.isin(tuned.cell)], overview.scale
    if tried.empty:
        return
    by = overview.names(tried) if overview.is_small else tried.optimizer
    tried = tried.assign(name=by, val=scale.factor * tried.score, best=scale.factor * tried.best)
    names = list(by.sort_index().unique())
    means = "" if overview.is_small else " Each line is a mean over an optimizer's combinations."
    if len(names) > len(COLOURS):
        means += f" Only the first {len(COLOURS)} optimizers are drawn."
    # A mean is fair only over rates that all of its combinations tried.
    scouts = tried[tried.scouts]
    tries = scouts.groupby(["name", "lr"]).cell.transform("size")
    scouts = scouts[tries == scouts.groupby("name").cell.transform("nunique")]

    def by_rate(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 3)
        lines(panel, scouts, "lr", "val", names)
        for name, colour, marker in zip(names * overview.is_small, COLOURS, MARKERS, strict=False):
            later = tried[(tried["name"] == name) & ~tried.scouts]
            panel.scatter(later.lr, later.val, 12, color=colour, marker=marker, alpha=0.4, lw=0)
        logarithmic(panel, "x")
        panel.set(xlabel="Learning rate", ylabel=scale.axis("Validation"))
        legend(canvas, names)

    def by_budget(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 3)
        lines(panel, tried, "search_trial", "best", names)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="Trials of the search", ylabel=scale.axis("Best validation"))
        within_reach(panel, "y", overview, tried.best)
        legend(canvas, names)

    dots = " Dots are the later trials, on other seeds." * overview.is_small
    caption = f"Lines are on the first tuning seed.{dots}{means} {scale.floor_note}"
    yield Picture("rates", "Sensitivity to the rate", caption, by_rate)
    if tried.search_trial.any():
        caption = (
            "The best single trial so far, from the untuned start. Being the best flatters "
            f"it, but every rival alike.{means}"
        )
        yield Picture("search-budget", "Result against the search's budget", caption, by_budget)
