"""Effects, shares and ties, against statsmodels, SciPy and simulation."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from helpers import plan, run, study
from hypothesis import given
from hypothesis import strategies as st
from made_up import trained
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.anova import AnovaRM, anova_lm

from trainlab import TrainlabError
from trainlab.analysis import effects, tradeoffs
from trainlab.analysis.ranking import tie_margin
from trainlab.analysis.stats import dunnett

pytestmark = pytest.mark.usefixtures("many_small_tables")

AXES = {
    "init": ["xavier", "kaiming"],
    "activation": ["relu", "tanh", "gelu"],
    "optimizer": ["sgd", "adam"],
}


def made_up(folder, accuracy, **axes):
    return trained(folder, plan(study(seeds=[0, 1, 2], **axes or AXES)).manifest, accuracy)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    draws = np.random.default_rng(0)
    return made_up(
        tmp_path_factory.mktemp("noisy"),
        lambda s, seed: 0.6 + 0.05 * (s["activation"] == "relu") + draws.normal(0.01 * seed, 0.02),
    )


def test_effects_and_intervals_are_those_of_a_regression_for_each_seed(noisy):
    formula = "test_accuracy ~ (C(init, Sum) + C(activation, Sum) + C(optimizer, Sum)) ** 2"
    fits = pd.DataFrame(
        smf.ols(formula, rows).fit().params for _, rows in noisy.trials.groupby("seed")
    )
    checked = 0
    for row in noisy.effects.itertuples():
        pairs = [(row.factor, row.level), (row.factor_2, row.level_2)]
        term = ":".join(f"C({f}, Sum)[S.{level}]" for f, level in pairs if isinstance(f, str))
        if term in fits:  # sum coding leaves out each axis's last level
            over_seeds = smf.ols("y ~ 1", pd.DataFrame({"y": fits[term]})).fit()
            assert row.effect == pytest.approx(over_seeds.params.Intercept)
            assert [row.effect_low, row.effect_high] == pytest.approx(
                list(over_seeds.conf_int().iloc[0])
            )
            checked += 1
    assert checked == fits.shape[1] - 1


def test_shares_and_p_values_are_those_of_an_analysis_of_variance(noisy):
    fit = smf.ols("test_accuracy ~ init * activation * optimizer", noisy.trials).fit()
    squares = anova_lm(fit).sum_sq
    names = {"init:activation:optimizer": "higher orders", "Residual": "seed noise"}
    expected = (squares / squares.sum()).rename(lambda t: names.get(t, t.replace(":", " × ")))
    table = noisy.variance.set_index("term")
    assert table.share.to_dict() == pytest.approx(expected.to_dict())

    repeated = AnovaRM(noisy.trials, "test_accuracy", "seed", list(AXES)).fit().anova_table
    p = repeated["Pr > F"].rename(lambda term: term.replace(":", " × "))
    assert table.p.dropna().to_dict() == pytest.approx(p.iloc[:-1].to_dict())


def test_intervals_cover_at_three_seeds_where_a_plain_regression_does_not(noisy):
    """Shared draws make all combinations of a level move together."""
    draws, trials = np.random.default_rng(1), noisy.trials
    level_and_seed = trials.groupby(["activation", "seed"]).ngroup()
    covered, plain, cells = [], [], noisy.cells.assign(trains_well=False)  # one scope is enough
    terms = smf.ols("test_accuracy ~ C(activation, Sum) + C(seed)", trials).data.orig_exog
    for _ in range(120):
        noise = draws.normal(0, 0.02, 9)[level_and_seed] + draws.normal(0, 0.01, len(trials))
        null = trials.assign(test_accuracy=0.5 + 0.1 * draws.normal(size=3)[trials.seed] + noise)
        table = effects.effects(noisy.studies[0], cells, null)
        covered += [(table.effect_low < 0) & (table.effect_high > 0)]
        fit = OLS(null.test_accuracy, terms).fit()
        plain += list(fit.pvalues.filter(like="activation") > 0.05)
    by_term = pd.DataFrame(covered).mean()
    assert by_term.mean() == pytest.approx(0.95, abs=0.015)
    assert by_term[table.factor_2.isna() & (table.factor == "activation")].mean() > 0.92
    assert np.mean(plain) < 0.8


@pytest.mark.parametrize(("rivals", "freedom"), [(2, 2), (5, 10), (15, 30), (40, 98)])
def test_the_critical_value_is_the_multivariate_t_quantile(rivals, freedom):
    correlations = (1 + np.eye(rivals)) / 2
    joint = scipy.stats.multivariate_t(shape=correlations, df=freedom, seed=0)
    assert joint.cdf([dunnett(rivals, freedom)] * rivals) == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize("combinations", [2, 6, 300])
def test_the_true_best_is_tied_with_the_leader_in_95_of_100_studies(combinations, monkeypatch):
    """At worst, which is where all are equal. Their noise differs threefold."""
    critical = dunnett(combinations - 1, 2 * (min(combinations, 50) - 1))
    monkeypatch.setattr("trainlab.analysis.ranking.dunnett", lambda *_: critical)  # only for speed
    draws, kept = np.random.default_rng(2), []
    for _ in range(5000):
        spread = draws.uniform(0.01, 0.03, (combinations, 1))
        values = draws.normal(0, 0.05, 3) + draws.normal(0, spread, (combinations, 3))
        means = values.mean(1)
        kept.append(means.max() - means[0] <= tie_margin(pd.DataFrame(values[np.argsort(-means)])))
    assert 0.94 < np.mean(kept) < 0.995


def test_a_level_that_only_rescues_a_broken_one_has_no_effect_among_the_rest(tmp_path):
    def accuracy(settings, seed):
        return 0.1 if (settings["init"], settings["norm"]) == ("normal", "none") else 0.5

    axes = {"init": ["normal", "xavier", "kaiming"], "norm": ["none", "batch"]}
    results = made_up(tmp_path, accuracy, **axes)
    assert list(results.cells.fails) == [True] + [False] * 5
    assert list(results.cells.trains_well) == [False] * 2 + [True] * 4
    levels = results.effects[results.effects.factor_2.isna()].set_index("level")
    assert (levels.effect.batch, levels.well_effect.batch) == pytest.approx((0.2 / 3, 0))
    assert np.isnan(levels.well_effect.normal)


def test_updates_stand_beside_the_batch_sizes(tmp_path):
    results = made_up(tmp_path, lambda *_: 0.5, batch_size=[32, 256])
    assert list(results.effects.updates) == [113, 15]  # of 3,600 examples


def test_each_data_set_has_its_own_ranks(tmp_path):
    def accuracy(settings, seed):
        return 0.4 + 0.4 * (settings["dataset"] != "mnist1d") + 0.1 * (settings["norm"] == "batch")

    datasets = ["mnist1d", {"name": "generated", "examples": 100}]
    board = made_up(tmp_path, accuracy, dataset=datasets, norm=["none", "batch"]).leaderboard
    assert (
        list(zip(board["rank"], board.norm, board.tied, strict=True))
        == [
            (1, "batch", True),
            (2, "none", False),
        ]
        * 2
    )


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    table = pd.DataFrame(points, columns=["train_seconds", "merit"]).assign(dataset="a")
    beaten = [any(t <= s and b >= a and (t, b) != (s, a) for t, b in points) for s, a in points]
    assert list(tradeoffs._on_front(table)) == [not each for each in beaten]


def test_time_to_a_target_is_the_first_epoch_there_on_every_seed(benched):
    table = benched.time_to(0.2).merge(benched.cells[["cell", "step_ms"]])
    assert 0 < table.seconds_to_target.count() < len(table)
    for row in table.itertuples():
        seeds = benched.history[benched.history.cell == row.cell].groupby("seed")
        firsts = [next(iter(h.step[h.val_accuracy >= 0.2]), np.nan) for _, h in seeds]
        expected = np.mean(firsts) * row.step_ms / 1000
        assert row.seconds_to_target == pytest.approx(expected, nan_ok=True)
        assert row.train_seconds == pytest.approx(30 * row.step_ms / 1000)
    with pytest.raises(TrainlabError, match="as a fraction"):
        benched.time_to(90)


def test_the_tuning_table_is_read_from_the_search(tmp_path):
    tuned = run(tmp_path, lr="tune", optimizer=["sgd", "adam"], seeds=[0, 1])
    for row, usual in zip(tuned.tuning.itertuples(), [0.1, 0.001], strict=True):
        own = tuned.trials[tuned.trials.cell == row.cell]
        tried = own[own.seed == -1].set_index("lr").val_accuracy.fillna(0.1)
        first = tried[[float(f"{usual * 10**n:.3g}") for n in range(-1, 2)]]
        assert (row.usual_lr, row.usual_accuracy) == (usual, tried[usual])
        assert row.tuned_accuracy == pytest.approx(own[own.phase == "final"].val_accuracy.mean())
        assert row.sensitivity == pytest.approx(first.max() - first.mean())
