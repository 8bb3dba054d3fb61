"""A benchmark and reproducibility suite for neural-network training.

results = trainlab.run(trainlab.Study(dataset="mnist1d", norm=["none", "batch"]), out="runs/a")
results = trainlab.load("runs/a")  # needs no PyTorch
results.cells                      # a pandas DataFrame
"""

from trainlab.analysis.gate.verdict import Comparison, Rules
from trainlab.analysis.merging import merge
from trainlab.analysis.results import Results, load
from trainlab.api import baseline, bench, compare, probe, regress, report, run, verify
from trainlab.errors import TrainlabError
from trainlab.study import Study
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
    "load",
    "merge",
    "probe",
    "regress",
    "report",
    "run",
    "verify",
]
