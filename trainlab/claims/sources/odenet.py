"""ResNet against ODE-net: the claims that need trained classifiers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, above, around, below
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Measurement, Training
from trainlab.reporting.document import Picture
from trainlab.reporting.figures import costs
from trainlab.study.settings import Study

TITLE = "ResNet against ODE-net"
PAPER = Source(TITLE, "Chen et al., Neural Ordinary Differential Equations (2018)")
_CONTROLS = Source(TITLE, "Users' reports in rtqichen/torchdiffeq, threads 25 and 32")
NOTEBOOK = Source(TITLE, "Raval's notebook on Chen et al. (2018)")

_ADJOINT = "ODE-net, adjoint"
_NETWORKS = {
    "No block": "resnet(blocks=0)",
    "One block": "resnet(blocks=1)",
    "ResNet": "resnet",
    "RK-Net": "odenet(solver=rk4)",
    "ODE-net": "odenet",
    _ADJOINT: "odenet(adjoint=true)",
}
_ERROR_MARGIN = 0.0013  # two standard errors of 0.42% on MNIST's 10,000 test digits
_MARGIN, _LEARNED = 0.03, Range(low=0.5)  # on MNIST-1D
_DEPTHS = [1, 4, 12]

_paper: dict[str, Any] = Study.read("odenet-mnist").written | {"validation": 0}
ON_MNIST = Training(
    "odenet-mnist",
    _paper | {"model": _paper["model"][:-1], "epochs": 1, "schedule": "cosine", "seeds": [0]},
    full=_paper,
    shortened="1 epoch of 160, on one seed",
    full_needs_gpu=True,
)
_sequences = Study.read("resnet-vs-odenet").written
ON_SEQUENCES = Training("odenet-mnist1d", _sequences | {"epochs": 8}, full={"epochs": 40})
DEPTH = Training(
    "depth",
    _sequences
    | {
        "description": "Residual and plain networks of three depths, on MNIST-1D",
        "model": [
            {"name": "resnet", "blocks": blocks, "skips": skips}
            for skips in (True, False)
            for blocks in _DEPTHS
        ],
        "search_solver": None,
    },
    full={"epochs": 40},
)
TOLERANCES = Measurement(
    "tolerances",
    "solvers:tolerances",
    seeds=range(5),
    arguments={"study": ON_SEQUENCES.name, "tolerances": [1, 0.1, 1e-2, 1e-3, 1e-4, 1e-5]},
    uses=[ON_SEQUENCES],
    timed=True,
)


def _error(e: Evidence, network: str) -> pd.Series:
    return 1 - e.accuracy(ON_MNIST, model=_NETWORKS[network])


def _error_check(network: str, rule: Range | None) -> Check:
    return Check(f"{network}'s error", partial(_error, network=network), rule, "%")


def _less_resnet(network: str, rule: Range | None = None) -> Check:
    def difference(e: Evidence) -> pd.Series:
        own, resnet = (e.lucky(ON_SEQUENCES, model=_NETWORKS[n]) for n in (network, "ResNet"))
        return own - resnet

    return Check(f"{network} less ResNet", difference, rule, "points")


_RESNET_LEARNS = Check(
    "ResNet's accuracy",
    lambda e: e.lucky(ON_SEQUENCES, model="resnet"),
    _LEARNED,
    "%",
    premise=True,
)


def _parameter_share(e: Evidence) -> pd.Series:
    parameters = e.rows(ON_MNIST, "cells").set_index("model").parameters
    return pd.Series(parameters["odenet"] / parameters["resnet"])


def _evaluations(e: Evidence, direction: str, network: str = _ADJOINT) -> pd.DataFrame:
    """A row for each seed, and a column for each epoch."""
    history = e.rows(ON_SEQUENCES, "history", model=_NETWORKS[network])
    by_epoch = history.pivot(index="seed", columns="epoch", values=f"nfe_{direction}")
    return by_epoch.reindex(e.overview(ON_SEQUENCES).study.seeds)


def _growth(e: Evidence, direction: str, network: str = _ADJOINT) -> pd.Series:
    by_epoch = _evaluations(e, direction, network)
    return by_epoch.iloc[:, -1] - by_epoch.iloc[:, 0]


def _over_training(e: Evidence) -> Iterator[Picture]:
    history = e.rows(ON_SEQUENCES, "history")
    series = {
        "forward, direct gradients": ("ODE-net", "nfe_forward"),
        "forward, adjoint": (_ADJOINT, "nfe_forward"),
        "backward, adjoint": (_ADJOINT, "nfe_backward"),
    }
    rows = pd.concat(
        history.assign(series=name, count=history[column])[history.model == _NETWORKS[network]]
        for name, (network, column) in series.items()
    )
    plot = figures.Plot(rows, "epoch", "count", "Epoch", "Evaluations in one update")
    yield figures.lines("Evaluations over training", "On MNIST-1D; means over seeds.", plot)


def _slope(e: Evidence, of: str, against: str) -> pd.Series:
    """On logarithmic axes, where 1 means in proportion."""
    by_seed = e.table(TOLERANCES).groupby("seed")[[against, of]]
    slopes = by_seed.apply(lambda rows: np.log(rows).cov().iloc[0, 1] / np.log(rows[against]).var())
    return slopes.reindex(TOLERANCES.seeds)


def _loosened(e: Evidence, quantity: str) -> tuple[pd.Series, pd.Series]:
    """At the tolerance 0.1, and at that of training."""
    return e.reading(TOLERANCES, quantity, x=0.1), e.reading(TOLERANCES, quantity, x=1e-3)


def _sweep(title: str, *plots: tuple[str, str, str, str, str]) -> figures.Figures:
    def pictures(e: Evidence) -> Iterator[Picture]:
        rows = e.table(TOLERANCES)
        rows = rows.assign(percent=100 * rows.accuracy, ms=1000 * rows.seconds)
        means = rows.groupby(["series", "x"], as_index=False).mean()
        caption = "The trained ODE-nets on MNIST-1D's test split; means over seeds."
        yield figures.lines(title, caption, *(figures.Plot(means, *plot) for plot in plots))

    return pictures


def _at_depth(e: Evidence, blocks: int, skips: bool) -> pd.Series:
    return e.lucky(DEPTH, model=f"resnet(blocks={blocks}{'' if skips else ', skips=false'})")


def _gain_from_depth(e: Evidence, skips: bool) -> pd.Series:
    return _at_depth(e, _DEPTHS[-1], skips) - _at_depth(e, _DEPTHS[0], skips)


def _by_depth(e: Evidence) -> Iterator[Picture]:
    rows = pd.concat(
        pd.DataFrame(
            {
                "percent": 100 * _at_depth(e, blocks, skips),
                "x": blocks,
                "series": name,
            }
        )
        for name, skips in {"residual": True, "plain": False}.items()
        for blocks in _DEPTHS
    )
    plot = figures.Plot(rows[rows.index >= 0], "x", "percent", "Blocks", "Test accuracy (%)")
    caption = "On MNIST-1D, each at its own tuned rate; means over seeds."
    yield figures.lines("Accuracy against depth", caption, plot)


CLAIMS = [
    Claim(
        "paper-errors",
        "On MNIST a six-block ResNet gets over 99.5% right, and so do the ODE-net and RK-Net, "
        "with a third of its parameters.",
        PAPER,
        "test errors of 0.41% (ResNet), 0.47% (RK-Net) and 0.42% (ODE-net)",
        [ON_MNIST],
        [
            *(
                _error_check(network, Range(high=error + _ERROR_MARGIN))
                for network, error in {
                    "ResNet": 0.0041,
                    "RK-Net": 0.0047,
                    "ODE-net": 0.0042,
                }.items()
            ),
            Check(
                "ODE-net's parameters over ResNet's", _parameter_share, Range(0.3, 0.4), exact=True
            ),
        ],
        needs_full_length=True,
    ),
    Claim(
        "paper-controls",
        "On MNIST one residual block does as well as six, and no block at all stays under 0.6%.",
        _CONTROLS,
        "no difference; an error under 0.6%",
        [ON_MNIST],
        [
            Check(
                "One block's error less ResNet's",
                lambda e: _error(e, "One block") - _error(e, "ResNet"),
                Range(high=_ERROR_MARGIN),
                "points",
            ),
            _error_check("No block", Range(high=0.006)),
        ],
        needs_full_length=True,
    ),
    Claim(
        "odenet-matches-resnet",
        "Carried over to MNIST-1D, ODE-nets are as accurate as a six-block ResNet.",
        PAPER,
        "no worse",
        [ON_SEQUENCES],
        [
            *(
                _less_resnet(network, Range(low=-_MARGIN))
                for network in ("ODE-net", _ADJOINT, "RK-Net")
            ),
            _RESNET_LEARNS,
        ],
        lambda e: costs.side_by_side(e.overview(ON_SEQUENCES)),
    ),
    Claim(
        "controls-match-resnet",
        "Carried over to MNIST-1D, one block or none is as accurate as six.",
        _CONTROLS,
        "no worse",
        [ON_SEQUENCES],
        [
            *(_less_resnet(network, Range(low=-_MARGIN)) for network in ("One block", "No block")),
            _RESNET_LEARNS,
        ],
    ),
    Claim(
        "evaluations-grow",
        "The solver needs more evaluations as training goes on.",
        PAPER,
        "more in the last epoch than in the first",
        [ON_SEQUENCES],
        [
            Check("Added forward, adjoint", partial(_growth, direction="forward"), above(0)),
            Check("Added backward, adjoint", partial(_growth, direction="backward")),
            Check(
                "Added forward, direct gradients",
                partial(_growth, direction="forward", network="ODE-net"),
            ),
        ],
        _over_training,
    ),
    Claim(
        "backward-is-cheaper",
        "The adjoint's backward pass needs about half the evaluations of the forward pass.",
        PAPER,
        "0.5",
        [ON_SEQUENCES],
        [
            Check(
                "Backward over forward",
                lambda e: (
                    _evaluations(e, "backward").mean(axis=1)
                    / _evaluations(e, "forward").mean(axis=1)
                ),
                Range(0.25, 0.75),
            )
        ],
    ),
    Claim(
        "error-follows-tolerance",
        "The solver's error falls in step with its tolerance.",
        PAPER,
        "a slope of 1 on logarithmic axes",
        [TOLERANCES],
        [Check("Slope", partial(_slope, of="error", against="x"), around(1, 0.5))],
        _sweep("Error against tolerance", ("x", "error", "Tolerance", "Relative error", "xy")),
    ),
    Claim(
        "time-follows-evaluations",
        "The time of a solve is proportional to its evaluations.",
        PAPER,
        "a slope of 1 on logarithmic axes",
        [TOLERANCES],
        [Check("Slope", partial(_slope, of="seconds", against="evaluations"), around(1, 0.2))],
        _sweep("Time against evaluations", ("evaluations", "ms", "Evaluations", "Time (ms)", "")),
    ),
    Claim(
        "tolerance-buys-speed",
        "A trained ODE-net runs faster at a looser tolerance, at little cost in accuracy.",
        PAPER,
        "less time, and nearly the same accuracy",
        [TOLERANCES],
        [
            Check(
                "Time at 0.1 over that at 0.001",
                lambda e: np.divide(*_loosened(e, "seconds")),
                below(1),
            ),
            Check(
                "Change in accuracy",
                lambda e: np.subtract(*_loosened(e, "accuracy")),
                Range(low=-_MARGIN),
                "points",
            ),
        ],
        _sweep(
            "Time and accuracy against tolerance",
            ("x", "ms", "Tolerance", "Time of a solve (ms)", "xy"),
            ("x", "percent", "Tolerance", "Test accuracy (%)", "x"),
        ),
    ),
    Claim(
        "skips-allow-depth",
        "Plain networks get worse with depth, and residual ones do not.",
        NOTEBOOK,
        "a loss without skips, and none with them",
        [DEPTH],
        [
            Check(
                "12 plain blocks less 1",
                partial(_gain_from_depth, skips=False),
                below(0),
                "points",
            ),
            Check(
                "12 residual blocks less 1",
                partial(_gain_from_depth, skips=True),
                Range(low=-_MARGIN),
                "points",
            ),
            Check(
                "1 residual block",
                partial(_at_depth, blocks=1, skips=True),
                _LEARNED,
                "%",
                premise=True,
            ),
        ],
        _by_depth,
    ),
]
