"""The stored table: 20 of the grid's combinations, each at 81 rates and 40 seeds."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trainlab
from trainlab.components.optimizers import OPTIMIZERS

FILE = Path(__file__).with_name("table.npz")
SCORES = ("val_loss", "val_accuracy", "test_accuracy")
DECADES = np.arange(-36, 45) / 16  # of each rate, from the optimizer's usual one
SEEDS = 40
# Drawn at random: sixteen of those that train well, and four of the others that do not fail.
COMBINATIONS = [
    ("kaiming", "tanh", "none", "rmsprop", 32),
    ("kaiming", "relu", "batch", "sgd", 256),
    ("kaiming", "relu", "batch", "rmsprop", 256),
    ("xavier", "identity", "batch_plain", "sgd", 256),
    ("kaiming_uniform", "softplus", "batch_plain", "momentum", 256),
    ("xavier", "identity", "batch_plain", "sgd", 32),
    ("kaiming", "tanh", "batch", "sgd", 64),
    ("kaiming", "tanh", "batch", "adagrad", 64),
    ("kaiming", "identity", "batch", "momentum", 64),
    ("xavier", "softplus", "batch_plain", "sgd", 64),
    ("xavier", "softplus", "batch", "momentum", 64),
    ("xavier", "tanh", "batch_plain", "rmsprop", 256),
    ("xavier", "tanh", "batch", "momentum", 32),
    ("kaiming_uniform", "relu", "none", "adam", 64),
    ("kaiming_uniform", "identity", "none", "momentum", 64),
    ("kaiming_uniform", "tanh", "batch_plain", "adam", 64),
    ("wide_normal", "tanh", "batch_plain", "adam", 32),
    ("normal", "softplus", "batch", "sgd", 256),
    ("kaiming", "sigmoid", "batch", "rmsprop", 32),
    ("kaiming", "sigmoid", "batch_plain", "momentum", 32),
]


def settings(combination: Sequence[Any]) -> dict[str, Any]:
    axes = "init", "activation", "norm", "optimizer", "batch_size"
    model = {"name": "mlp", "depth": 10, "width": 16}
    return dict(zip(axes, combination, strict=True), dataset="mnist1d", model=model, epochs=5)


def trained(combination: tuple[Any, ...], workers: int | None = None) -> NDArray[np.float16]:
    """By score, rate and seed. A diverged trial has NaN."""
    rates = OPTIMIZERS[combination[3]]().usual_lr() * 10**DECADES
    rounded = [float(f"{rate:.3g}") for rate in rates]
    study = trainlab.Study(**settings(combination), lr=rounded, seeds=range(SEEDS))
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
        trials = trainlab.run(study, folder, device="cpu", workers=workers).trials
    scores = trials.sort_values(["lr", "seed"])[list(SCORES)].clip(upper=np.finfo(np.float16).max)
    return scores.to_numpy(np.float16).T.reshape(len(SCORES), len(DECADES), SEEDS)


def write(workers: int | None = None) -> None:
    scores = np.stack([trained(each, workers) for each in COMBINATIONS], axis=1)
    np.savez_compressed(FILE, **dict(zip(SCORES, scores, strict=True)))
