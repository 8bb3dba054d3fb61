"""MNIST-1D's own table of baselines."""

import math
from typing import Any

from trainlab.claims.claim import Check, Claim, Source, around
from trainlab.claims.experiments import Training

SOURCE = Source("MNIST-1D's baselines", "The README of greydanus/mnist1d")
_TEST_SEQUENCES = 1000


def _baseline(
    name: str, title: str, model: Any, parameters: int, plain: float, shuffled: float
) -> Claim:
    training = Training(
        f"mnist1d-{name}",
        {
            "dataset": ["mnist1d", {"name": "mnist1d", "shuffled": True}],
            "validation": 0,
            "model": model,
            "init": "torch",
            "optimizer": "adam",
            "lr": 0.01,
            "batch_size": 100,
            "steps": 6000,
            "seeds": range(5),
        },
    )

    def accuracy(what: str, dataset: str, published: float) -> Check:
        two_standard_errors = 2 * math.sqrt(published * (1 - published) / _TEST_SEQUENCES)
        rule = around(published, round(two_standard_errors, 3))
        return Check(what, lambda e: e.accuracy(training, dataset=dataset), rule, "%")

    return Claim(
        training.name,
        f"{title} reaches {plain:.0%}, and {shuffled:.0%} with the features shuffled.",
        SOURCE,
        f"{plain:.0%} and {shuffled:.0%}, with {parameters:,} parameters",
        [training],
        [
            accuracy("Accuracy", "mnist1d", plain),
            accuracy("Accuracy, shuffled", "mnist1d(shuffled=true)", shuffled),
        ],
        needs_full_length=True,
    )


CLAIMS = [
    _baseline("logistic", "Logistic regression", {"name": "mlp", "depth": 1}, 410, 0.32, 0.32),
    _baseline("mlp", "The MLP", "mnist1d_mlp", 15_210, 0.68, 0.68),
    _baseline("cnn", "The CNN", "mnist1d_cnn", 5_210, 0.94, 0.56),
    _baseline("gru", "The GRU", "mnist1d_gru", 5_134, 0.91, 0.57),
]
