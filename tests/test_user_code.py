"""Levels named as "module:attribute"."""

import sys

import pytest
from helpers import cells, run

import trainlab
from trainlab import TrainlabError


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "gains.py").write_text("GAIN = 0.1\n")
    (tmp_path / "mine.py").write_text(
        "from gains import GAIN\n\n"
        "def init(weight, sign=1):\n    weight.normal_().mul_(sign * GAIN)\n"
    )
    (tmp_path / "study.toml").write_text(
        'dataset = "mnist1d"\nlr = 0.01\nepochs = 1\nbatch_size = 512\nseeds = [0]\n'
        'init = ["xavier", { name = "mine:init", sign = -1 }]\n'
    )
    yield tmp_path
    restart_python()


def restart_python():
    for name in ("mine", "gains"):
        sys.modules.pop(name, None)


def run_project(project, workers=1):
    return trainlab.run(project / "study.toml", project / "out", device="cpu", workers=workers)


def test_pytorchs_classes_by_name_train_exactly_as_the_built_in_levels(tmp_path):
    built_in = run(tmp_path, "reference", activation="tanh", norm="layer", optimizer="momentum")
    by_name = run(
        tmp_path,
        activation="torch.nn:Tanh",
        norm="torch.nn:LayerNorm",
        optimizer={"name": "torch.optim:SGD", "momentum": 0.9},
    )
    assert by_name.trials.engine[0] == "reference"
    assert by_name.trials.optimizer[0] == "torch.optim:SGD(momentum=0.9)"
    assert by_name.trials.fingerprint[0] == built_in.trials.fingerprint[0]


def test_a_module_beside_the_study_reaches_the_workers_and_the_fused_engine(project):
    trials = run_project(project, workers=2).trials
    assert trials[["engine", "status"]].to_numpy().tolist() == [["fused", "ok"]] * 2


def test_editing_what_a_module_imports_invalidates_its_results_alone(project):
    before = run_project(project).trials
    (project / "gains.py").write_text("GAIN = 0.5\n")
    with pytest.raises(TrainlabError, match=r"gains.py has changed since it was imported"):
        run_project(project)
    restart_python()
    after = run_project(project).trials
    assert list(before.provenance == after.provenance) == [True, False]
    assert list(before.fingerprint == after.fingerprint) == [True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "nowhere:Swish"}, "No module named 'nowhere'"),
        ({"activation": "torch.nn:Swash"}, "cannot import torch.nn:Swash"),
        ({"activation": {"name": "torch.nn:ELU", "beta": 1}}, "unexpected keyword argument 'beta'"),
        ({"optimizer": "torch.optim:Optimizer", "lr": "tune"}, "no default lr"),
    ],
)
def test_a_bad_name_or_option_is_refused_before_training(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)
