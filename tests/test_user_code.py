"""Levels named as "module:attribute"."""

import importlib
import shutil
import sys

import pytest
from helpers import cells, run

import trainlab
from trainlab import TrainlabError
from trainlab.execution.plan import make_plan
from trainlab.execution.runner import Runner
from trainlab.execution.workers import Processes
from trainlab.store.folder import Store
from trainlab.timing.cases import Timer, Untimeable, cases


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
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
    assert trials[["engine", "status"]].to_numpy().tolist() == [["compiled", "ok"], ["fused", "ok"]]


def test_editing_what_a_module_imports_invalidates_its_results_alone(project):
    before = run_project(project).trials
    (project / "gains.py").write_text("GAIN = 0.5\n")
    after = run_project(project).trials
    assert list(before.provenance == after.provenance) == [True, False]
    assert list(before.fingerprint == after.fingerprint) == [True, False]


def test_a_module_edited_after_the_caller_imported_it_trains_as_it_now_stands(project):
    expected = run_project(project).trials.fingerprint[1]
    shutil.rmtree(project / "out")
    (project / "gains.py").write_text("GAIN = 0.5\n")
    del sys.modules["mine"], sys.modules["gains"]
    assert importlib.import_module("mine").GAIN == 0.5
    (project / "gains.py").write_text("GAIN = 0.1\n")
    assert run_project(project).trials.fingerprint[1] == expected


def test_a_module_edited_during_the_run_is_an_error_and_not_a_result(project):
    studies, pool = [trainlab.Study.read(project / "study.toml")], Processes(1)
    plan = make_plan(studies, pool.machine("cpu"), "reference", workers=pool)
    (project / "gains.py").write_text("GAIN = 0.5\n")
    with (store := Store(project / "out")).recording(plan.manifest):
        Runner(plan.studies, plan.device, store).run(pool)
        with pytest.raises(Untimeable):
            Timer(plan, store).check(next(case for case in cases(plan) if "mine" in case.id))
    results = trainlab.load(project / "out")
    assert list(results.trials.status) == ["ok", "error"]
    assert "gains.py changed after the run had started" in results.errors[0]


def test_a_module_can_import_its_neighbour_as_it_runs(project):
    (project / "mine.py").write_text(
        "def init(weight, sign):\n    import gains\n    weight.mul_(gains.GAIN)\n"
    )
    assert run_project(project).errors == []


def test_an_init_that_does_not_work_in_place_is_an_error(tmp_path):
    assert "fills its argument in place" in run(tmp_path, init="torch:randn_like").errors[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "nowhere:Swish"}, "No module named 'nowhere'"),
        ({"activation": "torch.nn:Swash"}, "cannot import torch.nn:Swash"),
        ({"activation": {"name": "torch.nn:ELU", "beta": 1}}, "unexpected keyword argument 'beta'"),
        ({"optimizer": lambda parameters, lr: None, "lr": "tune"}, "no default lr"),
        ({"optimizer": lambda parameters, lr=None: None, "lr": "tune"}, "no default lr"),
        ({"optimizer": {"name": "torch.optim:SGD", "momentm": 0.9}}, "argument 'momentm'"),
        ({"norm": "torch.nn:LazyBatchNorm1d"}, "cannot build"),
        ({"norm": "torch.nn:BatchNorm1d", "model": "odenet"}, "every solver evaluation"),
    ],
)
def test_a_bad_name_or_option_is_refused_before_training(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)
