"""What combinations cost: step times, scores against time, and a few models side by side."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from trainlab.analysis.overview import Overview
from trainlab.reporting.canvas import BLUE, GREY, ORANGE, Canvas, logarithmic
from trainlab.reporting.document import Picture
from trainlab.reporting.figures.effects import MOST_LEVELS
from trainlab.reporting.figures.learning import within_reach
from trainlab.wording import three_digits

_MOST_ON_FRONT = 8
_NUMBER_GAP = 0.04  # of the panel's width


def step_times(overview: Overview) -> Iterator[Picture]:
    longest = overview.longest  # a step takes as long at any budget
    timed = longest.cells.dropna(subset="step_ms")
    levels = {axis: list(timed[axis].map(str).unique()) for axis in longest.study.axes}
    levels = {axis: names for axis, names in levels.items() if 1 < len(names) <= MOST_LEVELS}
    if not levels:
        return

    def draw(canvas: Canvas) -> None:
        for axis, panel in canvas.groups(dict(levels)).items():
            quartiles = timed.step_ms.groupby(timed[axis].map(str), sort=False).describe()
            places = np.arange(len(quartiles))
            panel.hlines(places, quartiles["25%"], quartiles["75%"], color=BLUE)
            sns.scatterplot(x=quartiles["50%"].to_numpy(), y=places, color=BLUE, s=30, ax=panel)
        panel.set(xlabel="One training step (ms)", xlim=(0, None))

    caption = f"Medians and quartiles of {len(timed):,} combinations, each timed alone."
    yield Picture("step-times", "What each level costs", caption, draw)


def front(overview: Overview) -> pd.DataFrame:
    """The Pareto front from fast to slow, thinned evenly to what a figure can number."""
    table = overview.table("tradeoffs")
    best = table[table.on_front.fillna(False)].sort_values("train_seconds", kind="stable")
    places = np.linspace(0, len(best) - 1, min(len(best), _MOST_ON_FRONT)).round()
    return best.iloc[places.astype(int)]


def pareto(overview: Overview) -> Iterator[Picture]:
    timed = overview.table("tradeoffs").dropna(subset=["train_seconds", overview.metric.val])
    if len(timed) < 2:
        return
    scale = overview.scale

    def draw(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 3.8)
        x, y = timed.train_seconds, scale.factor * timed[overview.metric.val]
        sns.scatterplot(x=x, y=y, color="0.6", s=9 if len(x) > 100 else 25, linewidth=0, ax=panel)
        entries: list[tuple[object, str]] = [(panel.collections[0], "a combination")]
        for _, best in timed[timed.on_front].sort_values("train_seconds").groupby("dataset"):
            (line,) = panel.step(
                x[best.index], y[best.index], "o-", where="post", color=BLUE, markersize=4
            )
        for target in timed.target.unique():
            aim = panel.axhline(scale.factor * target, color=ORANGE, linestyle="--")
        logarithmic(panel, "x")
        panel.margins(x=0.08, y=0.08)
        within_reach(panel, "y", overview, y)
        _number(panel, x, y, front(overview).index)
        panel.set(xlabel="Time to train (s)", ylabel=scale.axis("Validation"))
        canvas.legend([*entries, (line, "Pareto front"), (aim, "target")])

    yield Picture(
        "pareto",
        f"{scale.name.capitalize()} against time",
        "Time is updates × step time, in plain PyTorch and without evaluation. Both axes are "
        "noisy, so points near the front are as good as those on it. Combinations with a diverged "
        "seed are left out.",
        draw,
    )


def _number(panel: Axes, x: pd.Series, y: pd.Series, rows: pd.Index) -> None:
    """In a row above all points, each with a line down to its own."""
    low, high = panel.get_ylim()
    panel.set_ylim(top=high + 0.1 * (high - low))
    left, right = np.log(panel.get_xlim())
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0}
    place = -np.inf
    for number, row in enumerate(rows, start=1):
        last_place = 0.98 - _NUMBER_GAP * (len(rows) - number)
        place = min(max((np.log(x[row]) - left) / (right - left), place + _NUMBER_GAP), last_place)
        where = (x[row], y[row]), (place, 0.94)
        panel.annotate(
            str(number), *where, textcoords="axes fraction", ha="center", arrowprops=leader
        )


def side_by_side(overview: Overview) -> Iterator[Picture]:
    cells, scale, test = overview.cells.reset_index(drop=True), overview.scale, overview.metric.test
    peaks = cells[["peak_bytes", "trained_peak_bytes"]].astype(float) / 1e6
    costs = {
        "Step time (ms)": cells[["step_ms", "trained_step_ms"]],
        "Peak memory (MB)": peaks,
        "Parameters (thousands)": cells[["parameters"]] / 1000,
        "Compile time (s)": cells[["compile_seconds"]],
        "Solver evaluations a step": (cells.nfe_forward + cells.nfe_backward).to_frame(),
    }
    if cells.parameters.nunique() == 1:
        del costs["Parameters (thousands)"]
    costs = {title: table for title, table in costs.items() if table.notna().any(axis=None)}
    if cells[test].isna().all() and not costs:
        return
    labels = list(cells["name"] + cells.diverged.map(lambda n: f" ({n} diverged)" if n else ""))

    def draw(canvas: Canvas) -> None:
        height = 0.65 + 0.1 * len(cells) + canvas.rows_height(labels)
        across = 2 if len(costs) == 3 else 3
        scores, *panels = canvas.panels(1 + len(costs), across, height, sharey=True)
        survivors = overview.trials.query("phase == 'final' and status == 'ok'")
        row = survivors.cell.map(dict(zip(cells.cell, cells.index, strict=True))).astype(float)
        low, high = (scale.factor * cells[f"{test}_{end}"] for end in ("low", "high"))
        scores.hlines(cells.index, low, high, color=BLUE)
        scores.scatter(scale.factor * cells[test], cells.index, color=BLUE, s=30)
        scores.scatter(scale.factor * survivors[test], row + 0.27, color=GREY, marker="|", s=25)
        scores.set_xlabel(scale.axis("Test"))
        within_reach(scores, "x", overview, cells[test])
        canvas.label_rows(scores, labels)
        for panel, (title, table) in zip(panels, costs.items(), strict=True):
            _bars(panel, table.astype(float))
            panel.set_xlabel(title)
        if cells.trained_step_ms.notna().any() and len(panels[0].containers) == 2:
            canvas.legend(
                list(zip(panels[0].containers, ["initial weights", "trained weights"], strict=True))
            )

    yield Picture(
        "side-by-side",
        f"{scale.name.capitalize()} and cost",
        "Dots are means over the surviving seeds, and ticks single seeds. "
        + overview.intervals_note,
        draw,
    )


def _bars(panel: Axes, table: pd.DataFrame) -> None:
    """One column, or a second for the rows that were measured again on trained weights."""
    twice = table.count(axis=1) == 2
    for (_, values), colour, side in zip(table.items(), (BLUE, ORANGE), (-1, 1), strict=False):
        if not (known := values.dropna()).empty:
            places = known.index + 0.21 * side * twice[known.index]
            shade = colour if table.shape[1] == 2 else "0.55"
            bars = panel.barh(places, known, height=0.4, color=shade)
            panel.bar_label(bars, known.map(three_digits), padding=2, fontsize="x-small")
    panel.set_xlim(0, 1.25 * table.max(axis=None))
