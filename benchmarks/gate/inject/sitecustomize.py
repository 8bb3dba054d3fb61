"""Python imports this on starting, wherever this folder is on PYTHONPATH."""

import gc

from benchmarks.gate.faults import plant

gc.disable()  # as the gate's own processes do while they import PyTorch
plant()
gc.freeze()
gc.enable()
