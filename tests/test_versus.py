import pytest
import scipy.stats
from helpers import plan, run, study
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.study.filters import meant


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run(
        tmp_path_factory.mktemp("versus"),
        optimizer=["sgd", "adam", "torch.optim:Adamax"],
        init=["kaiming", "wide_normal"],
        activation=["identity", "tanh"],
        model={"name": "mlp", "depth": 5},
        seeds=[0, 1, 2, 3],
    )


@pytest.mark.parametrize("within", ["all", "tanh", "wide_normal"])
def test_the_interval_is_that_of_a_paired_t_test_over_seeds(results, within):
    trials = results.trials.assign(
        score=results.trials.test_accuracy.fillna(results.cells.test_trivial[0])
    )
    if within != "all":
        trials = trials[(trials[["init", "activation"]] == within).any(axis=1)]
    by_seed = trials.groupby(["optimizer", "seed"]).score.mean()
    expected = scipy.stats.ttest_rel(by_seed["torch.optim:Adamax"], by_seed["sgd"])
    row = results.versus("adamax", "SGD").set_index("within").loc[within]
    assert (row.low, row.high) == pytest.approx(expected.confidence_interval())
    assert (row.outcome != "undecided") == (expected.pvalue < 0.05)
    assert row.diverged_against == (trials.query("optimizer == 'sgd'").status == "diverged").sum()


def test_the_users_level_meets_adam_first_in_the_summary_and_the_report(results, tmp_path):
    assert list(results.rivals.against.unique()) == ["adam", "sgd"]
    assert "torch.optim:Adamax " in CliRunner().invoke(app, ["show", str(results.folder)]).stdout
    shown = CliRunner().invoke(app, ["versus", str(results.folder), "tanh", "identity"]).stdout
    assert "init wide_normal" in shown
    trainlab.report(results, tmp_path)
    assert "**Your optimizer.**" in (tmp_path / "report.md").read_text()
    figure = trainlab.figures(results)["study-torch-optim-adamax-versus-adam"]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("pair", "message"), [(("adamm", "sgd"), "did you mean 'adam'"), (("adam", "tanh"), "one axis")]
)
def test_a_wrong_pair_is_refused(results, pair, message):
    with pytest.raises(TrainlabError, match=message):
        results.versus(*pair)


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("adamw(weight_decay=0.01)", "adamw"),
        ("AdamW", "adamw"),
        ('{ name = "adamw", weight_decay = 1e-1 }', "adamw(weight_decay=0.1)"),
        ({"name": "adamw", "betas": (0.9, 0.99)}, "adamw(betas=[0.9, 0.99])"),
        ("adamw(weight_decay = .01, betas=[0.9,0.99])", "adamw(betas=[0.9, 0.99])"),
        ("adamw(weight_decay=0.5)", None),
    ],
)
def test_a_level_is_found_as_the_study_wrote_it(written, label):
    options = [{"weight_decay": 0.01}, {"weight_decay": 0.1}, {"betas": [0.9, 0.99]}]
    (record,) = plan(study(optimizer=[{"name": "adamw", **o} for o in options])).manifest.studies
    assert meant(written, record.levels["optimizer"]) == label
