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
    "Study",
    "TrainlabError",
    "__version__",
    "baseline",
    "bench",
    "compare",
    "estimate",
    "figures",
    "load",
    "merge",
    "predict",
    "probe",
    "regress",
    "report",
    "reproduce",
    "run",
    "verify",
]

if TYPE_CHECKING:
    from trainlab.analysis.results import Results, load
    from trainlab.api import (
        baseline,
        bench,
        compare,
        estimate,
        figures,
        predict,
        probe,
        regress,
        report,
        reproduce,
        run,
        verify,
    )
    from trainlab.errors import TrainlabError
    from trainlab.execution.merging import merge
    from trainlab.gate.judge.verdict import Comparison, Rules
    from trainlab.study.settings import Study
else:

    def __getattr__(name: str) -> object:
        """Nothing loads before its use: every pytest session imports this for the plugin."""
        if name not in __all__:
            raise AttributeError(f"module 'trainlab' has no attribute '{name}'")
        home = "trainlab.execution.merging" if name == "merge" else "trainlab.api"
        return getattr(import_module(home), name)

    def __dir__() -> list[str]:
        return __all__
