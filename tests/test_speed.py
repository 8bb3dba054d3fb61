"""`make speed`: that its baselines do the engine's work, and that its sums are right."""

from dataclasses import replace

import pytest
from helpers import CPU, STACKABLE, cells, pack, study
from torch.utils.flop_counter import FlopCounterMode

import trainlab
from benchmarks.speed import race
from benchmarks.speed.baselines import Ensemble, LoaderLoop, PlainLoop, TunedLoop, has_fused_form
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.engines.execute import execute
from trainlab.execution.provenance import this_machine

WELL_CONDITIONED = {"init": "xavier", "activation": "tanh", "lr": 0.003, "dtype": "float64"}


def assert_same_result(baseline, trials):
    list(baseline.epoch())
    records = [outcome.record for outcome in execute(trials)]
    expected = [
        number for r in records for number in (r.scores["test_loss"], r.scores["test_accuracy"])
    ]
    assert baseline.evaluate("test").flatten().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("loop", [PlainLoop, TunedLoop, LoaderLoop])
@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "batch"},
        {
            "dataset": {"name": "generated", "examples": 600},
            "scaling": "symmetric",
            "dtype": "float32",
        },
    ],
    ids=["sequences", "images"],
)
def test_a_loop_ends_where_the_engine_does(loop, settings):
    trials = pack(cells(**WELL_CONDITIONED | settings, optimizer="momentum"))
    assert_same_result(loop(trials), trials)


@pytest.mark.parametrize("optimizer", STACKABLE)
def test_the_fastest_form_of_each_optimizer_does_the_same(optimizer):
    trials = pack(cells(**WELL_CONDITIONED, optimizer=optimizer))
    assert_same_result(TunedLoop(trials), trials)


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
@pytest.mark.parametrize("norm", ["none", "batch", "group"])
def test_so_does_the_ensemble(norm, seeds):
    members = cells(**WELL_CONDITIONED, norm=norm, optimizer=["sgd", "adam"])
    trials = replace(pack(members), trials=sum((pack(members, s).trials for s in seeds), ()))
    assert_same_result(Ensemble(trials), trials)


def test_the_arithmetic_is_what_pytorch_counts():
    trials = pack(cells(model="mlp"), device=CPU)
    loop = PlainLoop(trials)
    with FlopCounterMode(display=False) as counter:
        for _ in range(2):
            list(loop.epoch())
            loop.evaluate("validation")
        loop.evaluate("test")
    assert race.flops(trials).of(epochs=2, tested=True) == counter.get_total_flops()


def test_a_baseline_is_charged_only_until_its_model_diverges(tmp_path, monkeypatch):
    monkeypatch.setattr(race, "_seconds", lambda baseline, pack: race.Cost(epoch=1, test=0.1))
    two = study(optimizer="adamw", lr=[0.01, 1e12], epochs=3, batch_size=[256, 512])
    seconds = race.race(two, this_machine("cpu"), tmp_path)
    assert list(seconds.index) == [256, 512]
    for row in seconds.itertuples():
        assert (row.trials, row.plain, row.loader, row.vmap) == (2, 4.1, 4.1, 3.1)


def test_nor_is_it_charged_for_rates_that_were_only_tried_ahead(tmp_path):
    tuned = study(optimizer="adagrad", init="normal", lr="tune")
    seconds = race.race(tuned, this_machine("cpu"), tmp_path)
    assert 6 < seconds.trials.sum() == len(trainlab.load(tmp_path).trials)
    assert (seconds > 0).all(axis=None)


def test_the_tuned_loop_takes_each_fused_optimizer_that_pytorch_has():
    fused = {name for name in STACKABLE if has_fused_form(OPTIMIZERS[name](), CPU)}
    assert fused == set(STACKABLE) - {"rmsprop"}
