"""Accuracy, divergence and bits: on real trainings with planted faults, and on made-up ones."""

import itertools

import numpy as np
import pytest
import torch
from helpers import ROOT, bench, plan, run, study
from hypothesis import given
from hypothesis import strategies as st
from made_up import trained
from scipy import stats

import trainlab
from benchmarks.gate import faults
from trainlab import Rules, TrainlabError
from trainlab.data import feed
from trainlab.data.feed import Cursor
from trainlab.engines.compiled import CompiledEngine, weights
from trainlab.store.folder import Store
from trainlab.store.records import RepeatRecord, deciding

pytestmark = pytest.mark.usefixtures("many_small_tables")

BASELINES = ROOT / "benchmarks" / "baselines"
TUNED = {"optimizer": ["sgd", "adam"], "lr": "tune", "epochs": 2, "seeds": [0, 1, 2]}


def again(base, out, engine="both", **settings):
    options = {"device": "cpu", "workers": 0, "progress": False, "engine": engine}
    return trainlab.run(study(**TUNED | settings), out, rates_from=base, **options)


def named(comparison, part):
    return [change.levels for change in comparison.parts[part].regressions]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return run(tmp_path_factory.mktemp("base"), engine="both", **TUNED)


def test_the_gate_study_covers_every_pair_of_the_grids_levels_on_both_engines():
    stacked, plain, networks = plan(trainlab.Study.read("gate")).manifest.studies
    grid = plan(trainlab.Study.read("short-grid")).manifest.studies[0]
    for axes in itertools.combinations(grid.axes, 2):
        met = [{tuple(c.settings[a] for a in axes) for c in s.cells} for s in (stacked, grid)]
        assert met[0] == met[1]
    assert len(stacked.cells) == 60
    assert [c.cell for c in plain.cells] == [c.cell for c in stacked.cells]
    assert [{c.engine for c in s.cells} for s in (stacked, plain)] == [{"compiled"}, {"reference"}]
    assert {label.partition("(")[0] for label in networks.levels["model"]} == {
        "resnet",
        "transformer",
        "odenet",
    }
    assert [s.name for s in trainlab.Study.read("gate").included("cuda")][-1] == "throughput"


def test_both_engines_train_at_the_one_tuned_rate_from_the_same_draws(base):
    stacked, plain = (t.reset_index() for _, t in base.trials.query("seed >= 0").groupby("engine"))
    assert stacked[["lr", "draws"]].equals(plain[["lr", "draws"]])
    assert stacked.draws.nunique() == 3
    assert set(base.trials.engine[base.trials.phase == "tune"]) == {"compiled"}


def test_unchanged_code_passes_without_tuning_again(base, tmp_path):
    new = again(base, tmp_path)
    assert set(new.trials.phase) == {"final"}
    assert trainlab.compare(base, new, Rules(fail_on_bits=True)).exit_code == 0


def test_given_rates_are_never_taken_for_tuned_ones(base, tmp_path):
    again(base, tmp_path)
    assert "tune" in set(run(tmp_path, engine="both", **TUNED).trials.phase)
    with pytest.raises(TrainlabError, match="none of this study's"):
        again(base, tmp_path, epochs=3)


def test_a_sabotaged_torch_adam_fails_though_the_faster_engine_never_calls_it(
    base, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self, closure=None: None)
    found = trainlab.compare(base, again(base, tmp_path))
    assert found.exit_code == 1
    assert named(found, "accuracy") == [{"engine": "reference", "optimizer": "adam"}]


@pytest.fixture
def stacked_base(tmp_path, monkeypatch):
    """As on CUDA, where `auto` takes the fused engine, whose Python a planted fault can reach."""
    monkeypatch.setattr(CompiledEngine, "is_worthwhile", lambda *_: False)
    return run(tmp_path / "base", engine="both", **TUNED)


def test_a_combination_that_changed_engine_is_still_one_case(base, stacked_base):
    found = trainlab.compare(stacked_base, base)
    assert found.parts["cases"].summary == "4 cases on both sides"
    assert found.parts["bits"].summary == "changed in 6 of 12 trials"


def test_reordered_sums_change_the_bits_and_pass(stacked_base, tmp_path, monkeypatch):
    base = stacked_base
    monkeypatch.setattr(Cursor, "take", Cursor.take)  # so that it is put back
    faults.reorder()
    new = again(base, tmp_path)
    found = trainlab.compare(base, new)
    assert (found.exit_code, found.parts["bits"].summary) == (0, "changed in 12 of 12 trials")
    assert "paired trials" in found.parts["accuracy"].summary
    assert named(trainlab.compare(base, new, Rules(fail_on_bits=True)), "bits") == [{}]


def test_tuning_again_cannot_hide_a_scaled_gradient(stacked_base, tmp_path, monkeypatch):
    more = {"seeds": range(5)}  # SGD's three are too far apart to name it
    base = run(stacked_base.folder, engine="both", **TUNED | more)
    shrunk = "trainlab.components.optimizers.SGD.direction"
    monkeypatch.setattr(shrunk, lambda self, w, g, state, constants: g / 100)
    retuned = trainlab.compare(base, run(tmp_path / "tuned", engine="both", **TUNED | more))
    assert retuned.exit_code != 0
    assert "--rates-from" in retuned.parts["accuracy"].doubts[0]
    at_base_rates = trainlab.compare(base, again(base, tmp_path / "given", **more))
    assert named(at_base_rates, "accuracy") == [{"engine": "fused", "optimizer": "sgd"}]


def test_another_example_order_is_judged_on_seeds(base, tmp_path, monkeypatch):
    generator = feed.generator
    monkeypatch.setattr(feed, "generator", lambda *purpose: generator("other", *purpose))
    assert "on seeds" in trainlab.compare(base, again(base, tmp_path)).parts["accuracy"].summary


def test_missing_cases_errors_and_an_untimed_side_are_no_pass(tmp_path, monkeypatch):
    whole = run(tmp_path / "whole", init=["xavier", "kaiming"])
    part = run(tmp_path / "part", init="kaiming")
    monkeypatch.setattr("trainlab.components.inits.Xavier.variance", lambda *_: 1 / 0)
    weights._remembered.cache_clear()
    broken = run(tmp_path / "broken", init=["xavier", "kaiming"])
    for one, other, reason in [
        (whole, part, "1 case missing from the new run, init=xavier"),
        (part, whole, "1 case missing from the base, init=xavier"),
        (whole, broken, "raised in the new run, init=xavier. ZeroDivisionError"),
        (part, run(tmp_path / "other", epochs=2), "no case is finished on both sides"),
        (bench(tmp_path / "timed"), part, "the new run was not timed"),
    ]:
        found = trainlab.compare(one, other)
        assert found.exit_code == 3
        assert any(reason in doubt for p in found.parts.values() for doubt in p.doubts)
    assert trainlab.compare(part, part, Rules(only=("speed", "accuracy"))).exit_code == 3


def test_this_commit_learns_as_the_committed_baseline_did(tmp_path):
    stored = trainlab.load(BASELINES / "cpu")
    options = {"device": "cpu", "workers": 0, "progress": False}
    new = trainlab.run(BASELINES / "cpu.toml", tmp_path, rates_from=stored, **options)
    then, now = (deciding(r.environment) | {"training_code": None} for r in (stored, new))
    found = trainlab.compare(stored, new, Rules(fail_on_bits=then == now))
    assert found.verdict == "pass", found


@pytest.fixture(scope="module")
def many():
    axes = {"init": ["xavier", "kaiming", "normal"], "activation": ["tanh", "relu", "elu", "gelu"]}
    axes |= {"norm": ["none", "batch", "layer"], "optimizer": ["sgd", "adam", "rmsprop"]}
    return plan(study(seeds=[0, 1, 2], **axes)).manifest


@pytest.fixture
def judged(many, tmp_path):
    def judge(accuracy, before=lambda settings, seed: 0.4, **new):
        earlier = trained(tmp_path / "base", many, before)
        return trainlab.compare(earlier, trained(tmp_path / "new", many, accuracy, **new))

    return judge


def noisy(loss, spread=0.017, **levels):
    draws = np.random.default_rng(0)
    return lambda s, seed: 0.4 - loss * (levels.items() <= s.items()) + draws.normal(0, spread)


def test_two_points_lost_in_one_level_are_named(judged):
    (change,) = judged(noisy(0.02, norm="layer")).parts["accuracy"].regressions
    assert (change.levels, change.cases) == ({"norm": "layer"}, 36)
    assert change.low < -2 < change.high


@pytest.mark.parametrize(("spread", "verdict"), [(0.005, "pass"), (0.03, "cannot tell")])
def test_a_loss_within_the_margin_passes_if_its_interval_is_too(judged, spread, verdict):
    part = judged(noisy(0.005, spread)).parts["accuracy"]
    assert (part.verdict, part.not_ruled_out < 1) == (verdict, verdict == "pass")
    assert f"not ruled out: −{part.not_ruled_out:.1f} points" in part.summary


def test_the_bound_on_one_model_is_that_of_a_paired_t_interval(tmp_path):
    manifest = plan(study(seeds=range(12))).manifest
    losses = np.random.default_rng(0).normal(0.002, 0.04, 12)
    base = trained(tmp_path / "a", manifest, lambda settings, seed: 0.4)
    new = trained(tmp_path / "b", manifest, lambda settings, seed: 0.4 - losses[seed])
    # The assumed noise adds four degrees of freedom.
    _, expected = stats.t.interval(0.95, 11 + 4, losses.mean(), stats.sem(losses))
    assert trainlab.compare(base, new).parts["accuracy"].not_ruled_out == pytest.approx(
        100 * expected
    )


@given(st.lists(st.floats(-0.05, 0.1), min_size=1, max_size=6))
def test_a_few_seeds_never_pass_a_mean_loss_over_the_margin(tmp_path_factory, losses):
    manifest, folder = (
        plan(study(seeds=range(len(losses)))).manifest,
        tmp_path_factory.mktemp("few"),
    )
    base = trained(folder / "a", manifest, lambda settings, seed: 0.4)
    new = trained(folder / "b", manifest, lambda settings, seed: 0.4 - losses[seed])
    part = trainlab.compare(base, new, Rules(only=("accuracy",))).parts["accuracy"]
    assert part.not_ruled_out >= 100 * np.mean(losses) - 1e-9
    assert (part.verdict == "pass") == (part.not_ruled_out < 1)


def test_one_collapsed_case_is_named(judged):
    case = {"init": "xavier", "activation": "elu", "norm": "none", "optimizer": "sgd"}
    assert named(judged(noisy(0.3, **case)), "accuracy") == [case]


def test_a_shift_that_each_seed_shares_counts_as_noise_only_if_the_draws_differ(judged):
    def by_seed(settings, seed):
        return 0.4 + [-0.05, 0.01, -0.02][seed]

    assert judged(by_seed).verdict == "regression"
    assert judged(by_seed, draws="other").verdict == "cannot tell"


def test_other_data_is_no_pass(judged):
    found = judged(noisy(0), environment={"data": {"mnist1d": "other"}})
    assert found.exit_code == 3
    assert "108 cases on other data" in found.parts["cases"].doubts[0]


def in_one_case(*accuracies):
    case = {"init": "xavier", "activation": "elu", "norm": "none", "optimizer": "sgd"}
    return lambda settings, seed: accuracies[seed] if case.items() <= settings.items() else 0.4


@pytest.mark.parametrize(
    ("before", "after", "draws", "verdict"),
    [
        ((0.4, 0.4, 0.4), (0.4, None, 0.4), "same", "regression"),
        ((0.1, 0.1, 0.1), (0.1, None, 0.1), "same", "regression"),
        ((None, 0.4, 0.4), (0.4, None, 0.4), "same", "regression"),
        ((None, 0.4, 0.4), (None, 0.4, 0.4), "same", "pass"),
        ((None, 0.1, 0.1), (None, None, 0.1), "same", "pass"),
        ((0.4, 0.4, 0.4), (0.4, None, 0.4), "other", "cannot tell"),
        ((0.4, 0.4, 0.4), (None, None, None), "other", "regression"),
        ((None, 0.4, 0.4), (0.4, None, 0.4), "other", "pass"),
    ],
)
def test_newly_diverged_trials(judged, before, after, draws, verdict):
    found = judged(in_one_case(*after), in_one_case(*before), draws=draws, bits="other")
    assert found.parts["divergence"].verdict == verdict


def test_a_case_that_collapses_on_some_seeds_is_no_pass(judged):
    assert judged(in_one_case(0.1, 0.1, 0.4)).verdict == "cannot tell"


def on_seeds(folder, seeds, diverged=()):
    manifest = plan(study(optimizer=["sgd", "adam"], seeds=seeds)).manifest

    def accuracy(settings, seed):
        return None if settings["optimizer"] == "adam" and seed in diverged else 0.4

    return trained(folder, manifest, accuracy)


def test_one_trial_counts_where_its_case_is_a_whole_level(tmp_path):
    base, new = on_seeds(tmp_path / "a", range(9)), on_seeds(tmp_path / "b", range(9), [3])
    found = trainlab.compare(base, new, Rules(fail_on_bits=True))
    assert named(found, "divergence") == named(found, "bits") == [{"optimizer": "adam"}]


def test_seeds_that_only_one_side_has_are_not_ignored(tmp_path):
    base = on_seeds(tmp_path / "a", range(5))
    fewer, others = on_seeds(tmp_path / "b", [0]), on_seeds(tmp_path / "c", [0, 7, 8], [7, 8])
    assert trainlab.compare(base, fewer, Rules(fail_on_bits=True)).parts["bits"].doubts
    assert trainlab.compare(base, fewer).verdict == "cannot tell"
    assert trainlab.compare(base, others).parts["divergence"].verdict == "cannot tell"
    disjoint = on_seeds(tmp_path / "d", [9])
    assert trainlab.compare(base, disjoint, Rules(only=("bits",))).exit_code == 3


def test_the_same_bits_pass_at_any_margin(tmp_path):
    same = on_seeds(tmp_path, [0])
    assert trainlab.compare(same, same, Rules(accuracy_margin=0.01)).verdict == "pass"


def test_a_case_is_unfinished_if_any_of_its_studies_is(tmp_path):
    manifest = plan(study(name="a"), study(name="b", seeds=[1])).manifest
    half = trained(tmp_path, manifest, lambda settings, seed: 0.4)
    assert "unfinished" in trainlab.compare(half, half).parts["cases"].doubts[0]


def test_a_loss_that_no_seed_survives_to_show_is_no_pass(tmp_path, monkeypatch):
    settings = {"epochs": 3, "engine": "reference"}
    base = run(tmp_path / "base", **settings)
    monkeypatch.setattr(
        torch.optim.Adam,
        "step",
        lambda self: self.param_groups[0]["params"][0].data.fill_(torch.nan),
    )
    found = trainlab.compare(base, run(tmp_path / "new", **settings))
    assert found.parts["loss"].doubts == ["1 case diverged on every seed now, model=mlp(depth=3)"]


@pytest.mark.parametrize(
    ("in_base", "verdict"), [([], "cannot tell"), ([True], "regression"), ([False], "pass")]
)
def test_a_trial_that_does_not_repeat_fails_if_the_bases_did(tmp_path, in_base, verdict):
    manifest = plan(study()).manifest
    keys = manifest.studies[0].cells[0].model_dump(include={"cell", "provenance"})
    for side, repeats in {"base": in_base, "new": [False]}.items():
        trained(tmp_path / side, manifest, lambda settings, seed: 0.4, bits=side)
        for same in repeats:
            Store(tmp_path / side).add([RepeatRecord(**keys, seed=0, same=same)])
    found = trainlab.compare(tmp_path / "base", tmp_path / "new")
    assert found.parts["determinism"].verdict == verdict
