"""A real Dask scheduler and workers on 127.0.0.1, each in a folder of its own."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client
from helpers import ROOT, assert_same_tables, study, wait_until

import trainlab
from trainlab import TrainlabError
from trainlab.execution import cluster as cluster_module
from trainlab.execution import provenance
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord

OPTIONS = {"device": "cpu", "progress": False}


class Cluster:
    def __init__(self, folders, python):
        self._folders, self._python, self.processes = folders, python, []
        file = folders.mktemp("scheduler") / "address.json"
        self._start("scheduler", "--port=0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def _start(self, role, *arguments):
        folder = self._folders.mktemp(role)
        if role == "scheduler":  # which must get by without it
            (folder / "trainlab.py").write_text("raise ImportError")
        command = [self._python, "-m", f"distributed.cli.dask_{role}", *arguments]
        self.processes.append(
            subprocess.Popen(
                [*command, "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stderr=subprocess.DEVNULL,
            )
        )

    def add_worker(self):
        # Two threads, which must not run two packs at once.
        self._start("worker", self.address, "--no-nanny", "--nthreads=2", "--memory-limit=0")

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, stand_in_for_python):
    started = Cluster(tmp_path_factory, stand_in_for_python)
    try:
        started.add_worker()
        started.add_worker()
        started.client.wait_for_workers(2, timeout=120)
        yield started
    finally:
        started.close()


def test_a_ranking_is_the_same_on_a_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("trainlab.suite.running.BASELINES", {"adamw": "AdamW"})
    options = {"workloads": [study()], "searches": 3, "search_trials": 5, **OPTIONS}
    local = trainlab.rank("sgd", out=tmp_path / "local", workers=0, **options)
    remote = trainlab.rank("sgd", out=tmp_path / "remote", scheduler=cluster.client, **options)
    assert remote.evaluations.equals(local.evaluations)
    assert list(remote.scores.score) == list(local.scores.score)


def test_workers_get_the_users_modules_and_each_edit_of_them(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (package := tmp_path / "lab").mkdir()
    (package / "__init__.py").touch()
    (package / "inits.py").write_text(
        "import lab_gain\n"
        "def scaled(weight):\n"
        "    assert '/trainlab_' in __file__ or not lab_gain.ON_A_WORKER, __file__\n"
        "    weight.normal_(std=lab_gain.GAIN)\n"
    )
    (tmp_path / "lab_gain.py").write_text(
        "import pathlib\n"
        "GAIN = float(pathlib.Path(__file__).with_name('gain.txt').read_text())\n"
        "ON_A_WORKER = pathlib.Path.cwd().name.startswith('worker')\n"
    )
    file = tmp_path / "study.toml"
    file.write_text('dataset = "mnist1d"\ninit = "lab.inits:scaled"\nlr = 0.01\nepochs = 1\n')
    fingerprints = set()
    for gain in ("0.1", "0.25"):
        # The study's folder is on the workers' disk here, so the init checks where it came from.
        (tmp_path / "gain.txt").write_text(gain)
        local = trainlab.run(file, tmp_path / "local", workers=1, **OPTIONS)
        remote = trainlab.run(file, tmp_path / "remote", scheduler=cluster.client, **OPTIONS)
        assert remote.errors == []
        assert_same_tables(remote, local)
        assert "gain.txt" in set(remote.inputs["name"])
        fingerprints |= set(remote.trials.fingerprint)
    assert len(fingerprints) == 6
    assert cluster.client.status == "running"


def test_a_trial_that_crashes_is_an_error_and_takes_no_dask_worker_with_it(cluster, tmp_path):
    def model():
        os.abort()

    before = cluster.client.run(os.getpid)
    results = trainlab.run(
        study(model=[model, "mlp"]), tmp_path, scheduler=cluster.client, **OPTIONS
    )
    assert list(results.cells.status) == ["error", "ok"]
    assert results.errors[0].endswith("crashed with SIGABRT")
    assert cluster.client.run(os.getpid) == before


def test_the_plan_describes_the_workers_and_not_the_client(cluster, tmp_path, monkeypatch):
    real = provenance.cpu_name()
    monkeypatch.setattr(provenance, "cpu_name", lambda: "a login node")
    results = trainlab.run(study(), tmp_path, scheduler=cluster.address, **OPTIONS)
    assert (results.environment["cpu"], list(results.cells.status)) == (real, ["ok"])
    with pytest.raises(TrainlabError, match=r"bench times its cases here.*a login node"):
        trainlab.bench(
            study(), out=tmp_path, engine="reference", scheduler=cluster.address, **OPTIONS
        )


def survey_finds(monkeypatch, **facts):
    """Of the worker that answers first, and of no other."""
    survey = cluster_module.Cluster.machine

    def altered(self, device):
        machine = survey(self, device)
        machine.environment.update(facts)
        return machine

    monkeypatch.setattr(cluster_module.Cluster, "machine", altered)


def test_portable_trials_train_on_any_processor_and_are_timed_as_this_ones(
    cluster, tmp_path, monkeypatch
):
    survey_finds(monkeypatch, cpu="the first to answer")
    monkeypatch.setattr(provenance, "cpu_name", lambda: "a login node")
    options = OPTIONS | {"out": tmp_path, "scheduler": cluster.client}
    cells = (results := trainlab.bench(study(), engine="compiled", **options)).cells
    assert (results.environment["cpu"], list(cells.status)) == ("a login node", ["ok"])
    assert cells.step_ms[0] > 0
    with pytest.raises(TrainlabError, match=r"workers differ in cpu \(the first to answer against"):
        trainlab.run(study(), engine="reference", **options)


def test_a_worker_that_is_unlike_the_plan_trains_nothing(cluster, tmp_path, monkeypatch):
    survey_finds(monkeypatch, torch="0.4.1")
    with pytest.raises(TrainlabError, match=r"workers differ in torch \(0.4.1 against"):
        trainlab.run(study(), tmp_path, scheduler=cluster.client, **OPTIONS)
    assert trainlab.load(tmp_path).trials.empty


def test_workers_on_other_training_code_are_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "IMPORTED_SOURCES", (b"edited",))
    with pytest.raises(TrainlabError, match="another version of trainlab"):
        trainlab.run(study(), tmp_path, scheduler=cluster.client, **OPTIONS)


def test_a_worker_killed_mid_run_changes_no_fingerprint(cluster, tmp_path):
    cnn = {"name": "cnn", "channels": [2, 2], "hidden": [8, 8]}  # its dropout draws at random
    models = [{"name": "mlp", "depth": 3}, cnn]
    tuned = {"lr": "tune", "search_trials": 7, "steps": 8}
    mixed = study(
        model=models, activation=["relu", "tanh"], seeds=[0, 1], keep_weights=True, **tuned
    )
    local, out = trainlab.run(mixed, tmp_path / "local", workers=0, **OPTIONS), tmp_path / "remote"
    victim = cluster.processes[-1]
    folders = cluster.client.run(os.getcwd)
    (name,) = [w for w, folder in folders.items() if folder == psutil.Process(victim.pid).cwd()]

    with ThreadPoolExecutor(1) as background:
        running = background.submit(trainlab.run, mixed, out, scheduler=cluster.address, **OPTIONS)
        wait_until(lambda: len(Store(out).parts(TrialRecord)) >= 2 or running.done())
        wait_until(lambda: cluster.client.processing()[name] or running.done())
        victim.kill()
        assert not running.done()
        remote = running.result(timeout=300)
    assert_same_tables(remote, local)
    assert len(Store(out).read(TrialRecord, ["seed"])) == len(local.trials)
    assert all(remote.weights(cell, 1) for cell in remote.cells.cell)


def test_workers_that_are_threads_of_this_process_are_refused(tmp_path):
    with (
        Client(
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address="127.0.0.1:0",
        ) as threads,
        pytest.raises(TrainlabError, match="processes=True"),
    ):
        trainlab.run(study(), tmp_path, scheduler=threads, **OPTIONS)


def test_a_scheduler_that_is_not_there(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(TrainlabError, match=f"cannot reach a Dask scheduler at {address}"):
            trainlab.run(study(), tmp_path / "out", scheduler=address, **OPTIONS)
    assert not (tmp_path / "out").exists()
