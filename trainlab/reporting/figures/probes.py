"""One probed trial: its layers before, during and after training."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from trainlab.analysis.overview import Overview
from trainlab.analysis.scale import Scale
from trainlab.reporting.canvas import BLUE, GREY, ORANGE, Canvas, logarithmic
from trainlab.reporting.document import Picture
from trainlab.store.records import LOSS
from trainlab.wording import short

_MOMENTS = {"initial": BLUE, "trained": ORANGE}
_MOST_LAYERS, _MOST_POINTS = 12, 150
_LINEAR_UP_TO = 100


def probed(overview: Overview, cell: str, seed: int) -> Iterator[Picture]:
    def own(table: str) -> pd.DataFrame:
        rows = overview.table(table)
        return rows[(rows.cell == cell) & (rows.seed == seed)]

    histograms, flow, steps = own("histograms"), own("flow"), own("curves")
    epochs = own("history")
    plots: list[tuple[pd.DataFrame, Callable[[Canvas, Axes, pd.DataFrame], None]]] = [
        (histograms[histograms.of == "activation"], partial(_histograms, "Activations")),
        (histograms[histograms.of == "gradient"], partial(_histograms, "Weight gradients")),
        (flow, partial(_flow, "activation_mean", "Mean activation")),
        (flow[flow.gradient_mean_abs > 0], partial(_flow, "gradient_mean_abs", "Mean |gradient|")),
        (steps, partial(_curve, Scale(LOSS), epochs)),
        (steps, partial(_curve, Scale(overview.study.tracked), epochs)),
        (own("layers").dropna(subset="dead"), _units),
        (own("filters"), _filters),
        (own("blocks"), _blocks),
    ]
    plots = [(rows, plot) for rows, plot in plots if not rows.empty]

    def draw(canvas: Canvas) -> None:
        for panel, (rows, plot) in zip(canvas.fixed_panels(len(plots)), plots, strict=True):
            plot(canvas, panel, rows)
        moments = histograms.moment.unique() if len(histograms) else ["initial"]
        patches = [Patch(color=_MOMENTS[moment], label=f"{moment} weights") for moment in moments]
        canvas.figure.legend(handles=patches, loc="upper center", ncols=2)

    name = overview.names(steps).iloc[0]
    outcome = overview.probed_outcome(cell, seed)
    caption = f"{outcome[0].upper()}{outcome[1:]}. "
    caption += "Layers are seen on the trial's first batch. Each histogram has its own range, from "
    caption += "its least to its greatest value, and its mean ± standard deviation beside it."
    yield Picture(f"probe-{name}", f"{name}, seed {seed}", caption, draw)


def _histograms(title: str, _: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    layers = np.unique(rows.layer)
    layers = layers[np.unique(np.linspace(0, len(layers) - 1, _MOST_LAYERS).round().astype(int))]
    rows = rows[rows.layer.isin(layers)]
    outlines = []
    for row in rows.itertuples():
        left, floor = float(row.moment == "trained"), np.searchsorted(layers, row.layer) + 0.42
        edges = left + np.linspace(0, 0.36, len(row.counts) + 1).repeat(2)
        heights = np.r_[0, np.repeat(row.counts, 2), 0] / max(row.counts)
        outlines.append(np.c_[edges, floor - 0.84 * heights])
        words = f"{short(row.mean)}±{short(row.std)}".replace("-", "−")
        panel.text(left + 0.39, floor, words, fontsize=7, in_layout=False)
    colours = list(rows.moment.map(_MOMENTS))
    panel.add_collection(PolyCollection(outlines, facecolors=colours, edgecolors=colours, lw=0.4))
    panel.set_yticks(range(len(layers)), layers)
    panel.set(title=title, ylabel="Layer", xlim=(0, 2), ylim=(len(layers) - 0.4, -0.6))
    panel.set_xticks([0.18, 1.18], list(_MOMENTS))
    panel.grid(False)
    panel.set_frame_on(False)
    box = panel.get_position()
    panel.set_position(
        (box.x0 - 0.04 * box.width, box.y0 - 0.1 * box.height, 1.28 * box.width, 1.1 * box.height)
    )


def _flow(column: str, title: str, canvas: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    shades = ScalarMappable(Normalize(1, max(2, rows.layer.max())), mpl.colormaps["viridis"])
    for layer, own in rows[np.isfinite(rows[column])].groupby("layer"):
        panel.plot(own.step, own[column], ".-", color=shades.to_rgba(layer), lw=1, markersize=2)
    if column == "gradient_mean_abs" and panel.lines:
        logarithmic(panel, "y")
    else:
        if (reach := rows[column].abs().replace(np.inf, np.nan).max()) > _LINEAR_UP_TO:
            panel.set_yscale("symlog", linthresh=1, linscale=np.log10(reach) / 4)
            panel.yaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value, 3)))
    panel.set(title=title, xlabel="Updates")
    panel.locator_params("x", integer=True, min_n_ticks=1, nbins=5)
    bar = panel.inset_axes((1.02, 0, 0.03, 1))
    canvas.figure.colorbar(shades, bar, label="Layer", ticks=MaxNLocator(4, integer=True))


def _curve(shown: Scale, epochs: pd.DataFrame, _: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    column, scale = shown.metric.name, shown.factor
    title = shown.name.capitalize() + " (%)" * shown.metric.percent
    rows = rows[np.isfinite(rows.loss)]
    window = math.ceil(len(rows) / _MOST_POINTS) or 1
    means = rows[["step", column]].groupby(np.arange(len(rows)) // window).mean()
    panel.plot(means.step, scale * means[column], ".-", c="0.6", lw=0.8, ms=1, label="training")
    if (validation := scale * epochs[f"val_{column}"]).notna().any():
        panel.plot(epochs.step, validation, "ko", markersize=3, label="validation")
    if column == "loss" and means.loss.max() > 20 * means.loss.min() > 0:
        logarithmic(panel, "y")
    panel.set(title=title, xlabel="Updates")
    panel.locator_params("x", integer=True, min_n_ticks=1, nbins=5)
    panel.legend(fontsize="small", frameon=True)


def _units(_: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    for column, style in {"saturated": "o-", "dead": "x--"}.items():
        if rows[column].notna().any():
            panel.plot([], [], style, color=GREY, label=column)
        for moment, own in rows.groupby("moment"):
            panel.plot(own.layer, 100 * own[column], style, color=_MOMENTS[moment], markersize=4)
    panel.set(title="Units that pass no gradient (%)", xlabel="Layer", ylim=(-4, 125))
    panel.set_yticks(range(0, 101, 25))
    panel.locator_params("x", integer=True, min_n_ticks=1)
    panel.legend(fontsize="small", ncols=2, loc="upper center")


def _blocks(_: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    for (moment, own), style in zip(rows.groupby("moment"), ("o-", "D--"), strict=False):
        panel.plot(own.block, own.variance, style, color=_MOMENTS[moment], markersize=4)
    panel.set(title="Variance along the residual stream", xlabel="Blocks passed", ylim=(0, None))
    panel.locator_params("x", integer=True)


def _filters(_: Canvas, panel: Axes, rows: pd.DataFrame) -> None:
    moment = rows.moment.iloc[-1]
    rows = rows[rows.moment == moment]
    weights = np.stack(list(rows.weights)).reshape(len(rows), *rows["shape"].iloc[0])
    panel.set_title(f"First-layer weights, {moment}")
    panel.grid(False)
    if weights.ndim < 4:
        reach = np.abs(weights).max() or 1
        image = weights.reshape(len(weights), -1)
        extent = 0.5, image.shape[1] + 0.5, len(image) + 0.5, 0.5
        scale: Any = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        drawn = panel.imshow(image, aspect="auto", interpolation="none", extent=extent, **scale)
        panel.figure.colorbar(drawn, panel.inset_axes((1.02, 0, 0.03, 1)), label="Weight")
        panel.set(xlabel="Input", ylabel="Unit")
        panel.locator_params(integer=True, min_n_ticks=1, nbins=5)
    else:
        panel.imshow(_tiled(weights), cmap="gray", vmin=0, vmax=1, interpolation="none")
        panel.set(xticks=[], yticks=[], xlabel="A tile for each unit; mid-grey is zero")


def _tiled(weights: np.ndarray) -> np.ndarray:
    """From (unit, channel, row, column) to one picture, with each unit on its own scale."""
    reach = np.abs(weights).max(axis=(1, 2, 3), keepdims=True)
    tiles = 0.5 + weights / np.where(reach > 0, 2 * reach, 1)
    if tiles.shape[1] != 3:
        tiles = tiles.mean(axis=1, keepdims=True)
    across = math.ceil(math.sqrt(1.6 * len(tiles)))
    tiles = np.pad(tiles, [(0, -len(tiles) % across), (0, 0), (0, 1), (0, 1)], constant_values=1)
    _, channels, height, width = tiles.shape
    grid = tiles.reshape(-1, across, channels, height, width).transpose(0, 3, 1, 4, 2)
    return grid.reshape(-1, across * width, channels)
