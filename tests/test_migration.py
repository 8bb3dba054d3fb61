"""Folders of format 1, as 0.5 wrote them, keep every value and every use."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, assert_same_tables

import trainlab
from trainlab import Rules
from trainlab.data.datasets import Mnist1D
from trainlab.data.download import data_root

STORED = ROOT / "tests" / "format-1-probed"
OPTIONS = {"workers": 0, "progress": False}


@pytest.fixture(scope="module")
def old():
    return trainlab.load(STORED)


@pytest.mark.parametrize(
    ("folder", "nested"),
    [("trials", None), ("trials", "history"), ("trials", "layers"), ("probes", "curves")],
)
def test_every_stored_value_is_in_its_table(old, folder, nested):
    rows = [row for part in (STORED / folder).iterdir() for row in pq.read_table(part).to_pylist()]
    stored = pd.DataFrame([entry for row in rows for entry in row[nested]] if nested else rows)
    stored = stored.drop(columns=["history", "layers"], errors="ignore")
    table = old.table(nested or folder)
    assert len(table) == len(stored) > 0
    for column, values in stored.items():
        assert sorted(table[column].dropna()) == sorted(values.dropna()), column


def test_it_is_reported_with_chance_as_its_trivial_baseline(old, tmp_path):
    assert "chance scores 10.0%" in trainlab.report(old, tmp_path).read_text()


def test_its_kept_weights_predict_their_stored_accuracy(old):
    arrays = Mnist1D().read(data_root())
    found = trainlab.predict(old, arrays.test_x, device="cpu")
    trial = old.trials.query("phase == 'final'").merge(pd.DataFrame([found.attrs])).iloc[0]
    assert (found.Label == arrays.test_y).mean() == pytest.approx(trial.test_accuracy, abs=0.002)


def test_it_is_verified_and_gated_against_and_takes_a_new_run_beside_it(old, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "results")
    new = trainlab.run(
        trainlab.Study(**old.studies[0].written | {"engine": "fused"}),
        folder,
        device="cpu",
        rates_from=old,
        **OPTIONS,
    )
    assert json.loads((folder / "trainlab.json").read_text())["format"] == 2
    assert_same_tables(trainlab.load(folder, old.run), old)
    found = trainlab.compare(old, new, Rules(only=("metric", "loss", "divergence", "bits")))
    assert (found.parts["cases"].summary, found.verdict) == ("2 cases on both sides", "pass")
    same_kernels = all(old.environment[key] == new.environment[key] for key in ("cpu", "torch"))
    verified = trainlab.verify(old, sample=None, **OPTIONS)
    assert verified.trials == len(old.trials)
    assert verified.same or not same_kernels
    assert found.parts["bits"].summary.startswith("the same") or not same_kernels
