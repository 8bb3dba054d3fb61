"""Layer statistics and causes, on cases whose answers are in the textbooks."""

import math
import re

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import CPU, assert_same_tables, cells, run, study
from torch import nn
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.engines import layer_statistics

DEEP = {"model": "mlp", "optimizer": "sgd", "batch_size": 64}
LINEAR = {"init": "normal", "activation": "identity"}
TEXTBOOK = {
    "vanishing gradients": (
        {"init": "xavier", "activation": "sigmoid"},
        "1 gets .*e-[67] of layer 10",
    ),
    "saturation": (
        {"init": "wide_normal", "activation": "tanh"},
        r"9\d% of tanh units are saturated",
    ),
    "exploding activations": (LINEAR | {"lr": 1e-18}, "layer 10 has .*e[56] times"),
    "diverged": (LINEAR | {"lr": 0.1}, "diverged at step [23]; activations explode"),
    "vanishing activations": (
        {"init": {"name": "normal", "std": 0.01}, "activation": "tanh"},
        "10 has .*e-14 of",
    ),
    "dead units": ({"optimizer": "adam", "lr": 0.3}, r"of layer \d's units are dead after"),
    "stalled": ({"init": "xavier", "lr": 1e-9}, "with 57 updates .* guessing gives 2.31"),
}


def probe(out, where=None, engine="auto", **settings):
    options = {"device": "cpu", "workers": 0, "progress": False, "engine": engine}
    return trainlab.probe(study(**settings), out, where=where, **options)


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
@pytest.mark.parametrize("cause", TEXTBOOK)
def test_a_textbook_failure_gets_its_cause(tmp_path, engine, cause):
    settings, words = TEXTBOOK[cause]
    failures = run(tmp_path / "out", engine, **DEEP | settings).failures
    assert list(failures.cause) == [cause]
    assert failures.evidence.str.contains(words).all(), failures.evidence[0]


def test_healthy_combinations_get_no_cause_and_show_no_symptom(tmp_path):
    healthy = {"init": ["xavier", "kaiming"], "activation": ["tanh", "relu"], "epochs": 3}
    results = run(tmp_path, **DEEP | healthy | {"optimizer": "adam", "norm": ["none", "batch"]})
    assert results.failures.empty
    results.cells["fails"] = True
    del results.failures
    assert set(results.failures.cause) == {"slow"}


@pytest.mark.parametrize(
    ("activation", "flat_beyond"),
    [
        (nn.Tanh(), math.acosh(20**0.5)),
        (nn.Sigmoid(), 2 * math.acosh(20**0.5)),
        (nn.Hardtanh(inplace=True), 1),
    ],
)
def test_saturation_is_the_normal_tail_where_the_slope_is_under_a_twentieth(
    activation, flat_beyond
):
    x = 3 * torch.randn(1000, 200, generator=torch.Generator().manual_seed(0))
    flat, bounded = layer_statistics.flatness(activation, x)
    found = layer_statistics.of_units(flat.T[None], bounded)
    assert found["saturated"].item() == pytest.approx(
        2 * scipy.stats.norm.sf(flat_beyond / 3), abs=0.004
    )
    assert found["dead"].item() == 0


def test_a_relu_unit_is_dead_only_if_no_example_passes():
    x = torch.tensor([[-1.0, -1, 1, 2], [-2, 1, 1, -3]])
    flat, bounded = layer_statistics.flatness(nn.ReLU(), x)
    found = layer_statistics.of_units(flat.T[None], bounded)
    assert found["dead"].item() == 0.25
    assert found["saturated"].isnan()


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "batch", "optimizer": ["sgd", "adam"], "lr": [0.01, 1e12], "seeds": [0, 1]},
        {"model": {"name": "cnn", "channels": [2, 2]}, "norm": "batch", "augment": "crop"},
        {"model": {"name": "odenet", "channels": 4, "adjoint": True, "rtol": 0.1}, "steps": 3},
        {"activation": "torch.nn:RReLU"},
    ],
    ids=["a stack", "dropout", "ode", "a random activation"],
)
def test_probing_changes_no_result(tmp_path, settings):
    """And `probe` itself raises unless the watched training ends at the stored fingerprint."""
    probed = probe(tmp_path / "probed", **settings)
    assert_same_tables(probed, run(tmp_path / "plain", **settings))
    assert set(probed.flow.cell) == set(probed.cells.cell)


def test_a_probe_refuses_detail_that_is_not_the_stored_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("trainlab.probing.watching.fingerprint", lambda _: "other")
    with pytest.raises(TrainlabError, match="other bits"):
        probe(tmp_path)
    assert trainlab.load(tmp_path).flow.empty


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_the_detail_matches_a_pass_by_hand(tmp_path, engine):
    settings = {"model": {"name": "mlp", "depth": 2}, "activation": "tanh", "dtype": "float64"}
    results = probe(tmp_path, engine=engine, batch_size=400, keep_weights=True, **settings)
    (cell,) = cells(batch_size=400, **settings)
    x, y = next(cell.recipe.feed(cell.source, CPU).training(0, 1))
    w = results.weights(results.cells.cell[0], 0)
    before = x[:, 0].numpy() @ w["linear1.weight"].T + w["linear1.bias"]
    hidden = np.tanh(before)

    row = results.histograms.query("moment == 'trained' and of == 'activation'").iloc[0]
    assert list(row.counts) == list(np.histogram(hidden, 20)[0])
    assert (row["mean"], row["std"], row.high) == pytest.approx(
        (hidden.mean(), hidden.std(), hidden.max())
    )
    layer = results.layers.query("moment == 'trained'").iloc[0]
    assert layer.saturated == pytest.approx((1 - hidden**2 < 0.05).mean(), abs=1e-3)
    assert layer.unit_variance == pytest.approx(before.var(0).mean())
    last = results.flow.query("step == 9").iloc[0]
    assert last.activation_mean == pytest.approx(hidden.mean())
    assert last.gradient_mean_abs == pytest.approx(layer.gradient_mean_abs)
    assert np.stack(results.filters.query("moment == 'trained'").weights) == pytest.approx(
        w["linear1.weight"]
    )

    start = nn.functional.cross_entropy(cell.recipe.network(cell.source, 0)(x), y)
    assert results.curves.loss[0] == pytest.approx(start.item())
    assert results.curves.loss.mean() == pytest.approx(results.trials.train_loss[0])


def test_variance_doubles_along_residual_blocks_and_grows_evenly_with_batch_norm(tmp_path):
    """Prince, Understanding Deep Learning, section 11.3."""
    results = probe(tmp_path, model="resmlp", norm=["none", "batch"], batch_size=200, steps=1)
    initial = results.blocks.query("moment == 'initial'")
    plain, normed = (rows.variance.to_numpy() for _, rows in initial.groupby("norm", sort=False))
    assert plain[0] == pytest.approx(2, rel=0.1)
    assert plain[1:] / plain[:-1] == pytest.approx([1.8] * 5, abs=0.35)
    assert np.diff(normed) == pytest.approx([1 - 1 / math.pi] * 5, abs=0.15)


def test_a_probe_adds_to_the_run_that_has_its_combinations(tmp_path):
    settings = {"optimizer": ["sgd", "adam"], "batch_size": [128, 256], "seeds": [0, 1, 2]}
    whole = run(tmp_path, **settings)
    probed = probe(tmp_path, {"optimizer": "adam", "batch_size": ["256"]}, **settings)
    assert probed.runs == [whole.run]
    assert_same_tables(probed, whole)
    own = whole.trials.query("optimizer == 'adam' and batch_size == 256")
    worst = own.loc[own.val_accuracy.idxmin()]
    assert set(zip(probed.curves.cell, probed.curves.seed, strict=True)) == {
        (worst.cell, worst.seed)
    }
    assert len(probe(tmp_path, {"optimizer": "adam"}, **settings).curves) == 15 + 29


def test_a_probe_never_displaces_a_run_but_may_follow_a_probe(tmp_path):
    whole = run(tmp_path / "whole", optimizer=["sgd", "adam"])
    with pytest.raises(TrainlabError, match="a folder of its own"):
        probe(whole.folder, {"optimizer": "sgd"}, "reference", optimizer=["sgd", "adam"])
    assert trainlab.load(whole.folder).runs == [whole.run]
    for name in ("sgd", "adam"):
        probed = probe(tmp_path / "own", {"optimizer": name}, optimizer=["sgd", "adam"])
    assert (len(probed.runs), set(probed.flow.optimizer)) == (2, {"adam"})


def test_the_command_tells_of_a_sign_even_without_a_rival(tmp_path):
    levels = "init=normal", "activation=tanh", "norm=none", "optimizer=adam", "epochs=5"
    options = [f"--where={level}" for level in levels]
    printed = CliRunner().invoke(
        app, ["probe", "quick", f"--out={tmp_path}", "--workers=0", *options]
    )
    assert re.search(r"5\d% of tanh units are\s+saturated", printed.stdout)
    assert re.search(r"linear9 .*→", printed.stdout)
    markdown = (tmp_path / "report" / "report.md").read_text(encoding="utf-8")
    assert "units are saturated" in markdown
    assert "trainlab probe quick --where init=normal --where activation=tanh" in markdown


def test_the_adjoint_method_shows_the_same_activations(tmp_path):
    models = [{"name": "odenet", "channels": 4, "adjoint": flag} for flag in (False, True)]
    results = probe(tmp_path, model=models, steps=1)
    direct, adjoint = (rows for _, rows in results.flow.query("step == 0").groupby("model"))
    assert list(adjoint.activation_mean) == list(direct.activation_mean)
    assert results.layers.query("name == 'head.output'").dead.isna().all()


def test_an_activation_that_steepens_is_not_flat_near_zero():
    class Squared(nn.Module):
        def forward(self, x):
            return x.relu().square()

    flat, bounded = layer_statistics.flatness(Squared(), torch.tensor([[-1, 0.2, 0.9]]))
    assert (flat.tolist(), bounded.item()) == ([[True, False, False]], False)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({}, "1,500 combinations to probe, and the limit is 32"),
        ({"inti": "normal"}, "did you mean 'init'"),
        ({"init": "xaver"}, "did you mean 'xavier'"),
    ],
)
def test_a_bad_choice_is_refused_before_any_work(tmp_path, where, words):
    with pytest.raises(TrainlabError, match=words):
        trainlab.probe("short-grid", tmp_path / "out", where=where, device="cpu")
    assert not (tmp_path / "out").exists()
