"""Initialisation, batch norm and optimizers on CIFAR-10."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, Unit, above, around
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Training
from trainlab.study.settings import Study

SOURCE = Source(
    "Initialisation, batch norm and optimizers on CIFAR-10", "Lab 6, part 1, of aivclab/dlcourse"
)
PUBLISHED, ORDINARY = "mlp(activate_logits=true)", "mlp"
_LEARNS = 0.15  # five points above chance


def _lab(name: str, seeds: int = 10, probed: Any = None, **settings: Any) -> Training:
    shared = {
        "dataset": "cifar10",
        "validation": 0,
        "model": [{"name": "mlp", "activate_logits": True}, "mlp"],
        "optimizer": "sgd",
        "lr": 0.1,
        "batch_size": 256,
        "epochs": 2,
        "seeds": range(seeds),
    }
    return Training(f"lab-{name}", shared | settings, probed=probed)


_normed = partial(_lab, init="kaiming", activation="relu", norm="batch_plain", batch_size=64)
_MOMENTA = {0: "momentum(momentum=0.0)", 0.9: "momentum"}
_MOMENTA |= {value: f"momentum(momentum={value})" for value in (0.99, 1.0)}
_ADAM_RATES = [1e-4, 1e-3, 1e-2, 1e-1]

LINEAR = _lab("linear", probed={"model": PUBLISHED}, init="normal", activation="identity", lr=1e-8)
LINEAR_FAST = _lab("linear-usual-rate", init="normal", activation="identity", model="mlp")
TANH = _lab(
    "tanh", probed={"model": PUBLISHED}, init=["normal", "wide_normal", "xavier"], activation="tanh"
)
RELU = _lab(
    "relu",
    probed={"model": PUBLISHED},
    init="kaiming",
    activation="relu",
    norm=["none", "batch_plain"],
)
SMALL_BATCH = _normed("small-batch", 5, batch_size=32)
MOMENTUM = _normed(
    "momentum", 5, lr=0.01, optimizer=[{"name": "momentum", "momentum": m} for m in _MOMENTA]
)
ADAPTIVE = _normed("adaptive", 5, optimizer=["adagrad", "rmsprop"])
ADAM = _normed("adam", 5, optimizer="adam", lr=_ADAM_RATES)
COMPETITION = Training(
    "cifar10-competition",
    Study.read("cifar10-competition").written,
    full={"activation": ["relu", "gelu"], "lr": [0.001, 0.002, 0.004]},
)


def _both(
    what: str, values: Callable[..., pd.Series], rule: Range | None = None, unit: Unit = "%"
) -> Iterator[Check]:
    """Judged on the published network, with the ordinary one beside it."""
    yield Check(what, partial(values, model=PUBLISHED), rule, unit)
    yield Check(f"{what}, plain logits", partial(values, model=ORDINARY), None, unit)


def _accuracy(
    training: Training, what: str = "Accuracy", rule: Range | None = None, **levels: object
) -> Iterator[Check]:
    return _both(what, lambda e, model: e.accuracy(training, model=model, **levels), rule)


def _at_the_start(e: Evidence, training: Training, column: str, **levels: object) -> pd.DataFrame:
    """A row for each seed, and a column for each layer."""
    layers = e.rows(training, "layers", moment="initial", **{"model": PUBLISHED, **levels})
    return layers.pivot(index="seed", columns="layer", values=column)


def _linear_spread(e: Evidence) -> pd.DataFrame:
    return _at_the_start(e, LINEAR, "output_std", lr=1e-8)


def _saturated(init: str, rule: Range | None = None) -> Iterator[Check]:
    def share(e: Evidence, model: str) -> pd.Series:
        return _at_the_start(e, TANH, "saturated", init=init, model=model).mean(axis=1)

    return _both("Saturated units at the start", share, rule)


def _signal_kept(e: Evidence, model: str) -> pd.Series:
    spread = _at_the_start(e, TANH, "output_std", init="xavier", model=model)
    return spread[10] / spread[1]


def _tanh_over_relu(e: Evidence, model: str) -> pd.Series:
    return e.accuracy(TANH, model=model, init="xavier") - e.accuracy(RELU, model=model, norm="none")


def _gain_from_norm(e: Evidence, model: str) -> pd.Series:
    plain, normed = (e.accuracy(RELU, model=model, norm=norm) for norm in ("none", "batch_plain"))
    return normed - plain


def _adam_range(e: Evidence, model: str) -> pd.Series:
    by_rate = pd.DataFrame({lr: e.accuracy(ADAM, model=model, lr=lr) for lr in _ADAM_RATES})
    return by_rate.max(axis=1) - by_rate.min(axis=1)


def _winner(e: Evidence) -> pd.Series:
    board = e.rows(COMPETITION, "leaderboard")
    return e.accuracy(COMPETITION, cell=board.cell.iloc[0])


def _search(e: Evidence) -> Iterator[Any]:
    history, overview = e.rows(COMPETITION, "history"), e.overview(COMPETITION)
    best = history[history.cell.isin(e.rows(COMPETITION, "leaderboard").cell.head(8))]
    rows = best.assign(series=overview.names(best), percent=100 * best.val_accuracy)
    leader = overview.names(e.rows(COMPETITION, "leaderboard")).iloc[0]
    yield figures.lines(
        "The search",
        f"Means over seeds. The best on validation is {leader}.",
        figures.Plot(rows, "epoch", "percent", "Epoch", "Validation accuracy (%)"),
    )


_SECOND_SEARCH = "this is the second search to be judged on the test split; the first reached 56.9%"

CLAIMS = [
    Claim(
        "linear-explodes",
        "With no activation and N(0, 1) weights, the signal grows about fourfold in each layer.",
        SOURCE,
        "× 4 a layer, from a standard deviation of 28 to 7.5e6",
        [LINEAR],
        [
            Check(
                "Growth in one layer",
                lambda e: (_linear_spread(e)[10] / _linear_spread(e)[1]) ** (1 / 9),
                around(4, 0.5),
            ),
            Check("First layer's spread", lambda e: _linear_spread(e)[1], around(28, 2.8)),
            Check("Last layer's spread", lambda e: _linear_spread(e)[10], Range(3.75e6, 1.5e7)),
            *_accuracy(LINEAR, "Accuracy at rate 1e-8", lr=1e-8),
        ],
        lambda e: figures.probed(e, LINEAR),
    ),
    Claim(
        "linear-usual-rate",
        "What does that network do at the usual rate of 0.1?",
        SOURCE,
        "",
        [LINEAR_FAST],
        [
            Check(
                "Seeds that diverge",
                lambda e: pd.Series((e.trials(LINEAR_FAST).status != "ok").mean()),
                unit="%",
                exact=True,
            ),
            Check("At update", lambda e: e.trials(LINEAR_FAST).diverged_step),
        ],
    ),
    Claim(
        "tanh-normal",
        "How saturated is tanh with N(0, 1) weights?",
        SOURCE,
        "",
        [TANH],
        [*_saturated("normal"), *_accuracy(TANH, init="normal")],
        lambda e: figures.probed(e, TANH, init="normal"),
    ),
    Claim(
        "tanh-saturates",
        "With N(0, 10²) weights tanh saturates, and nothing is learned.",
        SOURCE,
        "nearly all units saturated; accuracy near 10%",
        [TANH],
        [
            *_saturated("wide_normal", Range(low=0.8)),
            *_accuracy(TANH, rule=Range(high=_LEARNS), init="wide_normal"),
        ],
        lambda e: figures.probed(e, TANH, init="wide_normal"),
    ),
    Claim(
        "xavier-keeps-signal",
        "Xavier's init keeps the signal alive through ten tanh layers, and the network learns.",
        SOURCE,
        "a spread of the same order in every layer",
        [TANH],
        [
            *_both("Last layer's spread over the first's", _signal_kept, Range(0.2, 5), ""),
            *_saturated("xavier", Range(high=0.1)),
            *_accuracy(TANH, rule=Range(low=_LEARNS), init="xavier"),
        ],
        lambda e: figures.probed(e, TANH, init="xavier"),
    ),
    Claim(
        "relu-below-tanh",
        "Here ReLU with Kaiming's init ends below tanh with Xavier's.",
        SOURCE,
        "tanh ahead",
        [TANH, RELU],
        [
            *_both("tanh less ReLU", _tanh_over_relu, above(0), "points"),
            *_accuracy(RELU, "ReLU's accuracy", norm="none"),
        ],
        lambda e: figures.probed(e, RELU, norm="none"),
    ),
    Claim(
        "batch-norm-helps",
        "Batch norm with no learned scale makes the ReLU network better on average.",
        SOURCE,
        "a gain",
        [RELU],
        [
            *_both("Gain from the norm", _gain_from_norm, above(0), "points"),
            *_accuracy(RELU, "Accuracy with it", norm="batch_plain"),
        ],
        lambda e: figures.probed(e, RELU, norm="batch_plain"),
    ),
    Claim(
        "small-batch",
        "What does that network reach at batch 32?",
        SOURCE,
        "",
        [SMALL_BATCH, RELU],
        [*_accuracy(SMALL_BATCH, "Batch 32"), *_accuracy(RELU, "Batch 256", norm="batch_plain")],
    ),
    Claim(
        "momentum",
        "How much momentum is best, at batch 64 and rate 0.01?",
        SOURCE,
        "",
        [MOMENTUM],
        [
            check
            for value, label in _MOMENTA.items()
            for check in _accuracy(MOMENTUM, f"Momentum {value:g}", optimizer=label)
        ],
    ),
    Claim(
        "adaptive-optimizers",
        "What do Adagrad and RMSprop reach at batch 64 and rate 0.1?",
        SOURCE,
        "",
        [ADAPTIVE],
        [
            *_accuracy(ADAPTIVE, "Adagrad", optimizer="adagrad"),
            *_accuracy(ADAPTIVE, "RMSprop", optimizer="rmsprop"),
        ],
    ),
    Claim(
        "adam-rate",
        "Adam's learning rate matters little, from 0.0001 to 0.1.",
        SOURCE,
        "much the same accuracy at each rate",
        [ADAM],
        [
            *_both("Best rate less worst", _adam_range, Range(high=0.05), "points"),
            *(check for lr in _ADAM_RATES for check in _accuracy(ADAM, f"Rate {lr:g}", lr=lr)),
        ],
    ),
    Claim(
        "competition",
        "An MLP can reach 50% on CIFAR-10 within five epochs.",
        SOURCE,
        "50% or more",
        [COMPETITION],
        [Check("Test accuracy of the best on validation", _winner, Range(low=0.5), "%")],
        _search,
        remark=_SECOND_SEARCH,
    ),
    Claim(
        "competition-57",
        "The same search reaches 57%. That goal is trainlab's own.",
        SOURCE,
        "57% or more",
        [COMPETITION],
        [
            Check(
                "Test accuracy of the best on validation", _winner, Range(low=0.57), "%", goal=True
            )
        ],
        remark=_SECOND_SEARCH,
    ),
]
