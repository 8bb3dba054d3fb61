"""Nothing is lost or mixed."""

import json
import shutil

import pytest
from helpers import ROOT, assert_same_tables, plan, run, study

import trainlab
from trainlab import TrainlabError
from trainlab.engines.compiled import weights
from trainlab.engines.fingerprints import fingerprint, named_fingerprint
from trainlab.execution import provenance
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord


def trainings(folder):
    return len(Store(folder).read(TrialRecord, ["seed"]))


def test_a_second_run_trains_nothing(tmp_path):
    first = run(tmp_path, lr="tune")
    second = run(tmp_path, lr="tune")
    assert trainings(tmp_path) == len(first.trials)
    assert second.runs == [first.run]
    assert_same_tables(first, second)


def test_a_new_level_or_seed_trains_only_what_is_new(tmp_path):
    run(tmp_path / "grown", lr="tune")
    larger = {"lr": "tune", "optimizer": ["sgd", "adam"], "seeds": [0, 1]}
    grown = run(tmp_path / "grown", **larger)
    assert trainings(tmp_path / "grown") == len(grown.trials)
    assert_same_tables(grown, run(tmp_path / "fresh", **larger))


def test_a_smaller_study_shows_only_its_own_trials(tmp_path):
    run(tmp_path, optimizer=["sgd", "adam"], seeds=[0, 1])
    smaller = run(tmp_path, optimizer="sgd", seeds=[1])
    assert smaller.trials[["optimizer", "seed"]].to_numpy().tolist() == [["sgd", 1]]
    assert set(smaller.history.seed) == set(smaller.layers.seed) == {1}


@pytest.mark.parametrize("change", ["code", "engine"])
def test_new_provenance_trains_afresh_and_keeps_the_old_apart(tmp_path, monkeypatch, change):
    old = run(tmp_path)
    if change == "code":
        monkeypatch.setattr(provenance, "IMPORTED_SOURCES", (b"edited",))
    run(tmp_path, engine="reference" if change == "engine" else "auto")

    new = trainlab.load(tmp_path)
    assert (trainings(tmp_path), len(new.trials)) == (2, 1)
    assert new.trials.cell[0] == old.trials.cell[0]
    assert new.trials.provenance[0] != old.trials.provenance[0]
    assert_same_tables(trainlab.load(tmp_path, run=old.run), old)


@pytest.mark.parametrize(
    ("file", "old", "new", "same"),
    [
        ("reporting/findings.py", "import pandas", "import os, pandas", True),
        ("components/schedules.py", "import math", "# A comment.\nimport  math", True),
        ("components/schedules.py", "The same rate throughout.", "One rate.", True),
        ("components/schedules.py", '"""The same rate throughout."""', "", True),
        ("components/schedules.py", "Gamma = 0.95", "Gamma = 0.9", False),
        ("components/schedules.py", "warmup: Share = 0", "warmup: Share = None", False),
        ("components/schedules.py", "at step {made}", "at step {made!r}", False),
    ],
)
def test_only_what_training_code_does_is_provenance(tmp_path, file, old, new, same):
    edited = shutil.copytree(ROOT / "trainlab", tmp_path / "trainlab") / file
    assert old in edited.read_text()
    edited.write_text(edited.read_text().replace(old, new))
    after = provenance.code_digest(provenance.training_sources(tmp_path / "trainlab"))
    assert (after == plan(study()).manifest.environment["training_code"]) == same


def test_every_python_gives_code_the_same_digest():
    code = (
        b"""def f(x, *, y=None):\n    return f"{x['a']:>{y}}{y!r} '{f'{x}'}'", {**x}, lambda: 0"""
    )
    assert provenance.code_digest((code,)) == "c4d477c7d726450a"


def test_workers_never_start_on_other_code_than_was_planned(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "training_sources", lambda: (b"edited",))
    with pytest.raises(TrainlabError, match="code has changed"):
        run(tmp_path, workers=2, seeds=[0, 1])


def test_an_error_spares_its_neighbours_and_is_tried_again(tmp_path, monkeypatch):
    def broken(self, fan_in, fan_out):
        raise RuntimeError("no such luck")

    settings = {"init": ["xavier", "kaiming"], "lr": "tune"}
    with monkeypatch.context() as patch:
        patch.setattr("trainlab.components.inits.Xavier.variance", broken)
        weights._remembered.cache_clear()
        failed = run(tmp_path / "retried", **settings)
    assert list(failed.cells.status) == ["error", "ok"]
    assert "RuntimeError: no such luck" in failed.errors[0]
    assert failed.cells.test_accuracy.isna().tolist() == [True, False]

    retried = run(tmp_path / "retried", **settings)
    assert retried.errors == []
    assert_same_tables(retried, run(tmp_path / "fresh", **settings))


def test_kept_weights_are_those_of_the_fingerprint(tmp_path):
    without = run(tmp_path, norm="batch")
    with pytest.raises(TrainlabError, match="keep_weights"):
        without.weights(without.cells.cell[0], 0)
    kept = run(tmp_path, norm="batch", keep_weights=True)
    assert fingerprint(kept.weights(kept.cells.cell[0], 0)) == without.trials.fingerprint[0]
    assert_same_tables(kept, without)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b""], ids=["truncated", "empty"]
)
def test_a_damaged_file_is_named_and_never_shortens_a_table(tmp_path, damage):
    whole = run(tmp_path / "whole", seeds=[0, 1])
    out = shutil.copytree(whole.folder, tmp_path / "damaged")
    part = Store(out).parts(TrialRecord)[0]
    part.write_bytes(damage(part.read_bytes()))
    with pytest.raises(TrainlabError, match=f"{part} is damaged"):
        trainlab.load(out).table("cells")
    part.unlink()
    assert list(trainlab.load(out).cells.status) == ["unfinished"]
    assert_same_tables(run(out, seeds=[0, 1]), whole)


def test_a_folder_from_version_0_1_opens_whole_and_pairs_with_a_new_run(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "results")
    old = trainlab.load(folder)
    sizes = {name: len(old.table(name)) for name in ("cells", "trials", "timings")}
    assert sizes == {"cells": 4, "trials": 8, "timings": 4}
    for trial in old.trials.query("status == 'ok'").itertuples():
        assert named_fingerprint(old.weights(trial.cell, trial.seed)) == trial.fingerprint

    settings = {"model": {"name": "mlp", "depth": 2, "width": 4}, "norm": "batch", "epochs": 2}
    settings |= {"optimizer": ["sgd", "adamw"], "batch_size": 1024, "lr": [0.01, 1e20]}
    new = run(folder, seeds=[0, 1], **settings)
    assert list(new.trials.cell) == list(old.trials.cell)
    for table, column in [
        ("history", "val_loss"),
        ("history", "val_accuracy"),
        ("layers", "output_std"),
    ]:
        assert list(new.table(table)[column]) == pytest.approx(list(old.table(table)[column]), 1e-2)
    assert_same_tables(trainlab.load(folder, run=old.run), old)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    index = json.dumps({"format": 3})
    (tmp_path / "trainlab.json").write_text(index)
    for use in (trainlab.load, run):
        with pytest.raises(TrainlabError, match="format version 3"):
            use(tmp_path)
    assert (tmp_path / "trainlab.json").read_text() == index
