"""The report's figures. seaborn drops NaN in silence, so each says what became of failures."""

import io
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainlab.analysis.design import scored
from trainlab.analysis.overview import Overview
from trainlab.analysis.results import of_study

_WIDTH = 10  # inches
_BLUE, _ORANGE = sns.color_palette("colorblind")[:2]
_MOST_LEVELS_IN_A_HEATMAP, _MOST_HEATMAPS = 12, 6


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes


def pictures(overview: Overview) -> list[Picture]:
    style = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("notebook", font_scale=0.85),
        "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so is the same everywhere
        "text.parse_math": False,  # a level's name is text
    }
    plots = (_side_by_side, _curves) if overview.is_small else (_effects, _heatmaps, _step_times)
    with mpl.rc_context(style):
        return [picture for plot in plots for picture in plot(overview)]


def _picture(title: str, caption: str, figure: Figure) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return Picture(title, caption, png.getvalue())


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _wrapped(label: object) -> str:
    return textwrap.fill(str(label), 30)


def _axis_panels(overview: Overview) -> tuple[Figure, dict[str, Axes]]:
    """A panel for each axis of the study, stacked, each as tall as its levels need."""
    axes = overview.study.axes
    heights = [overview.cells[axis].nunique() + 0.5 for axis in axes]
    figure = _figure(0.8 + 0.26 * sum(heights))
    panels = figure.subplots(len(axes), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    return figure, dict(zip(axes, panels, strict=True))


def _label_rows(panel: Axes, labels: pd.Series, title: str = "") -> None:
    panel.set_yticks(range(len(labels)), labels.map(_wrapped))
    panel.set(ylim=(len(labels) - 0.4, -0.6), xlabel="")
    panel.set_ylabel(title, labelpad=12, rotation=0, ha="right", va="center", fontweight="bold")


def _effects(overview: Overview) -> Iterator[Picture]:
    if overview.main_effects.empty:
        return
    figure, panels = _axis_panels(overview)
    for factor, panel in panels.items():
        effects = overview.main_effects[overview.main_effects.factor == factor]
        rows = range(len(effects))
        panel.axvline(0, color="0.3", linewidth=1)
        panel.hlines(rows, 100 * effects.effect_low, 100 * effects.effect_high, color=_BLUE)
        sns.scatterplot(x=100 * effects.effect.to_numpy(), y=rows, color=_BLUE, s=45, ax=panel)
        _label_rows(panel, effects.level, factor)
    panel.set_xlabel("Test accuracy against the study's mean (points)")
    figure.align_ylabels()
    yield _picture(
        "What each level does",
        "Averaged over the other axes, with 95% intervals over seeds. A diverged seed counts as "
        "chance. A level can gain here merely by rescuing a bad level of another axis.",
        figure,
    )


def _heatmaps(overview: Overview) -> Iterator[Picture]:
    final = scored(overview.study, overview.trials)
    axes = [a for a in overview.study.axes if final[a].nunique() <= _MOST_LEVELS_IN_A_HEATMAP]
    if final.empty or len(axes) < 2:
        return
    rows, columns, *others = axes
    facet = next((axis for axis in others if final[axis].nunique() <= _MOST_HEATMAPS), None)
    groups = final.groupby(facet, sort=False) if facet else [("", final)]
    tables = {
        level: 100 * part.pivot_table("score", rows, columns, sort=False) for level, part in groups
    }
    values = pd.concat(tables.values()).to_numpy()
    across = min(2, len(tables))
    down = -(-len(tables) // across)
    figure = _figure(down * (1.3 + 0.36 * final[rows].nunique()))
    figure.set_layout_engine("constrained", hspace=0.08, wspace=0.05)
    for index, (level, table) in enumerate(tables.items(), start=1):
        panel = figure.add_subplot(down, across, index)
        sns.heatmap(
            table.rename(index=_wrapped, columns=_wrapped),
            vmin=values.min(),
            vmax=values.max(),
            cmap="viridis",
            annot=True,
            fmt=".0f",
            cbar=False,
            linewidths=1,
            xticklabels=True,
            yticklabels=True,
            ax=panel,
        )
        panel.set_title(_wrapped(f"{facet} = {level}") if facet else "", fontweight="bold")
        panel.tick_params(axis="y", rotation=0)
    yield _picture(
        f"Test accuracy by {rows} and {columns}",
        "In percent, averaged over seeds and the remaining axes. A diverged seed counts as chance.",
        figure,
    )


def _step_times(overview: Overview) -> Iterator[Picture]:
    timed = overview.cells.dropna(subset="step_ms")
    if timed.empty:
        return
    figure, panels = _axis_panels(overview)
    for axis, panel in panels.items():
        levels = overview.cells[axis].drop_duplicates().map(str)
        sns.pointplot(
            x=timed.step_ms,
            y=timed[axis].map(str),
            order=list(levels),
            orient="y",
            color=_BLUE,
            estimator="median",
            errorbar=("pi", 50),
            linestyle="none",
            markersize=5,
            err_kws={"linewidth": 1.5},
            ax=panel,
        )
        _label_rows(panel, levels, axis)
    panel.set(xlabel="Time of one training step (ms)", xlim=(0, None))
    figure.align_ylabels()
    yield _picture(
        "What each level costs",
        f"The median and quartiles over the {len(timed):,} timed combinations, each timed alone "
        "as plain PyTorch.",
        figure,
    )


def _side_by_side(overview: Overview) -> Iterator[Picture]:
    cells = overview.cells.reset_index(drop=True)
    costs = {
        "Step time (ms)": (cells.step_ms, cells.trained_step_ms),
        "Peak memory (MB)": (cells.peak_bytes / 1e6, cells.trained_peak_bytes / 1e6),
    }
    costs = {title: pair for title, pair in costs.items() if pair[0].notna().any()}
    if cells.test_accuracy.isna().all() and not costs:
        return
    figure = _figure(1.2 + 0.5 * len(cells))
    accuracy, *panels = figure.subplots(1, 1 + len(costs), sharey=True, squeeze=False)[0]

    survivors = overview.trials.query("phase == 'final' and status == 'ok'")
    row = survivors.cell.map(dict(zip(cells.cell, cells.index, strict=True)))
    low, high = 100 * cells.test_accuracy_low, 100 * cells.test_accuracy_high
    accuracy.hlines(cells.index, low, high, color=_BLUE)
    accuracy.scatter(100 * cells.test_accuracy, cells.index, color=_BLUE, s=45)
    accuracy.scatter(100 * survivors.test_accuracy, row + 0.22, color="0.3", marker="|", s=30)
    failures = cells.diverged.map(lambda count: f" ({count} diverged)" if count else "")
    _label_rows(accuracy, cells["name"] + failures)
    accuracy.set_xlabel("Test accuracy (%)")

    for panel, (title, (initial, trained)) in zip(panels, costs.items(), strict=True):
        shift = 0.19 * trained.notna().to_numpy()
        for values, offset, colour, label in [
            (initial, -shift, _BLUE, "initial weights"),
            (trained, shift, _ORANGE, "trained weights"),
        ]:
            if values.notna().any():
                bars = values.astype(float)
                panel.barh(cells.index + offset, bars, height=0.36, color=colour, label=label)
        panel.set_xlabel(title)
    if panels and cells.trained_step_ms.notna().any():
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    yield _picture(
        "Accuracy and cost",
        "Dots are means over the surviving seeds, lines their 95% intervals, and ticks single "
        "seeds. Where intervals overlap widely, these seeds do not settle the order.",
        figure,
    )


def _curves(overview: Overview) -> Iterator[Picture]:
    history = of_study(overview.results.history, overview.study)
    history = history.query("phase == 'final' and status == 'ok'")
    if history.empty:
        return
    names = overview.cells.set_index("cell")["name"].map(_wrapped)
    history = history.assign(combination=history.cell.map(names), val=100 * history.val_accuracy)
    metrics = {"train_loss": "Training loss", "val": "Validation accuracy (%)"}
    figure = _figure(3.8)
    for panel, (metric, title) in zip(figure.subplots(1, 2), metrics.items(), strict=True):
        sns.lineplot(
            history,
            x="epoch",
            y=metric,
            hue="combination",
            style="combination",
            markers=True,
            palette="colorblind",
            errorbar=None,
            legend=metric == "val",
            ax=panel,
        )
        panel.set(xlabel="Epoch", ylabel=title)
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    sns.move_legend(panel, "upper left", bbox_to_anchor=(1, 1), title=None, frameon=False)
    yield _picture("Learning curves", "Means over the surviving seeds.", figure)
