import pytest
from helpers import run, study
from typer.testing import CliRunner

import trainlab
from trainlab.cli import app
from trainlab.timing import estimate

COUNTS = ["engine", "combinations", "tuning_trials", "final_trials", "stored_trials"]


def test_it_counts_by_engine_what_the_folder_lacks_and_writes_nothing(tmp_path):
    settings = {"optimizer": ["sgd", "adam", "torch.optim:Adamax"], "lr": "tune"}
    settings["search_trials"] = 7
    table = trainlab.estimate(study(**settings, seeds=[0, 1]), out=tmp_path / "out")
    assert table[COUNTS].to_numpy().tolist() == [
        ["compiled", 2, 14, 4, 0],
        ["reference", 1, 7, 2, 0],
    ]
    assert not (tmp_path / "out").exists()
    run(tmp_path / "out", **settings)
    table = trainlab.estimate(study(**settings, seeds=[0, 1]), out=tmp_path / "out")
    assert table[COUNTS].to_numpy().tolist() == [
        ["compiled", 2, 0, 2, 2],
        ["reference", 1, 0, 1, 1],
    ]


def test_the_time_is_that_of_every_update_and_evaluation_shared_among_the_workers(monkeypatch):
    monkeypatch.setattr(estimate, "clock", lambda work, device: 1.0)
    table = trainlab.estimate(study(model="resmlp", epochs=10, seeds=[0, 1, 2, 3]), workers=2)
    building, updates, evaluations = 1, 10 * 15, 10 * 2 + 4
    assert table.seconds[0] == 4 * (building + updates + evaluations) / 2


def test_a_step_that_raises_is_shown():
    with pytest.raises(trainlab.TrainlabError, match="SparseAdam does not support dense"):
        trainlab.estimate(study(optimizer="torch.optim:SparseAdam"))


def test_the_command_needs_no_folder(monkeypatch):
    monkeypatch.setattr(estimate, "_SECONDS_TO_SAMPLE", 0)
    shown = CliRunner().invoke(app, ["run", "quick", "--dry-run"], catch_exceptions=False)
    assert shown.exit_code == 0
    assert "768 trials to train" in shown.stdout
