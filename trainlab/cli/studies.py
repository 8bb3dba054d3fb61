"""The commands that train a study, and the list of what one can name."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainlab import api
from trainlab.cli.options import (
    STUDY_HELP,
    Device,
    DryRun,
    Engine,
    OptionalOut,
    Out,
    RatesFrom,
    Report,
    Scheduler,
    Shard,
    Where,
    Workers,
    exit_on_errors,
    levels,
    report_folder,
)
from trainlab.errors import TrainlabError
from trainlab.reporting.terminal import estimate_summary, probe_summary, summary
from trainlab.study.settings import Study, built_in_studies

app = typer.Typer()


_DEFAULT_HELP = " By default grid, equal-updates and resnet-vs-odenet, and on CUDA also throughput."


@app.command()
def run(
    study: Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)],
    out: OptionalOut = None,
    device: Device = "auto",
    engine: Engine = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: Shard = None,
    rates_from: RatesFrom = None,
    dry_run: DryRun = False,
) -> None:
    """Train a study."""
    if dry_run:
        _estimate([study], out, device, engine, workers, rates_from, scheduler or shard)
    out = _needed(out)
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
    out: OptionalOut = None,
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
    dry_run: DryRun = False,
) -> None:
    """Train, time each combination alone, and write a report."""
    if dry_run:
        _estimate(studies or [], out, device, engine, workers, rates_from, scheduler or shard)
    out = _needed(out)
    report = report_folder(report, out)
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
    print(f"\nTables: {out}  Report: {api.report(results, report)}")
    exit_on_errors(results.errors + results.timing_errors)


def _estimate(
    studies: list[str],
    out: Path | None,
    device: str,
    engine: str,
    workers: int | None,
    rates_from: Path | None,
    elsewhere: str | None,
) -> NoReturn:
    if elsewhere:
        raise TrainlabError(
            "--dry-run is of the whole study on this machine; it takes no --scheduler or --shard"
        )
    table = api.estimate(
        *studies, out=out, device=device, engine=engine, workers=workers, rates_from=rates_from
    )
    Console().print(estimate_summary(table))
    raise typer.Exit


def _needed(out: Path | None) -> Path:
    if out is None:
        raise TrainlabError("name a results folder with --out")
    return out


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
    report = report_folder(report, out)
    results = api.probe(
        study, out, where=levels(where), device=device, engine=engine, workers=workers
    )
    Console().print(probe_summary(results))
    print(f"\nTables: {out}  Report: {api.report(results, report)}")
    exit_on_errors(results.errors)


@app.command("list")
def list_built_ins() -> None:
    """List the built-in studies, data sets, models and levels."""
    from trainlab.engines.recipe import CATALOGS
    from trainlab.tasks import TASKS

    table = Table.grid(padding=(0, 2))
    table.add_row(Text("study", "bold"))
    for name in built_in_studies():
        table.add_row(f"  {name}", Study.read(name).description)
    for setting, catalog in {"task": TASKS, **CATALOGS}.items():
        table.add_row()
        table.add_row(Text(setting, "bold"))
        for name in catalog:
            level = catalog[name]
            options = (
                f"\nOptions: {', '.join(level.option_fields())}"
                if level.model_fields and catalog is not TASKS
                else ""
            )
            table.add_row(f"  {name}", Text.assemble(level.__doc__ or "", (options, "dim")))
    Console().print(table)
