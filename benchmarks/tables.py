"""python -m benchmarks.tables [ROWS]: the time to load a table, against pandas' to parse it."""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainlab.data.own import Csv
from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.reading import read_table
from trainlab.data.tables.table import Dialect

_REPEATS = 3


def tables(rows: int) -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    """Each with the options that pandas writes and reads it with."""
    draws = np.random.default_rng(0)
    label = draws.choice(["yes", "no", "maybe"], rows)
    floats = (
        pd.DataFrame(draws.normal(size=(rows, 20)).round(6)).add_prefix("f").assign(label=label)
    )
    mixed = floats.iloc[:, -6:].assign(
        key=[f"c{row:07}" for row in range(rows)],
        **{f"count{n}": draws.integers(10**n, size=rows) for n in range(1, 5)},
        **{f"kind{n}": draws.choice(["red", "green", "dark blue"], rows) for n in range(3)},
        gaps=floats.f0.mask(draws.random(rows) < 0.1),
    )
    return {
        "20 floats": (floats, {}),
        "the same with decimal commas": (floats, {"sep": ";", "decimal": ","}),
        "14 mixed columns, with an id and gaps": (mixed, {}),
    }


def _read(path: Path) -> None:
    """As far as pandas does: each column as numbers, or as text."""
    table = read_table(path, ["label"], Dialect())
    numbers = Numbers(table, places := table.others([]))
    for place in places:
        numbers.unless_text(place)


def main(rows: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
        path, found = Path(folder, "table.csv"), {}
        for name, (frame, options) in tables(rows).items():
            frame.to_csv(path, index=False, **options)
            ways: dict[str, Any] = {
                "pandas": partial(pd.read_csv, path, **options),
                "read": partial(_read, path),
                "checked and split": partial(Csv.model_validate({"path": path}).load, Path(folder)),
            }
            found[name] = {
                k: min(timeit.repeat(v, number=1, repeat=_REPEATS)) for k, v in ways.items()
            }
    print(f"Seconds for {rows:,} rows", pd.DataFrame(found).T.round(2), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
