"""The command that ranks optimizers over the suite of workloads."""

from typing import Annotated

import typer

from trainlab import api
from trainlab.cli.options import (
    Device,
    Out,
    Report,
    Scheduler,
    Shard,
    Workers,
    exit_on_errors,
    report_folder,
)
from trainlab.errors import TrainlabError
from trainlab.suite.protocol import SEARCH_TRIALS, SEARCHES
from trainlab.suite.terminal import show

app = typer.Typer()


@app.command()
def rank(
    out: Out,
    optimizers: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OPTIMIZER...]", help="Such as mine:Lion, or a table with options."
        ),
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE", help="By default `suite`, which is all. May be repeated."
        ),
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="small|large", help="The suite for 2 cores, or that for a GPU.")
    ] = "small",
    name: Annotated[
        list[str] | None, typer.Option(metavar="LEVEL=NAME", help="Show it under this name.")
    ] = None,
    searches: Annotated[int, typer.Option(metavar="N", help="Independent ones, each.")] = SEARCHES,
    search_trials: Annotated[int, typer.Option(metavar="N", help="In one search.")] = SEARCH_TRIALS,
    train_baselines: Annotated[
        bool, typer.Option("--train-baselines", help="Do not take those that come with trainlab.")
    ] = False,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: Shard = None,
    report: Report = None,
) -> None:
    """Rank your optimizers against the built-in ones, over several workloads."""
    names = {}
    for each in name or []:
        level, _, shown = each.rpartition("=")
        if not level:
            raise TrainlabError(f"--name {each}: write it as in --name mine:Lion=Lion")
        names[level.strip()] = shown
    report = report_folder(report, out)
    standings = api.rank(
        *optimizers or [],
        out=out,
        workloads=workload or (),
        size=size,
        names=names,
        searches=searches,
        search_trials=search_trials,
        train_baselines=train_baselines,
        device=device,
        workers=workers,
        scheduler=scheduler,
        shard=shard,
    )
    show(standings)
    if standings.ranked and not shard:
        print(f"\nTables: {out}  Report: {api.report(standings, report)}")
    exit_on_errors(standings.errors + standings.timing_errors)
