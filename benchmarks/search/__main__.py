"""Runs the parts that are asked for, and prints each one's table."""

from enum import StrEnum
from typing import Annotated

import pandas as pd
import typer

from benchmarks.search import simulation, table, twins
from trainlab.study.settings import SEARCH_TRIALS


class Part(StrEnum):
    simulated = "simulated"
    real = "real"
    table = "table"


def main(
    part: Annotated[
        Part, typer.Argument(help="table trains the stored one again.")
    ] = Part.simulated,
    repeats: int = 1000,
) -> None:
    """Measure what a search loses, and how often an optimizer differs from itself."""
    if part == Part.table:
        table.write()
    elif part == Part.real:
        print(twins.false_differences().round(3))
    else:
        stored = simulation.Table()
        drawn = stored.draw(repeats)
        print(simulation.error_rates(drawn).round(1).to_string())
        lost = {SEARCH_TRIALS: simulation.points_lost(stored, drawn)}
        for trials in (7, 12, 40):
            lost[trials] = simulation.points_lost(stored, stored.draw(repeats // 20 + 1, trials))
        print(pd.DataFrame(lost).T.sort_index().rename_axis("points lost, by trials").round(2))


if __name__ == "__main__":
    typer.run(main)
