"""The command line. Results go to standard output, and progress to standard error."""

import sys
import traceback

import typer

from trainlab.cli import checks, claims, ranking, results, scripts, studies
from trainlab.errors import TrainlabError

app = typer.Typer(
    help="Benchmark neural-network training, with numbers that can be reproduced.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(studies.app)
app.add_typer(ranking.app)
app.add_typer(results.app)
app.add_typer(scripts.app)
app.add_typer(checks.app)
app.add_typer(claims.app)


def main() -> None:
    try:
        app(prog_name="trainlab")
    except TrainlabError as error:
        print(f"trainlab: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(70)  # Python's own 1 would read as a regression
