"""Variance along a residual network."""

from collections.abc import Iterator

import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, above, around
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Training
from trainlab.reporting.document import Picture

SOURCE = Source(
    "Variance in a residual network",
    "Notebook 11.3 of Prince, Understanding Deep Learning (udlbook/udlbook)",
)

# The variance is that of the first batch, before any update.
BLOCKS = Training(
    "residual-variance",
    {
        "dataset": "mnist1d",
        "validation": 0,
        "model": "resmlp",
        "norm": ["none", "batch"],
        "lr": 0.05,
        "steps": 1,
        "seeds": range(50),
    },
    probed={},
    probes_every_seed=True,
)


def _variance(e: Evidence, norm: str) -> pd.DataFrame:
    blocks = e.rows(BLOCKS, "blocks", moment="initial", norm=norm)
    return blocks.pivot(index="seed", columns="block", values="variance")


def _added(e: Evidence, block: int) -> pd.Series:
    return _variance(e, "batch").diff(axis=1)[block]


def _growth(norm: str, logarithmic: str) -> figures.Figures:
    def pictures(e: Evidence) -> Iterator[Picture]:
        rows = e.rows(BLOCKS, "blocks", moment="initial", norm=norm).assign(series=norm)
        yield figures.lines(
            "Variance along the residual stream",
            "Each unit's variance over the first batch, averaged over units and seeds.",
            figures.Plot(rows, "block", "variance", "Blocks passed", "Variance", logarithmic),
        )

    return pictures


CLAIMS = [
    Claim(
        "variance-doubles",
        "With no norm, each residual block roughly doubles the variance.",
        SOURCE,
        "× 2 a block",
        [BLOCKS],
        [
            Check(
                "Growth in one block",
                lambda e: (_variance(e, "none")[5] / _variance(e, "none")[0]) ** (1 / 5),
                around(2, 0.5),
            ),
            Check("Variance after five blocks", lambda e: _variance(e, "none")[5]),
        ],
        _growth("none", "y"),
    ),
    Claim(
        "variance-adds",
        "With batch norm, the variance grows only linearly.",
        SOURCE,
        "the same addition in each block",
        [BLOCKS],
        [
            Check(
                "Last block's addition over the first's",
                lambda e: _added(e, 5) / _added(e, 1),
                Range(0.8, 1.25),
            ),
            Check("First block's addition", lambda e: _added(e, 1), above(0)),
            Check("Variance after five blocks", lambda e: _variance(e, "batch")[5]),
        ],
        _growth("batch", ""),
    ),
]
