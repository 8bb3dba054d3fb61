"""The gate's rules for scripts, on made-up recordings."""

import numpy as np
import pytest

import trainlab
from trainlab import Rules
from trainlab.scripts.observed import Journal, Observed
from trainlab.scripts.recording import writing
from trainlab.store.folder import Store

pytestmark = pytest.mark.usefixtures("many_small_tables")

_ENVIRONMENT = {"device": "cpu", "threads": 1, "python": "3", "torch": "2"}


@pytest.fixture
def judged(tmp_path_factory):
    def side(sitting, runs, steps=lambda seed: np.full(40, 10.0), **given):
        folder = tmp_path_factory.mktemp("side")
        own = {"loss": lambda seed: 1 + seed / 10, "scores": lambda seed: {}, "data": 0.1} | given
        facts = {"git_commit": None, "git_dirty": None}
        with writing(trainlab.Script(["made-up"]), Store(folder), facts) as writer:
            for seed in range(runs):
                usual = {"loss": own["loss"](seed), "optimizer": 0, "data_ms": own["data"]}
                usual |= {"peak_bytes": own.get("peak", 1000), "yardstick_ms": own.get("slow", 1)}
                usual |= {"event": "times", "backward_ms": 0, "optimizer_ms": 0}
                events = [usual | {"forward_ms": each} for each in steps(seed)]
                events.append(
                    {"event": "update", "update": 1, "rank": 0, "environment": _ENVIRONMENT}
                )
                writer.add(seed, Observed([Journal(events)], "", "", own["scores"](seed)), sitting)
        return folder

    def judge(new, base=None, runs=3, sitting="in turns:0", **rules):
        sides = side(sitting, runs, **base or {}), side(sitting, runs, **new)
        return trainlab.compare(*sides, Rules(**rules))

    return judge


def verdicts(comparison):
    others = {name: part.verdict for name, part in comparison.parts.items()}
    return {name: each for name, each in others.items() if each not in ("pass", "not measured")}


def test_the_size_of_a_slowdown_and_where_it_lies(judged):
    found = judged({"data": 2.12})
    assert verdicts(found) == {"speed": "regression", "data": "regression"}
    assert found.parts["speed"].regressions[0].size == pytest.approx(20)
    assert "largest change: data 0.100 → 2.12" in found.parts["speed"].notes[0]
    assert verdicts(judged({"data": 0.2})) == {}  # twice as long, but 1% of a step
    faster = {"data": 3, "steps": lambda _: np.full(40, 5.0)}  # so that it waits for its loader
    assert verdicts(judged(faster)) == {}
    assert verdicts(judged({"peak": 1100})) == {"memory": "regression"}


def test_a_rare_cost_counts_if_it_comes_back_in_every_run_and_a_hiccup_does_not(judged):
    def with_a_spike(seeds):
        return lambda seed: 10 + 100.0 * (np.arange(40) == 20) * (seed in seeds)

    (change,) = judged({"steps": with_a_spike({0, 1, 2})}).parts["speed"].regressions
    assert change.size == pytest.approx(100 * 100 / (36 * 10.1))
    assert verdicts(judged({"steps": with_a_spike({1})})) == {}


def test_noise_raises_no_alarm_and_a_slowdown_over_the_margin_never_passes(judged):
    draws = np.random.default_rng(0)

    def noisy(factor):
        return {"steps": lambda _: 10 * factor * draws.lognormal(draws.normal(0, 0.02), 0.1, 40)}

    for factor, wrong in ((1, "regression"), (1.1, "pass")):
        found = [judged(noisy(factor), noisy(1), only=("speed",)).verdict for _ in range(15)]
        assert wrong not in found


def test_runs_that_were_timed_apart_do_not_blame_the_code_for_a_slow_machine(judged):
    slower = {"steps": lambda _: np.full(40, 13.0)}
    assert judged({}, sitting=None, runs=5).verdict == "pass"
    assert judged(slower, sitting=None).verdict == "regression"
    assert judged(slower | {"slow": 1.3}, sitting=None).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("new", "runs"),
    [({"steps": lambda _: np.full(20, 10.0)}, 3), ({}, 2), ({"steps": lambda _: [1]}, 3)],
)
def test_too_little_to_compare_is_no_pass(judged, new, runs):
    assert judged(new, runs=runs, only=("speed",)).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("name", "before", "after", "rules", "verdict"),
    [
        ("val_accuracy", 0.9, 0.8, {}, "regression"),
        ("top1-acc", 90, 80, {}, "regression"),
        ("val_accuracy", 0.8, 0.9, {}, "pass"),
        ("eval/loss", 1, 1.5, {}, "regression"),
        ("RMSE", 2, 1, {}, "pass"),
        ("reward", -10, -20, {}, "regression"),
        ("fid", 10, 20, {}, "cannot tell"),
        ("fid", 10, 20, {"lower": ("fid",)}, "regression"),
        ("fid", 10, 20, {"higher": ("fid",)}, "pass"),
        ("fid", 10, 10, {"lower": ("misspelt",)}, "cannot tell"),
        ("val_accuracy", 0.9, np.nan, {}, "cannot tell"),
    ],
)
def test_a_metric_is_judged_in_its_direction(judged, name, before, after, rules, verdict):
    base, new = ({"scores": lambda _, value=each: {name: value}} for each in (before, after))
    assert judged(new, base, runs=6, **rules).verdict == verdict


def test_a_script_with_a_seed_of_its_own_counts_as_one_seed(judged):
    base = {"loss": lambda seed: 1 + 1e-7 * seed}  # its kernels are not deterministic
    found = judged({"loss": lambda seed: 1.02 + 1e-7 * seed}, base, runs=10).parts["loss"]
    assert (found.verdict, found.undecided) == ("cannot tell", [])
    assert "{seed}" in found.doubts[-1]
    assert judged({"loss": lambda seed: 1.02 * (1 + seed / 10)}, runs=10).verdict == "pass"


def test_a_metric_from_before_training_hides_no_harm_and_nothing_to_judge_is_no_pass(judged):
    stale = {"scores": lambda _: {"val_loss": 4.2}}
    assert verdicts(judged(stale | {"loss": lambda _: 4}, stale))["loss"] == "regression"
    assert judged({}, only=("metric", "determinism")).verdict == "cannot tell"


def test_divergence_and_bits(judged):
    diverging = judged({"loss": lambda seed: np.nan if seed else 1})
    assert verdicts(diverging) == {"divergence": "regression", "loss": "cannot tell"}
    nudged = {"loss": lambda seed: 1 + seed / 10 + 1e-7}
    assert verdicts(judged(nudged)) == {}
    assert verdicts(judged(nudged, fail_on_bits=True)) == {"bits": "regression"}
