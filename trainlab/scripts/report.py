"""The report of a script's recordings."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from trainlab.analysis.recording import PHASES, TABLES, Recording
from trainlab.gate.judge.verdict import Rules
from trainlab.reporting.canvas import COLOURS, Canvas, logarithmic
from trainlab.reporting.document import Block, Command, Heading, Paragraph, Picture, Table, code
from trainlab.reporting.writing import write
from trainlab.scripts.judging import compare
from trainlab.scripts.terminal import heading, trial_rows, work

_MOST_POINTS = 200


def write_recordings(recordings: Sequence[Recording], folder: Path) -> Path:
    named = {f"{place}: {each.folder.name}": each for place, each in enumerate(recordings, 1)}
    tables = {
        table: pd.concat(each.table(table).assign(run=name) for name, each in named.items())
        for table in TABLES
    }
    return write(folder.expanduser(), list(_blocks(named)), tables, {})


def _blocks(named: dict[str, Recording]) -> Iterator[Block]:
    yield Heading(1, "trainlab: a script's runs")
    first, *later = named.values()
    if later:
        found = compare(first, later[-1], Rules())
        yield Heading(2, f"The last against the first: {found.verdict}")
        rows = [
            (p.name, p.verdict, ". ".join(filter(None, [*texts, *p.doubts, p.summary, *p.notes])))
            for p in found.parts.values()
            for texts in [[each.text for each in p.regressions]]
        ]
        yield Table(
            pd.DataFrame(rows, columns=["part", "verdict", "what the gate finds"]), labels=3
        )
    if drawn := {name: each for name, each in named.items() if each.trials.step_ms.notna().any()}:
        yield Heading(2, "Loss and time")
        caption = "A line for each run. In a long one, each point is a mean over its updates."
        yield Picture("loss", "Training loss by update", caption, partial(_losses, drawn))
        caption = "Means after the warm-up. Forward has all that is in no other phase."
        yield Picture("time", "Where a step's time goes", caption, partial(_phases, drawn))
    for name, each in named.items():
        yield Heading(2, name)
        yield Command([shlex.join(each.script.command)])
        yield Paragraph(f"{heading(each)}. {work(each)}", minor=True)
        yield Table(trial_rows(each), labels=2)
        yield from (Paragraph(code(error)) for error in each.errors)


def _losses(named: dict[str, Recording], canvas: Canvas) -> None:
    (panel,), entries = canvas.panels(1, 1, 3.2), {}
    for place, (name, recording) in enumerate(named.items()):
        updates = recording.updates
        size = -(-updates["update"].max() // _MOST_POINTS)
        for _, own in updates.groupby(["seed", "optimizer"]):
            means = own[["update", "loss"]].groupby(own["update"] // size).mean()
            colour = COLOURS[place % len(COLOURS)]
            (entries[name],) = panel.plot(
                means["update"], means.loss, color=colour, lw=1, alpha=0.8
            )
    panel.set(xlabel="Update", ylabel="Loss")
    losses = pd.concat(each.updates.loss for each in named.values())
    if 0 < 10 * losses.min() < losses.max():
        logarithmic(panel, "y")
    if len(entries) > 1:
        canvas.legend([(line, name) for name, line in entries.items()])


def _phases(named: dict[str, Recording], canvas: Canvas) -> None:
    (panel,) = canvas.panels(1, 1, 0.8 + canvas.rows_height(named))
    means = pd.DataFrame([each.trials[PHASES].mean() for each in named.values()])
    starts = means.cumsum(axis=1) - means
    bars = [
        panel.barh(range(len(named)), means[phase], 0.6, starts[phase], color=colour)
        for phase, colour in zip(PHASES, COLOURS[::-1], strict=False)
    ]
    canvas.label_rows(panel, list(named))
    panel.set_xlabel("Milliseconds")
    canvas.legend([(bar, p.removesuffix("_ms")) for bar, p in zip(bars, PHASES, strict=True)])
