"""The few kinds of figure that claims need."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from trainlab.claims.claim import Finding
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Training
from trainlab.reporting.canvas import BLUE, COLOURS, GREY, MARKERS, Canvas, logarithmic
from trainlab.reporting.document import Picture
from trainlab.reporting.figures import learning, probes
from trainlab.wording import short

Figures = Callable[[Evidence], Iterable[Picture]]

_ACCEPTED = "#cfe8d5"
_AXES = {"%": "Percent", "points": "Points", "": ""}


class Plot(NamedTuple):
    """A line for each `series`: the mean of `y` over the seeds, against `x`."""

    rows: pd.DataFrame
    x: str
    y: str
    x_title: str
    y_title: str
    logarithmic: str = ""  # "x", "y" or "xy"
    least_height: float = 0  # in y, so that a change too small to matter looks it


def lines(title: str, caption: str, *plots: Plot) -> Picture:
    drawn = [plot._replace(rows=plot.rows.dropna(subset=plot.y)) for plot in plots]
    names = list(dict.fromkeys(name for plot in drawn for name in plot.rows.series))

    def draw(canvas: Canvas) -> None:
        across = 2 if len(plots) == 4 else 3
        for panel, plot in zip(canvas.panels(len(plots), across, 2.9), drawn, strict=True):
            learning.lines(panel, plot.rows.assign(name=plot.rows.series), plot.x, plot.y, names)
            for axis in plot.logarithmic:
                logarithmic(panel, axis)
            if "x" not in plot.logarithmic:
                panel.locator_params("x", integer=True)
            low, high = panel.get_ylim()
            if (lacking := plot.least_height - (high - low)) > 0:
                panel.set_ylim(low - lacking / 2, high + lacking / 2)
            panel.set(xlabel=plot.x_title, ylabel=plot.y_title)
        if len(names) > 1:
            learning.legend(canvas, names)

    return Picture(title, title, caption, draw)


def probed(evidence: Evidence, training: Training, **levels: object) -> Iterator[Picture]:
    """The layers of each probed trial with these levels."""
    trials = evidence.rows(training, "curves", **levels)[["cell", "seed"]].drop_duplicates()
    for trial in trials.itertuples():
        yield from probes.probed(evidence.overview(training), trial.cell, trial.seed)


def against_the_rule(findings: Sequence[Finding]) -> Picture:
    """Percentages share an axis, and any other quantity has its own."""
    groups = [
        list(group)
        for _, group in groupby(findings, key=lambda found: found.check.unit or found.check.what)
    ]

    def draw(canvas: Canvas) -> None:
        labels = [[found.check.what for found in group] for group in groups]
        heights = [canvas.rows_height(rows) + 0.1 * len(rows) + 0.05 for rows in labels]
        canvas.figure.set_figheight(sum(heights) + 0.5 * len(groups))
        panels = canvas.figure.subplots(len(groups), height_ratios=heights, squeeze=False)[:, 0]
        for panel, group, rows in zip(panels, groups, labels, strict=True):
            _rows(panel, group)
            canvas.label_rows(panel, rows)
        entries: dict[str, object] = {"mean": Line2D([], [], color=BLUE, marker="o", ls="")}
        if any(len(found.values) > 1 for found in findings):
            entries["95% interval"] = Line2D([], [], color=BLUE)
            entries["a seed"] = Line2D([], [], color=GREY, marker="|", ls="")
        if any(found.check.rule for found in findings):
            entries["what the claim allows"] = Patch(color=_ACCEPTED)
        canvas.legend([(handle, label) for label, handle in entries.items()])

    return Picture("measured", "Measured", "", draw)


def _rows(panel: Axes, group: Sequence[Finding]) -> None:
    scale = 100 if group[0].check.unit else 1
    for row, found in enumerate(group):
        panel.plot([scale * found.low, scale * found.high], [row, row], color=BLUE)
        panel.plot(scale * found.mean, row, "o", color=BLUE, markersize=5)
        if len(found.values) > 1:
            panel.plot(scale * found.values, [row + 0.28] * len(found.values), "|", color=GREY)
        edges = [scale * edge for edge in (found.check.rule or ())[:2] if math.isfinite(edge)]
        panel.plot(edges, [row] * len(edges), ls="")  # only to bring them into view
    panel.margins(x=0.1)
    left, right = panel.get_xlim()
    for row, found in enumerate(group):
        if rule := found.check.rule:
            low, high = max(left, scale * rule.low), min(right, scale * rule.high)
            panel.barh(row, high - low, 0.9, low, color=_ACCEPTED, edgecolor=_ACCEPTED, zorder=0)
    panel.set(xlim=(left, right), xlabel=_AXES[group[0].check.unit])
    panel.locator_params("x", nbins=4)
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value, 9)))
    panel.grid(False, axis="y")


def paths(title: str, caption: str, rows: pd.DataFrame, dotted: Mapping[str, bool]) -> Picture:
    """Curves in the plane, from the columns `across` and `up`; a panel for each `example`."""

    def draw(canvas: Canvas) -> None:
        examples = rows.groupby("example")
        styles = {
            series: {"color": colour, "marker": marker, "ms": 3, "ls": "" if dots else "-"}
            for (series, dots), colour, marker in zip(
                dotted.items(), COLOURS, MARKERS, strict=False
            )
        }
        for panel, (_, own) in zip(canvas.panels(len(examples), 2, 3), examples, strict=True):
            for series, points in own.groupby("series"):
                panel.plot(points.across, points.up, **styles[series])
            panel.set_aspect("equal", adjustable="datalim")
        canvas.legend([(Line2D([], [], **s), name) for name, s in styles.items()])

    return Picture(title, title, caption, draw)
