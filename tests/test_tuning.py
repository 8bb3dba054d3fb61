import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_agree, assert_same_tables, cells, run, study

import trainlab
from trainlab.analysis.stats import is_unlike, mean_interval
from trainlab.engines.base import Pack, Trial
from trainlab.engines.execute import execute
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import this_machine
from trainlab.execution.shards import assign
from trainlab.search.base import Point

DECAY, BETA = "optimizer.weight_decay", "optimizer.betas[0]"
ADAMW = {
    "name": "adamw",
    "weight_decay": {"tune": [0.005, 1]},
    "betas": [{"tune": [0.5, 0.98]}, 0.99],
}
SEARCHED = {"optimizer": ["sgd", ADAMW], "lr": "tune", "seeds": [0, 1, 2], "keep_weights": True}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return run(tmp_path_factory.mktemp("searched"), **SEARCHED)


def test_rivals_get_equal_searches_that_never_see_the_test_split_or_a_reported_seed(searched):
    tried, final = (searched.trials.query(f"phase == '{phase}'") for phase in ("tune", "final"))
    assert list(tried.search_trial) == 2 * list(range(1, 20))
    assert not set(tried.seed) & set(final.seed)
    assert tried[["test_loss", "test_accuracy"]].isna().all(axis=None)
    assert list(searched.tuning.search_trials) == [19, 19]


def test_the_seeds_train_at_the_choice_which_the_tables_show(searched):
    columns = ["lr", DECAY, BETA]
    final = searched.trials.query("phase == 'final'")[columns].drop_duplicates()
    for table in (searched.cells, searched.tuning):
        pd.testing.assert_frame_equal(table[columns], final.reset_index(drop=True))
    label = "adamw(betas=[tune(0.5, 0.98), 0.99], weight_decay=tune(0.005, 1))"
    assert list(searched.cells.optimizer) == ["sgd", label]
    assert searched.cells[DECAY].isna().tolist() == [True, False]
    tried = searched.trials.dropna(subset=DECAY)
    assert tried[DECAY].between(0.005, 1).all()
    assert tried[BETA].between(0.5, 0.98).all()
    assert tried[DECAY].nunique() > 10


def test_a_choice_trains_as_if_it_had_been_written(searched, tmp_path):
    lr, decay, beta, fingerprint = searched.trials.iloc[-1][["lr", DECAY, BETA, "fingerprint"]]
    written = {"name": "adamw", "weight_decay": decay, "betas": [beta, 0.99]}
    assert run(tmp_path, optimizer=written, lr=lr, seeds=[2]).trials.fingerprint[0] == fingerprint


@pytest.mark.usefixtures("pinned_switches")
@pytest.mark.parametrize(
    ("engine", "name"),
    [("compiled", "adamw"), ("fused", "adamw"), ("reference", "torch.optim:AdamW")],
)
def test_each_trial_of_a_pack_gets_its_own_values(engine, name):
    def trained(engine, optimizer, *points):
        (cell,) = cells(engine, optimizer=optimizer, dtype="float64", steps=4)
        trials = [Trial(cell, "final", 0, point) for point in points]
        packs = [[trial] for trial in trials] if engine == "reference" else [trials]
        cpu = torch.device("cpu")
        return [o.weights for own in packs for o in execute(Pack(tuple(own), cpu, True))]

    values = [(0.6, 0.9), (0.95, 0.01)]
    points = [Point(0.01, ((BETA, beta), (DECAY, decay))) for beta, decay in values]
    found = trained(engine, ADAMW | {"name": name}, *points)
    for weights, (beta, decay) in zip(found, values, strict=True):
        written = {"name": "adamw", "weight_decay": decay, "betas": [beta, 0.99]}
        for key, expected in trained("reference", written, Point(0.01))[0].items():
            assert_agree(weights[key], expected)


def test_another_run_takes_all_that_was_chosen(searched, tmp_path):
    options = {"device": "cpu", "workers": 0, "progress": False, "rates_from": searched}
    again = trainlab.run(study(**SEARCHED), tmp_path, **options).trials
    assert list(again.fingerprint) == list(searched.trials.query("phase == 'final'").fingerprint)


def test_every_trial_of_a_search_can_be_verified(searched):
    found = trainlab.verify(searched.folder, sample=None, device="cpu", workers=0, progress=False)
    assert (found.same, found.trials) == (True, 44)


def test_a_search_goes_on_from_whatever_is_left_of_it(searched, tmp_path):
    run(tmp_path, **SEARCHED)
    for part in sorted((tmp_path / "trials").iterdir())[1::2]:
        part.unlink()
    assert_same_tables(run(tmp_path, **SEARCHED), searched)


def test_options_are_searched_at_a_fixed_rate_too(tmp_path):
    results = run(tmp_path, optimizer=["adam", ADAMW], search_trials=6)
    tried = results.trials.query("phase == 'tune'")
    assert (len(tried), tried[DECAY].nunique(), set(results.trials.lr)) == (6, 6, {0.01})
    assert not results.cells.lr_on_edge.any()
    assert results.tuning.usual_accuracy.tolist() == [tried.val_accuracy.iloc[0]]


@pytest.mark.parametrize(("below", "status"), [(1, "ok"), (0.01, "error")])
def test_an_optimizer_may_refuse_a_high_rate_but_not_its_usual_one(tmp_path, below, status):
    def capped(parameters, lr=0.1):
        if lr > below:
            raise ValueError("too high")
        return torch.optim.SGD(parameters, lr)

    results = run(tmp_path, optimizer=capped, lr="tune", search_trials=5, steps=2)
    assert list(results.cells.status) == [status]
    assert "too high" in results.trials.query("lr == 10").message.iloc[0]


def test_ranges_whose_middles_are_the_defaults_have_one_label_in_either_order():
    ranges = {"weight_decay": {"tune": [1e-4, 1]}, "eps": {"tune": [1e-10, 1e-6]}}
    written = [ranges, dict(reversed(ranges.items()))]
    assert len({cells(optimizer={"name": "adamw", **each})[0].key for each in written}) == 1


def test_a_tuned_level_is_found_as_written_and_as_shown(searched):
    for name in (ADAMW, searched.cells.optimizer[1]):
        assert searched.versus(name, "sgd").combinations[0] == 1


def test_the_gate_notices_options_that_were_tuned_again(tmp_path):
    sides = [run(tmp_path / str(n), optimizer=ADAMW, search_trials=n) for n in (5, 12)]
    assert sides[0].rates != sides[1].rates
    assert "--rates-from" in trainlab.compare(*sides).parts["accuracy"].doubts[0]


def test_another_budget_or_score_pairs_with_the_same_combination_and_reuses_nothing():
    changes = [{}, {"search_trials": 7}, {"tune_on": "loss"}]
    keys, provenances = zip(*(cells(lr="tune", **each)[0].key for each in changes), strict=True)
    assert (len(set(keys)), len(set(provenances))) == (1, 3)


def test_intervals_add_the_luck_of_the_searches_to_that_of_the_seeds(searched):
    final = searched.trials.query("phase == 'final'")
    scores = final.test_accuracy.to_numpy().reshape(2, 3)
    luck = np.array(final.search_luck.tolist()[::3])
    assert luck.std(1).max() > 0

    def reach(scores, luck):  # Student's quantiles for 2 and for 7 degrees of freedom
        return np.hypot(4.302653 * scores.std(ddof=1) / 3**0.5, 2.364624 * luck.std(ddof=1))

    above = searched.cells.test_accuracy_high - searched.cells.test_accuracy
    assert list(above) == pytest.approx(list(map(reach, scores, luck)), rel=1e-5)
    gap = reach(scores[0] - scores[1], luck[0] - luck[1])
    versus = searched.versus("sgd", "adamw").iloc[0]
    assert versus.high - versus.difference == pytest.approx(gap, rel=1e-5)
    effect = searched.effects.iloc[0]
    assert effect.effect_high - effect.effect == pytest.approx(gap / 2, rel=1e-5)


def test_redraws_alone_give_no_interval():
    assert mean_interval(pd.DataFrame([[0.5, 0.1, -0.1]], columns=[0, -1, -2])).low.isna().all()


def test_one_more_seed_is_seldom_unlike_the_others():
    draws = np.random.default_rng(0).normal(size=(400, 4))
    assert 10 <= sum(is_unlike(first, pd.Series(others)) for first, *others in draws) <= 30


def test_a_list_of_rates_is_an_axis_and_is_not_tuned(tmp_path):
    results = run(tmp_path, lr=[0.01, 0.001])
    assert list(results.cells.lr) == [0.01, 0.001]
    assert set(results.trials.phase) == {"final"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": {"name": "adam", "eps": {"tune": [1e-3, 1e-8]}}}, "eps: write .* lower"),
        ({"optimizer": {"name": "adam", "eps": {"tune": True}}}, r"tune = \[low, high\]"),
        ({"optimizer": {"name": "adam", "eps": {"tune": ["a", 1]}}}, "two numbers"),
        ({"optimizer": {"name": "sgd", "momentum": {"tune": [0.5, 1.5]}}}, "momentum"),
        ({"optimizer": {"name": "sgd", "nesterov": {"tune": [0, 1]}}}, "nesterov"),
        ({"optimizer": {"name": "sgd", "decay": {"tune": [0, 1]}}}, "decay"),
        ({"optimizer": {"name": "torch.optim:SGD", "lr": {"tune": [0, 1]}}}, "setting of the"),
        ({"model": {"name": "mlp", "depth": {"tune": [2, 8]}}}, "only an optimizer's"),
        ({"lr": {"tune": [0.001, 0.1]}}, 'lr = "tune"'),
        ({"optimizer": ADAMW, "validation": 0}, "nothing to tune on"),
        ({"optimizer": ADAMW, "lr": "tune", "search_trials": 12}, "search_trials to 13"),
        ({"search_trials": 9}, "no effect"),
        ({"lr": "tune", "search_trials": 4}, "search_trials"),
        ({"lr": "tune", "search_trials": 201}, "search_trials"),
    ],
)
def test_what_cannot_be_searched_is_refused(settings, message):
    with pytest.raises(trainlab.TrainlabError, match=message):
        cells(**settings)


def ode(**options):
    return {"name": "odenet", "channels": 4, **options}


SHARED = {
    "model": [ode(solver="midpoint", adjoint=True), ode(solver="euler"), "mlp"],
    "search_solver": "euler",
    "lr": "tune",
    "search_trials": 5,
    "steps": 1,
}


def test_ode_nets_share_the_search_of_the_cheapest_solver(tmp_path):
    results = run(tmp_path, **SHARED)
    follower, searcher, other = results.cells.itertuples()
    tried = results.trials.query("phase == 'tune'").groupby("cell").size()
    assert dict(tried) == {searcher.cell: 5, other.cell: 5}
    assert (follower.lr, follower.status) == (searcher.lr, "ok")
    for count in (2, 3):
        places = assign(results.studies, count)
        assert places[follower.cell] == places[searcher.cell] != places[other.cell]


def test_one_that_is_taken_alone_still_follows_that_search():
    whole = cells(**SHARED)
    alone = make_plan([study(**SHARED)], this_machine("cpu"), narrowed=lambda _, own: own[:1])
    (follower,) = alone.studies[0].cells
    assert (follower.key, follower.searcher.key) == (whole[0].key, whole[1].key)
    assert follower.key != cells(**SHARED | {"search_solver": None})[0].key


@pytest.mark.parametrize("models", ["mlp", ode(), [ode(), ode(solver="euler", channels=8)]])
def test_the_searching_ode_net_must_be_in_the_study(models):
    with pytest.raises(trainlab.TrainlabError, match="list an odenet with the solver euler"):
        cells(**SHARED | {"model": models})
