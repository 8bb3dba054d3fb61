"""One study's part of the report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pandas as pd

from trainlab.analysis import rates
from trainlab.analysis.design import varied
from trainlab.analysis.overview import Overview
from trainlab.analysis.ranking import CONFIRMED
from trainlab.analysis.stats import rank_correlation
from trainlab.reporting import budgets, explorer, models, rivals
from trainlab.reporting.document import (
    Block,
    Explorer,
    Heading,
    Paragraph,
    Picture,
    Table,
    code,
    printable,
)
from trainlab.reporting.figures import costs, effects, learning, probes
from trainlab.reporting.figures.budgets import effects_by_budget
from trainlab.store.records import MOST_PROBED
from trainlab.study.combination import VALIDATION_SHARE
from trainlab.wording import MISSING, ordinal, plural, short, three_digits

_BEST_SHOWN, _QUICKEST_SHOWN, _MOST_LEVELS_SHOWN = 10, 5, 60
_FEWEST_TO_CORRELATE = 5


def study_blocks(overview: Overview) -> Iterator[Block]:
    study = overview.study
    yield Heading(2, study.name)
    description = f"{study.description.rstrip('.')}. " if study.description else ""
    yield Paragraph(f"{description}{overview.size}: {overview.outcome}. {overview.effects_caveat}")
    yield Paragraph(_shared_settings(overview), minor=True)
    yield from _unlike_defaults(overview)
    whole, longest = [overview], [overview.longest]
    sections: dict[str, tuple[Callable[[Overview], Iterable[Block]], list[Overview]]] = {
        "Your data and code": (_notes, whole),
        "Your own levels": (_own_levels, whole),
        "Budgets": (_budgets, whole),
        "Side by side": (_side_by_side, overview.parts),
        "Effects": (_effects, longest),
        "Interactions": (effects.interactions, longest),
        "Leaderboard": (_leaderboard, overview.parts),
        "Tuning": (_tuning, longest),
        "Speed": (_speed, whole),
        "Failures": (_failures, longest),
        "Probes": (_probes, whole),
        "Every combination": (lambda overview: [Explorer(explorer.data(overview))], whole),
    }
    for title, (section, parts) in sections.items():
        for part in parts:
            if blocks := list(section(part)):
                yield Heading(3, title + part.at_budget)
            for block in blocks:
                if isinstance(block, Picture):
                    suffix = "" if part.budget in (None, longest[0].budget) else part.at_budget
                    block = replace(block, name=f"{study.name}-{block.name}{suffix}")
                yield block


def _shared_settings(overview: Overview) -> str:
    """Those on which all combinations agree, less those that are switched off or usual."""
    first, *others = (cell.settings for cell in overview.study.cells)
    shared = [
        f"{setting} {code(value)}"
        for setting, value in first.items()
        if value
        and (setting, value) not in [("validation", VALIDATION_SHARE), ("loss", "cross_entropy")]
        and all(other[setting] == value for other in others)
    ]
    defaults = [
        f" Unless stated, {code(label)} has "
        + ", ".join(f"{name} {code(value)}" for name, value in options.items() if value is not None)
        + "."
        for label, options in overview.study.levels["model"].items()
        if "(" not in label
    ]
    return f"All have {', '.join(shared)}." + "".join(defaults)


def _notes(overview: Overview) -> Iterator[Block]:
    notes = overview.table("notes")[["level", "note"]]
    missed = overview.table("unwatched").drop_duplicates(["model", "name", "reason"])
    rows = [
        (model, f"Missing from the layers, since {why}: {', '.join(own['name']) or 'all of it'}")
        for (model, why), own in missed.groupby(["model", "reason"], sort=False)
    ]
    if rows := [*notes.itertuples(index=False), *rows]:
        table = pd.DataFrame(rows, columns=["of", "note"])
        levels = table.of.map(code).mask(table.of.duplicated(), "")
        yield Table(table.assign(of=levels, note=table.note.map(printable)), labels=2)


def _unlike_defaults(overview: Overview) -> Iterator[Block]:
    settings = [name for name in overview.study.cells[0].settings if name != "lr"]
    unlike = [name for name in varied(overview.cells, settings) if name not in overview.study.axes]
    if unlike:
        owners = varied(overview.cells, ["dataset", "model"])
        yield Paragraph(f"These come from the defaults of each {' and '.join(owners)}, and differ:")
        rows = overview.cells[[*owners, *unlike]].drop_duplicates()
        yield Table(rows.map(code), labels=rows.shape[1])


def _own_levels(overview: Overview) -> Iterator[Block]:
    for rows in rivals.each(table := overview.table("rivals")):
        pair = f"{code(rows.level.iloc[0])} less {code(rows.against.iloc[0])}"
        yield Paragraph(f"{pair}{rivals.at_budget(rows)}:")
        yield Table(rivals.as_text(rows, overview.scale, code))
        yield from effects.duel(rows, overview.scale)
    if len(table):
        yield Paragraph(rivals.caution(overview.scale), minor=True)


def _budgets(overview: Overview) -> Iterator[Block]:
    yield from effects_by_budget(overview)
    yield from budgets.table(overview)


def _side_by_side(overview: Overview) -> Iterator[Block]:
    if not overview.is_small:
        return
    if overview.budget or not models.applies(overview):  # or the findings have its table
        yield from _each_combination(overview)
    yield from costs.side_by_side(overview)
    yield from learning.curves(overview)


def _each_combination(overview: Overview) -> Iterator[Block]:
    rows = overview.rows(_BEST_SHOWN)
    rows["combination"] = rows.combination.map(code)
    tied = overview.cells.cell.map(overview.table("leaderboard").set_index("cell").tied)
    if tied.notna().any():
        rows.insert(4, "tied with best", tied.map(_yes_or_no))
    yield Table(rows)
    if overview.legend:
        yield Paragraph(overview.legend, minor=True)


def _yes_or_no(flag: object) -> str:
    return MISSING if pd.isna(flag) else "yes" if flag else "no"


def _effects(overview: Overview) -> Iterator[Block]:
    rows, scale = overview.main_effects, overview.scale
    if rows.empty or (overview.is_small and len(overview.study.axes) < 2):
        return
    yield from effects.main_effects(overview)
    if len(rows) <= _MOST_LEVELS_SHOWN:
        columns = {
            "axis": rows.factor,
            "level": [code(overview.spelled(row.factor, row.level)) for row in rows.itertuples()],
            scale.column("test"): rows.score.map(scale.value),
            "effect": list(map(scale.difference, rows.effect, rows.effect_low, rows.effect_high)),
        }
        if rows.diverged.any():
            columns["diverged"] = rows.diverged.map("{:,}".format)
            columns["survivors"] = rows.survivors_effect.map(lambda e: scale.gap(e, "+"))
        if overview.broken_levels:
            well = rows.well_effect, rows.well_effect_low, rows.well_effect_high
            columns["training well"] = list(map(scale.difference, *well))
        yield Table(pd.DataFrame(columns), labels=2)
    yield from effects.variance(overview)


def _leaderboard(overview: Overview) -> Iterator[Block]:
    board = overview.table("leaderboard")
    if overview.is_small or board.empty:
        return
    best = board[board["rank"] <= _BEST_SHOWN]
    cells = overview.cells.set_index("cell").loc[best.cell]
    columns = {
        "rank": list(best["rank"].map(str)),
        "combination": list(cells["name"].map(code)),
        **overview.chosen_columns(cells),
        **overview.score_columns(cells),
    }
    note = "Ranked on validation, among the combinations whose every seed survived."
    if board.tied.notna().any():
        columns["tied with best"] = list(best.tied.map(_yes_or_no))
        by_data = board.dropna(subset="tie_margin").drop_duplicates("dataset")
        margins = " and ".join(
            overview.scale.amount(row.tie_margin) + f" on {code(row.dataset)}" * (len(by_data) > 1)
            for row in by_data.itertuples()
        )
        note += (
            f" The true best lies within {margins} of the leader in 95% of such studies. Tied "
            f"means that near, or one of the best {CONFIRMED} that the test split does not show to "
            f"be behind; {board.tied.sum():,} of {len(board):,} are."
        )
    yield Table(pd.DataFrame(columns), labels=2)
    yield Paragraph(note, minor=True)


def _tuning(overview: Overview) -> Iterator[Block]:
    (untuned, when_tuned), scale = rates.score_columns(overview.study), overview.scale
    tuned = overview.table("tuning").dropna(subset=untuned)
    if tuned.empty:
        return
    by = overview.names(tuned) if overview.is_small else tuned.optimizer
    groups = tuned.groupby(by.rename("name"), sort=False)
    means = groups[[untuned, when_tuned, "sensitivity"]].mean()
    ranks = means.rank(ascending=overview.metric.sign < 0, method="min").map(
        lambda rank: f" ({ordinal(int(rank))})"
    )
    ranks = ranks if len(means) > 1 else ranks.map(lambda _: "")
    columns = {
        "combination" if overview.is_small else "optimizer": means.index.map(code),
        "untuned rate": groups.usual_lr.first().map("{:g}".format),
        f"{scale.column('val')} there": means[untuned].map(scale.value) + ranks[untuned],
        f"{scale.column('val')} tuned": means[when_tuned].map(scale.value) + ranks[when_tuned],
        "median rate": groups.lr.quantile(0.5, interpolation="lower").map("{:g}".format),
        **{
            name: groups[name].quantile(0.5, interpolation="lower").map(_chosen)
            for name in overview.study.tuned
        },
        "sensitivity": means.sensitivity.map(scale.gap),
        "on edge": groups.lr_on_edge.sum().map("{:,}".format),
    }
    yield Table(pd.DataFrame(columns))
    note = (
        f"Each search had {tuned.search_trials.mean():.0f} trials. The untuned start was tried on "
        "one tuning seed, so it has no interval; the choice is scored on the study's seeds. "
        "Sensitivity is by how much the best first try within a decade of that rate beats "
        "their mean. On edge counts searches that ended near their lowest or highest rate, where a "
        "wider one might do better."
    )
    agreement = rank_correlation(tuned[untuned], tuned[when_tuned])
    if len(tuned) >= _FEWEST_TO_CORRELATE and pd.notna(agreement):
        note += (
            f" The two rankings of the combinations have a Spearman correlation of {agreement:.2f}."
        )
    yield Paragraph(note, minor=True)
    yield from learning.searches(overview)


def _chosen(value: float) -> str:
    return "" if pd.isna(value) else f"{value:g}"


def _speed(overview: Overview) -> Iterator[Block]:
    table = overview.table("tradeoffs")
    if table.train_seconds.isna().all():
        if overview.timings.empty:
            yield Paragraph(f"Nothing was timed. {code('trainlab bench')} times what it trains.")
        return
    if not overview.is_small:
        yield from costs.step_times(overview)
    if table[overview.metric.val].isna().all():
        return
    if not overview.is_small:
        yield from costs.pareto(overview)
        best = costs.front(overview)
        rows = _times(overview, best).drop(columns=["s to target", "updates to target"])
        rows.insert(0, "on the front", [str(number) for number in range(1, len(best) + 1)])
        yield Table(rows, labels=2)
        if (on_front := int(table.on_front.sum())) > len(best):
            yield Paragraph(f"These are {len(best)} of the {on_front} on the front.", minor=True)
        table = table.dropna(subset="seconds_to_target")
        table = table.nsmallest(_QUICKEST_SHOWN, "seconds_to_target")
    targets = " or ".join(
        overview.scale.target(aim) for aim in overview.table("tradeoffs").target.dropna().unique()
    )
    if table.empty:
        yield Paragraph(f"No combination reaches {targets} on validation on every seed.")
    else:
        yield Paragraph(
            f"Time to {targets} on validation, checked after each epoch. It is given only where "
            "every seed gets there."
        )
        rows = _times(overview, table)
        if overview.is_small:
            rows["on the Pareto front"] = table.on_front.map(_yes_or_no)
        yield Table(rows)
    if bound := int(overview.timings.overhead_bound.sum()):
        yield Paragraph(
            f"{bound:,} of {plural(len(overview.timings), 'step')} are bound by overhead: they "
            "measure Python and kernel launches, and say little about the device.",
            minor=True,
        )


def _times(overview: Overview, rows: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "combination": overview.names(rows).map(code),
        overview.scale.column("val"): rows[overview.metric.val].map(overview.scale.value),
        "s to train": rows.train_seconds.map(three_digits),
        "s to target": rows.seconds_to_target.map(three_digits),
        "updates to target": rows.updates_to_target.map(lambda n: short(n, 4 if n > 999 else 3)),
    }
    return pd.DataFrame(columns)


def _failures(overview: Overview) -> Iterator[Block]:
    failing = overview.table("failures")
    if failing.empty:
        return
    least = "5%" if overview.metric.relative else "5 points (and its loss by under 5%)"
    yield Paragraph(
        f"A combination fails if a seed diverges, or if its validation {overview.scale.name} beats "
        f"the trivial baseline by under {least}, or by under a quarter of what the best does. Its "
        "cause is read from the layers of its worst seed."
    )
    if not overview.is_small:
        yield from effects.failures(overview)
        sizes = failing.groupby("cause").cause.transform("size")
        by_size = failing.assign(size=sizes).sort_values("size", ascending=False, kind="stable")
        failing = by_size.drop_duplicates("cause")
    columns = {
        "cause": failing.cause,
        "combination" if overview.is_small else "example": overview.names(failing).map(code),
        "evidence": failing.evidence + failing.seed.map(" (seed {})".format),
    }
    yield Table(pd.DataFrame(columns), labels=3)


def _probes(overview: Overview) -> Iterator[Block]:
    trials = overview.probed
    if len(trials) > MOST_PROBED:
        yield Paragraph(f"These are the first {MOST_PROBED} of {len(trials):,} probed trials.")
    for trial in trials.head(MOST_PROBED).itertuples():
        yield from probes.probed(overview, trial.cell, trial.seed)
