"""Real runs, in which an optimizer meets itself under another usual rate."""

import random
import tempfile
from typing import Any

import pandas as pd

import trainlab
from benchmarks.search.simulation import COUNTS
from benchmarks.search.table import settings
from trainlab.analysis.versus import OVER_ALL, versus
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.engines.compiled.forms import FORMS

# How many times the usual rate, which to a search is the same as dividing the step by it.
_TIMES = {"sgd": 1.8, "momentum": 0.27, "adagrad": 13, "rmsprop": 5.5, "adam": 0.07}
_COMPANY = {
    "init": ["xavier", "kaiming", "kaiming_uniform"],
    "activation": ["tanh", "relu", "softplus"],
    "norm": ["batch_plain", "batch"],
    "batch_size": [32, 64, 256],
}


def _twin(name: str, times: float) -> str:
    """As a built-in level, so that the compiled engine trains it."""
    original: Any = OPTIMIZERS[name]
    twin = type("Twin", (original,), {"usual_lr": lambda self: times * original.usual_lr(self)})
    FORMS[OPTIMIZERS.add(f"{name}_twin")(twin)] = FORMS[original]
    return f"{name}_twin"


def false_differences() -> pd.DataFrame:
    """The comparisons, those that found a difference, and their share."""
    rows, draws = [], random.Random(0)
    for name, times in _TIMES.items():
        rivals = name, _twin(name, times)
        # Seeds of its own for each, or one lucky set of them would decide every comparison.
        seeds = draws.sample(range(1000), max(COUNTS))
        given = settings([None] * 5) | _COMPANY | {"optimizer": rivals, "seeds": seeds}
        with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
            results = trainlab.run(trainlab.Study(**given), folder, device="cpu", workers=0)
            (study,), trials = results.studies, results.trials
        for count in COUNTS:
            for start in range(0, len(seeds) - count + 1, count):
                few = study.model_copy(update={"seeds": seeds[start : start + count]})
                own = trials[trials.seed.isin(few.seeds)]
                parts = [(False, part) for _, part in own.groupby(list(_COMPANY))]
                for pooled, part in [*parts, (True, own)]:
                    alone = few if pooled else few.model_copy(update={"axes": ["optimizer"]})
                    table = versus(alone, part, "optimizer", *rivals).set_index("factor")
                    rows.append((count, pooled, table.outcome[OVER_ALL] != "undecided"))
    found = pd.DataFrame(rows, columns=["seeds", "pooled", "differs"])
    return found.groupby(["pooled", "seeds"]).differs.agg(["size", "sum", "mean"])
