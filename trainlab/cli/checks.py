"""The commands that give a verdict: the gate's, and `verify`."""

import sys
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console

from trainlab import api
from trainlab.analysis.loading import load
from trainlab.cli.options import STUDY_HELP, Device, Engine, Folder, OwnStudies, Run, Workers
from trainlab.cli.scripts import (
    COMMAND,
    SCRIPT_OPTIONS,
    LeaveOut,
    Metrics,
    Share,
    Steps,
    TakesCommand,
    Timeout,
    script_of,
)
from trainlab.errors import TrainlabError
from trainlab.gate import formats
from trainlab.gate.judge.verdict import PARTS, Comparison, Rules
from trainlab.gate.seeds import BASELINE_BUDGET, Budget
from trainlab.reporting.terminal import summary
from trainlab.scripts.script import TIMEOUT, Script
from trainlab.scripts.terminal import bisection_summary
from trainlab.verification.outcome import SAMPLE

app = typer.Typer()


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    junit = "junit"
    json = "json"


_WRITERS = {
    Format.markdown: formats.as_markdown,
    Format.junit: formats.as_junit,
    Format.json: formats.as_json,
}

GateStudy = Annotated[str, typer.Argument(metavar="[STUDY]", help=STUDY_HELP)]
Shown = Annotated[Format, typer.Option("--format", help="What to print.")]
SpeedMargin = Annotated[
    float, typer.Option(metavar="PERCENT", help="Allowed slowdown; one case gets three times it.")
]
MemoryMargin = Annotated[float, typer.Option(metavar="PERCENT", help="Allowed growth in memory.")]
AccuracyMargin = Annotated[float, typer.Option(metavar="POINTS", help="Allowed loss of accuracy.")]
LossMargin = Annotated[
    float, typer.Option(metavar="PERCENT", help="Allowed rise in the test loss.")
]
MetricMargin = Annotated[
    float | None,
    typer.Option(metavar="N", help="For another metric: in points of a share, or else in percent."),
]
MaxSeeds = Annotated[int, typer.Option(metavar="N", help="Add seeds to a study up to so many.")]
MaxMinutes = Annotated[float, typer.Option(metavar="N", help="The time that added seeds may take.")]
FailOnBits = Annotated[
    bool, typer.Option("--fail-on-bits", help="Fail if any trial's bits change.")
]
AcrossHardware = Annotated[
    bool, typer.Option("--across-hardware", help="Compare times from different hardware.")
]
Only = Annotated[str, typer.Option(metavar="PART,...", help="The parts to judge.")]
Higher = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Judge this metric of a script; more is better."),
]
Lower = Annotated[list[str] | None, typer.Option(metavar="NAME", help="And this; less is better.")]

_ALL_PARTS = ",".join(PARTS)


@app.command()
def compare(
    context: typer.Context,
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The earlier results folder.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The results folder to judge.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write comparison.md, .xml and .json.")
    ] = None,
    format: Shown = Format.text,
    base_run: Run = None,
    speed_margin: SpeedMargin = Rules.speed_margin,
    memory_margin: MemoryMargin = Rules.memory_margin,
    accuracy_margin: AccuracyMargin = Rules.accuracy_margin,
    loss_margin: LossMargin = Rules.loss_margin,
    metric_margin: MetricMargin = None,
    fail_on_bits: FailOnBits = False,
    across_hardware: AcrossHardware = False,
    only: Only = _ALL_PARTS,
    higher: Higher = None,
    lower: Lower = None,
) -> None:
    """Judge one run against another. Exits 0 on a pass, 1 on a regression, 3 if it cannot tell."""
    if out:
        formats.remove_files(out)
    comparison = api.compare(load(base, base_run), new, _rules(context))
    if out:
        formats.write_files(comparison, out)
    _conclude(comparison, format)


@app.command()
def baseline(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Its earlier baseline is replaced.")],
    study: GateStudy = "gate",
    device: Device = "auto",
    engine: Engine = "both",
    workers: Workers = None,
    max_seeds: MaxSeeds = BASELINE_BUDGET.max_seeds,
    max_minutes: MaxMinutes = BASELINE_BUDGET.max_minutes,
) -> None:
    """Train and time a study afresh, for `regress` to judge against."""
    results = api.baseline(study, out=out, **_passed_on(context))
    Console().print(summary(results))
    print(f"\nBaseline: {out}")


@app.command(cls=TakesCommand)
def regress(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results and the verdict.")],
    study: GateStudy = "gate",
    baseline: Annotated[Path | None, typer.Option(metavar="DIR", help="A stored baseline.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="GIT_REF", help="Interleave with this commit.")
    ] = None,
    base_venv: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Interleave with this environment.")
    ] = None,
    device: Device = "auto",
    engine: Engine = "both",
    workers: Workers = None,
    max_seeds: MaxSeeds = Budget.max_seeds,
    max_minutes: MaxMinutes = Budget.max_minutes,
    format: Shown = Format.text,
    speed_margin: SpeedMargin = Rules.speed_margin,
    memory_margin: MemoryMargin = Rules.memory_margin,
    accuracy_margin: AccuracyMargin = Rules.accuracy_margin,
    loss_margin: LossMargin = Rules.loss_margin,
    metric_margin: MetricMargin = None,
    fail_on_bits: FailOnBits = False,
    across_hardware: AcrossHardware = False,
    only: Only = _ALL_PARTS,
    steps: Steps = None,
    timeout: Timeout = TIMEOUT,
    share: Share = None,
    leave_out: LeaveOut = None,
    metric: Metrics = None,
    higher: Higher = None,
    lower: Lower = None,
) -> None:
    """Train and time a study, or -- COMMAND, afresh, and judge it as `compare` does."""
    comparison = api.regress(
        _subject(context),
        out=out,
        baseline=baseline,
        base=base,
        base_venv=base_venv,
        rules=_rules(context),
        **_passed_on(context),
    )
    _conclude(comparison, format)


@app.command(cls=TakesCommand)
def bisect(
    context: typer.Context,
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit from before the harm.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one that has it.")],
    study: GateStudy = "gate",
    out: Annotated[Path, typer.Option(metavar="DIR", help="For each commit's results.")] = Path(
        "runs/bisect"
    ),
    device: Device = "auto",
    engine: Engine = "both",
    workers: Workers = None,
    max_seeds: MaxSeeds = Budget.max_seeds,
    max_minutes: MaxMinutes = Budget.max_minutes,
    speed_margin: SpeedMargin = Rules.speed_margin,
    memory_margin: MemoryMargin = Rules.memory_margin,
    accuracy_margin: AccuracyMargin = Rules.accuracy_margin,
    loss_margin: LossMargin = Rules.loss_margin,
    metric_margin: MetricMargin = None,
    fail_on_bits: FailOnBits = False,
    only: Only = _ALL_PARTS,
    steps: Steps = None,
    timeout: Timeout = TIMEOUT,
    share: Share = None,
    leave_out: LeaveOut = None,
    metric: Metrics = None,
    higher: Higher = None,
    lower: Lower = None,
) -> None:
    """Find the first commit that fails the gate, for a study or -- COMMAND. Exits 0 if it does."""
    found = api.bisect(
        good, bad, _subject(context), out=out, rules=_rules(context), **_passed_on(context)
    )
    Console().print(bisection_summary(found))
    raise typer.Exit(found.exit_code)


@app.command()
def verify(
    folder: Folder,
    everything: Annotated[bool, typer.Option("--all", help="Every trial, tuning too.")] = False,
    sample: Annotated[int, typer.Option(metavar="N", help="How many trials otherwise.")] = SAMPLE,
    study: OwnStudies = None,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda", help="By default, the run's own.")
    ] = None,
    workers: Workers = None,
    run: Run = None,
) -> None:
    """Train stored trials again and compare their bits. Exits 0 if the same, 1 if not."""
    size = None if everything else sample
    found = api.verify(load(folder, run), *study or [], sample=size, device=device, workers=workers)
    print(found)
    raise typer.Exit(0 if found.same else 1)


def _rules(context: typer.Context) -> Rules:
    """From the options that have its fields' names."""
    given = {
        each.name: context.params[each.name]
        for each in fields(Rules)
        if each.name in context.params
    }
    given["only"] = given["only"].lower().replace(",", " ").split()
    for name in ("only", "higher", "lower"):
        given[name] = tuple(given[name] or ())
    return Rules(**given)


def _passed_on(context: typer.Context) -> dict[str, Any]:
    names = "device", "engine", "workers", "max_seeds", "max_minutes"
    return {name: context.params[name] for name in names}


def _subject(context: typer.Context) -> str | Script:
    """A study or a script. The other's options would have no effect, so they are refused."""
    is_script = COMMAND in context.meta
    of_a_study = "study", "device", "engine", "workers"
    for name in of_a_study if is_script else (*SCRIPT_OPTIONS, "higher", "lower"):
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT":
            option = "STUDY" if name == "study" else f"--{name.replace('_', '-')}"
            raise TrainlabError(
                f"{option} {'does not go' if is_script else 'goes only'} with -- COMMAND"
            )
    return script_of(context) if is_script else str(context.params["study"])


def _conclude(comparison: Comparison, format: Format) -> NoReturn:
    if format is Format.text:
        Console().print(formats.for_terminal(comparison))
    else:
        sys.stdout.write(_WRITERS[format](comparison))
    raise typer.Exit(comparison.exit_code)
