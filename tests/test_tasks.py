"""Regression, losses and metrics, held to scikit-learn and to closed forms."""

import math
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, bench, cells, pack, plan, run, study
from hypothesis import given
from hypothesis import strategies as st
from made_up import trained
from rich.console import Console
from sklearn import metrics
from torch import nn

import trainlab
from trainlab import Rules, TrainlabError
from trainlab.analysis.cells import summarise
from trainlab.engines.execute import execute
from trainlab.reporting.terminal import summary
from trainlab.tasks import TASKS, Task
from trainlab.tasks.classification import Classification
from trainlab.tasks.losses import LOSSES, Loss
from trainlab.tasks.metrics import METRICS
from trainlab.tasks.regression import Regression
from trainlab.tasks.scoring import Objective, split_scores

DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(600, 4))
PRICE = 5000 + 300 * X[:, 0] + 30 * DRAWS.normal(size=600)
RARE = (X[:, 0] > 1.5).astype(int)
SMALL = {"model": {"name": "mlp", "depth": 2}, "batch_size": 64, "epochs": 10}


def arrays(y, x=X):
    return {"name": "tensors", "x": x[:400], "y": y[:400], "x_test": x[400:], "y_test": y[400:]}


PRICES = SMALL | {"task": "regression", "dataset": arrays(PRICE)}


def scored(task, name, output, y):
    """In uneven batches."""
    objective = Objective(task, LOSSES[task.losses[0]](), METRICS[name]())
    batches = zip(output.split(7), y.split(7), strict=True)
    return split_scores(objective, ((objective.evaluated(o, t), t) for o, t in batches))[0][name]


@given(st.integers(0, 999), st.integers(2, 4))
def test_the_metrics_of_classes_are_scikit_learns(seed, classes):
    draws = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), draws.integers(classes, size=40)]
    logits = torch.tensor(draws.normal(size=(len(y), classes)).round())  # with ties
    guess, chances = logits.argmax(1), logits.softmax(1).numpy().round(12)
    task = Classification(outputs=classes, counts=tuple(range(classes, 0, -1)))
    expected = {
        "accuracy": metrics.accuracy_score(y, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess),
        "f1": metrics.f1_score(y, guess, average="binary" if classes == 2 else "macro"),
        "auc": metrics.roc_auc_score(
            y, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
        ),
        "loss": metrics.log_loss(y, chances),
        "perplexity": math.exp(metrics.log_loss(y, chances)),
    }
    assert expected.keys() == set(task.metrics)
    for name, value in expected.items():
        close = 0.02 if name == "auc" and classes > 2 else 1e-9  # rounding breaks ties there
        assert scored(task, name, logits, torch.tensor(y)) == pytest.approx(value, abs=close), name


@given(st.integers(0, 999), st.integers(1, 3))
def test_the_metrics_of_numbers_are_scikit_learns_in_the_targets_units(seed, targets):
    draws = np.random.default_rng(seed)
    y, output = (
        torch.tensor(draws.normal(50, 9, (30, targets))),
        torch.tensor(draws.normal(size=(30, targets))),
    )
    task = Regression.fitted([y], 0, standardise=True)
    guess = output * y.std(0, correction=0) + y.mean(0)
    expected = {
        "rmse": metrics.mean_squared_error(y, guess) ** 0.5,
        "mae": metrics.mean_absolute_error(y, guess),
        "r2": metrics.r2_score(y, guess),
    }
    for name, value in expected.items():
        assert scored(task, name, output, y) == pytest.approx(value), name


@pytest.mark.parametrize("name", TASKS)
def test_a_task_names_only_losses_and_metrics_that_exist(name):
    assert set(TASKS[name].losses) <= set(LOSSES)
    assert set(TASKS[name].metrics) <= set(METRICS)


@pytest.mark.parametrize("loss", [*Regression.losses, {"name": "huber", "delta": 0.3}], ids=str)
@pytest.mark.parametrize("y", [PRICE, np.c_[PRICE, X[:, 1] + X[:, 2]]], ids=["one", "two"])
def test_the_engines_agree_on_regression(loss, y):
    settings = PRICES | {"dataset": arrays(y), "loss": loss, "metric": "r2", "epochs": 2}
    settings |= {"optimizer": "momentum", "activation": "tanh", "dtype": "float64", "clip": 0.5}
    fused, reference = (execute(pack(cells(e, **settings)))[0] for e in ("fused", "reference"))
    assert len(reference.record.scores) == 8
    assert fused.record.scores == pytest.approx(reference.record.scores, rel=1e-9)
    for name, weight in reference.weights.items():
        assert fused.weights[name] == pytest.approx(weight, abs=1e-9)


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    axes = {"optimizer": ["adam", "torch.optim:Adadelta"], "lr": [0.03, 1e-7], "seeds": [0, 1, 2]}
    return bench(tmp_path_factory.mktemp("prices"), keep_weights=True, **PRICES | axes)


def test_regression_is_ranked_with_lower_as_better_and_beside_the_mean(prices):
    best = prices.leaderboard.iloc[0]
    assert (best.optimizer, best.lr) == ("adam", 0.03)
    assert best.test_rmse_low < best.test_rmse < best.test_rmse_high < 60
    assert prices.cells.test_trivial[0] == pytest.approx(PRICE[400:].std(), rel=0.01)
    assert set(prices.failures.lr) >= {1e-7}
    assert best.cell not in set(prices.failures.cell)
    whole = prices.versus("adam", "adadelta").iloc[0]
    assert (whole.outcome, whole.difference < 0) == ("wins", True)
    assert prices.tradeoffs.seconds_to_target.count() == 1
    assert not any(
        "accuracy" in name for table in ("cells", "history") for name in prices.table(table)
    )


def test_its_summary_and_report_speak_of_its_own_metric(prices, tmp_path, capsys):
    Console(width=200).print(summary(prices))
    page = (trainlab.report(prices, tmp_path).parent / "report.md").read_text()
    for text in (capsys.readouterr().out, page):
        assert f"the mean scores rmse {prices.cells.test_trivial[0]:.1f}" in text
        assert "accuracy" not in text.lower()


def test_predictions_are_in_the_targets_units_and_give_the_stored_score(prices):
    found = trainlab.predict(prices, X[400:], device="cpu")
    trial = prices.trials.merge(pd.DataFrame([found.attrs])).iloc[0]
    assert metrics.root_mean_squared_error(PRICE[400:], found.Label) == pytest.approx(
        trial.test_rmse, rel=1e-5
    )


def test_a_csv_target_with_decimal_commas_is_the_same_target(tmp_path):
    table = pd.DataFrame(X.round(2)).add_prefix("f").assign(label=PRICE.round(1))
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    both = [{"name": "csv", "path": str(tmp_path / name)} for name in ("a.csv", "b.csv")]
    assert run(tmp_path / "out", **PRICES | {"dataset": both}).trials.fingerprint.nunique() == 1
    for dataset in both:
        with pytest.raises(TrainlabError, match='Set task = "regression"'):
            cells(dataset=dataset)


def test_an_even_score_looks_like_many_classes_so_it_needs_a_task():
    scores = {"name": "tensors", "x": X, "y": np.arange(600) % 100}
    with pytest.raises(TrainlabError, match=r"100 different values\. Set task"):
        cells(dataset=scores)
    (cell,) = cells(dataset=scores, task="classification")
    assert cell.source.task.outputs == 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "rmse"}, "metric rmse is not for the task classification"),
        ({"task": "regression"}, "mnist1d is no data set for the task regression"),
        ({"task": "ranking"}, "unknown task"),
        (PRICES | {"loss": "cross_entropy"}, "not for the task regression"),
        (PRICES | {"temperature": 2}, "divides logits"),
        (PRICES | {"metric": "loss", "loss": ["mse", "mae"]}, "losses cannot be compared"),
        (PRICES | {"metric": "torch:dist"}, "which way torch:dist is better"),
        (PRICES | {"lr": "tune", "tune_on": "accuracy"}, "unknown score 'accuracy'"),
        (PRICES | {"dataset": arrays(np.where(X[:, 0] > 2, np.nan, PRICE))}, "is missing"),
        (PRICES | {"dataset": arrays(PRICE, np.c_[X, PRICE])}, "the label in other words"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)


def test_unbalanced_data_get_a_metric_that_notices_the_rare_class(tmp_path):
    settings = SMALL | {"dataset": arrays(RARE), "lr": [1e-9, 0.03]}
    blind, seeing = run(tmp_path, **settings).cells.itertuples()
    assert (seeing.metric, seeing.test_trivial) == ("balanced_accuracy", 0.5)
    assert seeing.test_balanced_accuracy > 0.8
    assert seeing.test_accuracy > 0.9
    assert blind.fails


def test_the_options_of_cross_entropy_are_pytorchs():
    level = {"name": "cross_entropy", "weight": "balanced", "label_smoothing": 0.1}
    (cell,) = cells(dataset=arrays(RARE), loss=level, validation=0)
    logits, y = torch.tensor(X[:50, :2]), torch.tensor(RARE[:50])
    weight = torch.tensor(400 / (2 * np.bincount(RARE[:400])))
    expected = nn.CrossEntropyLoss(weight, label_smoothing=0.1)(logits, y)
    assert cell.recipe.objective(cell.source).mean(logits, y) == pytest.approx(expected)


def relative_error(output, target):
    return (output / target - 1).abs().mean()


def correlation(output, target):
    return torch.corrcoef(torch.cat([output, target], 1).T)[0, 1]


def test_own_losses_and_metrics_see_the_targets_units_and_tuning_follows_their_direction(tmp_path):
    own = {"loss": relative_error, "metric": {"name": correlation, "better": "higher"}}
    settings = (
        PRICES | own | {"lr": "tune", "tune_on": "correlation", "keep_weights": True, "epochs": 2}
    )
    results = run(tmp_path, **settings)
    guess, cell = trainlab.predict(results, X[400:], device="cpu").Label, results.cells.iloc[0]
    assert cell.test_loss == pytest.approx(
        metrics.mean_absolute_percentage_error(PRICE[400:], guess), rel=1e-4
    )
    assert cell.test_correlation == pytest.approx(np.corrcoef(PRICE[400:], guess)[0, 1])
    tried = results.trials.query("phase == 'tune'")
    assert cell.val_correlation > tried.val_correlation.median()
    assert trainlab.verify(results, study(**settings), workers=0, progress=False).same


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_a_test_split_that_is_not_finite_changes_no_ranking(tmp_path, engine):
    overflowing = X.copy()
    overflowing[-1] = 1e300
    settings = SMALL | {"lr": [0.001, 0.03], "seeds": [0, 1], "epochs": 2}
    y = (X[:, 0] > 0).astype(int)
    clean, spoilt = (
        run(tmp_path / name, engine, dataset=arrays(y, x), **settings)
        for name, x in {"clean": X, "spoilt": overflowing}.items()
    )
    columns = ["lr", "rank", "val_accuracy"]
    assert spoilt.leaderboard[columns].equals(clean.leaderboard[columns])
    board = spoilt.leaderboard
    assert list(board.tied) == list(board.behind <= board.tie_margin)
    assert spoilt.cells.test_accuracy.isna().all()
    assert spoilt.trials.message.str.contains("no score on the test split").all()
    assert "not finite" in trainlab.report(spoilt, tmp_path / "report").read_text()


@pytest.mark.parametrize(
    ("metric", "before", "after", "verdict"),
    [
        ("rmse", 100, 110, "regression"),
        ("rmse", 100, 90, "pass"),
        ("r2", 0.9, 0.85, "regression"),
        ("r2", 0.85, 0.9, "pass"),
        ("loss", 2, 2.1, "regression"),
        ({"name": correlation, "better": "higher"}, 0.9, 0.8, "regression"),
        ({"name": correlation, "better": "lower"}, -2, -1.8, "regression"),
        ({"name": correlation, "better": "lower"}, -2, -2.2, "pass"),
    ],
)
def test_the_gate_follows_a_metrics_direction_and_margin(tmp_path, metric, before, after, verdict):
    manifest = plan(study(**PRICES, metric=metric, seeds=range(30))).manifest
    base, new = (
        trained(tmp_path / name, manifest, lambda *_, score=score: score)
        for name, score in {"base": before, "new": after}.items()
    )
    found = trainlab.compare(base, new, Rules(only=("metric",)))
    assert list(found.parts) == ["cases", manifest.studies[0].metric.name]
    assert found.verdict == verdict
    assert (
        trainlab.compare(
            base, new, Rules(only=("metric",), metric_margin=50, loss_margin=50)
        ).verdict
        == "pass"
    )
    assert trainlab.compare(base, new, Rules(only=("accuracy",))).verdict == "cannot tell"


def test_studies_of_different_tasks_share_a_run_a_gate_and_a_trend(tmp_path):
    studies = [study(name="classes", norm=["none", "batch"]), study(name="prices", **PRICES)]
    options = {"device": "cpu", "workers": 0, "progress": False}
    runs = [trainlab.bench(*studies, out=tmp_path / name, **options) for name in "ab"]
    found = trainlab.compare(*runs, Rules(only=("metric", "loss", "bits")))
    assert {name: part.verdict for name, part in found.parts.items()} == dict.fromkeys(
        ["cases", "accuracy", "rmse", "loss", "bits"], "pass"
    )
    trainlab.report([*runs, runs[0]], tmp_path / "report")
    trend = pd.read_csv(tmp_path / "report/tables/trend.csv")
    assert trend.rmse[0] == pytest.approx(runs[0].cells.test_rmse.max())
    assert trend.accuracy[0] == pytest.approx(runs[0].cells.test_accuracy.mean())


def network_with(name):
    def network():
        layers = {"a": nn.Flatten(), name: nn.Linear(40, 8), "m": nn.Linear(8, 10)}
        return nn.Sequential(OrderedDict(layers))

    return network


@pytest.mark.parametrize("init", ["own", "kaiming"])
def test_renaming_a_layer_changes_no_fingerprint(tmp_path, init):
    old, new = (run(tmp_path / name, model=network_with(name), init=init) for name in ("b", "z"))
    assert old.trials.fingerprint[0] == new.trials.fingerprint[0]
    assert trainlab.compare(old, new, Rules(fail_on_bits=True)).verdict == "pass"


def test_the_task_in_the_architectures_example_works_from_its_one_file(tmp_path, monkeypatch):
    for catalog in (TASKS, LOSSES):
        monkeypatch.setattr(catalog, "_levels", dict(catalog._levels))
    section = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding a task")[2]
    names = {"Tensor": torch.Tensor, "poisson_nll_loss": nn.functional.poisson_nll_loss}
    exec(
        section.split("```")[1].removeprefix("python"),
        globals() | names | {"Loss": Loss, "Task": Task},
    )
    counts = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] / 2))
    results = run(
        tmp_path, **PRICES | {"task": "counts", "dataset": arrays(counts)}, keep_weights=True
    )
    assert results.cells.test_rmse[0] < 0.85 * results.cells.test_trivial[0]
    assert trainlab.predict(results, X[400:]).Label.mean() == pytest.approx(counts.mean(), rel=0.2)


def squeezed(output, target):
    return (output.squeeze(-1) - target).square().mean()


def bias(output, target):
    return (output - target).mean().abs()


def test_a_function_that_compares_each_output_with_every_target_is_refused():
    for setting in ({"loss": squeezed}, {"metric": {"name": squeezed, "better": "lower"}}):
        with pytest.raises(TrainlabError, match="do not squeeze just one"):
            cells(**PRICES | setting)
    assert cells(**PRICES, metric={"name": bias, "better": "lower"})


def test_scikit_learns_metrics_get_the_target_first(tmp_path):
    own = {"name": "sklearn.metrics:r2_score", "better": "higher"}
    ours, theirs = (run(tmp_path / str(n), **PRICES, metric=m) for n, m in enumerate(["r2", own]))
    assert theirs.cells.test_r2_score[0] == pytest.approx(ours.cells.test_r2[0])


def test_targets_are_standardised_only_for_a_model_that_can_reach_them():
    def ending(last):
        return nn.Sequential(nn.Linear(4, 1), getattr(nn, last)())

    models = [{"name": ending, "last": last} for last in ("Identity", "ReLU", "Softplus", "Tanh")]
    shifts = [cell.source.task.shift[0] for cell in cells(**PRICES | {"model": models})]
    assert shifts == [pytest.approx(5000, abs=50), 0, 0, 0]


def test_a_split_with_one_class_has_no_balanced_accuracy():
    with pytest.raises(TrainlabError, match="may lack a class"):
        cells(dataset={"name": "tensors", "x": X, "y": np.arange(600) < 3})


def test_a_seed_with_no_score_is_not_left_out_of_a_mean_and_the_gate_cannot_tell(tmp_path):
    x = X.copy()
    x[-1] = 3e38
    blown = run(tmp_path, **SMALL, dataset=arrays(RARE, x), seeds=[0, 1], scaling="none", lr=0.3)
    assert blown.trials.test_loss.isna().all()
    assert trainlab.compare(blown, blown, Rules(only=("metric",))).verdict == "cannot tell"

    trials = blown.trials.assign(val_loss=[0.1, math.nan])
    planned = blown.cells[["study", "cell", "dataset", "lr"]]
    assert summarise(blown.studies[0], planned, trials, blown.timings).val_loss.isna().all()


def test_the_accuracy_margin_holds_for_any_share():
    assert Rules(accuracy_margin=0.2).margin_of(METRICS["balanced_accuracy"]().about) == 0.2
