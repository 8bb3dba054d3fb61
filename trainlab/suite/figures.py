"""A ranking's figures. An optimizer has the same colour and marker in all."""

from typing import Any

import numpy as np

from trainlab.analysis.algoperf import WORST_RATIO, ratios
from trainlab.analysis.scale import Scale
from trainlab.analysis.standings import BY_SECONDS, MAIN, Standings
from trainlab.reporting.canvas import COLOURS, GREY, MARKERS, Canvas


def _styles(standings: Standings) -> dict[int, dict[str, Any]]:
    """By each one's place in the arrays, the best first."""
    return {
        place: {
            "label": standings.name(label),
            "color": COLOURS[place % len(COLOURS)],
            "marker": MARKERS[(place + place // len(MARKERS)) % len(MARKERS)],
            "markersize": 4.5,
        }
        for label in standings.scores.optimizer
        for place in [standings.ranked.index(label)]
    }


def _measures(standings: Standings) -> list[str]:
    return [view for view in (MAIN, BY_SECONDS) if view in standings.scored]


def _legend(canvas: Canvas, lines: list[Any], styles: dict[int, dict[str, Any]]) -> None:
    canvas.legend([(line, s["label"]) for line, s in zip(lines, styles.values(), strict=True)])


def scores(standings: Standings, canvas: Canvas) -> None:
    styles, measures = _styles(standings), _measures(standings)
    names = [style["label"] for style in styles.values()]
    panels = canvas.panels(len(measures), 2, 0.8 + canvas.rows_height(names), sharey=True)
    for view, panel in zip(measures, panels, strict=True):
        value, low, high = standings.scored[view].scores
        for row, (place, style) in enumerate(styles.items()):
            panel.hlines(row, low[place], high[place], style["color"], lw=2)
            panel.plot(value[place], row, color=style["color"], marker=style["marker"], ms=7)
        canvas.label_rows(panel, names)
        panel.set(xlim=(-0.03, 1.03), xlabel=f"Score {view}")


def profiles(standings: Standings, canvas: Canvas) -> None:
    styles, measures = _styles(standings), _measures(standings)
    for view, panel in zip(measures, canvas.panels(len(measures), 2, 3, sharey=True), strict=True):
        every, lines = ratios(standings.scored[view].medians), []
        for row, (place, style) in enumerate(styles.items()):
            ends = np.sort([1, *every[place][every[place] < WORST_RATIO], WORST_RATIO])
            shares = (every[place] <= ends[:, None]).mean(axis=1)
            apart = 0.007 * (len(styles) / 2 - row)  # or equal shares would hide each other
            lines += panel.step(ends, shares + apart, where="post", markevery=slice(1, -1), **style)
        panel.set(xlabel=f"{view.removeprefix('by ').capitalize()} over the best optimizer's")
        panel.set(ylabel="Share of workloads within that", ylim=(-0.06, 1.06))
    _legend(canvas, lines, styles)


def curves(standings: Standings, canvas: Canvas) -> None:
    styles, contests = _styles(standings), standings.contests
    for (name, contest), panel in zip(
        contests.items(), canvas.panels(len(contests), 3, 2.9), strict=True
    ):
        scale, merits, lines = Scale(contest.metric), contest.curves(), []
        factor, target = scale.factor * contest.metric.sign, standings.targets[name]
        quartiles = np.quantile(merits, [0.25, 0.75], axis=(1, 2), method="nearest")
        shown = factor * np.ma.masked_invalid([contest.median_curves, *quartiles])
        for row, (place, style) in enumerate(styles.items()):
            middle, low, high = shown[:, place]
            panel.fill_between(contest.steps, low, high, color=style["color"], alpha=0.2, lw=0)
            lines += panel.plot(contest.steps, middle, lw=1.2, markevery=(row % 8, 8), **style)
        panel.axhline(scale.factor * target, color=GREY, ls="--", lw=1)
        _show_the_race(panel, shown[0], scale.factor * target)
        panel.set(title=canvas.wrapped(standings.name(name)), xlabel="Updates")
        panel.set_ylabel(f"Validation {scale.name}" + " (%)" * contest.metric.percent)
    _legend(canvas, lines, styles)


def _show_the_race(panel: Any, medians: Any, target: float) -> None:
    """The first updates' poor scores would flatten the rest."""
    late = np.append(medians[:, medians.shape[1] // 4 :].compressed(), target)
    if margin := 0.08 * np.ptp(late):
        panel.set_ylim(late.min() - margin, late.max() + margin)
