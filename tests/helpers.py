import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import trainlab
from trainlab.components.models import MODELS
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.data.arrays import Arrays
from trainlab.data.datasets import Cifar10, Mnist
from trainlab.data.text import Shakespeare, Text
from trainlab.engines.base import Pack, Trial
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import this_machine

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
REAL_PYTHON = sys.executable
TOLERANCE = 1e-9

SMALL = {
    "dataset": "mnist1d",
    "model": {"name": "mlp", "depth": 3},
    "batch_size": 256,
    "lr": 0.01,
    "epochs": 1,
    "seeds": [0],
}

STACKABLE = [name for name in OPTIMIZERS if OPTIMIZERS[name]().stackable]
CLASSIFIERS = [name for name in MODELS if name != "gpt"]
TINY = {"layers": 1, "heads": 2, "width": 16}  # for a transformer


_IDS = np.random.default_rng(0).integers(9, size=(300, 9))
_NUMBERS = {"name": "tensors", "x": _IDS[:, 1:] / 9, "y": _IDS[:, 0] / 9}
REGRESSION = {"task": "regression", "dataset": _NUMBERS, "batch_size": 32}
LANGUAGE = {
    "task": "language",
    "dataset": {"name": "tensors", "x": _IDS[:, :-1], "y": _IDS[:, 1:]},
    "model": {"name": "gpt", **TINY, "context": 8},
    "batch_size": 32,
}


def study(**settings):
    """A study that trains in milliseconds, but for the settings given."""
    small = {name: v for name, v in SMALL.items() if name != "epochs" or "steps" not in settings}
    return trainlab.Study(**small | settings)


def run(out, engine="auto", workers=0, **settings):
    return trainlab.run(
        study(**settings), out, device="cpu", engine=engine, workers=workers, progress=False
    )


def bench(out, retime=False, workers=0, **settings):
    return trainlab.bench(
        study(**settings), out=out, device="cpu", workers=workers, progress=False, retime=retime
    )


def plan(*studies, engine="auto", device="cpu"):
    return make_plan(studies, this_machine(device), engine)


def cells(engine="auto", **settings):
    return plan(study(**settings), engine=engine).studies[0].cells


def pack(members, seed=0, device=CPU, phase="final"):
    trials = tuple(Trial(cell, phase, seed, cell.recipe.untuned) for cell in members)
    return Pack(trials, device, keep_weights=True)


def stand_in_for_public_sets(patch):
    """A few made-up examples in the shape of each set that would be downloaded."""

    def images(shape):
        x = np.random.default_rng(0).integers(256, size=(80, *shape), dtype=np.uint8)
        y = np.arange(80) % 10
        return lambda self, root: Arrays(x[:60], y[:60], x[60:], y[60:])

    patch.setattr(Mnist, "read", images((1, 28, 28)))
    patch.setattr(Cifar10, "read", images((3, 32, 32)))
    patch.setattr(Shakespeare, "load", lambda *_: Text("to be or not " * 100, 0.1, "shakespeare"))


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False, **options)


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def assert_agree(actual, expected, what=""):
    """To 1e-9, relative to the tensor's largest entry where that is above 1."""
    actual, expected = (torch.as_tensor(x, dtype=torch.float64) for x in (actual, expected))
    assert actual.shape == expected.shape, what
    assert actual.isfinite().all(), what
    assert expected.isfinite().all(), what
    assert (actual - expected).abs().max() <= TOLERANCE * max(1, expected.abs().max()), what


def assert_same_tables(one, other):
    for table in ("trials", "cells", "history", "layers", "effects"):
        pd.testing.assert_frame_equal(one.table(table), other.table(table), check_exact=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
