"""Studies that take a part of their product, and that include others."""

import itertools
import math

import pytest
from helpers import plan, run, study
from hypothesis import given
from hypothesis import strategies as st

from trainlab import Study, TrainlabError
from trainlab.analysis.overview import Overview
from trainlab.study.pairwise import covering


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5))
def test_every_two_levels_meet_in_distinct_combinations(sizes):
    count = min(math.prod(sizes), 2 * math.prod(sorted(sizes)[-2:]))
    chosen = covering([range(size) for size in sizes], count)
    assert len(set(map(tuple, chosen))) == count
    for a, b in itertools.combinations(range(len(sizes)), 2):
        assert len({(row[a], row[b]) for row in chosen}) == sizes[a] * sizes[b]


@pytest.mark.parametrize(("count", "message"), [(3, "too few"), (9, "make only 8")])
def test_an_impossible_count_is_refused(count, message):
    with pytest.raises(TrainlabError, match=message):
        covering([range(2)] * 3, count)


def test_a_part_of_the_product_gets_no_effects_since_they_would_be_confounded(tmp_path):
    axes = {"init": ["xavier", "kaiming", "normal"], "optimizer": ["sgd", "adam", "rmsprop"]}
    results = run(tmp_path, norm=["none", "layer"], combinations=12, **axes)
    assert (len(results.cells), len(results.effects)) == (12, 0)
    assert "takes only some" in Overview(results, results.studies[0]).effects_caveat


def test_an_included_file_lies_beside_its_study_and_includes_nothing(tmp_path):
    (tmp_path / "a.toml").write_text('dataset = "mnist1d"\ninclude = ["b.toml", "Quick"]\n')
    (tmp_path / "b.toml").write_text('dataset = "mnist1d"\n')
    planned = plan(Study.read(tmp_path / "a.toml")).manifest.studies
    assert [each.name for each in planned] == ["a", "b", "quick"]
    with pytest.raises(TrainlabError, match="which includes others"):
        plan(study(include=str(tmp_path / "a.toml")))
