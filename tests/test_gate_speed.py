"""Speed and memory, judged on made-up timings whose truth is known."""

import re

import numpy as np
import pytest
from helpers import bench, plan, study
from hypothesis import given
from hypothesis import strategies as st
from made_up import timed
from scipy import stats
from scipy.sparse import csr_array

import trainlab
from trainlab import Rules
from trainlab.gate.judge.estimates import Floor, over_repeats, over_values

pytestmark = pytest.mark.usefixtures("many_small_tables")

TIMING = Rules(only=("speed", "memory"))
NO_FLOOR = Floor(own=0, shared=0, weight=0)


@pytest.fixture(scope="module")
def grid():
    return plan(trainlab.Study.read("short-grid")).manifest


@pytest.fixture(scope="module")
def grid_base(grid, tmp_path_factory):
    return timed(tmp_path_factory.mktemp("base"), grid)


@pytest.fixture(scope="module")
def small():
    axes = {"activation": ["tanh", "relu", "elu"], "optimizer": ["sgd", "adam", "rmsprop"]}
    return plan(study(norm=["none", "batch"], **axes)).manifest


@pytest.fixture
def judged(small, tmp_path):
    def judge(base=None, rules=TIMING, **new):
        earlier = timed(tmp_path / "base", small, **base or {})
        return trainlab.compare(earlier, timed(tmp_path / "new", small, seed=1, **new), rules)

    return judge


def slower(factor, on_engine=None, **levels):
    def slowdown(settings, engine):
        return factor if levels.items() <= settings.items() and on_engine in (None, engine) else 1

    return slowdown


def named(comparison, part="speed"):
    return [change.levels for change in comparison.parts[part].regressions]


@given(st.integers(0, 999), st.integers(1, 5), st.integers(2, 6))
def test_with_no_floor_the_intervals_are_students(seed, cases, repeats):
    draws, members = np.random.default_rng(seed), csr_array(np.ones((1, cases)))
    one, other = draws.normal(size=(cases, repeats)), draws.normal(size=(cases, repeats + 2))
    by_repeat = [over_repeats(members, values, NO_FLOOR) for values in (one, other)]
    for ours, theirs in [
        (by_repeat[0], stats.ttest_1samp(one.mean(0), 0)),
        (over_values(members, one, NO_FLOOR, np.ones(cases)), stats.ttest_1samp(one.ravel(), 0)),
        (by_repeat[0] - by_repeat[1], stats.ttest_ind(one.mean(0), other.mean(0), equal_var=False)),
    ]:
        interval = ours.least(0.025)[0], ours.most(0.025)[0]
        assert interval == pytest.approx(tuple(theirs.confidence_interval()))


def test_noise_alone_passes_in_1500_cases(grid, grid_base, tmp_path):
    comparison = trainlab.compare(grid_base, timed(tmp_path, grid, seed=1), TIMING)
    assert (comparison.verdict, comparison.exit_code) == ("pass", 0)


def test_a_slow_adam_is_one_line(grid, grid_base, tmp_path):
    new = timed(tmp_path, grid, slower(1.12, optimizer="adam"), seed=1)
    comparison = trainlab.compare(grid_base, new, TIMING)
    (change,) = comparison.parts["speed"].regressions
    assert re.fullmatch(r"optimizer=adam: \+1[123]% \(\S+–1\d%\), 300 cases", change.text)
    assert change.low < 12 < change.high
    assert comparison.exit_code == 1


def test_a_level_a_pair_and_one_case_of_1500_are_each_named(grid, grid_base, tmp_path):
    case = {"init": "xavier", "activation": "relu", "norm": "none", "optimizer": "sgd"}
    faults = [
        slower(2, optimizer="adam"),
        slower(1.2, norm="group", batch_size=256),
        slower(1.3, **case, batch_size=32),
    ]
    new = timed(tmp_path, grid, lambda *step: max(fault(*step) for fault in faults), seed=1)
    assert named(trainlab.compare(grid_base, new, TIMING)) == [
        {"optimizer": "adam"},
        {"norm": "group", "batch_size": "256"},
        case | {"batch_size": "32"},
    ]


@pytest.mark.parametrize("sitting", ["one", "later"], ids=["interleaved", "apart"])
def test_a_slowdown_of_everything_is_not_normalised_away(judged, sitting):
    assert named(judged(slowdown=slower(1.1), sitting=sitting)) == [{}]


def test_a_slow_torch_optim_is_put_down_to_the_reference_engine(judged):
    both = {"engines": ("reference", "fused")}
    found = judged(both, slowdown=slower(1.1, "reference", optimizer="adam"), **both)
    assert named(found) == [{"engine": "reference", "optimizer": "adam"}]


def test_a_faster_level_passes_and_hides_no_slower_one(judged):
    def traded(settings, engine):
        return {"adam": 1.2, "sgd": 0.7}.get(settings["optimizer"], 1)

    found = judged(slowdown=traded)
    assert named(found) == [{"optimizer": "adam"}]
    assert found.parts["speed"].notes[0].startswith("faster: optimizer=sgd: −")


@pytest.mark.parametrize(("margin", "verdict"), [(5, "regression"), (20, "pass")])
def test_the_margin_decides(judged, margin, verdict):
    rules = Rules(speed_margin=margin, only=("speed",))
    assert judged(rules=rules, slowdown=slower(1.12)).verdict == verdict


def test_interleaving_cancels_a_busy_machine(judged):
    spells = {"machine": lambda number: [1, 2, 1.4][number - 1]}
    assert judged(spells, **spells).verdict == "pass"


def test_noise_that_could_hide_a_slowdown_is_no_pass(judged):
    found = judged(noise=0.4)
    assert (found.verdict, found.exit_code) == ("cannot tell", 3)
    assert "too noisy" in found.parts["speed"].doubts[0]


@pytest.mark.parametrize("busy_side", ["base", "new"])
def test_a_busy_machine_neither_fails_nor_passes_against_a_stored_baseline(judged, busy_side):
    # A busy base would make the slower new side look as fast as itself.
    busy_base = {"base": {"machine": 1.5}, "slowdown": slower(1.5)}
    found = judged(sitting="later", **busy_base if busy_side == "base" else {"machine": 1.5})
    assert found.exit_code == 3
    assert f"50% longer in the {busy_side} run" in found.parts["speed"].doubts[0]


def test_a_slowdown_beyond_the_machines_own_still_fails(judged):
    assert named(judged(sitting="later", machine=1.5, slowdown=slower(2))) == [{}]


def test_a_slow_spell_in_one_pass_is_left_out(judged):
    spell = {"passes": 5, "machine": lambda number: 2 if number == 2 else 1}
    assert judged({"passes": 4}, sitting="later", **spell).verdict == "pass"


def test_other_hardware_is_compared_only_on_request(judged):
    other = {"sitting": "later", "machine": 1.5, "environment": {"device_name": "abacus"}}
    refused = judged(**other)
    assert refused.exit_code == 3
    assert "abacus" in refused.parts["speed"].doubts[0]
    assert refused.parts["memory"].verdict == "pass"
    assert named(judged(rules=Rules(across_hardware=True, only=("speed",)), **other)) == [{}]


def test_a_regression_outranks_what_cannot_be_judged(judged):
    found = judged(environment={"cpu": "abacus"}, memory=lambda settings: 2000)
    assert (found.parts["speed"].verdict, found.exit_code) == ("cannot tell", 1)


@pytest.mark.parametrize(
    ("new", "reason"), [({"passes": 1}, "one pass"), ({"sitting": None}, "one by the gate")]
)
def test_unfit_timings_are_no_pass(judged, new, reason):
    assert reason in judged(**new).parts["speed"].doubts[0]


@pytest.mark.parametrize(("grown", "found"), [(1040, []), (1100, [{"norm": "batch"}])])
def test_memory_is_held_to_its_margin(judged, grown, found):
    comparison = judged(memory=lambda settings: grown if settings["norm"] == "batch" else 1000)
    assert named(comparison, "memory") == found


def test_a_timing_that_raised_is_no_pass(tmp_path, monkeypatch):
    base = bench(tmp_path / "base")
    monkeypatch.setattr("trainlab.timing.routine.PlainStep.restore", lambda self: 1 / 0)
    found = trainlab.compare(base, bench(tmp_path / "new"))
    assert found.exit_code == 3
    assert "ZeroDivisionError" in found.parts["speed"].doubts[0]
    assert found.parts["accuracy"].verdict == "pass"


def test_a_run_passes_against_itself_and_says_so(benched):
    found = trainlab.compare(benched, benched)
    assert found.verdict == "pass"
    assert "very same measurements" in found.parts["speed"].summary


def test_memory_on_another_kind_of_device_is_no_regression(judged):
    found = judged(environment={"device": "cuda"}, memory=lambda settings: 2000)
    assert found.parts["memory"].verdict == "cannot tell"


def test_a_combination_that_moved_to_a_slower_engine_has_slowed(tmp_path):
    def side(engine, **more):
        manifest = plan(study(norm=["none", "batch"]), engine=engine).manifest
        return timed(tmp_path / engine, manifest, engines=("reference", engine), **more)

    base, new = side("compiled"), side("fused", slowdown=slower(4, "fused"), seed=1)
    assert named(trainlab.compare(base, new, TIMING)) == [{"engine": "fused"}]


def test_a_step_that_fell_off_the_fused_engine_is_no_pass(judged):
    (doubt,) = judged({"engines": ("reference", "fused")}).parts["speed"].doubts
    assert "not timed in the new run" in doubt


@pytest.mark.parametrize(
    ("factor", "sitting", "said"), [(0.5, "two", True), (0.5, "one", False), (1, "two", False)]
)
def test_a_baseline_that_is_far_slower_should_be_renewed(judged, factor, sitting, said):
    part = judged(slowdown=slower(factor), sitting=sitting).parts["speed"]
    assert any("renew the baseline" in note for note in part.notes) == said


def test_a_step_with_a_cuda_graph_is_not_compared_with_one_without(judged):
    (doubt,) = judged(graphed=True).parts["speed"].doubts
    assert "timed with a CUDA graph in some passes, and without in others" in doubt


def test_a_pass_states_the_slowdown_that_it_could_not_rule_out(judged):
    part = judged({"passes": 10}, passes=10, slowdown=slower(1.02)).parts["speed"]
    assert part.verdict == "pass"
    assert 2 < part.not_ruled_out < 5
    assert f"not ruled out: +{part.not_ruled_out:.1f}%" in part.summary


@pytest.mark.parametrize("sitting", ["one", "later"], ids=["interleaved", "apart"])
@pytest.mark.parametrize("factor", [1, 1.02, 1.04, 1.051])
def test_no_pass_leaves_a_slowdown_over_the_margin_open(judged, factor, sitting):
    part = judged(slowdown=slower(factor, optimizer="adam"), sitting=sitting).parts["speed"]
    assert (part.verdict == "pass") == (part.not_ruled_out < 5)
    assert factor < 1.05 or part.verdict != "pass"


@pytest.mark.parametrize(
    ("passes", "factor", "verdict"),
    [(3, 1.07, "cannot tell"), (10, 1.07, "regression"), (3, 1.3, "regression"), (6, 1, "pass")],
)
def test_a_few_passes_of_one_case_may_agree_by_luck(tmp_path, passes, factor, verdict):
    alone, quiet = plan(study()).manifest, {"passes": passes, "noise": 0.001}
    base = timed(tmp_path / "base", alone, **quiet)
    new = timed(tmp_path / "new", alone, slower(factor), seed=1, **quiet)
    assert trainlab.compare(base, new, TIMING).verdict == verdict
