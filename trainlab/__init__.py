"""A benchmark and reproducibility suite for neural-network training.

results = trainlab.run(trainlab.Study(dataset="mnist1d", norm=["none", "batch"]), out="runs/a")
results = trainlab.load("runs/a")  # needs no PyTorch
results.cells                      # a pandas DataFrame
"""

from importlib import import_module
from typing import TYPE_CHECKING

from trainlab.version import VERSION as __version__

__all__ = [
    "Comparison",
    "Results",
    "Rules",
    "Script",
    "Study",
    "TrainlabError",
    "__version__",
    "baseline",
    "bench",
    "bisect",
    "check",
    "compare",
    "estimate",
    "figures",
    "load",
    "log",
    "merge",
    "predict",
    "probe",
    "rank",
    "record",
    "regress",
    "report",
    "reproduce",
    "run",
    "verify",
]

if TYPE_CHECKING:
    from trainlab.analysis.loading import load
    from trainlab.analysis.results import Results
    from trainlab.api import (
        baseline,
        bench,
        bisect,
        check,
        compare,
        estimate,
        figures,
        predict,
        probe,
        rank,
        record,
        regress,
        report,
        reproduce,
        run,
        verify,
    )
    from trainlab.errors import TrainlabError
    from trainlab.execution.merging import merge
    from trainlab.gate.judge.verdict import Comparison, Rules
    from trainlab.scripts.observer import log
    from trainlab.scripts.script import Script
    from trainlab.study.settings import Study
else:

    def __getattr__(name: str) -> object:
        """Nothing loads before its use: every pytest session imports this for the plugin."""
        if name not in __all__:
            raise AttributeError(f"module 'trainlab' has no attribute '{name}'")
        homes = {"merge": "execution.merging", "log": "scripts.observer"}
        return getattr(import_module(f"trainlab.{homes.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return __all__
