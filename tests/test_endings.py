"""A trial that exits, crashes or hangs is a named error, and the others finish."""

import ctypes
import multiprocessing
import os
import signal
import sys

import pytest
import torch
from helpers import bench, run

from trainlab import TrainlabError


def ending(how):
    class Ends(torch.optim.SGD):
        steps = 0

        def __init__(self, weights, lr, after, way):
            super().__init__(weights, lr)
            self.after, self.way = after, way

        def step(self, closure=None):
            self.steps += 1
            if self.steps == self.after:
                if self.way == "exit":
                    sys.exit()
                if self.way == "_exit":
                    os._exit(0)
                if self.way == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                if self.way == "segfault":
                    ctypes.string_at(0)
                ctypes.PyDLL(None).sleep(1000)  # in C, and holding the interpreter's lock
            super().step()

    return [{"name": Ends, "way": way, "after": after} for way, after in how.items()]


def test_each_ending_is_named_with_its_line_and_is_not_timed(tmp_path):
    ways = {"exit": 10, "_exit": 10, "kill": 10, "segfault": 1, "hang": 10}
    results = bench(tmp_path, workers=1, optimizer=[*ending(ways), "sgd"], timeout=2)
    assert list(results.cells.status) == ["error"] * 5 + ["ok"]
    assert [message.splitlines()[-1].partition(",")[0] for message in results.errors] == [
        "SystemExit",
        "TrialCrash: its process exited with code 0",
        "TrialCrash: its process was killed",
        "TrialCrash: its process crashed with SIGSEGV",
        "TrialTimeout: it passed its timeout of 2 s",
    ]
    assert all("test_endings.py" in results.errors[number] for number in (0, 3, 4))
    assert results.cells.parameters.nunique() == 1
    assert results.cells.step_ms.notna().iloc[-1]
    assert sum("it was not timed" in message for message in results.timing_errors) >= 4


def test_a_crash_in_a_stack_spares_the_neighbours(tmp_path):
    def init(weight):
        os._exit(3)

    results = run(tmp_path, "fused", workers=1, init=[init, "xavier"])
    alone = run(tmp_path / "alone", "fused", init="xavier")
    assert list(results.trials.engine) == ["fused"] * 2
    assert list(results.trials.status) == ["error", "ok"]
    assert results.trials.fingerprint[1] == alone.trials.fingerprint[0]


def test_an_exit_while_timing_or_importing_does_not_end_the_command(tmp_path, monkeypatch):
    results = bench(tmp_path, optimizer=[*ending({"exit": 1}), "sgd"])
    assert results.timing_errors[0].endswith("SystemExit\n")
    assert results.cells.step_ms.notna().iloc[-1]
    (tmp_path / "parses_arguments.py").write_text("import sys; sys.exit(0)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TrainlabError, match="cannot import parses_arguments:net"):
        run(tmp_path, model="parses_arguments:net")


def test_a_timeout_needs_a_worker_and_changes_no_provenance(tmp_path):
    with pytest.raises(TrainlabError, match="needs a worker"):
        run(tmp_path, timeout=10)
    assert run(tmp_path).trials.equals(run(tmp_path, timeout=10).trials)


def test_a_daemon_can_have_workers(tmp_path, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert list(run(tmp_path, workers=1).cells.status) == ["ok"]
