"""ResNet against ODE-net: the claims that need trained classifiers."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, above, below
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Training
from trainlab.claims.power import Pilot, fresh_seeds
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
MARGIN, _LEARNED = 0.03, Range(low=0.5)  # on MNIST-1D
_SHALLOW, _DEEP = 1, 12  # blocks
# It had another search, so it shows only that no affordable number of seeds is sure to do.
_DEEP_LESS_SHALLOW = Pilot(-0.0262, 0.0108, edge=-MARGIN)

ON_MNIST = Training(
    "odenet-mnist",
    Study.read("odenet-mnist").written | {"validation": 0},
    shortened="1 epoch of 160, on one seed",  # in results that were stored before 0.11
    only_full=True,
    full_needs_gpu=True,
)
_sequences = Study.read("resnet-vs-odenet").written | {"epochs": 8}
ON_SEQUENCES = Training("odenet-mnist1d", _sequences, full={"epochs": 40})


def _resnets(*depths: int) -> list[dict[str, object]]:
    return [{"name": "resnet", "blocks": n, "skips": s} for s in (True, False) for n in depths]


DEPTH = Training(
    "depth",
    _sequences
    | {
        "description": "Residual and plain networks, shallow and deep, on MNIST-1D",
        "model": _resnets(_SHALLOW, _DEEP),
        "search_solver": None,
        "seeds": fresh_seeds(_DEEP_LESS_SHALLOW, most=5),
    },
    full={
        "model": _resnets(_SHALLOW, 4, _DEEP),
        "epochs": 40,
        "seeds": fresh_seeds(_DEEP_LESS_SHALLOW, most=20),
    },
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


def evaluations(e: Evidence, direction: str, network: str = _ADJOINT) -> pd.DataFrame:
    """A row for each seed, and a column for each epoch."""
    history = e.rows(ON_SEQUENCES, "history", model=_NETWORKS[network])
    by_epoch = history.pivot(index="seed", columns="epoch", values=f"nfe_{direction}")
    return by_epoch.reindex(e.overview(ON_SEQUENCES).study.seeds)


def _growth(e: Evidence, direction: str, network: str = _ADJOINT) -> pd.Series:
    by_epoch = evaluations(e, direction, network)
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


def _at_depth(e: Evidence, blocks: int, skips: bool) -> pd.Series:
    return e.lucky(DEPTH, model=f"resnet(blocks={blocks}{'' if skips else ', skips=false'})")


def _gain_from_depth(e: Evidence, skips: bool) -> pd.Series:
    return _at_depth(e, _DEEP, skips) - _at_depth(e, _SHALLOW, skips)


def _by_depth(e: Evidence) -> Iterator[Picture]:
    depths = sorted({each["blocks"] for each in e.overview(DEPTH).study.levels["model"].values()})
    rows = pd.concat(
        pd.DataFrame(
            {
                "percent": 100 * _at_depth(e, blocks, skips),
                "x": blocks,
                "series": name,
            }
        )
        for name, skips in {"residual": True, "plain": False}.items()
        for blocks in depths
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
                _less_resnet(network, Range(low=-MARGIN))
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
            *(_less_resnet(network, Range(low=-MARGIN)) for network in ("One block", "No block")),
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
                Range(low=-MARGIN),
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
