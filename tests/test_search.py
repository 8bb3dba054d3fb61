import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RationalQuadratic

from benchmarks.search import simulation
from trainlab.search import surrogate
from trainlab.search.base import Cost, Point
from trainlab.search.narrowing import Narrowing
from trainlab.search.ranges import Range


def searched(cost, usual=0.01, trials=19, **options):
    """`cost` takes the rate, the seed and the other hyperparameters, and gives one cost or two."""
    search, costs = Narrowing(usual, trials, **options), {}
    while (proposal := search.proposal(costs)).pending:
        assert len(costs) + len(proposal.pending) + proposal.later == trials
        for attempt in proposal.pending:
            found = cost(attempt.point.lr, attempt.seed, **dict(attempt.point.others))
            loss, metric = found if isinstance(found, tuple) else (found, found)
            costs[attempt] = Cost(loss, metric, metric)
    return proposal, costs


def chosen(cost, **options):
    return searched(lambda lr, _: cost(lr), **options)[0].chosen.lr


def decades(lr, other):
    return math.log10(lr / other)


def test_it_starts_at_the_usual_rate_and_scouts_whole_decades():
    pending = Narrowing(0.01, 19).proposal({}).pending
    assert [each.point for each in pending] == list(map(Point, (0.01, 0.1, 0.001, 1, 0.0001)))


@given(st.floats(-7, 3.5))
def test_it_finds_the_bottom_of_a_bowl_wherever_it_lies(place):
    best = 0.01 * 10**place
    assert abs(decades(chosen(lambda lr: decades(lr, best) ** 2), best)) < 0.2


@given(st.integers(5, 40), st.floats(-9, 5), st.floats(-9, 5), st.randoms(use_true_random=False))
def test_every_search_has_its_budget_and_none_of_a_studys_seeds(trials, best, cliff, draws):
    def cost(lr, _):
        return math.inf if lr > 10**cliff else abs(math.log10(lr) - best) + draws.random()

    proposal, costs = searched(cost, trials=trials)
    assert [each.number for each in costs] == list(range(1, trials + 1))
    assert all(each.seed < 0 for each in costs)
    rates = [each.point.lr for each in costs]
    assert min(rates) <= proposal.chosen.lr <= max(rates)
    # Whatever order they were stored in, and whichever is lost, it asks only for that one.
    lost, *others = draws.sample(list(costs), trials)
    search = Narrowing(0.01, trials)
    assert search.proposal({each: costs[each] for each in others}).pending == (lost,)
    assert search.proposal({each: costs[each] for each in [*others, lost]}) == proposal


@given(st.floats(-3, 1.5))
def test_it_stays_near_a_cliff_and_on_the_safe_side(place):
    cliff = 0.01 * 10**place
    assert -0.9 < decades(chosen(lambda lr: math.inf if lr > cliff else -lr), cliff) < 0


def test_it_goes_down_while_every_rate_diverges():
    assert 1e-8 <= chosen(lambda lr: math.inf if lr > 2e-7 else 2 - lr * 1e6) < 2e-7
    assert chosen(lambda lr: math.inf) <= 1e-10


def test_a_lucky_survivor_among_diverging_rates_does_not_end_the_search():
    lr = chosen(lambda lr: 2.3 if lr == 0.01 else math.inf if lr > 5e-5 else 2.1 - lr)
    assert 1e-6 < lr < 5e-5


def test_scouts_alone_give_the_best_of_them():
    proposal, costs = searched(lambda lr, _: math.inf if lr > 0.05 else -lr, trials=5)
    assert proposal.chosen == min(costs, key=costs.get).point


def test_one_lucky_trial_does_not_decide():
    assert 0.005 < chosen(lambda lr: 0 if lr == 1 else 1 + decades(lr, 0.01) ** 2) < 0.02


def test_what_a_seed_adds_to_all_its_trials_hardly_moves_the_choice():
    for draws in map(random.Random, range(10)):
        shifts = [draws.gauss(0, 0.3) for _ in range(20)]
        proposal, _ = searched(lambda lr, seed, by=shifts: decades(lr, 0.03) ** 2 + by[seed])
        assert abs(decades(proposal.chosen.lr, 0.03)) < 0.3


def test_the_loss_helps_a_noisy_metric_and_does_not_overrule_a_clear_one():
    draws = random.Random(0)

    def miss(**options):
        rates = [
            chosen(lambda lr: (decades(lr, 0.1) ** 2, draws.random()), **options) for _ in range(9)
        ]
        return np.median([abs(decades(lr, 0.1)) for lr in rates])

    assert miss() < miss(with_the_loss=False)
    apart = chosen(lambda lr: (decades(lr, 0.003) ** 2, decades(lr, 0.03) ** 2))
    assert abs(decades(apart, 0.03)) < 0.3
    # As where accuracy is 100% at most rates.
    flat = chosen(lambda lr: (decades(lr, 0.1) ** 2, 0), with_the_loss=False)
    assert abs(decades(flat, 0.1)) < 0.3


@pytest.mark.parametrize("tunes_lr", [True, False])
@pytest.mark.parametrize("best", [0.0003, 0.004, 0.03])
def test_it_finds_another_hyperparameter_with_the_rate(tunes_lr, best):
    def cost(lr, _, decay):
        return decades(lr, 0.05) ** 2 + decades(decay, best) ** 2

    ranges = {"decay": Range(0.0001, 0.1)}
    proposal, costs = searched(cost, ranges=ranges, tunes_lr=tunes_lr)
    lr, ((_, decay),) = proposal.chosen
    assert abs(decades(decay, best)) < 0.4
    assert abs(decades(lr, 0.05)) < 0.3 if tunes_lr else {a.point.lr for a in costs} == {lr, 0.01}
    assert all(0.0001 <= each.point.others[0][1] <= 0.1 for each in costs)


@pytest.mark.parametrize(
    ("ends", "middle"),
    [([1e-4, 1.0], 0.01), ([0, 1], 0.5), ([-1.0, 3], 1), ([0.5, 0.99], 0.9087), ([1, 9], 3)],
)
def test_each_kind_of_range_has_its_scale(ends, middle):
    values = [Range.parse(ends).at(share) for share in (0, 0.5, 1)]
    assert values == [ends[0], middle, ends[1]]
    assert {type(value) for value in values} == {int if ends == [1, 9] else float}


def test_the_curve_is_that_of_scikit_learns_gaussian_process():
    draws = np.random.default_rng(0)
    places, values, candidates = (draws.normal(size=s) for s in [(19, 2), (19, 1), (30, 2)])
    ours = surrogate.Surrogate(places, range(19), surrogate._Shape(0.7, 0.3, 0.1))
    theirs = GaussianProcessRegressor(RationalQuadratic(0.7, 4), alpha=0.4, optimizer=None)
    expected = 1 + theirs.fit(places, values[:, 0] - 1).predict(candidates)
    assert ours.curves(values, candidates)[:, 0] == pytest.approx(expected, abs=1e-9)


def test_on_the_stored_table_it_loses_little_and_knows_its_luck():
    table = simulation.Table()
    drawn = table.draw(repeats=15)
    lost = simulation.points_lost(table, drawn)
    assert lost["mean"] <= 0.3
    assert lost["95th percentile"] <= 1.5
    told, true = drawn.luck.var(-1, ddof=1).mean(), drawn.expected.var((0, 2), ddof=1).mean()
    assert 0.75 < math.sqrt(told / true) < 1.35
    rates = simulation.error_rates(drawn)
    assert rates["differs from itself"].mean() < 7
    assert rates.loc[20, "with luck left out"] > 7
    assert rates.loc[10, "finds 4 points"] > 80
