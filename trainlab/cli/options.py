"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

STUDY_HELP = "A built-in name (see `trainlab list`), or a TOML file."

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The results folder. Runs resume in it.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes CUDA if present.")]
Engine = Annotated[
    str, typer.Option(metavar="auto|fused|reference|both", help="auto stacks whatever it can.")
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="By default one a core, or one a GPU.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only part I of N, for `trainlab merge`.")
]
Run = Annotated[str | None, typer.Option(metavar="ID", help="An earlier run, not the newest.")]
RatesFrom = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Take this run's learning rates; do not tune.")
]
Report = Annotated[
    Path | None, typer.Option(metavar="DIR", help="By default, report/ in the results folder.")
]
