"""Schedules, optimizers' options, Muon, float16 and compiling, held to PyTorch's own."""

import time
from functools import partial

import pandas as pd
import pytest
import torch
from helpers import CPU, bench, cells, pack, run
from torch import nn
from torch.nn.functional import cross_entropy

import trainlab
from trainlab import TrainlabError
from trainlab.components.muon import hidden_matrices
from trainlab.engines.execute import execute

pytestmark = pytest.mark.usefixtures("pinned_switches")


def factors(steps=10, **settings):
    (cell,) = cells(steps=steps, **settings)
    return cell.recipe.lr_factors(cell.source, range(steps))


def assert_as_in_a_plain_loop(cell, optimizers_of, step=None):
    network = cell.recipe.network(cell.source, 0)
    optimizers = optimizers_of(network)
    for x, y in cell.recipe.feed(cell.source, CPU).training(0, 1):
        network.zero_grad()
        if step:
            step(network, *optimizers, x, y)
            continue
        cross_entropy(network(x), y).backward()
        for optimizer in optimizers:
            optimizer.step()
    (outcome,) = execute(pack([cell]))
    for name, weight in network.named_parameters():
        assert (outcome.weights[name] == weight.detach().numpy()).all(), name


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"name": "constant", "warmup": 0.3}, [0.25, 0.5, 0.75, *[1] * 7]),
        ({"name": "linear", "final": 0.5}, [1 - 0.05 * step for step in range(10)]),
        ({"name": "linear", "warmup": 0.1}, [0.5, *(1 - step / 9 for step in range(9))]),
        (
            {"name": lambda progress: 1 - progress, "warmup": 0.1},
            [0.5, *(1 - n / 9 for n in range(9))],
        ),
        (
            {"name": lambda step, power: (step + 1) ** power, "power": -1},
            [1 / n for n in range(1, 11)],
        ),
    ],
)
def test_a_schedules_factors(schedule, expected):
    assert factors(schedule=schedule) == pytest.approx(expected)


def test_a_schedule_by_epochs_counts_them_from_the_start_and_stops_at_final():
    schedule = {"name": "exponential", "gamma": 0.5, "final": 0.2, "warmup": 0.2}
    assert factors(5, schedule=schedule, batch_size=3600) == [0.5, 0.5, 0.25, 0.2, 0.2]


@pytest.mark.parametrize("name", ["adam", "torch.optim:Adam"])
def test_an_optimizer_can_go_without_its_rivals_schedule(tmp_path, name):
    rivals = run(
        tmp_path / "a",
        "reference",
        optimizer=[{"name": name, "schedule": False}, "adam"],
        schedule="cosine",
    )
    alone = run(tmp_path / "b", "reference", optimizer="adam")
    assert list(rivals.trials.fingerprint == alone.trials.fingerprint[0]) == [True, False]
    assert rivals.cells.optimizer[0] == f"{name}(schedule=false)"


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.5, "dampening": 0.2, "weight_decay": 0.1}),
        ("adagrad", torch.optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.1}),
        ("rmsprop", torch.optim.RMSprop, {"momentum": 0.5, "centered": True}),
        ("adam", torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"fused": True}),
    ],
)
def test_options_that_no_stack_follows_go_to_pytorch(name, kind, options):
    (cell,) = cells(optimizer={"name": name, **options})
    assert cell.engine == "reference"
    assert_as_in_a_plain_loop(cell, lambda network: [kind(network.parameters(), 0.01, **options)])


def test_muon_is_pytorchs_on_the_hidden_matrices_and_adamw_on_the_rest():
    def both(network):
        ends = [network.linear1.weight, network.output.weight]
        biases = [weight for weight in network.parameters() if weight.ndim == 1]
        return [
            torch.optim.Muon([network.linear2.weight], 0.01, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(ends, 0.01, weight_decay=0.1),
            torch.optim.AdamW(biases, 0.01, weight_decay=0),
        ]

    assert_as_in_a_plain_loop(cells(optimizer="muon")[0], both)


def test_muon_leaves_embeddings_to_adamw_and_takes_convolutions(tmp_path):
    table, hidden, output = nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 5)
    assert hidden_matrices(nn.Sequential(table, hidden, output)) == [hidden.weight]
    results = bench(
        tmp_path, model="mnist1d_cnn", optimizer="muon", clip=1, schedule="cosine", batch_size=64
    )
    assert results.cells.test_accuracy[0] > 0.3
    assert results.timing_errors == []


def test_float16_scales_the_loss_and_clips_the_true_gradient(tmp_path):
    scaler = torch.GradScaler("cpu")

    def step(network, optimizer, x, y):
        with torch.autocast("cpu", torch.float16):
            logits = network(x).float()
        scaler.scale(cross_entropy(logits, y)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()

    (cell,) = cells(precision="float16", clip=0.1, optimizer="sgd")
    assert_as_in_a_plain_loop(
        cell, lambda network: [torch.optim.SGD(network.parameters(), 0.01)], step
    )
    assert bench(tmp_path, precision="float16").timings.status[0] == "ok"


def test_compiling_is_an_axis_with_its_time_apart(tmp_path, monkeypatch):
    compiled = []

    def backend(graph, _):
        compiled.append(graph)
        time.sleep(0.5)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    results = bench(tmp_path, compile=[False, True], engine="reference", batch_size=1800)
    eager, made = results.cells.itertuples()
    assert compiled
    assert results.trials.fingerprint.nunique() == 1  # this backend keeps the operators
    assert pd.isna(eager.compile_seconds)
    assert made.step_ms / 1000 < 0.5 < made.compile_seconds
    assert pd.isna(made.peak_bytes)
    assert trainlab.compare(results, results).verdict == "pass"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": lambda t: 1}, "needs the argument t.* progress, step"),
        ({"schedule": "torch.optim.lr_scheduler:StepLR"}, "is a class"),
        ({"schedule": lambda step: -1}, "gives -1.0 at step 0"),
        ({"schedule": {"name": "cosine", "warmup": 100}}, "less than 1"),
        ({"schedule": {"name": "constant", "final": 0.1}}, "unknown option 'final'"),
        ({"optimizer": {"name": "sgd", "nesterov": True}}, "nesterov needs a momentum"),
        ({"optimizer": {"name": "adam", "decay_only_matrices": True}}, "no effect"),
        ({"optimizer": "muon", "model": {"name": "mlp", "depth": 2}}, "has none; use adamw"),
        ({"compile": "yes"}, "valid boolean"),
    ],
)
def test_what_would_have_no_effect_is_refused(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)
