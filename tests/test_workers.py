"""Several GPUs and too little memory, as far as a CPU can stand in for them."""

import os
import sys
import time
from concurrent.futures import Executor, Future
from contextlib import nullcontext

import pytest
import torch
from helpers import bench, run, study

from trainlab.study import default_studies
from trainlab.training import runner, workers
from trainlab.training.engines.fused import FusedLearner
from trainlab.training.engines.reference import ReferenceLearner


class Waiting(Executor):
    def __init__(self, count, gpu):
        self.gpu = gpu

    def submit(self, function, pack):
        future = Future()
        future.gpu = self.gpu
        return future


@pytest.mark.parametrize(("asked", "gpus"), [(None, [1, 0, 3]), (2, [1, 0]), (4, [1, 0, 3, 1])])
def test_each_gpu_of_the_planned_model_gets_a_worker(monkeypatch, asked, gpus):
    names = ["H100", "H100", "T4", "H100"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(workers, "_processes", lambda *place: nullcontext(Waiting(*place)))
    with workers.LocalWorkers(asked).started(torch.device("cuda"), useful=100) as pool:
        out = [pool.submit("pack") for _ in range(pool.room())]
        assert [future.gpu for future in out] == gpus
        out[1].set_result(None)
        assert pool.submit("pack").gpu == 0  # the one that has finished


def test_a_worker_that_loads_a_large_data_set_is_not_restarted():
    def load():
        sys.data_set = b"x" * 400_000_000
        time.sleep(1.1)  # loky looks at most once a second

    with workers._processes(1, None) as pool:
        first, _, last = (pool.submit(job).result() for job in (os.getpid, load, os.getpid))
    assert first == last


def test_the_time_left_is_never_judged_from_another_study():
    def family(name, ahead, done=0, seconds=0):
        counts = {"trials_ahead": ahead, "trials_done": done, "seconds_spent": seconds}
        return runner._Family(study(name=name), [], **counts)

    slow = [family("slow", 1, done=2, seconds=600), family("slow", 3)]
    assert runner._seconds_ahead(slow, workers=2) == 4 * 300 / 2
    assert runner._seconds_ahead([*slow, family("fast", 500)], workers=2) is None
    sampled = family("fast", 500, done=10, seconds=1)
    assert runner._seconds_ahead([*slow, sampled], workers=1) == 4 * 300 + 50


def test_bench_adds_the_throughput_study_on_cuda():
    assert set(default_studies("cuda")) - set(default_studies("cpu")) == {"throughput"}


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("exhaust", [on_a_gpu, lambda: torch.empty(2**60, dtype=torch.uint8)])
def test_running_out_of_memory_keeps_the_rest_and_names_the_setting(tmp_path, monkeypatch, exhaust):
    step, attempts = FusedLearner.step, []

    def hungry(self, batch):
        if batch.y.shape[1] == 512:
            attempts.append(None)
            exhaust()
        return step(self, batch)

    settings = {"batch_size": [256, 512], "seeds": [0, 1, 2]}
    with monkeypatch.context() as patch:
        patch.setattr(FusedLearner, "step", hungry)
        results = run(tmp_path, **settings)
    assert list(results.cells.status) == ["ok", "error"]
    assert "ran out of memory" in results.errors[0]
    assert "Lower batch_size (now 512)" in results.errors[0]
    assert len(attempts) == 1  # its trials are not tried one by one
    assert list(run(tmp_path, **settings).cells.status) == ["ok", "ok"]


def test_so_does_a_timing(tmp_path, monkeypatch):
    monkeypatch.setattr(ReferenceLearner, "update", lambda self, batch: on_a_gpu())
    results = bench(tmp_path)
    assert list(results.cells.status) == ["ok"]
    assert "Lower batch_size (now 256)" in results.timing_errors[0]
