"""A two-layer MLP with known answers."""

import math
from collections.abc import Iterator
from functools import partial

import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, above, around, below
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Measurement, Training
from trainlab.claims.power import Pilot, fresh_seeds
from trainlab.reporting.document import Picture

SOURCE = Source(
    "A two-layer MLP with known answers",
    "Problem set 2 of Boston University's CS 591 S2 (He and Saenko)",
)
# The first example's three scores, and then the last one's.
_SCORES = {
    "sigmoid": (-0.20202237, -0.3826274, -0.37823944, -0.02637045, -0.24190783, -0.29750761),
    "softplus": (-0.77980255, -1.38043532, -0.8706494, -0.03301159, -0.34776212, -0.4272356),
}
_LOSSES = {"sigmoid": 1.182248, "softplus": 1.320973}
_ACTIVATIONS = ["sigmoid", "softplus", "relu"]
_RELU_ON_UNIT_PIXELS = Pilot(0.4286, 0.0379, edge=0.5)

ANSWERS = Measurement("toy-answers", "known_answers:scores_and_losses")
GRADIENTS = Measurement("toy-gradients", "known_answers:gradient_errors")
LARGE_INPUTS = Measurement("large-inputs", "known_answers:large_inputs")
TOY_TRAINING = Measurement("toy-training", "known_answers:toy_training")
XOR = Measurement("xor", "known_answers:xor", seeds=range(5))
MNIST = Training(
    "two-layer-mnist",
    {
        "dataset": "mnist",
        "validation": 1 / 6,
        "scaling": ["none", "unit"],
        "model": {"name": "mlp", "depth": 2, "width": 64},
        "init": {"name": "normal", "std": 0.1},
        "activation": _ACTIVATIONS,
        "optimizer": "sgd",
        "lr": 0.001,
        "schedule": "exponential",
        "l2": 0.5,
        "batch_size": 100,
        "epochs": 20,
        "seeds": fresh_seeds(_RELU_ON_UNIT_PIXELS),
    },
    probed={"scaling": "none", "activation": ["sigmoid", "softplus"]},
)


def _exact(
    what: str,
    measurement: Measurement,
    quantity: str,
    rule: Range | None,
    digits: int = 3,
    **row: object,
) -> Check:
    return Check(
        what, lambda e: e.reading(measurement, quantity, **row), rule, exact=True, digits=digits
    )


def _score_error(e: Evidence, activation: str) -> pd.Series:
    scores = e.table(ANSWERS, series=activation).score.to_numpy()
    return pd.Series(abs(scores - _SCORES[activation]).max())


def _toy(e: Evidence, activation: str) -> pd.DataFrame:
    return e.table(TOY_TRAINING, series=activation)


def _toy_curves(e: Evidence) -> Iterator[Picture]:
    rows = e.table(TOY_TRAINING)
    yield figures.lines(
        "Training on the toy case",
        "Each epoch is one update on all five examples.",
        figures.Plot(rows, "x", "loss", "Epoch", "Loss", "y"),
        figures.Plot(rows, "x", "gradient", "Epoch", "First layer's gradient norm", "y"),
    )


def _xor_curves(e: Evidence) -> Iterator[Picture]:
    plot = figures.Plot(e.table(XOR), "x", "loss", "Updates", "Loss", "y")
    yield figures.lines("Learning XOR", "Means over seeds.", plot)


def _mnist(activation: str, scaling: str, rule: Range) -> Check:
    pixels = "0 to 255" if scaling == "none" else "0 to 1"
    values = partial(Evidence.accuracy, training=MNIST, activation=activation, scaling=scaling)
    pilot = _RELU_ON_UNIT_PIXELS if (activation, scaling) == ("relu", "unit") else None
    return Check(f"{activation}, pixels {pixels}", values, rule, "%", pilot=pilot)


def _over_sigmoid(e: Evidence, activation: str) -> pd.Series:
    own, sigmoid = (
        e.accuracy(MNIST, activation=a, scaling="none") for a in (activation, "sigmoid")
    )
    return own - sigmoid


CLAIMS = [
    Claim(
        "toy-answers",
        "On the seeded toy case, the network gives the published scores and losses.",
        SOURCE,
        "twelve scores to 8 decimals; losses of 1.182248 and 1.320973",
        [ANSWERS],
        [
            *(
                Check(
                    f"Largest error in a {a} score",
                    partial(_score_error, activation=a),
                    Range(high=1e-8),
                    exact=True,
                )
                for a in _SCORES
            ),
            *(
                _exact(f"Loss with {a}", ANSWERS, "loss", around(loss, 1e-6), 7, series=a)
                for a, loss in _LOSSES.items()
            ),
        ],
    ),
    Claim(
        "toy-gradients",
        "Written-out gradients agree with numerical ones, also with penalties and a temperature.",
        SOURCE,
        "a relative error near 1e-8",
        [GRADIENTS],
        [
            Check(
                f"Largest relative error with {term}",
                lambda e, term=term: pd.Series(e.table(GRADIENTS)[term].max(skipna=False)),  # type: ignore[misc]
                Range(high=1e-7),
                exact=True,
            )
            for term in ("l2", "l1", "temperature")
        ],
    ),
    Claim(
        "no-overflow",
        "Softmax and softplus stay right on inputs of 1e4, whose exponentials would overflow.",
        SOURCE,
        "the closed form's loss",
        [LARGE_INPUTS],
        [
            _exact(
                f"Relative error on the {engine} engine",
                LARGE_INPUTS,
                "error",
                Range(high=1e-12),
                series=engine,
            )
            for engine in ("reference", "fused")
        ],
    ),
    Claim(
        "toy-training",
        "On the toy case sigmoid ends near a loss of 0.1, with small first-layer gradients, and "
        "softplus ends lower in half the epochs.",
        SOURCE,
        "about 0.1, and less",
        [TOY_TRAINING],
        [
            Check(
                "Sigmoid's last loss",
                lambda e: _toy(e, "sigmoid").loss.tail(1),
                around(0.1, 0.05),
                exact=True,
            ),
            Check(
                "Softplus's last loss over sigmoid's",
                lambda e: _toy(e, "softplus").loss.tail(1) / _toy(e, "sigmoid").loss.iloc[-1],
                below(1),
                exact=True,
            ),
            Check(
                "Sigmoid's first gradient over softplus's",
                lambda e: (
                    _toy(e, "sigmoid").gradient.head(1) / _toy(e, "softplus").gradient.iloc[0]
                ),
                below(1),
                exact=True,
            ),
        ],
        _toy_curves,
    ),
    Claim(
        "raw-pixels",
        "The problem set's settings learn MNIST from raw pixels, and not from pixels in [0, 1].",
        SOURCE,
        "most digits right, and then most wrong",
        [MNIST],
        [
            *(_mnist(activation, "none", Range(low=0.8)) for activation in _ACTIVATIONS),
            *(_mnist(activation, "unit", Range(high=0.5)) for activation in _ACTIVATIONS),
        ],
    ),
    Claim(
        "sigmoid-lags",
        "On MNIST at those settings, softplus and ReLU end above sigmoid.",
        SOURCE,
        "sigmoid last",
        [MNIST],
        [
            Check(f"{a} less sigmoid", partial(_over_sigmoid, activation=a), above(0), "points")
            for a in _ACTIVATIONS[1:]
        ],
        lambda e: figures.probed(e, MNIST),
    ),
    Claim(
        "xor",
        "One hidden layer of tanh solves XOR, and a linear network cannot.",
        SOURCE,
        "all four cases right; no better than a loss of ln 2",
        [XOR],
        [
            Check(
                "Accuracy with tanh",
                lambda e: e.reading(XOR, "accuracy", series="tanh"),
                Range(low=1),
                "%",
            ),
            Check(
                "Lowest loss with no activation",
                lambda e: e.table(XOR, series="identity").groupby("seed").loss.min(),
                Range(low=math.log(2) - 1e-4),
                digits=4,
            ),
        ],
        _xor_curves,
    ),
]
