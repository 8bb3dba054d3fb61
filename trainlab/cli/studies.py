"""The commands that train a study and show its results."""

import sys
from contextlib import suppress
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
    OwnStudies,
    RatesFrom,
    Report,
    Run,
    Scheduler,
    Shard,
    Where,
    Workers,
    exit_on_errors,
    levels,
)
from trainlab.errors import TrainlabError
from trainlab.files import atomic_write
from trainlab.study import Study, built_in_studies

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Mark(StrEnum):
    point = "."
    comma = ","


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
    exit_on_errors(results.errors)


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
    exit_on_errors(results.errors + results.timing_errors)


@app.command()
def probe(
    study: Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)],
    out: Out,
    where: Where = None,
    device: Device = "auto",
    engine: Engine = "auto",
    workers: Workers = None,
    report: Report = None,
) -> None:
    """Train a few combinations, and watch their activations and gradients layer by layer."""
    results = api.probe(
        study, out, where=levels(where), device=device, engine=engine, workers=workers
    )
    Console().print(probe_summary(results))
    print(f"\nTables: {out}  Report: {api.report(results, report or out / 'report')}")
    exit_on_errors(results.errors)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Every shard's folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results folder for the whole.")],
) -> None:
    """Join the shards of a run."""
    results = merge_shards(*folders, out=out)
    Console().print(summary(results))
    exit_on_errors(results.errors + results.timing_errors)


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
    print(api.report([load(folders[0], run)] if run else folders, out, target=target))


@app.command()
def predict(
    folder: Folder,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV or NPZ file, or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of ImageId,Label.")],
    where: Where = None,
    study: OwnStudies = None,
    device: Device = "auto",
    encoding: Annotated[str, typer.Option(metavar="NAME", help="That of a CSV file.")] = "utf-8",
    decimal: Annotated[Mark | None, typer.Option(help="A CSV file's decimal mark.")] = None,
) -> None:
    """Label new examples with the trial that is best on validation."""
    _refuse_to_overwrite(out)
    table = api.predict(
        folder,
        file,
        *study or [],
        where=levels(where),
        device=device,
        encoding=encoding,
        decimal=decimal.value if decimal else None,
    )
    with atomic_write(out) as submission:
        submission.write(export.as_csv(table).encode())
    trial = ", ".join(
        f"{k} {f'{v:.4g}' if isinstance(v, float) else v}" for k, v in table.attrs.items()
    )
    print(f"Wrote {plural(len(table), 'label')} to {out}, from {trial}")


def _refuse_to_overwrite(out: Path) -> None:
    """One slip of the hand would otherwise replace the data with its labels."""
    if out.exists() and not out.is_file():
        raise TrainlabError(f"{out} is not a file; choose another --out")
    with suppress(OSError), out.open("rb") as file:
        if file.read(100).partition(b"\n")[0].strip() != b"ImageId,Label" and out.stat().st_size:
            raise TrainlabError(f"{out} exists and holds no predictions; choose another --out")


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
            options = f"\nOptions: {', '.join(level.option_fields())}" if level.model_fields else ""
            table.add_row(f"  {name}", Text.assemble(level.__doc__ or "", (options, "dim")))
    Console().print(table)
