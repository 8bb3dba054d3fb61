"""Trials over the compiled engine's levels, and a checksum of all that each stores.

If its arithmetic is changed on purpose: python tests/portable_trials.py > tests/fingerprints.json
"""

import gc
import json
from itertools import cycle

import numpy as np
from helpers import STACKABLE, cells, pack

from trainlab.components.activations import ACTIVATIONS
from trainlab.components.inits import INITS
from trainlab.components.norms import NORMS
from trainlab.engines.execute import execute
from trainlab.store.records import digest
from trainlab.tasks.regression import Regression

_WHOLE = np.arange(200 * 21).reshape(200, 21) ** 3 % 1009
_TABLE = {"name": "tensors", "x": _WHOLE[:, :19] / 7}
_NUMBERS = {"task": "regression", "dataset": _TABLE | {"y": _WHOLE[:, 19:] / 3}}
_CLASSES = {"dataset": _TABLE | {"y": _WHOLE[:, 19] % 3}}
_IMAGES = {"name": "generated", "examples": 100}


def _settings():
    turns = zip(ACTIVATIONS, cycle(INITS), cycle(NORMS), cycle(STACKABLE))
    for activation, init, norm, optimizer in turns:
        levels = {"activation": activation, "init": init, "norm": norm, "optimizer": optimizer}
        yield " ".join(levels.values()), _CLASSES | levels
    for loss, metric in zip(Regression.losses, Regression.metrics, strict=False):
        yield f"{loss} {metric}", _NUMBERS | {"loss": loss, "metric": metric}
    for metric in ("balanced_accuracy", "auc", "f1", "perplexity"):
        yield metric, _CLASSES | {"metric": metric, "temperature": 1.7}
    for schedule in ("cosine", "exponential"):
        recipe = {"schedule": {"name": schedule, "warmup": 0.2}, "clip": 0.1, "l1": 1e-3, "l2": 0.1}
        yield schedule, _CLASSES | recipe
    for scaling in ("standard", "symmetric"):
        yield f"generated {scaling}", {"dataset": _IMAGES, "scaling": scaling, "steps": 3}
    yield "mnist1d", {"dataset": "mnist1d", "activation": "tanh", "norm": "group"}
    yield "float64", _CLASSES | {"activation": "gelu", "dtype": "float64", "schedule": "cosine"}
    yield (
        "vanishing",
        _CLASSES | {"init": {"name": "normal", "std": 1e-14}, "optimizer": "momentum"},
    )
    yield "diverging", _NUMBERS | {"optimizer": "sgd", "lr": 30}


def fingerprints():
    found = {}
    for name, settings in _settings():
        usual = {"model": {"name": "mlp", "depth": 3, "width": 12}, "batch_size": 37, "steps": 12}
        (outcome,) = execute(pack(cells("compiled", **usual | settings)))
        record = outcome.record.model_dump(exclude={"cell", "provenance"}, exclude_defaults=True)
        found[name] = f"{record['status']} {digest(record)}"
    return found


if __name__ == "__main__":
    gc.disable()  # it would take a tenth of the time
    print(json.dumps(fingerprints(), indent=1))
