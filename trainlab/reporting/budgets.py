"""What the training budget does to a study's findings, in sentences and as a section."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from trainlab.analysis import budgets, convergence, leads
from trainlab.analysis.overview import Overview
from trainlab.analysis.scale import Scale
from trainlab.analysis.versus import versus
from trainlab.reporting.document import Block, Paragraph, Table, bold, code
from trainlab.store.records import StudyRecord
from trainlab.wording import plural, short

_MOST_ROWS = 60
_CLAIMS = {
    leads.HOLDS: "{0} beats {1} at both budgets",
    leads.REVERSES: "{0} learns faster than {1}, but ends worse",
    leads.ENDS_LEVEL: "{0} learns faster than {1}, but they end level",
    leads.LEARNS_FASTER: "{0} learns faster than {1}, and the end is open",
    leads.ENDS_BETTER: "{0} ends better than {1}, with no clear lead early on",
    leads.LEVEL: "{0} is level with {1} at both budgets",
    leads.UNDECIDED: "{0} has no clear lead over {1}",
}


def introduction(overview: Overview) -> Iterator[str]:
    if len(overview.parts) < 2 or overview.cells.fails.all():
        return
    study, scale, (long, *_, brief) = overview.study, overview.scale, overview.parts
    sentence = f"{bold('Budgets.')} Findings that name no budget are{long.at_budget}."
    trials, where = overview.trials, "On average"
    if overview.broken_levels:
        trials = trials[trials.cell.isin(overview.cells.cell[overview.cells.trains_well])]
        well = plural(long.cells.trains_well.sum(), "combination")
        sentence += f" Levels are compared among the {well} that train well."
        where = "For those"
    lengths = (str(budgets.length(study, part.study)) for part in (long, brief))
    for row in versus(study, trials, str(budgets.budget_axis(study)), *lengths)[:1].itertuples():
        gain, *ends = (scale.metric.sign * x for x in (row.difference, row.low, row.high))
        gains = _gains(scale, gain, min(ends), max(ends), singular=True)
        sentence += f" {where}, going from {brief.budget} to {long.budget} {gains}."
    yield sentence


def _gains(scale: Scale, gain: float, low: float, high: float, singular: bool) -> str:
    verb, ends = ("lose", (-high, -low)) if gain < 0 else ("gain", (low, high))
    return f"{verb}{'s' * singular} {scale.amount(abs(gain))}{scale.interval(*ends)}"


def progress(overview: Overview, only_warnings: bool = False) -> Iterator[str]:
    """Whether the leaders are still improving, at the longest budget."""
    table = overview.table("convergence")
    budget, longest = next(iter(budgets.each_budget(overview.study).items()))
    when = f" at {budget}" if budget else ""
    for row in (table[table.budget == budget] if budget else table).itertuples():
        evidence = _evidence(overview, row)
        on_decayed_curve = row.decays and row.basis == convergence.CURVE and pd.notna(row.gain)
        if row.verdict == convergence.IMPROVING:
            evidence += " Some of that may come from the decaying rate." * on_decayed_curve
            warning = "Longer training may change these results."
            yield f"{bold(f'Still improving{when}.')} {evidence} {warning}"
        elif only_warnings:
            continue
        elif row.verdict == convergence.LEVELLED_OFF:
            yield f"{bold(f'Levelled off{when}.')} {evidence}"
        else:
            evidence += " A decaying rate flattens any curve." * on_decayed_curve
            remedy = _remedy(longest, row)
            yield f"{bold('Trained long enough?')} Cannot tell. {evidence} Try {remedy}."


def _evidence(overview: Overview, row: Any) -> str:
    where = f" on {code(row.dataset)}" if "dataset" in overview.study.axes else ""
    if pd.isna(row.gain):
        return f"One epoch{where} gives no curve."
    who = f"The best {row.leaders}" if row.leaders > 1 else "The best"
    gains = _gains(overview.scale, row.gain, row.low, row.high, singular=row.leaders == 1)
    return f"{who if len(overview.cells) > 1 else 'It'}{where} {gains} on validation {_span(row)}."


def _span(row: Any) -> str:
    if row.basis != convergence.CURVE:
        return f"compared with {row.basis}"
    if pd.isna(row.epochs):
        return "from the third quarter of training to the last"
    last, size = row.epochs, convergence.quarter(row.epochs)
    if size == 1:
        return "in the last epoch"
    return f"from epochs {last - 2 * size + 1}–{last - size} to {last - size + 1}–{last}"


def _remedy(longest: StudyRecord, row: Any) -> str:
    if row.basis != convergence.CURVE or (pd.notna(row.gain) and not row.decays):
        return "more seeds"
    own = next(cell.settings for cell in longest.cells if cell.settings["dataset"] == row.dataset)
    axis = "steps" if own.get("steps") else "epochs"
    return code(f"{axis} = [{own[axis]}, {2 * int(str(own[axis]))}]")


def verdicts(overview: Overview) -> Iterator[tuple[str, str]]:
    """Each axis, with what holds of its levels at which budget."""
    for axis, rows in overview.table("leads").groupby("factor", sort=False):
        told = rows[rows.headline]
        sentences = [_verdict(overview, row) for row in told.itertuples()]
        if overview.broken_levels and rows.scope.iloc[0] != leads.TRAINING_WELL:
            sentences.append("That is over all combinations.")
        yield axis, " ".join(sentences)


def _verdict(overview: Overview, row: Any) -> str:
    scale = overview.scale
    names = [code(overview.spelled(row.factor, level)) for level in (row.level, row.against)]
    claim = _CLAIMS[row.verdict].format(*names)
    if row.verdict in (leads.ENDS_LEVEL, leads.LEVEL):
        claim += f", within {scale.amount(row.margin)}"
    early = f"{scale.gap(row.short, '+')} {scale.gap_unit}"
    return (
        f"{claim}: {early}{scale.interval(row.short_low, row.short_high)} at {row.short_budget}, "
        f"{scale.difference(row.long, row.long_low, row.long_high)} at {row.long_budget}."
    )


def of_batch_sizes(overview: Overview) -> str:
    """Their examples or their updates can be equal, but never both."""
    updates = overview.cells.groupby("batch_size").updates.mean()
    small, large = updates.index[[0, -1]]
    if _counts_updates(overview.study):
        return f"Updates are equal, so {code(large)} sees more examples than {code(small)}."
    others = [
        study.name
        for study in overview.results.studies
        if "batch_size" in study.axes and _counts_updates(study)
    ]
    remedy = f"see {code(others[0])}" if others else f"use the setting {code('steps')}"
    return (
        f"Epochs are equal, so {code(small)} makes {short(updates[small] / updates[large])} times "
        f"the updates of {code(large)}; for equal updates, {remedy}."
    )


def _counts_updates(study: StudyRecord) -> bool:
    return bool(study.cells[0].settings.get("steps"))


def table(overview: Overview) -> Iterator[Block]:
    rows, scale = overview.table("leads"), overview.scale
    rows = rows[rows.headline | (rows.level == rows.best) | (rows.against == rows.best)]
    if not 0 < len(rows) <= _MOST_ROWS:
        return
    first = rows.iloc[0]
    columns = {
        "axis": rows.factor,
        **{
            side: list(map(code, map(overview.spelled, rows.factor, rows[side])))
            for side in ("level", "against")
        },
        "verdict": rows.verdict,
        **{
            f"lead at {first[f'{side}_budget']}": list(
                map(scale.difference, rows[side], rows[f"{side}_low"], rows[f"{side}_high"])
            )
            for side in ("short", "long")
        },
    }
    yield Table(pd.DataFrame(columns), labels=4)
    yield Paragraph(
        f"Each axis's best level on validation at {first.long_budget}, paired with each other "
        f"level. A lead is in test {scale.name}, and is positive where the level is better. The "
        "intervals hold for all of an axis's pairs at once. Two "
        f"are level only if the whole interval lies within {scale.amount(rows.margin.max())} of "
        f"zero. {code('tables/leads.csv')} has every pair.",
        minor=True,
    )
