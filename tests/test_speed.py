"""`make speed`: that its baselines do the engine's work, and that its sums are right."""

import gc
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import warm_workers
from helpers import CPU, STACKABLE, cells, pack, study
from torch.utils.flop_counter import FlopCounterMode

import trainlab
from benchmarks.speed import race, sampling
from benchmarks.speed.baselines import Ensemble, LoaderLoop, PlainLoop, TunedLoop, has_fused_form
from benchmarks.speed.cases import time_cases
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.engines.execute import execute
from trainlab.execution.provenance import this_machine
from trainlab.search.base import Point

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


@pytest.fixture(scope="module")
def beside_jax():
    """Calls a function in another process: JAX's threads never end, and later tests fork."""
    with warm_workers.executor(1, initializer=gc.enable, env={}) as process:
        yield lambda *call: process.submit(*call).result()


def epoch_in_jax(trials):
    import jax

    from benchmarks.speed.jax_ensemble import JaxEnsemble

    with jax.enable_x64():
        ensemble = JaxEnsemble(trials)
        return np.hstack([ensemble.epoch(), ensemble.evaluate("test")])


@pytest.mark.parametrize(
    ("activation", "norm", "optimizer", "seeds", "batch_size"),
    [
        ("tanh", "batch", ["sgd", "momentum", "adagrad", "rmsprop", "adam"], [0, 1], 256),
        ("sigmoid", "batch_plain", "adam", [0], 400),
        ("softplus", "group", "momentum", [0], 400),
        ("relu", "none", "rmsprop", [0], 400),
        ("identity", "none", "sgd", [0], 400),
    ],
)
def test_and_so_does_jax(beside_jax, activation, norm, optimizer, seeds, batch_size):
    settings = WELL_CONDITIONED | {"activation": activation, "init": ["xavier", "kaiming"]}
    members = cells(**settings, norm=norm, optimizer=optimizer, batch_size=batch_size)
    trials = replace(pack(members), trials=sum((pack(members, s).trials for s in seeds), ()))
    trials = replace(
        trials, trials=(trials.trials[0]._replace(point=Point(0.001)), *trials.trials[1:])
    )
    found = beside_jax(epoch_in_jax, trials)
    names = "train_loss", "train_accuracy", "test_loss", "test_accuracy"
    expected = [[outcome.record.scores[name] for name in names] for outcome in execute(trials)]
    assert found == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize(
    "unknown",
    [{"activation": "gelu"}, {"optimizer": "adamw"}, {"optimizer": {"name": "adam", "eps": 0.1}}],
)
def test_jax_refuses_what_it_would_train_otherwise(beside_jax, unknown):
    with pytest.raises(trainlab.TrainlabError, match="the JAX baseline has no"):
        beside_jax(epoch_in_jax, pack(cells(**unknown)))


def test_jax_is_charged_a_trials_share_of_an_ensemble(tmp_path, beside_jax):
    def raced():
        two = study(optimizer=["sgd", "adam"], epochs=3, batch_size=1000)
        with patch.object(sampling, "clock", lambda work, device: 16.0):
            return race.race(two, this_machine("cpu"), tmp_path, jax=True)

    (row,) = beside_jax(raced).itertuples()
    training, validation, test = 3600 / 3000, 1, 1000 / 400
    assert row.jax == pytest.approx(2 * (3 * (training + validation) + test))


def test_a_race_without_jax_needs_none(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.delitem(sys.modules, "benchmarks.speed.jax_ensemble", raising=False)
    assert "jax" not in race.race(study(), this_machine("cpu"), tmp_path)


def test_the_arithmetic_is_what_pytorch_counts():
    trials = pack(cells(model="mlp"), device=CPU)
    loop = PlainLoop(trials)
    with FlopCounterMode(display=False) as counter:
        for _ in range(2):
            list(loop.epoch())
            loop.evaluate("validation")
        loop.evaluate("test")
    assert sampling.flops(trials).of(epochs=2, tested=True) == counter.get_total_flops()


def test_a_baseline_is_charged_only_until_its_model_diverges(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_seconds", lambda *_: sampling.Cost(epoch=1, test=0.1))
    two = study(optimizer="adamw", lr=[0.01, 1e12], epochs=3, batch_size=[256, 512])
    seconds = race.race(two, this_machine("cpu"), tmp_path)
    assert list(seconds.index) == [256, 512]
    for row in seconds.itertuples():
        assert (row.trials, row.plain, row.loader, row.vmap) == (2, 4.1, 4.1, 3.1)


def test_it_is_charged_for_each_trial_of_a_search(tmp_path):
    tuned = study(optimizer="adagrad", init="normal", lr="tune")
    seconds = race.race(tuned, this_machine("cpu"), tmp_path)
    assert 6 < seconds.trials.sum() == len(trainlab.load(tmp_path).trials)
    assert (seconds > 0).all(axis=None)


def test_each_kind_is_sampled_once_and_a_search_spreads_them_out():
    members = cells(optimizer=["sgd", "momentum", "rmsprop", "adam"], init=["xavier", "kaiming"])
    finite = [cell.recipe.optimizer.name != "sgd" for cell in members]
    sampler, seen = sampling.Sampler(jax=False), []
    for phase in ("tune", "final", "final"):
        sampler.after(pack(members, phase=phase), finite)
        seen.append(dict(sampler.costs))
    assert [len(costs) for costs in seen] == [1, 3, 3]
    assert seen[0].items() <= seen[1].items() == seen[2].items()
    sampler.finish()  # the one that never stayed finite
    assert sampler.costs.keys() == {sampling.kind(cell.recipe) for cell in members}


def test_the_warm_up_meets_every_level_and_none_of_the_studys_seeds(monkeypatch):
    plans = []
    monkeypatch.setattr(race, "_run", lambda plan, *_, **__: plans.append(plan))
    grid = trainlab.Study.read("short-grid")
    race._warm_up(grid, this_machine("cpu"))
    ((planned,),) = (plan.studies for plan in plans)
    assert len({sampling.kind(cell.recipe) for cell in planned.cells}) == len(planned.cells) == 300
    assert len({cell.recipe.init.label for cell in planned.cells}) == 5
    assert {cell.engine for cell in planned.cells} == {cells(model="mlp")[0].engine}
    assert not set(planned.study.seeds) & set(grid.seeds)


def test_only_what_is_timed_when_trained_is_trained_before_the_timing(tmp_path, monkeypatch):
    trained = []

    def time_plan(plan, store, **_):
        trained.extend(c.recipe.model.name for c in members if store.has_weights(*c.key, 0))

    monkeypatch.setattr("benchmarks.speed.cases.time_plan", time_plan)
    models = ["mlp", {"name": "odenet", "channels": 4, "solver": "euler"}]
    both = {"model": models, "dataset": {"name": "generated", "examples": 100}}
    members = cells(**both)
    assert time_cases([study(**both)], this_machine("cpu"), tmp_path, workers=0)["cases"] == 3
    assert (trained, len(trainlab.load(tmp_path).trials)) == (["odenet"], 1)


def test_the_tuned_loop_takes_each_fused_optimizer_that_pytorch_has():
    fused = {name for name in STACKABLE if has_fused_form(OPTIMIZERS[name](), CPU)}
    assert fused == set(STACKABLE) - {"rmsprop"}
