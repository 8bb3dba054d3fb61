"""Advice to avoid a level, and the company that rescues one."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import REGRESSION, plan, study
from made_up import found, trained

from trainlab.analysis import rescues

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("many_small_tables")]

AXES = {
    "activation": ["relu", "tanh", "gelu", "sigmoid"],
    "norm": ["none", "batch", "layer"],
    "optimizer": ["sgd", "adam"],
    "seeds": [0, 1, 2],
}


@pytest.fixture(scope="module")
def manifest():
    return plan(study(**AXES)).manifest


def sigmoid_scoring(score, usual=0.5, otherwise=0.1, **company):
    draws = np.random.default_rng(0)

    def scored(settings, seed):
        own = score if company.items() <= settings.items() else otherwise
        return (own if settings["activation"] == "sigmoid" else usual) + draws.normal(0, 0.002)

    return scored


@pytest.mark.parametrize("company", [{"norm": "batch"}, {"norm": "batch", "optimizer": "adam"}])
def test_the_simplest_company_that_rescues_is_named(tmp_path, manifest, company):
    results = trained(tmp_path, manifest, sigmoid_scoring(0.55, **company))
    (row,) = results.rescues.itertuples()
    assert (row.level, row.verdict, dict(row.company)) == ("sigmoid", "rescued", company)
    assert row.low < 0.05 < row.high
    assert "but with norm batch" in (words := found(results))
    assert "Avoid" not in words


def test_a_company_that_helps_every_level_is_not_put_down_to_the_rescued_one(tmp_path, manifest):
    sigmoid = sigmoid_scoring(0.4, usual=0.45, otherwise=0.1, norm="batch")
    results = trained(tmp_path, manifest, lambda s, n: sigmoid(s, n) + 0.2 * (s["norm"] == "batch"))
    (row,) = results.rescues.itertuples()
    assert (row.verdict, row.lead > 0) == ("rescued", True)
    assert (row.peers_score, row.peers_lead) == pytest.approx((0.65, -0.05), abs=0.005)
    assert row.peers_low < -0.05 < row.peers_high
    assert "worse than the mean of the sound activation levels there" in found(results)


def test_a_level_that_is_far_behind_in_its_best_company_is_to_avoid(tmp_path, manifest):
    words = found(trained(tmp_path, manifest, sigmoid_scoring(0.3, norm="batch")))
    assert "Avoid activation sigmoid: 67% of its combinations fail. Even with norm" in words


def test_a_company_is_chosen_on_validation_and_judged_on_test(tmp_path, manifest):
    lucky, tested = (sigmoid_scoring(0.55, norm=norm) for norm in ("batch", "layer"))
    results = trained(tmp_path, manifest, tested, validation=lambda *trial: [lucky(*trial)])
    (row,) = results.rescues.itertuples()
    assert dict(row.company)["norm"] == "batch"
    assert row.verdict != "rescued"


def test_where_lower_is_better(tmp_path):
    errors = sigmoid_scoring(0.05, usual=0.1, otherwise=9, norm="batch")
    (row,) = trained(
        tmp_path, plan(study(**REGRESSION, **AXES)).manifest, errors
    ).rescues.itertuples()
    assert (row.verdict, row.company) == ("rescued", (("norm", "batch"),))
    assert row.lead == pytest.approx(0.05, abs=0.005)


def verdicts(lead_of, studies):
    """Over 100 combinations, whose trainings are as lucky on one split as on the other."""
    own = pd.DataFrame(
        itertools.product(range(10), range(10), range(5)), columns=["a", "b", "seed"]
    )
    draws, counts = np.random.default_rng(0), Counter()
    for _ in range(studies):
        lead = lead_of(own, draws)
        trials = own.assign(lead=lead, val_lead=lead, score=lead, cell=0)
        counts[rescues.judged(trials, ["a", "b"], [], tolerance=0.04)["verdict"]] += 1
    return counts


def test_the_luckiest_of_many_companies_is_no_rescue():
    """Every training fails or succeeds as a coin falls, so some company has only successes."""

    def tossed(own, draws):
        return draws.choice([-0.4, 0], len(own), p=[0.6, 0.4]) + draws.normal(0, 0.005, len(own))

    assert verdicts(tossed, studies=25)["rescued"] <= 1


def test_a_level_that_one_company_rescues_is_never_to_avoid():
    def rescued_once(own, draws):
        return -0.3 * ((own.a > 0) | (own.b > 0)) + draws.normal(0, 0.02, len(own))

    assert not verdicts(rescued_once, studies=10)["avoid"]
