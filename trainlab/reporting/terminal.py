"""A run on one screen."""

import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.analysis.scale import Scale
from trainlab.reporting import budgets, findings, models, rescues, rivals
from trainlab.reporting.document import spans
from trainlab.store.records import StudyRecord
from trainlab.wording import MISSING, plural, short

_UNITS = {"days": 86_400, "h": 3600, "min": 60, "s": 1}
_BEST_SHOWN = 3
_LONGEST_NOTE = 400
_MOST_SHOWN_BY_LAYER = 4


def notes(studies: Sequence[StudyRecord]) -> RenderableType:
    """What was read, left out or replaced. The report has any that is cut short here."""
    parts: list[RenderableType] = []
    for label, own in {k: v for study in studies for k, v in study.notes.items()}.items():
        lines = Table.grid(padding=(0, 0, 0, 1), pad_edge=True)
        for note in own:
            lines.add_row("-", Text(textwrap.shorten(note, _LONGEST_NOTE, placeholder=" …")))
        parts += [Text(label, "bold"), lines]
    return Group(*parts)


def summary(results: Results) -> RenderableType:
    parts: list[RenderableType] = [_device(results)]
    if shard := results.environment.get("shard"):
        parts.append(Text(f"Shard {shard}: the others' combinations count as unfinished here"))
    for study in results.studies:
        parts += [Text(), *_study(Overview(results, study))]
    if others := [run for run in results.runs if run != results.run]:
        newest = ", ".join(reversed(others[-3:]))
        parts += [Text(), Text(f"Kept apart: {plural(len(others), 'other run')} (--run {newest})")]
    return Group(*parts)


def probe_summary(results: Results) -> RenderableType:
    """The outcome of each probed combination's worst seed, and if they are few, their layers."""
    parts: list[RenderableType] = [_device(results)]
    for overview in (Overview(results, study) for study in results.studies):
        probed = overview.probed
        for cell in overview.cells.merge(probed).itertuples():
            outcome = overview.probed_outcome(cell.cell, cell.seed)
            parts.append(Text.assemble((cell.name, "bold"), f": {outcome}"))
            if len(probed) <= _MOST_SHOWN_BY_LAYER:
                layers = overview.table("layers")
                own = layers[(layers.cell == cell.cell) & (layers.seed == cell.seed)]
                parts += [
                    as_table(_layer_rows(own)),
                    Text(f" seed {cell.seed}, initial→trained\n", "dim"),
                ]
    return Group(*parts)


def versus_summary(results: Results, table: pd.DataFrame) -> RenderableType:
    parts: list[RenderableType] = [_device(results)]
    scales, cautions = {study.name: Scale(study.metric) for study in results.studies}, {}
    for rows in rivals.each(table):
        scale = scales[rows.study.iloc[0]]
        cautions[scale] = Text(f"\n{rivals.caution(scale)}", "dim")
        heading = Text.assemble((rows.study.iloc[0], "bold"), f": {rivals.sentence(rows, scale)}")
        parts += [Text(), heading, as_table(rivals.as_text(rows, scale))]
    if table.empty:
        return Group(*parts, Text("No combination is finished with both levels."))
    return Group(*parts, *cautions.values())


def estimate_summary(table: pd.DataFrame) -> RenderableType:
    counts = table[["combinations", "tuning_trials", "final_trials", "stored_trials"]]
    rows = table[["study", "engine"]].join(counts.map("{:,}".format))
    rows = rows.rename(columns=lambda name: name.removesuffix("_trials"))
    rows["time"] = table.seconds.map(_duration)
    trials = plural(table.tuning_trials.sum() + table.final_trials.sum(), "trial")
    note = f"{trials} to train: "
    workers = plural(table.workers.max(), "worker")
    note += f"about {_duration(table.seconds.sum())} on {workers}. "
    note += "That leaves out their start, which takes some seconds, and any timing or report."
    return Group(Text(f"Device {table.attrs['device']}\n"), as_table(rows), Text(f"\n{note}"))


def _duration(seconds: float) -> str:
    unit, size = next(pair for pair in _UNITS.items() if seconds >= 2 * pair[1] or pair[1] == 1)
    return f"{short(seconds / size)} {unit}"


def _layer_rows(layers: pd.DataFrame) -> pd.DataFrame:
    numbers = {
        "output std": layers.output_std,
        "mean |gradient|": layers.gradient_mean_abs,
        "saturated %": (100 * layers.saturated).round(),
        "dead %": (100 * layers.dead).round(),
    }
    words = pd.DataFrame(numbers).dropna(axis="columns", how="all").map(short)
    by_layer = words.groupby(layers["name"].rename("layer"), sort=False).agg("→".join)
    return by_layer.replace(f"{MISSING}→{MISSING}", MISSING).reset_index()


def _device(results: Results) -> Text:
    return Text(f"Device {results.device}, PyTorch {results.environment['torch']}")


def as_table(rows: pd.DataFrame, labels: int = 1) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 1), header_style="dim")
    for column in rows.columns[:labels]:
        table.add_column(Text(column), overflow="fold")
    for column in rows.columns[labels:]:
        table.add_column(Text(column), justify="right", no_wrap=True)
    for row in rows.itertuples(index=False):
        table.add_row(*map(Text, row))
    return table


def _study(overview: Overview) -> Iterator[RenderableType]:
    yield Text.assemble((overview.study.name, "bold"), f": {overview.size}")
    yield Text(overview.outcome)

    scale, shown = overview.scale, overview if overview.is_small else overview.longest
    rows = shown.rows(_BEST_SHOWN).drop(columns=scale.column("val"))  # to fit 80 columns
    title = "combination" if shown.is_small else "best on validation"
    rows = rows.rename(columns={"combination": title + shown.at_budget})
    if not rows.empty:
        yield as_table(rows)
        if overview.legend:
            yield Text(f" {overview.legend}", "dim")

    yield Text(f" Trivial baseline: {overview.trivial}", "dim")

    if not shown.is_small and not shown.main_effects.empty:
        yield from _means_by_level(overview)
    for rows in rivals.each(overview.table("rivals")):
        yield Text(f" {rivals.sentence(rows, scale)}")
    if overview.effects_caveat:
        yield Text(f" {overview.effects_caveat}")
    for sentence in _sentences(overview):
        words = ((part, "bold" if style == "bold" else "") for style, part in spans(sentence))
        yield Padding(Text.assemble(*words), (0, 0, 0, 1), expand=False)


def _means_by_level(overview: Overview) -> Iterator[RenderableType]:
    scale, parts = overview.scale, overview.parts[::-1]
    floored = "a diverged seed" if scale.metric.percent else "a diverged or worse seed"
    when = f" at {'→'.join(str(part.budget) for part in parts)}" * (len(parts) > 1)
    yield Text(f" mean {scale.column('test')} by level{when}, counting {floored} as that", "dim")
    scores = [part.main_effects.set_index(["factor", "level"]).score for part in parts]
    levels = Table.grid(padding=(0, 0, 0, 1), pad_edge=True)
    for factor, own in scores[-1].groupby("factor", sort=False):
        means = (
            f"{key[1]}: " + "→".join(scale.value(each.get(key), brief=True) for each in scores)
            for key in own.sort_values(ascending=overview.metric.sign < 0, kind="stable").index
        )
        levels.add_row(factor, Text("  ".join(means)))
    yield levels


def _sentences(overview: Overview) -> Iterator[str]:
    """The findings that the figures above could mislead about."""
    if models.applies(overview.longest):
        yield models.sentence(overview.longest)
    if len(overview.parts) > 1:
        yield from budgets.introduction(overview)
        yield from findings.levels(overview)
    if not overview.longest.is_small:
        yield from rescues.advice(overview)
    yield from budgets.progress(overview, only_warnings=True)
