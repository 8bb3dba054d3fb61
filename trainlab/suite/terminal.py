"""A ranking on one screen."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from trainlab.analysis.standings import Standings
from trainlab.reporting.document import printable
from trainlab.reporting.terminal import as_table
from trainlab.suite import text


def show(standings: Standings) -> None:
    console = Console()
    console.print(Text(f"Device {standings.device}, PyTorch {standings.environment['torch']}\n"))
    if shard := standings.environment.get("shard"):
        console.print(Text(f"Shard {shard} is finished. Join the shards with `trainlab merge`."))
        return
    if standings.ranked:
        rows = text.ranking(standings)
        table = as_table(rows, labels=2)
        # A line that wraps is better than a workload that is cut off.
        widths = (1 + max(map(cell_len, [title, *own])) for title, own in rows.items())
        Console(width=max(console.width, sum(widths) + 1)).print(table)
        console.print(Text(f"{text.LEGEND}\n", "dim"))
        console.print(*(Text(printable(each)) for each in text.conclusions(standings)), sep="\n")
    for each in text.cautions(standings):
        console.print(Text(printable(each), "yellow"))
