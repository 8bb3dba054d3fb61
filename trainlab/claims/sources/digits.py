"""A CNN for Kaggle's Digit Recognizer, from its CSV file to its submission."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from trainlab.claims import figures
from trainlab.claims.claim import Check, Claim, Range, Source, around
from trainlab.claims.evidence import Evidence
from trainlab.claims.experiments import Measurement, Training
from trainlab.reporting.document import Picture

SOURCE = Source(
    "A CNN for Digit Recognizer", 'The Kaggle notebook "MNIST using PyTorch for Beginners"'
)
FOLDER = "digit-recognizer"  # in the results folder; its files are written from MNIST

_NOTEBOOK = {
    "dataset": {"name": "csv", "path": f"{FOLDER}/train.csv", "test_share": 0.1},
    "scaling": "unit",
    "model": "cnn",
    "lr": 0.0015,
}
_BATCHES = [100, 1000, 10_000]

TRAINING = Training(
    "digit-recognizer",
    _NOTEBOOK | {"epochs": 4, "schedule": "cosine", "seeds": [0], "keep_weights": True},
    full={"epochs": 30, "schedule": "constant", "seeds": [0, 1, 2]},
    shortened="4 epochs on a cosine schedule, of 30 at a constant rate",
)
SUBMISSION = Measurement(
    "submission",
    "digits:submission",
    arguments={"study": TRAINING.name, "folder": FOLDER},
    uses=[TRAINING],
    long=True,
)
_long = partial(Training, only_full=True, full_needs_gpu=True)
LARGE_BATCH = _long("digits-100-steps", _NOTEBOOK | {"batch_size": 10_000, "steps": 100})
BATCHES = _long("digits-batch-sizes", _NOTEBOOK | {"batch_size": _BATCHES, "epochs": 30})


def _curves(e: Evidence) -> Iterator[Picture]:
    history = e.rows(TRAINING, "history")
    rows = pd.concat(
        history.assign(series=series, loss=history[f"{split}_loss"])
        for series, split in {"training, with dropout": "train", "validation": "val"}.items()
    )
    plot = figures.Plot(rows, "epoch", "loss", "Epoch", "Loss", "y")
    yield figures.lines("Loss curves", "Means over seeds.", plot)


CLAIMS = [
    Claim(
        "digit-recognizer",
        "From a train.csv in Kaggle's layout the CNN reaches 98.5%, and so does its submission. "
        "That goal is trainlab's own.",
        SOURCE,
        "98.5% or more",
        [TRAINING, SUBMISSION],
        [
            Check(
                "Accuracy on held-out rows",
                lambda e: e.accuracy(TRAINING),
                Range(low=0.985),
                "%",
                goal=True,
                digits=4,
            ),
            Check(
                "Right labels in submission.csv",
                lambda e: e.reading(SUBMISSION, "accuracy"),
                Range(low=0.985),
                "%",
                goal=True,
                digits=4,
            ),
        ],
        _curves,
    ),
    Claim(
        "digits-100-steps",
        "After 100 updates on batches of 10,000, the CNN is at 97.2%.",
        SOURCE,
        "97.2%",
        [LARGE_BATCH],
        [Check("Accuracy", lambda e: e.accuracy(LARGE_BATCH), around(0.972, 0.005), "%")],
        needs_full_length=True,
    ),
    Claim(
        "digits-batch-sizes",
        "What do 30 epochs give at each of the notebook's batch sizes?",
        SOURCE,
        "",
        [BATCHES],
        [
            Check(
                f"Batch {size:,}",
                partial(Evidence.accuracy, training=BATCHES, batch_size=size),
                unit="%",
            )
            for size in _BATCHES
        ],
    ),
]
