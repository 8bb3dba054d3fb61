"""Studies of several budgets: what holds at both, what only learns faster, and what they share."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import REGRESSION, plan, study
from made_up import found, timed, trained
from rich.console import Console

import trainlab
from trainlab.analysis import leads
from trainlab.analysis.agreement import matches
from trainlab.analysis.overview import Overview
from trainlab.reporting.budgets import verdicts
from trainlab.reporting.terminal import summary
from trainlab.timing.cases import cases

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("many_small_tables")]

SEEDS = [0, 1, 2, 3, 4]
AXES = {"optimizer": ["sgd", "adam"], "norm": ["none", "batch", "layer"], "epochs": [5, 40]}


@pytest.fixture(scope="module")
def manifest():
    return plan(study(seeds=SEEDS, **AXES)).manifest


def adam_leading(short, long, noise=0.002, usual=(0.4, 0.6)):
    draws = np.random.default_rng(0)

    def score(settings, seed):
        is_long = settings["epochs"] == 40
        lead = (short, long)[is_long] * (settings["optimizer"] == "adam")
        return usual[is_long] + lead + draws.normal(0, noise)

    return score


@pytest.mark.parametrize(
    ("short", "long", "noise", "words"),
    [
        (0.05, 0.03, 0.002, "adam beats sgd at both budgets"),
        (0.05, 0, 0.002, "adam learns faster than sgd, but they end level, within 1.0 points"),
        (0.15, 0, 0.04, "adam learns faster than sgd, and the end is open"),
        (0.05, -0.03, 0.002, "adam learns faster than sgd, but ends worse"),
        (0, -0.03, 0.002, "sgd ends better than adam"),
        (0, 0, 0.002, r"\w+ is level with \w+ at both budgets"),
        (0, 0, 0.04, r"\w+ has no clear lead over"),
    ],
)
def test_a_finding_says_at_which_budget_it_holds(tmp_path, manifest, short, long, noise, words):
    results = trained(tmp_path, manifest, adam_leading(short, long, noise))
    said = dict(verdicts(Overview(results, results.studies[0])))["optimizer"].replace("\x02", "")
    assert re.fullmatch(rf"{words}.*\) at 5 epochs, .*\) at 40 epochs\.", said)
    (row,) = results.leads.query("factor == 'optimizer'").itertuples()
    turn = 1 if row.level == "adam" else -1
    assert row.short_low < turn * short < row.short_high
    assert row.long_low < turn * long < row.long_high


def test_where_lower_is_better_a_lead_is_still_positive(tmp_path):
    axes = {"optimizer": ["sgd", "adam"], "epochs": [5, 40], "seeds": SEEDS}
    errors = adam_leading(-0.05, 0.02, noise=0.001, usual=(0.2, 0.1))
    results = trained(tmp_path, plan(study(**REGRESSION, **axes)).manifest, errors)
    (row,) = results.leads.itertuples()
    assert (row.level, row.verdict) == ("adam", "reverses")
    assert (row.short, row.long) == pytest.approx((0.05, -0.02), abs=0.003)
    assert re.search(r"going from 5 epochs to 40 epochs gains 0\.06\d+ in rmse", found(results))


def test_nothing_is_averaged_over_budgets(tmp_path, manifest):
    results = trained(tmp_path, manifest, adam_leading(0.04, -0.04, usual=(0.17, 0.6)))
    adam = results.effects.query("level == 'adam' and factor_2.isna()").set_index("budget")
    expected = {"40 epochs": -0.02, "5 epochs": 0.02}
    assert adam.effect.to_dict() == pytest.approx(expected, abs=0.002)
    assert (results.variance.query("term == 'optimizer'").share > 0.9).all()
    assert list(results.leaderboard.query("rank == 1").optimizer) == ["sgd", "adam"]
    assert list(results.versus("adam", "sgd").query("within == 'all'").outcome) == ["loses", "wins"]
    assert results.versus(40, 5).outcome[0] == "wins"
    assert not results.cells.fails.any()  # a short training is not held to the long one's best
    (match,) = matches(results, results)
    assert set(match.pairs.epochs_base) == set(match.pairs.epochs_new) == {40}

    console = Console(width=200)
    with console.capture() as shown:
        console.print(summary(results))
    assert "optimizer. adam learns faster than sgd, but ends worse" in shown.get()


def test_a_change_of_leader_is_told_though_both_beat_the_worst(tmp_path, manifest):
    scores = {"none": (0.3, 0.4), "batch": (0.45, 0.5), "layer": (0.4, 0.55)}
    words = found(
        trained(tmp_path, manifest, lambda s, n: scores[s["norm"]][s["epochs"] == 40] + n / 100)
    )
    assert "layer beats none at both budgets" in words
    assert "batch learns faster than layer, but ends worse" in words


def test_a_level_that_is_only_slow_is_not_broken(tmp_path, manifest):
    def accuracy(settings, seed):
        return 0.1 if (settings["norm"], settings["epochs"]) == ("none", 5) else 0.5

    results = trained(tmp_path, manifest, accuracy)
    assert (results.cells.fails.sum(), results.cells.trains_well.all()) == (2, True)
    assert results.rescues.empty


def simulated(manifest, draws, short, long, levels):
    """The headline verdicts, where the first level has these leads over the others."""
    level, seed = np.divmod(np.arange(levels * len(SEEDS)), len(SEEDS))
    sides = []
    for lead in (short, long):
        luck = 0.5 + lead * (level == 0) + draws.normal(0, 0.005, len(level))  # on both splits
        scores = {
            name: luck + draws.normal(0, 0.001, len(luck)) for name in ("score", "validation")
        }
        sides.append(pd.DataFrame({"norm": level.astype(str), "seed": seed, **scores}))
    table = leads.compared(manifest.studies[0], "norm", *sides)
    return set(table.verdict[table.headline])


def test_equal_levels_seldom_differ_and_a_lead_of_the_margin_seldom_ends_level(manifest):
    draws = np.random.default_rng(0)
    equal = [simulated(manifest, draws, 0, 0, levels=5) for _ in range(25)]
    assert sum(not each <= {leads.LEVEL, leads.UNDECIDED} for each in equal) <= 3
    lasting = [simulated(manifest, draws, 0.05, 0.0101, levels=2) for _ in range(25)]
    assert sum(leads.ENDS_LEVEL in each for each in lasting) <= 2


def test_budgets_share_one_timing_but_for_trained_weights():
    models = ["mlp", {"name": "odenet", "channels": 4}]
    both = study(name="a", model=models, epochs=[40, 5]), study(name="b", model="mlp", steps=900)
    wanted = [(case.id, case.cell.recipe.epochs) for case in cases(plan(*both))]
    assert sorted(wanted) == [
        ("mlp", 5),
        ("odenet_channels_4", 5),
        ("odenet_channels_4-epochs_40-trained", 40),
        ("odenet_channels_4-epochs_5-trained", 5),
    ]
    assert len(cases(plan(*both), each_budget=True)) == 7


def test_a_shared_timing_is_in_every_row_and_counts_once_in_the_gate(tmp_path, manifest):
    (whole,) = manifest.studies
    short = whole.model_copy(update={"cells": [c for c in whole.cells if c.updates < 100]})
    for seed, side in enumerate(["base", "new"]):
        timed(tmp_path / side, manifest.model_copy(update={"studies": [short]}), seed=seed)
        results = trained(tmp_path / side, manifest, lambda *_: 0.5)
    steps = results.cells.pivot(index=["optimizer", "norm"], columns="epochs", values="step_ms")
    assert list(steps[5]) == list(steps[40])
    assert results.timings.timed_as.nunique() == 6
    rules = trainlab.Rules(only=("speed", "memory"))
    assert trainlab.compare(tmp_path / "base", results, rules).verdict == "pass"


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ({"epochs": 1}, "32 makes 7.5 times the updates of 256; for equal updates, use the"),
        ({"steps": 9}, "Updates are equal, so 256 sees more examples than 32"),
    ],
)
def test_batch_sizes_are_said_to_be_equal_in_one_thing_only(tmp_path, budget, words):
    planned = plan(study(batch_size=[32, 256], **budget)).manifest
    assert words in found(trained(tmp_path, planned, lambda *_: 0.5))
