"""The commands that read a results folder."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from trainlab import api
from trainlab.analysis.loading import load
from trainlab.analysis.recording import Recording
from trainlab.analysis.results import TABLES, Results
from trainlab.analysis.standings import Standings
from trainlab.cli.options import (
    Device,
    Folder,
    OwnStudies,
    Run,
    Where,
    exit_on_errors,
    levels,
)
from trainlab.errors import TrainlabError
from trainlab.execution.merging import merge as merge_shards
from trainlab.own_files import OwnFiles
from trainlab.reporting import export
from trainlab.reporting.terminal import notes, summary, versus_summary
from trainlab.scripts.terminal import recording_summary
from trainlab.suite.terminal import show as show_standings
from trainlab.wording import plural

app = typer.Typer()

_PREDICTIONS = ".trainlab-predictions"


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Mark(StrEnum):
    point = "."
    comma = ","


_WRITERS = {Format.table: export.as_text, Format.csv: export.as_csv, Format.json: export.as_json}


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Every shard's folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results folder for the whole.")],
) -> None:
    """Join the shards of a run."""
    results = merge_shards(*folders, out=out)
    _summarise(results)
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
        _summarise(results)
        return
    sys.stdout.write(_WRITERS[format](results.table(table or results.usual_table)))
    if not isinstance(results, Recording) and (
        unfinished := (results.cells.status == "unfinished").sum()
    ):
        lacking = plural(unfinished, "combination")
        print(f"This run is unfinished: it lacks trials of {lacking}.", file=sys.stderr)


def _summarise(results: Results) -> None:
    if isinstance(results, Standings):
        show_standings(results)
    elif isinstance(results, Recording):
        Console().print(recording_summary(results))
    else:
        Console().print(notes(results.studies), summary(results))


@app.command()
def versus(
    folder: Folder,
    level: Annotated[str, typer.Argument(metavar="LEVEL", help="Such as mine:Lion.")],
    against: Annotated[str, typer.Argument(metavar="AGAINST", help="Such as adam.")],
    format: Format = Format.table,
    run: Run = None,
) -> None:
    """Show the paired difference of two levels, and where the first wins and loses."""
    results = load(folder, run)
    table = results.versus(level, against)
    if format is Format.table:
        Console().print(versus_summary(results, table))
    else:
        sys.stdout.write(_WRITERS[format](table))


@app.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Results folders, oldest first.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where index.html goes.")],
    run: Run = None,
    target: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Time the way to it, such as 0.9.")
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
        Path,
        typer.Argument(metavar="FILE", help="A table, an NPZ or text file, or a folder of images."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of ImageId,Label.")],
    where: Where = None,
    study: OwnStudies = None,
    device: Device = "auto",
    encoding: Annotated[str, typer.Option(metavar="NAME", help="That of a CSV file.")] = "utf-8",
    decimal: Annotated[Mark | None, typer.Option(help="A CSV file's decimal mark.")] = None,
    id: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Carry this over, in place of ImageId.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
) -> None:
    """Predict for new examples with the trial that is best on validation."""
    own = OwnFiles(out.expanduser().parent, _PREDICTIONS)
    own.check(out.name)
    table = api.predict(
        folder,
        file,
        *study or [],
        where=levels(where),
        device=device,
        encoding=encoding,
        decimal=decimal.value if decimal else None,
        id=id,
        probabilities=probabilities,
    )
    own.write({out.name: export.as_csv(table).encode()})
    for note in table.attrs.pop("notes", ()):
        print(note)
    trial = ", ".join(
        f"{k} {f'{v:.4g}' if isinstance(v, float) else v}" for k, v in table.attrs.items()
    )
    print(f"Wrote {plural(len(table), 'label')} to {out}, from {trial}")
