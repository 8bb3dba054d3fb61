"""ResNet against ODE-net: the claims about a trained network's solver, judged on the paper's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Unit, around, below
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Measurement
from trainlab.claims.sources.odenet import MARGIN, ON_SEQUENCES, PAPER, evaluations
from trainlab.reporting.document import Picture

_SERIES = {"Adams": "ODE-net, Adams", "dopri5": "ODE-net"}
_LOOSE, _OF_TRAINING = 0.1, 1e-3
_ON_ADAMS = "the rule is for SciPy's Adams solver, which the paper used; dopri5 trained the weights"

TOLERANCES = Measurement(
    "tolerances",
    "tolerances:sweep",
    seeds=range(5),
    arguments={"study": ON_SEQUENCES.name, "tolerances": [1, 0.1, 1e-2, 1e-3, 1e-4, 1e-5]},
    uses=[ON_SEQUENCES],
    timed=True,
)


def _both(
    what: str, values: Callable[..., pd.Series], rule: Range, unit: Unit = ""
) -> Iterator[Check]:
    for solver, series in _SERIES.items():
        own = rule if solver == "Adams" else None
        yield Check(f"{what}, {solver}", partial(values, series=series), own, unit)


def _slope(e: Evidence, series: str, of: str, against: str) -> pd.Series:
    """On logarithmic axes, where 1 means in proportion."""
    rows = e.table(TOLERANCES, series=series)
    slopes = {
        seed: np.polyfit(np.log(own[against]), np.log(own[of]), 1)[0]
        for seed, own in rows.groupby("seed")
    }
    return pd.Series(slopes, dtype=float).reindex(e.seeds(TOLERANCES))


def _loosened(e: Evidence, series: str, quantity: str, compared: np.ufunc) -> pd.Series:
    ends = (e.reading(TOLERANCES, quantity, series=series, x=x) for x in (_LOOSE, _OF_TRAINING))
    return compared(*ends)


def _backward_share(e: Evidence, series: str) -> pd.Series:
    if series == _SERIES["dopri5"]:  # which training has counted
        backward, forward = (evaluations(e, way).mean(axis=1) for way in ("backward", "forward"))
        return backward / forward
    rows = e.table(TOLERANCES, series=series, x=_OF_TRAINING).set_index("seed")
    return (rows.get("backward", np.nan) / rows.evaluations).reindex(e.seeds(TOLERANCES))


def _sweep(title: str, *plots: tuple[Any, ...]) -> figures.Figures:
    def pictures(e: Evidence) -> Iterator[Picture]:
        rows = e.table(TOLERANCES)
        rows = rows.assign(
            series=rows.series.map({series: solver for solver, series in _SERIES.items()}),
            percent=100 * rows.accuracy,
            ms=1000 * rows.seconds,
        )
        means = rows.groupby(["series", "x"], as_index=False).mean()
        caption = "The trained ODE-nets on MNIST-1D; means over seeds. A solve is of 128 examples."
        yield figures.lines(title, caption, *(figures.Plot(means, *plot) for plot in plots))

    return pictures


def _both_ways(e: Evidence) -> Iterator[Picture]:
    if len(rows := e.table(TOLERANCES, series=_SERIES["Adams"])):
        ways = {"forward": rows.evaluations, "backward": rows.backward}
        counts = pd.concat(rows.assign(series=way, solved=each) for way, each in ways.items())
        plot = figures.Plot(counts, "x", "solved", "Tolerance", "Evaluations", "xy")
        caption = "The trained ODE-nets under the Adams solver, on one batch; means over seeds."
        yield figures.lines("Evaluations against tolerance", caption, plot)


CLAIMS = [
    Claim(
        "backward-is-cheaper",
        "The adjoint's backward pass needs about half the evaluations of the forward pass.",
        PAPER,
        "0.5",
        [TOLERANCES],
        [*_both("Backward over forward", _backward_share, Range(0.25, 0.75))],
        _both_ways,
        remark=f"{_ON_ADAMS}. Adams's ratio is on one test batch, and dopri5's is the adjoint "
        "network's over its training",
    ),
    Claim(
        "error-follows-tolerance",
        "The solver's error falls in step with its tolerance.",
        PAPER,
        "a slope of 1 on logarithmic axes",
        [TOLERANCES],
        [*_both("Slope", partial(_slope, of="error", against="x"), around(1, 0.5))],
        _sweep("Error against tolerance", ("x", "error", "Tolerance", "Relative error", "xy")),
        remark=_ON_ADAMS,
    ),
    Claim(
        "time-follows-evaluations",
        "The time of a solve is proportional to its evaluations.",
        PAPER,
        "a slope of 1 on logarithmic axes",
        [TOLERANCES],
        [*_both("Slope", partial(_slope, of="seconds", against="evaluations"), around(1, 0.2))],
        _sweep("Time against evaluations", ("evaluations", "ms", "Evaluations", "Time (ms)", "")),
        remark=_ON_ADAMS,
    ),
    Claim(
        "tolerance-buys-speed",
        "A trained ODE-net runs faster at a looser tolerance, at little cost in accuracy.",
        PAPER,
        "less time, and nearly the same accuracy",
        [TOLERANCES],
        [
            *_both(
                f"Time at {_LOOSE} over that at {_OF_TRAINING}",
                partial(_loosened, quantity="seconds", compared=np.divide),
                below(1),
            ),
            *_both(
                "Change in accuracy",
                partial(_loosened, quantity="accuracy", compared=np.subtract),
                Range(low=-MARGIN),
                "points",
            ),
        ],
        _sweep(
            "Time and accuracy against tolerance",
            ("x", "ms", "Tolerance", "Time of a solve (ms)", "xy"),
            ("x", "percent", "Tolerance", "Test accuracy (%)", "x", 100 * MARGIN),
        ),
        remark=_ON_ADAMS,
    ),
]
