"""ResNet against ODE-net: the claims about solvers, memory and time series."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, above, around, below
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Measurement
from trainlab.claims.power import Pilot, fresh_seeds
from trainlab.claims.sources.odenet import NOTEBOOK, PAPER
from trainlab.reporting.document import Picture

_ORDERS = {"euler": 1, "midpoint": 2, "rk4": 4}
_TOLERANCES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
_DEPTHS = [3, 6, 12, 24]
_FORECASTERS = "latent ODE", "recurrent"
_GAP, _LEAD = Pilot(0.00997, 0.00497, edge=0.01), Pilot(-0.1194, 0.1005, edge=0)

EULER = Measurement("euler", "solvers:euler_step")
ORDERS = Measurement("orders", "solvers:convergence", arguments={"solvers": list(_ORDERS)})
ADJOINT = Measurement(
    "adjoint", "solvers:adjoint_gaps", fresh_seeds(_GAP, most=10), {"tolerances": _TOLERANCES}
)
MEMORY = Measurement("memory", "solvers:memory", arguments={"depths": _DEPTHS})
UNIT = Measurement("sigmoid-unit", "known_answers:sigmoid_unit", arguments={"updates": 10_000})
_LOOSE, _TIGHT = {"rtol": 1e-4, "atol": 1e-4}, {"rtol": 1e-7, "atol": 1e-9}
SPIRALS = Measurement(
    "spirals", "spirals:trained", fresh_seeds(_LEAD), {"updates": 2000, **_LOOSE}, _TIGHT, long=True
)
SPIRAL_TIMES = Measurement(
    "spiral-times",
    "spirals:timed",
    SPIRALS.seeds,
    {"trained_as": SPIRALS.name, **_LOOSE},
    full=_TIGHT,
    uses=[SPIRALS],
    timed=True,
)


def _figure(measurement: Measurement, title: str, caption: str, *plot: Any) -> figures.Figures:
    return lambda e: [figures.lines(title, caption, figures.Plot(e.table(measurement), "x", *plot))]


def _order(e: Evidence, solver: str) -> pd.Series:
    *_, coarse, fine = e.table(ORDERS, series=solver).error
    return pd.Series(np.log2(coarse / fine))


def _gap(e: Evidence, tolerance: float, activation: str = "relu") -> pd.Series:
    return e.reading(ADJOINT, "gap", series=activation, x=tolerance)


def _memory(series: str, rule: Range) -> Check:
    def growth(e: Evidence) -> pd.Series:
        # From its second step on, a solver holds one more state beside the first.
        peaks = e.table(MEMORY, series=series).query("x > 1").megabytes
        return pd.Series(peaks.iloc[-1] / peaks.iloc[0])

    return Check(f"{series}: peak at eight times the depth", growth, rule, exact=True)


def _peaks(e: Evidence) -> Iterator[Picture]:
    rows, depth = e.table(MEMORY), "Blocks, or Runge-Kutta steps of four evaluations"
    titles = {"megabytes": "Live tensors (MB)", "allocated": "CUDA's allocator (MB)"}
    yield figures.lines(
        "Peak memory against depth",
        "One update of the paper's networks, on a batch of 128 images. The stem sets a floor.",
        *(figures.Plot(rows, "x", y, depth, title) for y, title in titles.items() if y in rows),
    )


def _forecast_error(e: Evidence, model: str, quantity: str = "error") -> pd.Series:
    return e.reading(SPIRALS, quantity, series=model)


def _ode_over_recurrent(e: Evidence, quantity: str) -> pd.Series:
    ode, recurrent = (e.reading(SPIRAL_TIMES, quantity, series=model) for model in _FORECASTERS)
    return ode / recurrent


def _forecasts(e: Evidence) -> Iterator[Picture]:
    dotted = dict.fromkeys([*_FORECASTERS, "truth"], False) | {"observed": True}
    yield figures.paths(
        "Forecasts",
        "The first four test spirals of the first seed. Each model sees the dots, and continues.",
        e.table(SPIRALS, seed=e.table(SPIRALS).seed.min()).dropna(subset="example"),
        dotted,
    )


CLAIMS = [
    Claim(
        "euler-is-residual",
        "One Euler step of size 1 is exactly a residual block.",
        PAPER,
        "no difference",
        [EULER],
        [
            Check(
                "Largest difference",
                lambda e: e.reading(EULER, "gap"),
                Range(high=1e-12),
                exact=True,
            )
        ],
    ),
    Claim(
        "solver-orders",
        "On y' = x + y/5, Euler converges at order 1, midpoint at 2 and Runge-Kutta at 4.",
        NOTEBOOK,
        "1, 2 and 4",
        [ORDERS],
        [
            Check(
                f"Order of {solver}", partial(_order, solver=solver), around(order, 0.1), exact=True
            )
            for solver, order in _ORDERS.items()
        ],
        _figure(
            ORDERS,
            "Convergence",
            "Against the closed form at x = 1.",
            "error",
            "Steps",
            "Error",
            "xy",
        ),
    ),
    Claim(
        "adjoint-gradients",
        "Adjoint gradients approach direct ones as the tolerance shrinks.",
        PAPER,
        "a gap that goes to zero",
        [ADJOINT],
        [
            Check(
                "Relative gap at 1e-6", partial(_gap, tolerance=1e-6), Range(high=0.01), pilot=_GAP
            ),
            Check(
                "Decades closer than at 0.01",
                lambda e: np.log10(_gap(e, 1e-2) / _gap(e, 1e-6)),
                Range(low=1),
            ),
            Check(
                "Relative gap at 1e-6 with tanh", partial(_gap, tolerance=1e-6, activation="tanh")
            ),
        ],
        _figure(
            ADJOINT,
            "Adjoint against direct gradients",
            "Of the ODE block's weights, untrained, in float64; means over seeds.",
            *("gap", "Tolerance", "Relative gap", "xy"),
        ),
    ),
    Claim(
        "adjoint-memory",
        "With the adjoint, memory stays flat as evaluations grow. With direct gradients, and in a "
        "ResNet, it grows with depth.",
        PAPER,
        "constant, and linear in depth",
        [MEMORY],
        [
            _memory("adjoint", Range(high=1.01)),
            _memory("direct", Range(low=1.25)),
            _memory("ResNet", Range(low=1.25)),
            Check(
                "Greatest depth",  # the measurement that failed the first rule went up to 16
                lambda e: pd.Series(e.table(MEMORY).x.max()),
                above(16),
                exact=True,
                premise=True,
            ),
        ],
        _peaks,
        remark="the rule was changed after a first run failed it: that rule counted a rise of 6% "
        "from one solver step to two, which is made only once",
    ),
    Claim(
        "latent-ode",
        "On irregularly sampled spirals, a latent ODE predicts better than a recurrent network.",
        PAPER,
        "a lower error",
        [SPIRALS],
        [
            Check(
                "Latent ODE's error less the other's",
                lambda e: np.subtract(*(_forecast_error(e, model) for model in _FORECASTERS)),
                below(0),
                pilot=_LEAD,
            ),
            *(
                Check(f"RMSE, {model}", partial(_forecast_error, model=model))
                for model in _FORECASTERS
            ),
            *(
                Check(
                    f"Median spiral's RMSE, {model}",
                    partial(_forecast_error, model=model, quantity="median"),
                )
                for model in _FORECASTERS
            ),
            Check("RMSE of staying at the last point", partial(_forecast_error, model="still")),
        ],
        _forecasts,
    ),
    Claim(
        "ode-trains-slower",
        "An ODE model trains more slowly than a recurrent network.",
        NOTEBOOK,
        "slower",
        [SPIRAL_TIMES],
        [
            Check(
                "Time of an update, ODE over recurrent",
                partial(_ode_over_recurrent, quantity="update"),
                above(1),
            )
        ],
    ),
    Claim(
        "ode-predicts-faster",
        "An ODE model predicts faster than a recurrent network.",
        NOTEBOOK,
        "faster",
        [SPIRAL_TIMES],
        [
            Check(
                "Time of a forecast, ODE over recurrent",
                partial(_ode_over_recurrent, quantity="forecast"),
                below(1),
            )
        ],
    ),
    Claim(
        "sigmoid-unit",
        "One seeded sigmoid unit gives the published outputs after 10,000 steps.",
        NOTEBOOK,
        "0.00505119 and 0.99494905",
        [UNIT],
        [
            Check(
                f"Output for the target {target}",
                partial(Evidence.reading, measurement=UNIT, quantity="output", x=target),
                around(published, 1e-8),
                exact=True,
                digits=digits,
            )
            for target, published, digits in [(0, 0.00505119, 6), (1, 0.99494905, 8)]
        ],
    ),
]
