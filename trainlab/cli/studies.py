"""The commands that train a study and show its results."""

import sys
from collections import defaultdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainlab import api
from trainlab.analysis import export
from trainlab.analysis.merging import merge as merge_shards
from trainlab.analysis.results import TABLES, load
from trainlab.analysis.summary import probe_summary, summary
from trainlab.analysis.wording import plural
from trainlab.cli.options import (
    STUDY_HELP,
    Device,
    Engine,
    Folder,
    Out,
    RatesFrom,
    Report,
    Run,
    Scheduler,
    Shard,
    Workers,
)
from trainlab.errors import TrainlabError
from trainlab.study import Study, built_in_studies

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


_WRITERS = {Format.table: export.as_text, Format.csv: export.as_csv, Format.json: export.as_json}
_DEFAULT_HELP = " By default grid and resnet-vs-odenet, and on CUDA also throughput."


@app.command()
def run(
    study: Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)],
    out: Out,
    device: Device = "auto",
    engine: Engine = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: Shard = None,
    rates_from: RatesFrom = None,
) -> None:
    """Train a study."""
    results = api.run(
        study,
        out,
        device=device,
        engine=engine,
        workers=workers,
        scheduler=scheduler,
        shard=shard,
        rates_from=rates_from,
    )
    Console().print(summary(results))
    _exit_on_errors(results.errors)


@app.command()
def bench(
    out: Out,
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY...]", help=STUDY_HELP + _DEFAULT_HELP)
    ] = None,
    device: Device = "auto",
    engine: Engine = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: Shard = None,
    rates_from: RatesFrom = None,
    report: Report = None,
    retime: Annotated[
        bool, typer.Option("--retime", help="Time again what the folder has timings for.")
    ] = False,
) -> None:
    """Train, time each combination with pytest-benchmark, and write a report."""
    results = api.bench(
        *studies or [],
        out=out,
        device=device,
        engine=engine,
        workers=workers,
        scheduler=scheduler,
        shard=shard,
        retime=retime,
        rates_from=rates_from,
    )
    Console().print(summary(results))
    print(f"\nTables: {out}  Report: {api.report(results, report or out / 'report')}")
    _exit_on_errors(results.errors + results.timing_errors)


@app.command()
def probe(
    study: Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)],
    out: Out,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="SETTING=LEVEL", help="Take only this level. May be repeated."),
    ] = None,
    device: Device = "auto",
    engine: Engine = "auto",
    workers: Workers = None,
    report: Report = None,
) -> None:
    """Train a few combinations, and watch their activations and gradients layer by layer."""
    levels = defaultdict(list)
    for choice in where or []:
        setting, equals, level = choice.partition("=")
        if not equals:
            raise TrainlabError(f"--where {choice}: write it as in --where init=normal")
        levels[setting.strip()].append(level)
    results = api.probe(study, out, where=levels, device=device, engine=engine, workers=workers)
    Console().print(probe_summary(results))
    print(f"\nTables: {out}  Report: {api.report(results, report or out / 'report')}")
    _exit_on_errors(results.errors)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Every shard's folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results folder for the whole.")],
) -> None:
    """Join the shards of a run."""
    results = merge_shards(*folders, out=out)
    Console().print(summary(results))
    _exit_on_errors(results.errors + results.timing_errors)


@app.command()
def show(
    folder: Folder,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(TABLES)}.")
    ] = None,
    format: Annotated[Format, typer.Option(help="csv and json default to cells.")] = Format.table,
    run: Run = None,
) -> None:
    """Print a summary of stored results, or one table whole."""
    results = load(folder, run)
    if table is None and format is Format.table:
        Console().print(summary(results))
    else:
        sys.stdout.write(_WRITERS[format](results.table(table or "cells")))
        if unfinished := (results.cells.status == "unfinished").sum():
            lacking = plural(unfinished, "combination")
            print(f"This run is unfinished: it lacks trials of {lacking}.", file=sys.stderr)


@app.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Results folders, oldest first.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where index.html goes.")],
    run: Run = None,
    target: Annotated[
        float | None, typer.Option(metavar="ACCURACY", help="Time the way to it, such as 0.9.")
    ] = None,
) -> None:
    """Write the report of one run, or a comparison of several, from stored tables."""
    if run and len(folders) > 1:
        raise TrainlabError("--run chooses a run of one folder; several give their newest")
    print(api.report([load(folder, run) for folder in folders], out, target=target))


@app.command("list")
def list_built_ins() -> None:
    """List the built-in studies, data sets, models and levels."""
    from trainlab.training.recipe import CATALOGS

    table = Table.grid(padding=(0, 2))
    table.add_row(Text("study", "bold"))
    for name in built_in_studies():
        table.add_row(f"  {name}", Study.read(name).description)
    for setting, catalog in CATALOGS.items():
        table.add_row()
        table.add_row(Text(setting, "bold"))
        for name in catalog:
            level = catalog[name]
            options = f"\nOptions: {', '.join(level.model_fields)}" if level.model_fields else ""
            table.add_row(f"  {name}", Text.assemble(level.__doc__ or "", (options, "dim")))
    Console().print(table)


def _exit_on_errors(errors: list[str]) -> None:
    if errors:
        count = plural(len(errors), "error")
        print(f"\n{count}; the next run tries again. The first:\n{errors[0]}", file=sys.stderr)
        raise typer.Exit(1)
