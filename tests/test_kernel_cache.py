"""Compiled kernels are kept between processes, and nothing in that cache can give a wrong one."""

import numba
import numpy as np
import pytest
from helpers import run

from trainlab.engines.compiled import machine_code, optimizers
from trainlab.engines.compiled.kernels import Kernel
from trainlab.engines.compiled.matrices import vectors


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """It uses a kernel as a new process would, and says whether that had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def use(dtype="float32"):
        machine_code._linker.cache_clear()
        kept.append(machine_code._linker())
        kernel, calls = Kernel(optimizers.penalise._function), []
        compiled = kernel._compiled
        kernel._compiled = lambda kinds: calls.append(kinds) or compiled(kinds)
        weights, gradients = vectors(dtype, 2, 1)
        weights[0] = np.arange(16)
        kernel(weights, gradients, 0.0, 3.0).perform()
        assert gradients[0].tolist() == list(range(0, 48, 3))
        return bool(calls)

    kept.append(machine_code._linker())
    return use


kept = []  # a linker's code goes when it does, and other tests still call that


def test_each_kernel_is_compiled_once_for_each_type(compiles):
    assert [compiles(), compiles(), compiles("float64"), compiles("float64")] == [1, 0, 1, 0]


def test_other_code_or_another_processor_has_its_own(compiles, monkeypatch):
    assert compiles()
    monkeypatch.setattr(machine_code, "_SOURCES", "edited")
    assert compiles()
    triple, _, features = machine_code._target()
    monkeypatch.setattr(machine_code, "_target", lambda: (triple, "generic", features))
    assert compiles()


def test_a_damaged_file_is_replaced_and_never_run(compiles):
    compiles()
    (file,) = machine_code.folder().iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert [compiles(), compiles()] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file, in which not even root can make a folder")
    assert [compiles(), compiles()] == [True, True]


def test_workers_fill_one_cache_at_once_and_no_timeout_counts_that(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    settings = {"activation": ["relu", "tanh"], "timeout": 1}
    results = run(tmp_path / "workers", workers=2, **settings)
    alone = run(tmp_path / "alone", activation=settings["activation"])
    assert results.trials.status.tolist() == ["ok", "ok"]
    assert results.trials.fingerprint.tolist() == alone.trials.fingerprint.tolist()
    assert {file.suffix for file in (tmp_path / "cache" / "trainlab" / "kernels").iterdir()} == {
        ".o"
    }
