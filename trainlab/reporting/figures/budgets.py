"""What each level does at each budget."""

from collections.abc import Iterator

import numpy as np

from trainlab.analysis.leads import TRAINING_WELL
from trainlab.analysis.overview import Overview
from trainlab.reporting.canvas import COLOURS, GREY, MARKERS, Canvas
from trainlab.reporting.document import Picture
from trainlab.reporting.figures.effects import MOST_LEVELS

_SPREAD = 0.4  # of a row's height, over its budgets


def effects_by_budget(overview: Overview) -> Iterator[Picture]:
    """On the same combinations as the verdicts."""
    scopes = overview.table("leads").groupby("factor", sort=False).scope.first()
    parts, scale = overview.parts[::-1][-len(COLOURS) :], overview.scale
    tables = [part.main_effects.set_index(["factor", "level"]) for part in parts]
    columns = {f: "well_effect" if of == TRAINING_WELL else "effect" for f, of in scopes.items()}
    levels = {f: list(tables[-1].loc[f][column].dropna().index) for f, column in columns.items()}
    levels = {factor: names for factor, names in levels.items() if len(names) <= MOST_LEVELS}
    if not levels:
        return

    def draw(canvas: Canvas) -> None:
        labels = {f: [overview.spelled(f, name) for name in names] for f, names in levels.items()}
        shifts = np.linspace(-_SPREAD / 2, _SPREAD / 2, len(parts))
        for factor, panel in canvas.groups(dict(labels)).items():
            panel.axvline(0, color=GREY, linewidth=0.8)
            handles = []
            for table, shift, colour, marker in zip(tables, shifts, COLOURS, MARKERS, strict=False):
                rows = table.loc[factor].loc[levels[factor]]
                places = np.arange(len(rows)) + shift
                mean, low, high = (
                    scale.factor * rows[columns[factor] + end] for end in ("", "_low", "_high")
                )
                panel.hlines(places, low, high, color=colour)
                handles.append(panel.scatter(mean, places, 24, color=colour, marker=marker))
        canvas.figure.supxlabel(
            scale.axis("Test", "against the mean", of_gaps=True), fontsize="medium"
        )
        canvas.legend(list(zip(handles, (part.budget for part in parts), strict=True)))

    among = ", among the combinations that train well" if TRAINING_WELL in set(scopes) else ""
    yield Picture(
        "budgets",
        "What each level does at each budget",
        f"Each level against that budget's mean{among}. {overview.intervals_note}",
        draw,
    )
