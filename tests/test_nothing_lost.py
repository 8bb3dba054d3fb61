"""Real processes that are killed, interrupted, starved of disk, or started twice."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import warm_workers
from helpers import ROOT, assert_same_tables, run, wait_until
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord

SETTINGS = {"activation": ["relu", "tanh"], "lr": "tune", "seeds": [0, 1], "keep_weights": True}


@pytest.fixture(scope="module")
def processes():
    """Forked from one that has imported PyTorch, so that kills land in the work."""
    return warm_workers.context()


def train(out, messages, largest_file=None):
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    messages.send("started")
    try:
        run(out, **SETTINGS)
    except TrainlabError as error:
        messages.send(str(error))


def begin(processes, out, **options):
    messages, theirs = processes.Pipe(duplex=False)
    process = processes.Process(target=train, args=(out, theirs), kwargs=options)
    process.start()
    theirs.close()
    messages.recv()
    return process, messages


@pytest.fixture(scope="module")
def unbroken(processes, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run(out, **SETTINGS)
    return trainlab.load(out)


def test_twenty_random_kills_each_resume_to_the_same_tables(processes, unbroken, tmp_path):
    process, _ = begin(processes, tmp_path / "paced")
    started = time.monotonic()
    process.join()
    seconds, chance, killed = time.monotonic() - started, random.Random(0), []
    while len(killed) < 20:
        out = tmp_path / f"{chance.random()}"
        process, _ = begin(processes, out)
        time.sleep(chance.uniform(0, seconds))
        process.kill()
        process.join()
        if process.exitcode == 0:  # it finished first
            continue
        killed.append(len(Store(out).parts(TrialRecord)))
        resumed = run(out, **SETTINGS)
        assert_same_tables(resumed, unbroken)
        assert len(Store(out).read(TrialRecord, ["seed"])) == len(unbroken.trials)
        for trial in resumed.trials.query("phase == 'final'").itertuples():
            assert resumed.weights(trial.cell, trial.seed)
    assert len(set(killed)) > 1


def test_a_full_disk_is_named_and_the_run_resumes(processes, unbroken, tmp_path):
    largest = max(part.stat().st_size for part in Store(unbroken.folder).parts(TrialRecord))
    process, messages = begin(processes, tmp_path, largest_file=largest - 500)
    assert f"cannot write {tmp_path / 'trials'}" in messages.recv()
    process.join()
    assert not list(tmp_path.rglob("*.draft"))
    shown = CliRunner().invoke(app, ["show", str(tmp_path), "--table", "trials"])
    assert "This run is unfinished" in shown.stderr
    assert_same_tables(run(tmp_path, **SETTINGS), unbroken)


def group_is_alive(group):
    for process in psutil.process_iter(["status"]):
        with suppress(ProcessLookupError):
            if os.getpgid(process.pid) == group and process.info["status"] != psutil.STATUS_ZOMBIE:
                return True
    return False


@contextmanager
def on_two_workers(file, out, python_of_workers=sys.executable):
    """`trainlab run`, once it has stored something."""
    program = f"import sys, trainlab.cli as cli; sys.executable = '{python_of_workers}'; cli.main()"
    arguments = ["run", file, "--out", out, "--device", "cpu", "--workers", "2"]
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments],
        cwd=ROOT,
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        wait_until(lambda: Store(out).parts(TrialRecord))
        yield process
        wait_until(lambda: not group_is_alive(process.pid), seconds=20)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_a_killed_process_leaves_no_worker_and_the_run_resumes(
    tmp_path, stand_in_for_python, victim
):
    file, out = tmp_path / "stopped.toml", tmp_path / "out"
    file.write_text(
        'dataset = "mnist1d"\nactivation = ["relu", "tanh", "elu"]\nnorm = ["none", "batch"]\n'
        'model = { name = "mlp", depth = 3 }\nepochs = 2\n'
    )
    unbroken = trainlab.run(file, tmp_path / "unbroken", device="cpu", workers=0, progress=False)
    with on_two_workers(file, out, stand_in_for_python) as process:
        if victim == "parent":
            process.kill()
        else:
            children = psutil.Process(process.pid).children()
            next(child for child in children if "--process-name" in child.cmdline()).kill()
            assert process.wait() == 1
            assert "its process was killed" in process.stderr.read()
        process.wait()

    stopped = trainlab.load(out)
    assert set(stopped.cells.status) - {"ok"} == {"unfinished" if victim == "parent" else "error"}
    resumed = trainlab.run(file, out, device="cpu", workers=0, progress=False)
    assert_same_tables(resumed, unbroken)
    assert len(Store(out).read(TrialRecord, ["seed"])) == len(unbroken.trials) + len(stopped.errors)


def test_a_second_run_is_turned_away_and_ctrl_c_waits_for_no_trial(tmp_path):
    file, out = tmp_path / "endless.toml", tmp_path / "out"
    file.write_text('dataset = "mnist1d"\nlr = 0.001\nepochs = [1, 100000]\n')
    with on_two_workers(file, out) as process:
        with pytest.raises(TrainlabError, match="another run is writing"):
            run(out)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
        assert process.wait(timeout=20) == 130
    assert list(trainlab.load(out).cells.status) == ["ok", "unfinished"]
