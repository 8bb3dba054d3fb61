"""MNIST-1D's own table of baselines."""

import math
from functools import partial
from typing import Any, NamedTuple

from trainlab.claims.claim import Check, Claim, Range, Source, around
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Training
from trainlab.claims.power import MOST_SEEDS, Pilot, fresh_seeds

SOURCE = Source("MNIST-1D's baselines", "The README of greydanus/mnist1d")
_TEST_SEQUENCES = 1000


class _Score(NamedTuple):
    published: float
    piloted: tuple[float, float] | None = None  # an earlier run's mean and standard deviation
    least: int = 0  # seeds
    most: int = MOST_SEEDS  # on the default budget

    @property
    def rule(self) -> Range:
        two_standard_errors = 2 * math.sqrt(self.published * (1 - self.published) / _TEST_SEQUENCES)
        return around(self.published, round(two_standard_errors, 3))

    @property
    def pilot(self) -> Pilot | None:
        if not self.piloted:
            return None
        mean, deviation = self.piloted
        return Pilot(mean, deviation, min(self.rule[:2], key=lambda edge: abs(edge - mean)))

    def seeds(self, most: int = MOST_SEEDS) -> range:
        return fresh_seeds(self.pilot, most, self.least) if self.pilot else range(5)


def _baseline(
    name: str,
    title: str,
    model: Any,
    parameters: int,
    plain: _Score,
    shuffled: _Score,
    only_full: bool = False,
) -> Claim:
    def training(study: str, shuffles: bool, score: _Score) -> Training:
        """Each set has a study of its own, since one may need a third of the other's seeds."""
        settings = {
            "dataset": {"name": "mnist1d", "shuffled": shuffles},
            "validation": 0,
            "model": model,
            "init": "torch",
            "optimizer": {"name": "adam", "fused": True},
            "lr": 0.01,
            "batch_size": 100,
            "steps": 6000,
            "seeds": score.seeds(score.most),
        }
        full = {"seeds": score.seeds()}
        return Training(study, settings, full, only_full=only_full, once_part_of=claim)

    def accuracy(what: str, training: Training, dataset: str, score: _Score) -> Check:
        values = partial(Evidence.accuracy, training=training, dataset=dataset)
        return Check(what, values, score.rule, "%", pilot=score.pilot)

    claim = f"mnist1d-{name}"
    in_order = training(claim, False, plain)
    in_disorder = training(f"{claim}-shuffled", True, shuffled)
    usual, other = (f"{each.published:.0%}" for each in (plain, shuffled))
    return Claim(
        claim,
        f"{title} reaches {usual}, and {other} with the features shuffled.",
        SOURCE,
        f"{usual} and {other}, with {parameters:,} parameters",
        [in_order, in_disorder],
        [
            accuracy("Accuracy", in_order, "mnist1d", plain),
            accuracy("Accuracy, shuffled", in_disorder, "mnist1d(shuffled=true)", shuffled),
        ],
        needs_full_length=True,
    )


CLAIMS = [
    _baseline(
        *("logistic", "Logistic regression", {"name": "mlp", "depth": 1}, 410),
        *(_Score(0.32), _Score(0.32)),
    ),
    _baseline(
        *("mlp", "The MLP", "mnist1d_mlp", 15_210),
        _Score(0.68, (0.6582, 0.0132)),
        _Score(0.68, (0.6654, 0.0117), least=23),  # the first 7 alone clear the edge by luck
    ),
    _baseline(
        *("cnn", "The CNN", "mnist1d_cnn", 5_210),
        _Score(0.94, (0.9318, 0.0116), most=20),  # the 25 that it asks for do not decide it either
        _Score(0.56, (0.5728, 0.0157)),
    ),
    _baseline(
        *("gru", "The GRU", "mnist1d_gru", 5_134),
        *(_Score(0.91, (0.9074, 0.0273)), _Score(0.57, (0.5354, 0.0153))),
        only_full=True,  # a verdict takes over a hundred seeds, of three minutes each
    ),
]
