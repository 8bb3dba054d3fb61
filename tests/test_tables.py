"""The tables' statistics, on made-up records whose answers are known."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import plan, study
from hypothesis import given
from hypothesis import strategies as st

import trainlab
from trainlab.analysis.results import TABLES
from trainlab.analysis.stats import mean_interval
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord

AXES = {"activation": ["relu", "tanh"], "optimizer": ["sgd", "adam"]}


def stored(folder, accuracy, seeds=(0, 1, 2)):
    """`accuracy(activation, optimizer, seed)` is a number, "diverged", or None if not yet run."""
    manifest = plan(study(seeds=seeds, **AXES)).manifest
    with Store(folder).recording(manifest):
        for cell, seed in itertools.product(manifest.studies[0].cells, seeds):
            value = accuracy(cell.settings["activation"], cell.settings["optimizer"], seed)
            trial = {"cell": cell.cell, "provenance": cell.provenance, "seed": seed, "lr": 0.01}
            trial |= {"phase": "final", "engine": "fused"}
            if value == "diverged":
                Store(folder).add([TrialRecord(**trial, status="diverged")])
            elif value is not None:
                metrics = {"test_accuracy": value, "val_accuracy": 1 - value}
                Store(folder).add([TrialRecord(**trial, status="ok", scores=metrics)])
    return trainlab.load(folder)


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=10, unique=True))
def test_the_interval_is_students(values):
    row = mean_interval(pd.DataFrame([[*values, np.nan]])).iloc[0]
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (row.low, row.high) == pytest.approx(tuple(expected))


def test_one_seed_gives_no_interval(tmp_path):
    results = stored(tmp_path, lambda *_: 0.5, seeds=[0])
    assert list(results.cells.test_accuracy) == [0.5] * 4
    assert results.cells[["test_accuracy_low", "test_accuracy_high"]].isna().all(axis=None)
    assert results.effects.effect_low.isna().all()


def test_cells_count_what_diverged_and_invent_nothing(tmp_path):
    outcomes = {
        ("relu", "sgd"): [0.4, 0.5, 0.6],
        ("relu", "adam"): [0.1, "diverged", 0.3],
        ("tanh", "sgd"): ["diverged"] * 3,
        ("tanh", "adam"): [0.2, None, None],
    }
    cells = stored(tmp_path, lambda a, o, seed: outcomes[a, o][seed]).cells
    assert list(cells.status) == ["ok", "diverged", "diverged", "unfinished"]
    assert (list(cells.seeds), list(cells.diverged)) == ([3, 3, 3, 1], [0, 1, 3, 0])
    np.testing.assert_allclose(cells.test_accuracy, [0.5, 0.2, np.nan, 0.2])
    np.testing.assert_allclose(cells.test_accuracy_low, [0.25159, 0, np.nan, np.nan], atol=1e-5)
    assert list(trainlab.load(tmp_path).leaderboard.cell) == [cells.cell[0]]


def test_the_leaderboard_ranks_on_validation(tmp_path):
    results = stored(tmp_path, lambda a, o, seed: 0.2 + 0.2 * (a == "relu") + 0.1 * (o == "sgd"))
    assert list(results.leaderboard.test_accuracy) == pytest.approx([0.2, 0.3, 0.4, 0.5])


def test_effects_recover_a_known_model_and_cancel_what_a_seed_shares(tmp_path):
    def accuracy(activation, optimizer, seed):
        a, o = (1 if activation == "relu" else -1), (1 if optimizer == "adam" else -1)
        return 0.4 + 0.1 * seed + 0.05 * a + 0.01 * (seed + 1) * o + 0.03 * a * o

    effects = stored(tmp_path, accuracy).effects.fillna({"level_2": ""})
    effects = effects.set_index(["level", "level_2"])[["effect_low", "effect", "effect_high"]]
    assert list(effects.loc["relu", ""]) == pytest.approx([0.05] * 3)
    assert list(effects.loc["tanh", "adam"]) == pytest.approx([-0.03] * 3)
    margin = 4.302653 * 0.01 / 3**0.5  # from three seeds, not from twelve trials
    assert list(effects.loc["adam", ""]) == pytest.approx([0.02 - margin, 0.02, 0.02 + margin])


def test_effects_score_divergence_as_trivial_and_use_only_finished_seeds(tmp_path):
    def accuracy(activation, optimizer, seed):
        if (activation, optimizer) != ("relu", "sgd"):
            return 0.5
        return None if seed == 2 else "diverged"

    sgd = stored(tmp_path, accuracy).effects.query("level == 'sgd'").iloc[0]
    trivial = 0.089  # the commonest class of MNIST-1D's training rows, on its test split
    assert sgd.score == pytest.approx((0.5 + trivial) / 2)
    assert sgd.effect == pytest.approx((trivial - 0.5) / 4)
    assert (sgd.survivors_effect, sgd.diverged, sgd.seeds) == (0, 2, 2)


def test_a_run_with_nothing_finished_has_every_table(tmp_path):
    results = stored(tmp_path, lambda *_: None)
    assert list(results.cells.status) == ["unfinished"] * 4
    for table in set(TABLES) - {"cells"}:
        assert results.table(table).empty
    assert trainlab.report(results, tmp_path).exists()


def test_the_documented_columns(benched):
    settings = "study dataset model init activation norm optimizer batch_size epochs dtype lr"
    columns = {
        "trials": "seed phase status train_loss val_loss val_accuracy test_loss test_accuracy "
        "fingerprint engine diverged_step",
        "cells": "updates val_accuracy test_accuracy test_accuracy_low test_accuracy_high seeds "
        "diverged step_ms parameters",
        "history": "seed epoch step train_loss val_loss val_accuracy nfe_forward nfe_backward",
        "layers": "seed moment layer input_std output_std gradient_mean_abs",
        "timings": "step_ms step_ms_q1 step_ms_q3 inference_ms examples_per_second peak_bytes",
    }
    for table, names in columns.items():
        assert set(f"{settings} {names}".split()) <= set(benched.table(table))
    assert set(benched.cells.updates) == {2 * 15}
    last = benched.history.query("epoch == 2").merge(benched.trials, on=["cell", "seed"])
    assert list(last.val_loss_x) == list(last.val_loss_y) != []
