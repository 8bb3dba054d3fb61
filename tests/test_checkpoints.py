"""A long trial resumes to the bits of one that was never stopped."""

import argparse
import pickle
import re
import sys
import time

import numpy as np
import pytest
import torch
from helpers import assert_same_tables, run, study
from torch import nn

import trainlab
from trainlab.engines.loop import Loop

OFTEN = {"checkpoint_seconds": 1e-9, "epochs": 3, "batch_size": 400, "schedule": "cosine"}


@pytest.fixture
def updates(monkeypatch):
    """It counts them, and raises Ctrl-C at the count in `stop_at`."""
    counter, update = argparse.Namespace(made=0, stop_at=None), Loop.update

    def counted(loop, *sizes):
        counter.made += 1
        if counter.made == counter.stop_at:
            raise KeyboardInterrupt
        update(loop, *sizes)

    monkeypatch.setattr(Loop, "update", counted)
    monkeypatch.setattr("trainlab.engines.compiled.learner._WORK_AT_A_TIME", 1)
    monkeypatch.setattr(pickle, "loads", None)
    monkeypatch.setattr(torch, "load", None)
    return counter


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": ["adam", "momentum"], "norm": "batch", "augment": "crop", "seeds": [0, 1]},
        {"model": {"name": "cnn", "channels": [2, 2]}, "optimizer": "muon", "norm": "batch"},
        {
            "model": {"name": "odenet", "channels": 4, "solver": "euler"},
            "optimizer": "torch.optim:NAdam",
        },
        {"precision": "float16"},
        {"optimizer": ["adam", "momentum"], "norm": "batch", "seeds": [0, 1]},
    ],
    ids=str,
)
@pytest.mark.parametrize("stop_at", [13, 19], ids=["at an epoch's end", "within one"])
def test_a_stopped_trial_goes_on_from_its_checkpoint(tmp_path, updates, settings, stop_at):
    whole = run(tmp_path / "whole", **OFTEN | settings)
    updates.made, updates.stop_at, needed = 0, stop_at, updates.made
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out", **OFTEN | settings)
    assert_same_tables(run(tmp_path / "out", **OFTEN | settings), whole)
    assert updates.made <= needed + 8
    assert not (tmp_path / "out" / "checkpoints").exists()


def test_a_compiled_pack_goes_on_from_the_end_of_a_stretch_of_updates(
    tmp_path, updates, monkeypatch
):
    monkeypatch.setattr("trainlab.engines.compiled.learner._WORK_AT_A_TIME", 2**21)
    whole = run(tmp_path / "whole", **OFTEN)
    updates.made, updates.stop_at, needed = 0, updates.made - 1, updates.made
    assert 3 < needed < 27  # fewer calls than updates, and more than epochs
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out", **OFTEN)
    assert_same_tables(run(tmp_path / "out", **OFTEN), whole)
    assert updates.made <= needed + 4


def test_a_damaged_checkpoint_starts_the_trial_again(tmp_path, updates):
    updates.stop_at = 19
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out", **OFTEN)
    (path,) = (tmp_path / "out" / "checkpoints").glob("*.npz")
    np.savez(path, tree=np.array([print], dtype=object))
    assert_same_tables(run(tmp_path / "out", **OFTEN), run(tmp_path / "whole", **OFTEN))


MODULE = """
import os, pathlib, signal, time, torch
HERE = pathlib.Path(__file__).parent

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 140
    def __getitem__(self, index):
        return torch.randn(4) + index % 2, index % 2

class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.calls, self.hidden, self.gain = 0, [0], 1.0

    def forward(self, x):
        self.calls += self.training
        self.hidden[0] += self.training
        if self.calls == 6:
            self.gain = float((HERE / "gain.txt").read_text())
        with open(HERE / "calls.log", "a") as log:
            print(self.calls, file=log)
        if self.calls == 18 and os.access(HERE / "kill", os.F_OK):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(torch.dropout(x, 0.1, self.training)) * self.gain * (1 + {} / 100)
"""


@pytest.mark.parametrize(
    ("state", "gain", "resumes"),
    [("self.calls", "1", True), ("self.hidden[0]", "1", False), ("self.calls", "2", False)],
    ids=["an attribute", "state out of reach", "a file has changed"],
)
def test_after_sigkill_the_users_code_resumes_only_to_the_same_bits(
    tmp_path, monkeypatch, state, gain, resumes
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "killed", raising=False)
    (tmp_path / "killed.py").write_text(MODULE.format(state))
    (tmp_path / "gain.txt").write_text("1")
    (tmp_path / "kill").touch()
    settings = {"dataset": "killed:Noisy", "model": "killed:Network", "batch_size": 10, "lr": 0.01}
    own = trainlab.Study(**OFTEN | settings, seeds=[0]).beside(tmp_path)

    def train(out):
        return trainlab.run(own, tmp_path / out, device="cpu", workers=1, progress=False)

    assert "was killed" in train("out").errors[0]
    (tmp_path / "kill").unlink()
    (tmp_path / "gain.txt").write_text(gain)
    (tmp_path / "calls.log").write_text("")
    resumed = train("out")
    assert ("8" not in (tmp_path / "calls.log").read_text().split()) == resumes
    assert "gain.txt" in set(resumed.inputs["name"])
    assert resumed.trials.fingerprint[0] == train("whole").trials.fingerprint[0]


def test_a_long_trial_shows_its_progress(tmp_path, monkeypatch, capsys):
    def slow():
        network = nn.Sequential(nn.Flatten(), nn.Linear(40, 10))
        network.register_forward_hook(lambda *_: time.sleep(0.1 * network.training))
        return network

    monkeypatch.setattr("trainlab.progress._SECONDS_BETWEEN_LOG_LINES", 0)
    trainlab.run(study(model=slow, steps=45), tmp_path, device="cpu", workers=1)
    assert re.search(r"0/1 trials.*; update \d+ of 45", capsys.readouterr().err)
