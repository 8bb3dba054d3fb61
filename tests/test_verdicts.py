import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.power import TTestPower

from trainlab.analysis.stats import mean_interval
from trainlab.claims import phrases
from trainlab.claims.claim import (
    Check,
    Claim,
    Finding,
    Outcome,
    Range,
    Source,
    _too_few_seeds,
    above,
    below,
    overall,
)
from trainlab.claims.power import Pilot, fresh_seeds
from trainlab.claims.reproduction import headline
from trainlab.claims.sources import CLAIMS

NAN = math.nan


def finding(values, rule, **options):
    return Finding.of(Check("x", lambda _: None, rule, **options), pd.Series(values, dtype=float))


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0.60, 0.61, 0.62], "reproduced"),
        ([0.51, 0.60, 0.69], "inconclusive"),  # every seed is inside, but the interval is not
        ([0.45, 0.49, 0.47], "inconclusive"),
        ([0.40, 0.41, 0.42], "not reproduced"),
        ([0.80, 0.81, 0.82], "not reproduced"),
        ([0.60], "inconclusive"),
        ([0.60, 0.61, 0.62, NAN], "inconclusive"),
        ([0.60, 0.61, 0.62, math.inf], "inconclusive"),
    ],
)
def test_the_interval_decides(values, verdict):
    assert finding(values, Range(0.5, 0.7)).verdict == verdict


@pytest.mark.parametrize(
    ("value", "verdict"), [(0.5, "reproduced"), (0.49, "not reproduced"), (NAN, "not reproduced")]
)
def test_an_exact_value_needs_no_interval(value, verdict):
    assert finding([value], Range(0.5, 0.7), exact=True).verdict == verdict


@given(st.lists(st.integers(-50, 100), min_size=2, max_size=8, unique=True))
def test_a_one_sided_rule_is_students_test(values):
    test = scipy.stats.ttest_1samp(values, 0)
    expected = "reproduced" if test.statistic > 0 else "not reproduced"
    assert finding(values, above(0)).verdict == (expected if test.pvalue < 0.05 else "inconclusive")


@pytest.mark.parametrize(
    ("verdicts", "shortened", "full_length", "expected"),
    [
        (["reproduced", None], False, True, "reproduced"),
        (["reproduced", "inconclusive"], False, False, "inconclusive"),
        (["inconclusive", "not reproduced"], False, False, "not reproduced"),
        ([None], False, False, "open question"),
        (["reproduced"], True, True, "inconclusive"),
        (["reproduced"], True, False, "reproduced"),
        (["not reproduced"], True, False, "inconclusive"),
    ],
)
def test_a_claims_verdict(verdicts, shortened, full_length, expected):
    claim = Claim("x", "", Source("", ""), "", [], [], needs_full_length=full_length)
    assert overall(verdicts, shortened, claim) == expected


def test_wording():
    found = finding([-0.01, -0.02, -0.03, NAN], Range(low=-0.03), unit="points")
    assert phrases.rule(found.check) == "≥ −3 points"
    assert phrases.measured(found) == "−2 points (−4.48 to 0.484); 1 of 4 seeds gave no value"


@pytest.mark.parametrize("rule", [above(0), below(0)])
def test_no_effect_at_all_is_not_an_effect(rule):
    assert finding([0, 0, 0], rule).verdict == "not reproduced"


def test_a_goal_is_judged_on_the_mean():
    assert finding([0.56, 0.58, 0.60], Range(low=0.57), goal=True).verdict == "reproduced"
    assert finding([0.54, 0.56, 0.58], Range(low=0.57), goal=True).verdict == "not reproduced"


@pytest.mark.parametrize("distance", [0.2, 0.6, -1.2])
def test_a_pilot_asks_for_the_seeds_of_a_power_analysis_and_they_give_a_verdict(distance):
    seeds = fresh_seeds(Pilot(3 + 2 * distance, deviation=2, edge=3))
    assert len(seeds) == math.ceil(TTestPower().solve_power(abs(distance), alpha=0.05, power=0.8))
    draws = np.random.default_rng(0).normal(abs(distance), 1, (4000, len(seeds)))
    assert 0.78 < (mean_interval(pd.DataFrame(draws)).low > 0).mean() < 0.86


def test_a_pilot_on_the_edge_gets_what_the_budget_allows():
    assert Pilot(1, 1, edge=1).needed == math.inf
    assert len(fresh_seeds(Pilot(1, 1, edge=1), most=7)) == 7


def test_each_pilot_names_the_nearest_edge_of_its_rule():
    piloted = [check for claim in CLAIMS.values() for check in claim.checks if check.pilot]
    assert piloted
    for check in piloted:
        assert check.pilot.edge == min(check.rule[:2], key=lambda e: abs(e - check.pilot.mean))


@pytest.mark.parametrize(
    ("values", "said"),
    [([0.4, 0.6, 0.8], "about 10 seeds"), ([0.4, 0.8, NAN], None), ([0.7, 0.71, 0.72], None)],
)
def test_an_undecided_claim_says_how_many_seeds_it_would_take(values, said):
    note = _too_few_seeds([finding(values, above(0.5), pilot=Pilot(0.6, 0.1, edge=0.5))])
    assert note.endswith(said) if said else note is None


def test_the_summary_of_a_shortened_claim_shows_the_quantity_that_fell_short():
    claim, rule = Claim("x", "", Source("", ""), "", [], []), Range(low=0.5)
    findings = [finding([value], rule, goal=True) for value in (0.6, 0.4)]
    assert headline(Outcome(claim, "inconclusive", findings)) == "x: 0.4"
