"""`regress` adds seeds until it can decide, and trains a sample twice."""

from pathlib import Path

import numpy as np
import pytest
from helpers import git, run
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import trainlab
from trainlab import Rules, TrainlabError
from trainlab.gate import commands
from trainlab.gate.seeds import Allowance, Budget

pytestmark = pytest.mark.usefixtures("warm_python")

MODEL = """
import json, pathlib, numpy, torch
from torch import nn
def network(in_features, num_classes):
    {}
    hidden = nn.Linear(in_features, 64), nn.ReLU(), nn.Dropout(share)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, num_classes))
"""
LEARNING = Rules(only=("accuracy", "loss", "divergence", "determinism", "bits"))
OPTIONS = {"device": "cpu", "workers": 0, "progress": False}


@pytest.fixture
def epochs():
    return 10


@pytest.fixture
def edit(tmp_path, monkeypatch, epochs):
    """In a repository with one model on three seeds."""
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(
        'dataset = "mnist1d"\nmodel = "mine:network"\nlr = 0.01\nbatch_size = 256\n'
        f"epochs = {epochs}\n"
    )

    def write(line, commit=False):
        Path("mine.py").write_text(MODEL.format(line))
        if commit:
            git("add", ".")
            git("commit", "-m", "Change")

    git("init")
    write("share = 0", commit=True)
    return write


def gated(**options):
    return trainlab.regress("study.toml", out="out", **OPTIONS | {"rules": LEARNING} | options)


def test_a_harmless_change_passes_once_there_are_seeds_enough(edit):
    edit("share = 0.001")
    short = gated(base="HEAD", max_seeds=3)
    assert short.verdict == "cannot tell"
    assert short.parts["accuracy"].doubts[-1] == "3 seeds: --max-seeds 3 allows no more"
    assert short.parts["accuracy"].not_ruled_out > 1

    found = gated(base="HEAD")
    assert (found.verdict, found.parts["determinism"].verdict) == ("pass", "pass")
    assert 0 < found.parts["accuracy"].not_ruled_out < 1
    assert trainlab.load("out/base").cells.seeds[0] == trainlab.load("out/new").cells.seeds[0] > 3
    assert trainlab.compare("out/base", "out/new", LEARNING).parts == found.parts


def test_a_stored_baseline_has_seeds_to_spare(edit, monkeypatch):
    monkeypatch.setattr(commands, "BASELINE_PASSES", 1)
    stored = trainlab.baseline("study.toml", out="stored", max_seeds=24, **OPTIONS)
    assert (len(stored.trials), len(stored.spare_trials)) == (3, 21)
    assert gated(baseline=stored).verdict == "pass"
    assert len(trainlab.load("out/new").trials) == 3  # the same bits need no more

    edit("share = 0.25")
    found = gated(baseline=stored)
    (change,) = found.parts["accuracy"].regressions
    assert change.high < 0
    assert "on paired trials" in found.parts["accuracy"].summary
    assert len(trainlab.load("out/new").trials) > 3


@pytest.mark.parametrize("epochs", [1])
def test_a_commit_that_makes_training_nondeterministic_fails_and_the_next_does_not(edit):
    unseeded = "share = numpy.random.default_rng().uniform(0.001, 0.002)"
    edit("share = 0.001", commit=True)
    edit(unseeded)
    found = gated(base="HEAD", workers=1, rules=Rules(only=("determinism", "memory")))
    assert [p.verdict for p in found.parts.values()] == ["pass", "pass", "regression"]
    edit(unseeded, commit=True)
    part = gated(base="HEAD", rules=Rules(only=("determinism",))).parts["determinism"]
    assert part.verdict == "pass"
    assert "not deterministic in the base either" in part.notes[0]


def test_a_base_that_opens_a_changed_file_of_the_working_tree_is_refused(edit):
    Path("share.json").write_text("0")
    edit(f"share = json.loads(pathlib.Path('{Path.cwd()}/share.json').read_text())", commit=True)
    Path("share.json").write_text("0.9")
    with pytest.raises(TrainlabError, match=r"the base opens .*share\.json in the working tree"):
        gated(base="HEAD", workers=1)


def test_a_model_that_stops_finding_the_rare_class_fails_on_its_loss(tmp_path):
    draws = np.random.default_rng(1)
    y = (draws.random(5000) < 0.01).astype(int)
    data = {"name": "tensors", "x": draws.normal(size=(len(y), 4)) + 1.5 * y[:, None], "y": y}

    def network(gain):
        class Attends(nn.Linear):
            def forward(self, x):
                return super().forward(gain * x)

        return lambda: Attends(4, 2)

    settings = {"dataset": data, "seeds": [0, 1, 2], "epochs": 10, "lr": 0.1, "metric": "accuracy"}
    base, deaf = (run(tmp_path / str(gain), model=network(gain), **settings) for gain in (1, 0))
    found = trainlab.compare(base, deaf)
    assert found.parts["accuracy"].regressions == []
    (change,) = found.parts["loss"].regressions
    ratios = deaf.trials.test_loss / base.trials.test_loss
    assert change.size == pytest.approx(100 * (np.exp(np.log(ratios).mean()) - 1))


@given(st.integers(1, 20), st.integers(0, 200), st.floats(0, 10), st.floats(0.1, 100))
def test_added_seeds_are_new_and_stay_within_the_budget(first, most, minutes, each):
    allowance = Allowance(Budget(most, minutes), seconds_to_double=first * each)
    seeds = list(range(0, 2 * first, 2))
    while added := allowance.next_round({"study": seeds}):
        allowance.spend(each * len(added["study"]))
        seeds = seeds + added["study"]
    assert len(set(seeds)) == len(seeds) <= max(first, most)
    assert (len(seeds) - first) * each <= 60 * minutes + 1e-6
    assert len(seeds) >= most or (len(seeds) - first + 1) * each > 60 * minutes - 1e-6
    assert allowance.limit
