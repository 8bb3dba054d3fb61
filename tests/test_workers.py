"""Several GPUs and too little memory, as far as a CPU can stand in for them."""

import os
import sys
import time
from collections import deque
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
import torch
from helpers import CPU, bench, run, study

from trainlab import TrainlabError
from trainlab.engines.fused import FusedLearner
from trainlab.engines.reference import ReferenceLearner
from trainlab.execution import cluster, runner, workers
from trainlab.execution.jobs import Done, Job
from trainlab.execution.process import Worker
from trainlab.runtime import memory
from trainlab.study.settings import default_studies


@pytest.fixture
def four_gpus(monkeypatch):
    names = ["H100", "H100", "T4", "H100"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: SimpleNamespace(uuid=n))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)


@pytest.mark.parametrize(("asked", "gpus"), [(None, [1, 0, 3]), (2, [1, 0]), (4, [1, 0, 3, 1])])
def test_each_gpu_of_the_planned_model_gets_a_worker(four_gpus, monkeypatch, asked, gpus):
    def name_its_gpu(worker, order):
        (future := Future()).set_result(Done(worker._settings[0]))
        return future

    monkeypatch.setattr(Worker, "submit", name_its_gpu)
    jobs = [Job(int, torch.device("cuda")) for _ in gpus]
    found = dict(workers.Processes(asked).finished(deque(jobs)))
    assert [found[job].result for job in jobs] == gpus


def test_the_dask_workers_of_one_host_take_different_gpus(four_gpus, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster.platformdirs, "user_cache_path", lambda *_, **__: tmp_path)
    seats = [cluster._own_gpu.__wrapped__() for _ in range(4)]
    assert [gpu for gpu, _ in seats] == [1, 0, 3, 1]
    seats[1][1].release()  # as when a worker dies
    assert cluster._own_gpu.__wrapped__()[0] == 0


@pytest.mark.usefixtures("cold_workers")
def test_a_worker_that_loads_a_large_data_set_is_not_restarted():
    def load():
        sys.data_set = b"x" * 400_000_000
        time.sleep(1.1)  # loky looks at most once a second

    with workers.Processes(1) as pool:
        jobs = deque(Job(work, CPU) for work in (os.getpid, load, os.getpid))
        first, _, last = (done.result for _, done in pool.finished(jobs))
    assert first == last != os.getpid()


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": "2000000000"}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "2000000000"}),
        ("4:memory:/docker/a1\n3:cpu:/", {"memory/memory.limit_in_bytes": "2000000000"}),
    ],
    ids=["a container", "a batch job", "cgroup v1"],
)
def test_the_memory_limit_is_the_containers(tmp_path, monkeypatch, groups, limits):
    for name, text in {"own": groups, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    memory.must_fit("it", 1.9e9)
    with pytest.raises(TrainlabError, match=r"this container or job may use 2\.0"):
        memory.must_fit("it", 2.1e9)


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

    settings = {"batch_size": [256, 512], "seeds": [0, 1, 2], "engine": "fused"}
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
