"""The commands for a script of the user's, which follows `--`."""

import json
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer.core import TyperCommand

from trainlab import api
from trainlab.scripts import workflow
from trainlab.scripts.script import RUNS, TIMEOUT, Script
from trainlab.scripts.terminal import check_summary, recording_summary

app = typer.Typer()

COMMAND = "trainlab.command"  # its key in a context's `meta`
SCRIPT_OPTIONS = ("steps", "timeout", "metric", "share", "leave_out")

Steps = Annotated[int | None, typer.Option(metavar="N", help="End the script after N updates.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="A script has hung after so long with no update.")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=REGEX", help="A score that the script prints. May be repeated."),
]
Share = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Large data that it only reads: link them, do not copy."),
]
LeaveOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Keep this out of its copy of the project."),
]


class Format(StrEnum):
    text = "text"
    json = "json"


class TakesCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[COMMAND] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def script_of(context: typer.Context) -> Script:
    """From the command, and those of `SCRIPT_OPTIONS` that are given."""
    given = {name: context.params.get(name) for name in SCRIPT_OPTIONS}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return Script(context.meta.get(COMMAND, []), metrics=options.pop("metric", ()), **options)


@app.command(cls=TakesCommand)
def check(
    context: typer.Context,
    steps: Steps = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Findings that are intended.")
    ] = None,
    timeout: Timeout = TIMEOUT,
    share: Share = None,
    leave_out: LeaveOut = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the script's output.")
    ] = None,
    format: Format = Format.text,
) -> None:
    """Is a script reproducible, and does it make a known mistake? Exits 0 if clean, 1 if not."""
    names = " ".join(ignore or []).lower().replace(",", " ").split()
    found = api.check(script_of(context), ignore=names, out=out)
    if format is Format.json:
        print(json.dumps({"exit_code": found.exit_code, **asdict(found)}, indent=1, default=str))
    else:
        Console().print(check_summary(found))
    raise typer.Exit(found.exit_code)


@app.command(cls=TakesCommand)
def record(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results folder.")],
    runs: Annotated[int, typer.Option(metavar="N", help="Each has another {seed}.")] = RUNS,
    steps: Steps = None,
    timeout: Timeout = TIMEOUT,
    share: Share = None,
    leave_out: LeaveOut = None,
    metric: Metrics = None,
    checksums: Annotated[
        bool, typer.Option("--checksums", help="Of each update's batch, gradients and weights.")
    ] = False,
) -> None:
    """Run a script, and keep each update's loss, times and memory for show, compare and report."""
    recording = api.record(script_of(context), out, runs=runs, checksums=checksums)
    Console().print(recording_summary(recording))
    raise typer.Exit(3 if recording.errors else 0)


@app.command(cls=TakesCommand)
def init(
    context: typer.Context,
    runner: Annotated[workflow.Runner, typer.Option(help="GitHub's, or your own with a GPU.")] = (
        workflow.Runner.cpu
    ),
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Gate this study, in place of a command.")
    ] = None,
    steps: Steps = None,
    metric: Metrics = None,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="Where pip gets trainlab, such as git+URL.")
    ] = None,
) -> None:
    """Write a GitHub workflow that gates this repository's pull requests."""
    script = script_of(context) if COMMAND in context.meta else None
    path, to_do = workflow.write(script, study, runner, source)
    print(path)
    print(*to_do, sep="\n", file=sys.stderr)
