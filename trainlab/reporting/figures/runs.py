"""Several runs: whether rankings and effects carry over, and where a series changed."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.lines import Line2D

from trainlab.analysis.agreement import Match
from trainlab.analysis.scale import Scale
from trainlab.gate.judge.verdict import Part
from trainlab.reporting.canvas import BLUE, COLOURS, GREY, MARKERS, ORANGE, Canvas
from trainlab.reporting.document import Picture
from trainlab.reporting.figures.effects import MOST_LEVELS
from trainlab.reporting.trend import Transition
from trainlab.store.records import Metric

_COSTS = {
    "step_ms": ("speed", "Step time (ms)", 1),
    "peak_bytes": ("memory", "Peak memory (MB)", 1e-6),
}
_MARKS = {"worse": ("X", ORANGE), "better": ("P", COLOURS[2])}
_MOST_TICKS = 16


def scatter(match: Match, base: str, new: str) -> Picture:
    agreement = match.agreement(match.pairs)
    scale, unit = match.base.scale, " (%)" * match.base.metric.percent
    x, y = (scale.factor * side.mean(axis=1) for side in (agreement.base, agreement.new))

    def draw(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 4)
        size = 10 if len(x) > 100 else 30
        sns.scatterplot(x=x, y=y, color=BLUE, s=size, alpha=0.6, linewidth=0, ax=panel)
        panel.autoscale(False)
        panel.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=0.8)
        panel.set_box_aspect(1)
        panel.set(
            xlabel=canvas.wrapped(f"{base}{unit}", 40), ylabel=canvas.wrapped(f"{new}{unit}", 40)
        )

    return Picture(
        f"{match.base.study.name}-{scale.metric.name}",
        f"Validation {scale.name} in {match.base.study.name}",
        "A dot for each combination; on the dashed line the two runs are equal. "
        + scale.floor_note,
        draw,
    )


def effects(match: Match, base: str, new: str) -> Iterator[Picture]:
    sides = [side.main_effects.set_index(["factor", "level"]) for side in (match.base, match.new)]
    # Against the means of other sets of levels, effects would differ by that alone.
    if sides[0].empty or set(sides[0].index) != set(sides[1].index):
        return
    levels = {
        f: list(rows.index.get_level_values(1))
        for f, rows in sides[0].groupby("factor", sort=False)
    }
    levels = {factor: names for factor, names in levels.items() if len(names) <= MOST_LEVELS}
    if not levels:
        return
    scale = match.base.scale

    def draw(canvas: Canvas) -> None:
        labels = {f: [match.base.spelled(f, name) for name in names] for f, names in levels.items()}
        for factor, panel in canvas.groups(dict(labels)).items():
            panel.axvline(0, color=GREY, linewidth=0.8)
            handles = []
            for side, shift, colour, marker in zip(
                sides, (-0.17, 0.17), COLOURS, MARKERS, strict=False
            ):
                rows = side.loc[factor].loc[levels[factor]]
                places = np.arange(len(rows)) + shift
                panel.hlines(
                    places,
                    scale.factor * rows.effect_low,
                    scale.factor * rows.effect_high,
                    color=colour,
                )
                handles.append(
                    panel.scatter(
                        scale.factor * rows.effect, places, 24, color=colour, marker=marker
                    )
                )
        canvas.figure.supxlabel(
            scale.axis("Test", "against the mean", of_gaps=True), fontsize="medium"
        )
        canvas.legend(list(zip(handles, (base, new), strict=True)))

    yield Picture(
        f"{match.base.study.name}-effects",
        f"Effects in {match.base.study.name}",
        f"Each level against its own run's mean. {match.base.intervals_note}",
        draw,
    )


def series(
    table: pd.DataFrame, steps: Sequence[Transition], metrics: Sequence[Metric]
) -> Iterator[Picture]:
    scales = {metric.name: Scale(metric) for metric in metrics}
    scores = {name: (name, each.axis("Mean test"), each.factor) for name, each in scales.items()}
    trends = {
        column: about for column, about in (scores | _COSTS).items() if table[column].notna().any()
    }
    if not trends:
        return
    places = np.arange(len(table))
    ticks = places[:: -(-len(table) // _MOST_TICKS)]

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(trends), 1, 1.7, sharex=True)
        canvas.grow(0.9)
        for panel, (column, (part, title, scale)) in zip(panels, trends.items(), strict=True):
            values = scale * table[column].to_numpy()
            panel.plot(places, values, "o-", color=BLUE, markersize=4)
            for place, kinds in _changes(steps, part).items():
                panel.axvspan(place - 1, place, color="0.92", zorder=0)
                for size, kind in zip((130, 45), kinds, strict=False):
                    marker, colour = _MARKS[kind]
                    style = {"color": colour, "edgecolor": "k", "zorder": 3}
                    panel.scatter(place, values[place], size, marker=marker, **style)
            # Noise must not fill the panel and look like a change.
            low, high = np.nanmin(values), np.nanmax(values)
            reach = max(0.7 * (high - low), 1 if scale == 100 else 0.05 * abs(high))
            panel.set(
                ylim=(
                    max(-np.inf if low < 0 else 0, (low + high) / 2 - reach),
                    (low + high) / 2 + reach,
                )
            )
            panel.set_title(title, loc="left")
        labels = [canvas.wrapped(name, 28) for name in table.index[ticks]]
        panel.set_xticks(
            ticks,
            labels,
            rotation=90 if canvas.narrow else 35,
            ha="center" if canvas.narrow else "right",
        )
        canvas.legend(
            [
                (Line2D([], [], marker=marker, color=colour, mec="k", ms=9, ls=""), f"got {kind}")
                for kind, (marker, colour) in _MARKS.items()
            ]
        )

    yield Picture(
        "trend",
        "Run by run",
        "Over the combinations that all runs have; times and memory are geometric means. A mark "
        "means that the gate finds a change from the run before, perhaps in only a few of them.",
        draw,
    )


def _changes(steps: Sequence[Transition], name: str) -> Mapping[int, list[str]]:
    """By the place of the run that changed."""
    changes = {}
    for place, step in enumerate(steps, start=1):
        part = step.comparison.parts.get(name) or Part(name, "")
        if kinds := ["worse"] * bool(part.regressions) + ["better"] * bool(part.improvements):
            changes[place] = kinds
    return changes
