"""What the levels do: effects, shares of the variance, interactions and failures."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from trainlab.analysis.overview import Overview
from trainlab.analysis.scale import Scale
from trainlab.reporting.canvas import BLUE, GREY, ORANGE, Canvas
from trainlab.reporting.document import Picture, code
from trainlab.wording import plural

MOST_LEVELS = 16  # of one axis in a figure

_MOST_PAIRS, _MOST_HEATMAP_LEVELS = 3, 8
_VISIBLE = 0.0005  # a smaller difference would hide under its marker


def _scopes(overview: Overview) -> dict[str, str]:
    """Each column prefix, with its name in a legend."""
    scopes = {"": f"all {plural(len(overview.cells), 'combination')}"}
    if overview.broken_levels:
        scopes["well_"] = f"the {overview.cells.trains_well.sum():,} that train well"
    return scopes


def main_effects(overview: Overview) -> Iterator[Picture]:
    effects = overview.main_effects
    if effects.empty:
        return
    by_factor = {factor: _ends(rows) for factor, rows in effects.groupby("factor", sort=False)}
    scopes, scale = _scopes(overview), overview.scale
    gaps = (effects.survivors_effect - effects.effect).abs()
    # With no bound, one survivor's score can dwarf all effects.
    survivors_differ = overview.metric.percent and (gaps > _VISIBLE).any()

    def draw(canvas: Canvas) -> None:
        panels = canvas.groups({factor: _labels(overview, r) for factor, r in by_factor.items()})
        handles = {}
        for factor, panel in panels.items():
            rows, places = by_factor[factor], np.arange(len(by_factor[factor]))
            panel.axvline(0, color=GREY, linewidth=0.8)
            for prefix, shift, colour, marker in zip(
                scopes, (-0.17 * (len(scopes) - 1), 0.2), (BLUE, ORANGE), "oD", strict=False
            ):
                mean, low, high = (
                    scale.factor * rows[f"{prefix}effect{x}"] for x in ("", "_low", "_high")
                )
                panel.hlines(places + shift, low, high, color=colour)
                handles[scopes[prefix]] = panel.scatter(
                    mean, places + shift, color=colour, marker=marker, s=24, zorder=3
                )
                if survivors_differ and not prefix:
                    handles["surviving trials only"] = panel.scatter(
                        100 * rows.survivors_effect, places + shift, c="k", marker="|", zorder=4
                    )
        canvas.figure.supxlabel(
            scale.axis("Test", "against the mean", of_gaps=True), fontsize="medium"
        )
        if len(handles) > 1:
            canvas.legend([(handle, label) for label, handle in handles.items()])

    caption = "Each level against the mean, averaged over the other axes. "
    caption += overview.intervals_note + f" {scale.floor_note}"
    if len(scopes) > 1:
        caption += " The two series have their own means. A broken level has no diamond, nor has "
        caption += "one that is left without a rival."
    if sum(map(len, by_factor.values())) < len(effects):
        caption += f" A long axis shows only its best and worst {MOST_LEVELS // 2} levels."
    yield Picture("effects", "What each level does", caption, draw)


def _ends(rows: pd.DataFrame) -> pd.DataFrame:
    ranks, half = rows.effect.rank(method="first"), MOST_LEVELS // 2
    return rows[(ranks <= half) | (ranks > len(rows) - half)]


def _labels(overview: Overview, rows: pd.DataFrame) -> list[object]:
    names = [overview.spelled(row.factor, row.level) for row in rows.itertuples()]
    if np.allclose(rows.updates, rows.updates.iloc[0]) or rows.factor.iloc[0] == "steps":
        return list(names)
    return [f"{name} ({n:,.0f} updates)" for name, n in zip(names, rows.updates, strict=True)]


def variance(overview: Overview) -> Iterator[Picture]:
    shares, scopes = overview.table("variance").dropna(subset="share"), _scopes(overview)
    if len(shares) < 2:
        return
    pairs = shares[shares.factor_2.notna()]
    minor = pairs[["share", "well_share"]].max(axis=1).sort_values().index[:-_MOST_PAIRS]
    if len(minor) > 1:
        shares = shares.assign(term=shares.term.mask(shares.index.isin(minor), "other pairs"))
    columns = {f"{prefix}share": name for prefix, name in scopes.items()}
    table = 100 * shares.groupby("term", sort=False)[list(columns)].sum(min_count=1).rename(
        columns=columns
    )
    table = table.loc[shares.term.drop_duplicates(keep="last")]

    def draw(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, 1, 0.6 + 0.1 * len(table) + canvas.rows_height(table.index))
        bars = table.reset_index().melt("term", var_name="scope")
        colours = [BLUE, ORANGE][: len(scopes)]
        sns.barplot(bars, x="value", y="term", hue="scope", palette=colours, legend=False, ax=panel)
        for container in panel.containers:
            panel.bar_label(container, fmt="%.1f", padding=2, fontsize="small")  # type: ignore[arg-type]
        canvas.label_rows(panel, list(table.index))
        panel.set(xlabel="Share of the variance (%)", xlim=(0, 1.18 * bars.value.max()))
        if len(scopes) > 1:
            canvas.legend(list(zip(panel.containers, scopes.values(), strict=True)))

    caption = (
        f"How the variance of test {overview.scale.name} between trials divides among the axes."
    )
    if "seed noise" not in table.index:
        caption += " With one seed, noise cannot be told apart, and is mixed into every share."
    yield Picture("variance", "What matters most", caption, draw)


def interactions(overview: Overview) -> Iterator[Picture]:
    pairs = overview.table("variance").dropna(subset="factor_2")
    small = overview.cells[overview.study.axes].nunique() <= _MOST_HEATMAP_LEVELS
    pairs = pairs[pairs.factor.map(small).astype(bool) & pairs.factor_2.map(small).astype(bool)]
    if pairs.empty:
        return
    effects = overview.table("effects")
    tables = [
        effects[(effects.factor == pair.factor) & (effects.factor_2 == pair.factor_2)]
        for pair in pairs.nlargest(_MOST_PAIRS, "share").itertuples()
    ]
    scale = overview.scale
    shown = pd.concat(tables)[["score", "effect"]]
    reach = max(
        shown.effect.abs().max(), 0.01 * (shown.score.abs().max() if scale.metric.relative else 1)
    )
    turned = "" if scale.metric.higher_is_better else "_r"

    def draw(canvas: Canvas) -> None:
        rows = max(canvas.rows_height(table.level.unique()) for table in tables)
        longest = max(len(level) for table in tables for level in table.level_2)
        panels = iter(canvas.panels(2 * len(tables), 2, 1.25 + rows + 0.06 * min(longest, 24)))
        for table in tables:
            colours = {
                "cmap": f"cividis{turned}",
                "vmin": shown.score.min(),
                "vmax": shown.score.max(),
            }
            words = table.score.map(lambda score: scale.value(score, brief=True))
            _heatmap(canvas, next(panels), table, "score", words, scale.axis("Test"), colours)
            colours = {"cmap": f"RdBu{turned}", "vmin": -reach, "vmax": reach}
            sure = ((table.effect_low > 0) | (table.effect_high < 0)).map({True: "*", False: ""})
            words = table.effect.map(lambda effect: scale.gap(effect, "+")) + sure
            _heatmap(
                canvas,
                next(panels),
                table,
                "effect",
                words,
                f"Interaction ({scale.gap_unit})",
                colours,
            )

    yield Picture(
        "interactions",
        "Where levels depend on each other",
        "The pairs of axes that interact most, over all combinations. An interaction is what two "
        "levels do together beyond the sum of their effects; a star marks one whose 95% interval "
        f"leaves out zero. {scale.floor_note}",
        draw,
    )


def _heatmap(
    canvas: Canvas,
    panel: Axes,
    table: pd.DataFrame,
    column: str,
    words: pd.Series,
    title: str,
    colours: dict[str, object],
) -> None:
    rows, columns = table.level.unique(), table.level_2.unique()
    both = table.assign(words=words).set_index(["level", "level_2"])
    values, text = (both[name].unstack().loc[rows, columns] for name in (column, "words"))
    size = {"fontsize": 8 if len(columns) <= 5 else 6}
    sns.heatmap(
        values.to_numpy(float),
        annot=text.to_numpy(),
        annot_kws=size,
        fmt="",
        cbar=False,
        linewidths=1,
        xticklabels=False,
        yticklabels=False,
        ax=panel,
        **colours,
    )
    _label_cells(canvas, panel, list(rows), list(columns))
    panel.set(title=title, xlabel=table.factor_2.iloc[0], ylabel=table.factor.iloc[0])


def _label_cells(canvas: Canvas, panel: Axes, rows: list[str], columns: list[str]) -> None:
    panel.set_yticks(np.arange(len(rows)) + 0.5, [canvas.wrapped(row, 21) for row in rows])
    labels = [canvas.wrapped(column, 28) for column in columns]
    upright = any("\n" in label for label in labels)
    turned = (
        {"rotation": 90} if upright else {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    )
    panel.set_xticks(np.arange(len(columns)) + 0.5, labels, **turned)


def failures(overview: Overview) -> Iterator[Picture]:
    failing, cells = overview.table("failures"), overview.cells
    axes = [axis for axis in overview.study.axes if cells[axis].nunique() <= MOST_LEVELS]
    if failing.empty or not axes:
        return
    counts = failing.cause.value_counts()
    causes = cells.cell.map(failing.set_index("cell").cause)
    has = pd.DataFrame({f"{cause} ({n:,})": causes == cause for cause, n in counts.items()})
    shares = {axis: 100 * has.groupby(cells[axis].map(str), sort=False).mean() for axis in axes}
    most = max(table.max(axis=None) for table in shares.values())

    def draw(canvas: Canvas) -> None:
        panels = canvas.groups({axis: list(table.index) for axis, table in shares.items()})
        canvas.grow(0.9)
        for table, panel in zip(shares.values(), panels.values(), strict=True):
            words = table.map(lambda share: f"{share:.0f}" if share >= 1 else "<1" if share else "")
            sns.heatmap(
                table.to_numpy(),
                annot=words.to_numpy(),
                fmt="",
                cmap="Oranges",
                vmin=0,
                vmax=most,
                cbar=False,
                linewidths=1,
                xticklabels=False,
                yticklabels=False,
                ax=panel,
            )
            _label_cells(canvas, panel, list(table.index), list(table.columns))
            panel.label_outer()

    yield Picture(
        "failures",
        "Which levels fail, and why",
        "The percentage of each level's combinations that fail from each cause. Brackets count "
        "the combinations.",
        draw,
    )


def duel(rows: pd.DataFrame, scale: Scale) -> Iterator[Picture]:
    """From one pair's rows of a `versus` table."""
    if not 1 < len(rows) <= MOST_LEVELS:
        return
    level, against = rows.level.iloc[0], rows.against.iloc[0]

    def draw(canvas: Canvas) -> None:
        by_factor = dict(list(rows.groupby("factor", sort=False)))
        labels: dict[str, Sequence[object]] = {k: list(own.within) for k, own in by_factor.items()}
        for factor, panel in canvas.groups(labels).items():
            own, places = by_factor[factor], range(len(by_factor[factor]))
            panel.axvline(0, color=GREY, linewidth=0.8)
            panel.hlines(places, scale.factor * own.low, scale.factor * own.high, color=BLUE)
            panel.scatter(scale.factor * own.difference, places, color=BLUE, s=25, zorder=3)
        panel.set_xlabel(scale.axis("Difference in test", of_gaps=True))

    side = "Right" if scale.metric.higher_is_better else "Left"
    caption = f"{side} of zero, {code(level)} is ahead of {code(against)}."
    yield Picture(f"{level}-versus-{against}", "Where it wins and loses", caption, draw)
