"""Reports on several runs, with changes planted in made-up results."""

import numpy as np
import pandas as pd
import pytest
from helpers import plan, study
from made_up import timed, trained

import trainlab
from trainlab import TrainlabError
from trainlab.analysis.agreement import matches

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("many_small_tables")]

ACTIVATIONS = ["relu", "tanh", "gelu", "silu", "elu"]
AXES = {"activation": ACTIVATIONS, "norm": ["none", "batch"], "optimizer": ["sgd", "adam"]}


def manifest(seeds=(0, 1, 2), **settings):
    return plan(study(seeds=seeds, **AXES | settings)).manifest


def ordered(seed, step=0.03):
    draws = np.random.default_rng(seed)
    return lambda s, _: 0.6 + step * ACTIVATIONS.index(s["activation"]) + draws.normal(0, 0.01)


def text(runs, folder):
    trainlab.report(runs, folder)
    return (folder / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("steps", "seeds", "verdict"),
    [
        ((0.03, 0.03), (0, 1, 2), "carries over"),
        ((0.03, -0.03), (0, 1, 2), "changes"),
        ((0, 0), (0, 1, 2), "cannot tell"),
        ((0.03, 0.03), (0,), "cannot tell"),
    ],
)
def test_whether_a_ranking_carries_over(tmp_path, steps, seeds, verdict):
    runs = [trained(tmp_path / str(n), manifest(seeds), ordered(n, s)) for n, s in enumerate(steps)]
    (match,) = matches(*runs)
    assert match.agreement(match.pairs).verdict == verdict


def test_luck_that_two_runs_share_is_no_agreement(tmp_path):
    (match,) = matches(*(trained(tmp_path / name, manifest(), ordered(0, 0)) for name in "ab"))
    agreement = match.agreement(match.pairs)
    assert (agreement.correlation, agreement.verdict) == (pytest.approx(1), "cannot tell")


def test_two_data_sets_compare_by_ranking_alone(tmp_path):
    images = manifest(dataset={"name": "generated", "examples": 100}, name="images", epochs=2)
    runs = (
        trained(tmp_path / "a", manifest(), ordered(0)),
        trained(tmp_path / "b", images, ordered(1)),
    )
    markdown = text(runs, tmp_path)
    assert "no combination has the same settings and data" in markdown
    assert "**carries over** among all 20" in markdown
    assert "epochs `1` to `2`" in markdown


def test_a_series_marks_where_it_changed_and_nowhere_else(tmp_path):
    slowdowns, runs = [1, 1, 1.5, 1.5, 1], []
    for number, factor in enumerate(slowdowns):
        folder = tmp_path / f"night-{number}" / "results"
        trained(folder, manifest(), ordered(0))

        def slowdown(settings, _, factor=factor):
            return factor if settings["optimizer"] == "adam" else 1

        runs.append(timed(folder, manifest(), slowdown, seed=number, sitting=None, noise=0.01))
    assert "figures/trend.png" in text(runs, tmp_path)
    changes = pd.read_csv(tmp_path / "tables" / "changes.csv")
    assert changes[["new", "part", "direction"]].to_numpy().tolist() == [
        ["night-2/results", "speed", "worse"],
        ["night-4/results", "speed", "better"],
    ]
    assert changes.text.str.startswith("optimizer=adam").all()
    series = pd.read_csv(tmp_path / "tables" / "trend.csv")
    assert list(series.step_ms) == pytest.approx(np.sqrt(slowdowns), rel=0.02)


def test_a_comparison_says_what_the_gate_says(tmp_path):
    healthy = ordered(0)
    base = trained(tmp_path / "base", manifest(), ordered(0))
    new = trained(
        tmp_path / "new", manifest(), lambda s, n: healthy(s, n) - 0.1 * (s["norm"] == "batch")
    )
    (change,) = trainlab.compare(base, new).parts["accuracy"].regressions
    assert f"**Worse accuracy** ({change.text})" in text([base, new], tmp_path)
    assert "**No change**" in text([base, base], tmp_path)
    assert "in accuracy, loss and divergence, in 3 of 3" in text([base] * 3, tmp_path)
    with pytest.raises(TrainlabError, match="not to a comparison"):
        trainlab.report([base, new], tmp_path, target=0.5)
