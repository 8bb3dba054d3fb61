"""What several commands share: arguments, options, and their exit on errors."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from trainlab.errors import TrainlabError
from trainlab.wording import plural

STUDY_HELP = "A built-in name (see `trainlab list`), or a TOML file."

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The results folder. Runs resume in it.")]
OptionalOut = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The results folder. Runs resume in it.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only count the trials, and estimate their time.")
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes CUDA if present.")]
Engine = Annotated[
    str,
    typer.Option(
        metavar="auto|compiled|fused|reference|both", help="auto takes the fastest that applies."
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", help="By default one a core, or one a GPU; 0 is for a debugger."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only part I of N, for `trainlab merge`.")
]
Run = Annotated[str | None, typer.Option(metavar="ID", help="An earlier run, not the newest.")]
RatesFrom = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Take what this run's searches chose; do not tune."),
]
Report = Annotated[
    Path | None, typer.Option(metavar="DIR", help="By default, report/ in the results folder.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="SETTING=LEVEL", help="Take only this level. May be repeated."),
]
OwnStudies = Annotated[
    list[Path] | None,
    typer.Option(
        "--study", metavar="FILE", help="Your own study, if the results name custom code."
    ),
]


def levels(where: list[str] | None) -> dict[str, list[str]]:
    chosen = defaultdict(list)
    for choice in where or []:
        setting, equals, level = choice.partition("=")
        if not equals:
            raise TrainlabError(f"--where {choice}: write it as in --where init=normal")
        chosen[setting.strip()].append(level)
    return chosen


def report_folder(given: Path | None, out: Path) -> Path:
    from trainlab.reporting.writing import check_place

    check_place(folder := given or out / "report")
    return folder


def exit_on_errors(errors: list[str]) -> None:
    if errors:
        count = plural(len(errors), "error")
        print(f"\n{count}; the next run tries again. The first:\n{errors[0]}", file=sys.stderr)
        raise typer.Exit(1)
