"""The command that runs published experiments and judges their claims."""

from itertools import groupby
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainlab import api
from trainlab.cli.options import Device, OptionalOut, Report, Workers, exit_on_errors, report_folder
from trainlab.errors import TrainlabError

app = typer.Typer()

_STYLES = {"reproduced": "green", "not reproduced": "bold red", "inconclusive": "yellow"}


@app.command()
def reproduce(
    claims: Annotated[
        list[str] | None, typer.Argument(metavar="[CLAIM...]", help="By default, all.")
    ] = None,
    out: OptionalOut = None,
    listing: Annotated[
        bool, typer.Option("--list", help="Show the claims and their rules.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="Use the sources' own settings.")] = False,
    device: Device = "auto",
    workers: Workers = None,
    report: Report = None,
) -> None:
    """Run published experiments, and give a verdict on each claim."""
    if listing:
        _list(claims or [])
        return
    if out is None:
        raise TrainlabError("name a results folder with --out, or see the claims with --list")
    report = report_folder(report, out)
    found = api.reproduce(*claims or [], out=out, full=full, device=device, workers=workers)
    table = Table.grid(padding=(0, 2))
    for is_short in (True, True, False):
        table.add_column(no_wrap=is_short, overflow="fold")
    for row, outcome in zip(found.verdicts.itertuples(), found.outcomes, strict=True):
        details = Text("; ".join(filter(None, [row.measured, row.note])))
        table.add_row(row.claim, Text(outcome.shown, _STYLES.get(row.verdict, "dim")), details)
    Console().print(Text(f"Device {found.device}, PyTorch {found.environment['torch']}\n"), table)
    print(f"\n{found.tally}")
    print(f"Tables: {out}  Report: {api.report(out, report)}")
    exit_on_errors(found.errors)


def _list(names: list[str]) -> None:
    from trainlab.claims import phrases
    from trainlab.claims.reproduction import named

    console = Console()
    for source, claims in groupby(named(names), key=lambda claim: claim.source):
        table = Table.grid(padding=(0, 2))
        table.add_column(min_width=26, no_wrap=True)
        for claim in claims:
            rules = "".join(f"\n{c.what}: {phrases.rule(c)}" for c in claim.checks if c.rule)
            table.add_row(f"  {claim.name}", Text.assemble(claim.statement, (rules, "dim")))
        console.print(Text(source.citation, "bold"), table, "")
