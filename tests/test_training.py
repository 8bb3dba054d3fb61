"""The loop that both engines share, against a loop written out by hand."""

import random

import numpy as np
import pytest
import torch
from helpers import CPU, cells, pack, python, run
from torch import nn

import trainlab
from trainlab import TrainlabError
from trainlab.engines.execute import execute
from trainlab.engines.fingerprints import fingerprint
from trainlab.runtime.switches import flushes_denormals


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_every_number_matches_a_hand_written_loop(engine):
    (cell,) = cells(
        engine,
        model={"name": "mlp", "depth": 2},
        activation="tanh",
        norm="batch",
        optimizer="momentum",
        batch_size=1000,  # the last batch has 600, so a mean over batches would differ
        schedule={"name": "step", "milestones": [1], "gamma": 0.5},
        lr=0.1,
        l1=0.001,
        l2=0.02,
        temperature=2,
        epochs=2,
        dtype="float64",
    )
    start, feed = cell.recipe.network(cell.source, 0), cell.recipe.feed(cell.source, CPU)
    first, last = nn.Linear(40, 16, bias=False), nn.Linear(16, 10)
    model = nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(16), nn.Tanh(), last).double()
    first.load_state_dict(start.linear1.state_dict())
    last.load_state_dict(start.output.state_dict())
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], 0.5)
    for epoch in (1, 2):
        losses, hits = [], []
        for x, y in feed.training(0, epoch):
            logits = model(x)
            losses.append(nn.functional.cross_entropy(logits / 2, y, reduction="none"))
            hits.append(logits.argmax(1) == y)
            optimizer.zero_grad()
            losses[-1].mean().backward()
            for layer in (first, last):
                layer.weight.grad += 0.001 * layer.weight.data.sign() + 0.02 * layer.weight.data
            optimizer.step()
        scheduler.step()

    expected = {
        "train_loss": torch.cat(losses).mean(),
        "train_accuracy": torch.cat(hits).double().mean(),
    }
    for name, (x, y) in {"val": feed.splits.validation, "test": feed.splits.test}.items():
        logits = model.eval()(x.double())
        expected[f"{name}_loss"] = nn.functional.cross_entropy(logits / 2, y)
        expected[f"{name}_accuracy"] = (logits.argmax(1) == y).double().mean()

    record = execute(pack([cell]))[0].record
    for metric, value in expected.items():
        assert record.scores[metric] == pytest.approx(value.item(), abs=1e-9), metric
    assert [(epoch.epoch, epoch.step) for epoch in record.history] == [(1, 4), (2, 8)]


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_a_budget_in_steps_matches_a_hand_written_loop(engine):
    settings = {"optimizer": "sgd", "lr": 0.1, "schedule": "cosine", "dtype": "float64"}
    (cell,) = cells(engine, batch_size=1000, steps=6, **settings)  # four batches to an epoch
    model, feed = cell.recipe.network(cell.source, 0), cell.recipe.feed(cell.source, CPU)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6), []
    for x, y in [*feed.training(0, 1), *feed.training(0, 2)][:6]:
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(x), y))
        losses[-1].backward()
        optimizer.step()
        scheduler.step()

    record, weights, _ = execute(pack([cell]))[0]
    assert [(epoch.epoch, epoch.step) for epoch in record.history] == [(1, 4), (2, 6)]
    assert record.scores["train_loss"] == pytest.approx(sum(losses[4:]).item() / 2, abs=1e-9)
    for name, value in model.state_dict().items():
        assert weights[name] == pytest.approx(value.numpy(), abs=1e-9)


def test_steps_give_every_batch_size_the_same_updates(tmp_path):
    results = run(tmp_path / "steps", steps=30, batch_size=[32, 256])
    assert (
        list(results.cells.updates) == list(results.history.groupby("cell").step.max()) == [30] * 2
    )
    assert results.trials.fingerprint[1] == run(tmp_path / "epochs", epochs=2).trials.fingerprint[0]
    assert trainlab.verify(results, workers=0, progress=False).same
    with pytest.raises(TrainlabError, match="epochs or steps"):
        trainlab.Study(dataset="mnist1d", epochs=5, steps=30)


def test_layer_statistics_match_a_pass_by_hand(tmp_path):
    settings = {"model": {"name": "mlp", "depth": 2}, "activation": "tanh", "dtype": "float64"}
    results = run(tmp_path, keep_weights=True, **settings)
    (cell,) = cells(**settings)
    x, y = next(cell.recipe.feed(cell.source, CPU).training(0, 1))
    w = {k: torch.tensor(v) for k, v in results.weights(results.cells.cell[0], 0).items()}
    hidden = (x[:, 0] @ w["linear1.weight"].T + w["linear1.bias"]).tanh()
    logits = hidden @ w["output.weight"].T + w["output.bias"]
    gradient = (logits.softmax(1) - nn.functional.one_hot(y)).T @ hidden / len(y)

    layers = results.layers.set_index(["moment", "name"])
    row = layers.loc["trained", "output"]
    assert row.input_mean == pytest.approx(hidden.mean().item())
    assert row.output_std == pytest.approx(logits.numpy().std())
    assert row.gradient_mean_abs == pytest.approx(gradient.abs().mean().item())
    assert layers.loc["initial", "output"].output_std != pytest.approx(row.output_std)


def test_a_linear_network_from_normal_weights_grows_four_times_a_layer(tmp_path):
    settings = {"model": "mlp", "init": "normal", "activation": "identity", "seeds": range(8)}
    layers = run(tmp_path, **settings).layers.query("moment == 'initial'")
    growth = np.log(layers.output_std / layers.input_std)[layers.layer > 1].mean()
    assert np.exp(growth) == pytest.approx(16**0.5, rel=0.05)


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_a_diverged_trial_gets_its_step_and_no_numbers(tmp_path, engine):
    # Each step multiplies the weights by −10¹⁰ or so: float32 holds three such steps, not four.
    model = {"name": "mlp", "depth": 1}
    results = run(tmp_path, engine, model=model, optimizer="adamw", lr=1e12)
    (trial,) = results.trials.itertuples()
    assert (trial.status, trial.diverged_step) == ("diverged", 4)
    numbers = ["train_loss", "val_loss", "val_accuracy", "test_accuracy", "fingerprint"]
    assert results.trials[numbers].isna().all(axis=None)
    assert results.history.empty
    assert results.cells[["status", "diverged"]].to_numpy().tolist() == [["diverged", 1]]


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_outputs_that_overflow_after_the_last_update_count_as_divergence(tmp_path, engine):
    results = run(tmp_path, engine, optimizer="sgd", lr=1e25, batch_size=3600)
    assert results.trials[["status", "diverged_step"]].to_numpy().tolist() == [["diverged", 1]]


def test_the_fingerprint_sees_one_bit():
    weights = {"w": np.ones(4, np.float32)}
    nudged = {"w": np.array([1, 1, 1, np.nextafter(np.float32(1), np.float32(2))], np.float32)}
    assert fingerprint(weights) == fingerprint({"w": weights["w"].copy()}) != fingerprint(nudged)


def test_only_mlps_are_stacked(tmp_path):
    models = ["mlp", "resmlp", {"name": "mlp", "width": 1024, "depth": 3}]
    assert [cell.engine for cell in cells(model=models)] == ["compiled", "reference", "compiled"]
    augmented = cells(model=models, augment="crop")
    assert [cell.engine for cell in augmented] == ["fused", "reference", "reference"]
    with pytest.raises(TrainlabError, match="cannot take the model resmlp"):
        cells("fused", model=models)


def test_the_caller_keeps_its_random_state_and_switches(tmp_path, monkeypatch):
    def state():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.allow_tf32,
            flushes_denormals(),
        )

    monkeypatch.setenv("TRAINLAB_DATA", str(tmp_path / "data"))  # generating it reseeds
    before = state()
    with torch.no_grad():
        results = run(tmp_path / "out", model=["mlp", {"name": "cnn", "channels": [2, 2]}])
    assert list(results.trials.status) == ["ok", "ok"]
    assert state() == before


def test_a_first_import_and_run_leave_the_callers_state(tmp_path, stand_in_for_python):
    code = f"""
import random, sys, numpy, torch
sys.executable = "{stand_in_for_python}"  # for the worker
torch.set_num_threads(2)
def state():
    streams = random.getstate(), str(numpy.random.get_state()), torch.get_rng_state().tolist()
    return streams, torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
before = state()
import trainlab
study = trainlab.Study(dataset="mnist1d", lr=0.01, steps=2, seeds=[0, 1], engine="reference")
trainlab.figures(trainlab.bench(study, out={str(tmp_path)!r}, workers=1))
assert state() == before
"""
    finished = python("-c", code)
    assert finished.returncode == 0, finished.stderr
