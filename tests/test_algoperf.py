"""AlgoPerf's score, and its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from trainlab.analysis.algoperf import Scores, first_reached, score

MISS = np.inf


def test_a_case_worked_by_hand():
    """The ratios are 1, 2, a miss; 2.5, 1, 1; and 5, 1.6, 3. Nobody reaches the last target."""
    medians = np.array([[100, 600, MISS, MISS], [250, 300, 50, MISS], [500, 480, 150, MISS]])
    expected = [(1 + 2 / 3 + 0 + 0) / 4, (1 / 2 + 1 + 1 + 0) / 4, (0 + 0.8 + 1 / 3 + 0) / 4]
    assert score(medians) == pytest.approx(expected)
    # One search of three that misses, or that is very lucky, does not move a median.
    times = medians[..., None, None] * np.array([[1, 1], [MISS, MISS], [0.1, 1]])
    assert Scores(times).scores.value == pytest.approx(expected)


@given(arrays(float, (3, 4), elements=st.floats(1, 6) | st.just(MISS)))
def test_the_score_is_the_area_under_the_performance_profile(times):
    ratios = np.linspace(1, 4, 3001)[:, None, None]
    within = (times <= ratios * times.min(axis=0)) & (times < MISS)
    assert score(times) == pytest.approx(within.mean(axis=(0, 2)), abs=1e-3)


@pytest.mark.parametrize(("target", "updates"), [(0.5, 10), (2, 15), (3, 20), (4, 35), (7, MISS)])
def test_a_curve_reaches_its_target_between_two_evaluations(target, updates):
    assert first_reached(np.array([10, 20, 30, 40]), np.array([1, 3, 2, 6]), target) == updates


@pytest.mark.parametrize("workloads", [1, 6])
def test_intervals_cover_the_luck_of_the_searches_and_still_find_a_gap(workloads):
    """A search moves both of its seeds. The last optimizer takes twice as long as the twins."""
    draws, true = np.random.default_rng(0), np.array([100, 130, 130, 260])[:, None]
    covered, twins_differ, found = [], [], []
    for _ in range(150):
        luck = draws.normal(0, 0.15, (4, workloads, 5, 1)) + draws.normal(
            0, 0.1, (4, workloads, 5, 2)
        )
        times = true[..., None, None] * np.exp(luck)
        scores = Scores(np.where(times > 330, MISS, times))
        covered += list((scores.scores.low <= score(true)) & (score(true) <= scores.scores.high))[
            1:
        ]
        twins_differ.append(scores.beats[1, 2] or scores.beats[2, 1])
        found.append(scores.beats[1, 3])
    assert np.mean(covered) > 0.93
    assert np.mean(twins_differ) < 0.06
    assert np.mean(found) > 0.8
