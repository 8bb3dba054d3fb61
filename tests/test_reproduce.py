"""`trainlab reproduce` from end to end, on made-up images and with every training cut short."""

import dataclasses
import json
import re
from functools import partialmethod

import pandas as pd
import pytest
from helpers import python, stand_in_for_public_sets
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.claims.experiments import Measurement, Training, with_prerequisites
from trainlab.claims.measurements import digits, solvers, spirals, tolerances
from trainlab.claims.measurements.setup import Setup
from trainlab.claims.reproduction import Reproduction
from trainlab.claims.sources import CLAIMS
from trainlab.claims.sources.odenet import DEPTH, ON_SEQUENCES
from trainlab.cli import app
from trainlab.data.arrays import Arrays
from trainlab.data.datasets import Cifar10, Mnist1D
from trainlab.execution.resolving import recipes

KNOWN_ANSWERS = [
    *("toy-answers", "toy-gradients", "no-overflow", "toy-training", "xor"),
    *("euler-is-residual", "solver-orders", "sigmoid-unit"),
]
WHOLE_STUDY, OWN_KEYWORDS = Training.study, Measurement.keywords
EXPERIMENTS = with_prerequisites([each for claim in CLAIMS.values() for each in claim.needs])


def reproduce(*claims, out, **options):
    return trainlab.reproduce(*claims, out=out, device="cpu", workers=0, progress=False, **options)


def cut_short(training, full):
    settings = WHOLE_STUDY(training, full).written
    settings.pop("epochs", None)
    if not isinstance(settings.get("batch_size"), list) or len(settings["batch_size"]) == 1:
        settings["batch_size"] = 8
    if "lr" not in settings:
        settings |= {"lr": 0.001, "search_solver": None}
    return trainlab.Study(**settings | {"steps": 2, "seeds": [0, 1], "schedule": "constant"})


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    out = tmp_path_factory.mktemp("reproduce")
    cheap = {"updates": 2, "depths": [2, 3], "tolerances": [0.1, 1e-2, 1e-3]}

    def keywords(measurement, full):
        return {name: cheap.get(name, value) for name, value in measurement.arguments.items()}

    with pytest.MonkeyPatch.context() as patch:
        stand_in_for_public_sets(patch)
        whole = Mnist1D.read
        patch.setattr(Mnist1D, "read", lambda *given: Arrays(*(a[:100] for a in whole(*given))))
        patch.setattr(digits, "_LABELLED", 50)
        patch.setattr(tolerances, "_TRUTH_TOLERANCE", 1e-4)
        patch.setattr(tolerances, "_TIMING_ROUNDS", 2)
        patch.setattr(spirals, "_TIMING_ROUNDS", 2)
        patch.setattr(Setup, "cell", partialmethod(Setup.cell, batch_size=8))
        patch.setattr(Training, "study", cut_short)
        patch.setattr(Measurement, "keywords", keywords)
        for each in EXPERIMENTS:
            if isinstance(each, Measurement):
                patch.setitem(vars(each), "seeds", each.seeds[:2])
            elif each.name in ("odenet-mnist", "mnist1d-gru", "mnist1d-gru-shuffled"):
                # Cut short, a CPU can run them.
                patch.setitem(vars(each), "only_full", False)
        yield reproduce(out=out)


def test_every_claim_is_measured_but_for_those_of_the_full_budget(everything):
    assert everything.errors == []
    verdicts = everything.verdicts.set_index("claim")
    assert list(verdicts.index) == list(CLAIMS)
    left = verdicts.note[verdicts.verdict == "not run"]
    assert left.to_dict() == dict.fromkeys(
        ["digits-100-steps", "digits-batch-sizes"], "needs --full and a GPU"
    )
    assert set(everything.checks.claim) == set(CLAIMS) - set(left.index)


def test_trainlabs_own_goals_are_not_counted_among_the_published_claims(everything):
    own = everything.verdicts.query("not published").claim
    assert list(own) == ["competition-57", "digit-recognizer"]
    counts = [map(int, re.findall(r"\d+", part)) for part in everything.tally.split("own goals")]
    assert list(map(sum, counts)) == [len(CLAIMS) - 2, 2]


def test_what_two_updates_cannot_reach_is_not_called_reproduced(everything):
    verdicts = everything.verdicts.set_index("claim").verdict
    assert set(verdicts[["mnist1d-cnn", "mnist1d-gru"]]) <= {"not reproduced", "inconclusive"}
    assert "reproduced" not in set(verdicts[["competition", "digit-recognizer", "paper-errors"]])


def test_a_second_run_does_nothing_and_the_trials_verify(everything):
    def files():
        return {path: path.stat().st_mtime_ns for path in everything.folder.rglob("*.parquet")}

    before = files()
    pd.testing.assert_frame_equal(reproduce(out=everything.folder).checks, everything.checks)
    assert files() == before
    assert trainlab.verify(everything.folder, workers=0, progress=False).same


def test_the_submission_has_kaggles_layout(everything):
    folder = everything.folder / "digit-recognizer"
    assert list(pd.read_csv(folder / "train.csv")) == ["label", *(f"pixel{n}" for n in range(784))]
    submission = pd.read_csv(folder / "submission.csv")
    assert list(submission) == ["ImageId", "Label"]
    assert list(submission.ImageId) == list(range(1, 31))


def test_each_measured_claim_gets_a_figure(everything, tmp_path):
    trainlab.report(everything.folder, tmp_path)
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert drawn >= set(everything.checks.claim)
    assert len(pd.read_csv(tmp_path / "tables" / "verdicts.csv")) == len(CLAIMS)


@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_a_known_answer_holds(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "keywords", OWN_KEYWORDS)
    assert list(reproduce(name, out=tmp_path).verdicts.verdict) == ["reproduced"]


@pytest.mark.parametrize("full", [False, True])
def test_every_study_is_valid_on_both_budgets(everything, full):
    studies = [WHOLE_STUDY(each, full) for each in EXPERIMENTS if isinstance(each, Training)]
    assert len({study.name for study in studies}) == len(studies)
    assert all(list(recipes(study.beside(everything.folder))) for study in studies)


def test_missing_data_and_a_missing_gpu_are_reasons_and_the_rest_still_runs(tmp_path, monkeypatch):
    def absent(self, root):
        raise TrainlabError("the download failed")

    monkeypatch.setattr(Cifar10, "read", absent)
    found = reproduce("adam-rate", "paper-errors", "solver-orders", out=tmp_path, full=True)
    assert found.verdicts[["verdict", "note"]].to_numpy().tolist() == [
        ["not run", "data missing: the download failed"],
        ["not run", "needs a GPU"],
        ["reproduced", ""],
    ]


def test_a_measurement_that_raises_is_not_run_exits_1_and_is_tried_again(tmp_path, monkeypatch):
    arguments = [
        "reproduce",
        "euler-is-residual",
        "solver-orders",
        "--workers=0",
        f"--out={tmp_path}",
    ]
    with monkeypatch.context() as patch:
        patch.setattr(solvers, "euler_step", lambda setup: 1 / 0)
        assert CliRunner().invoke(app, arguments).exit_code == 1
    assert list(Reproduction(tmp_path).verdicts.verdict) == ["not run", "reproduced"]
    assert "ZeroDivisionError" in Reproduction(tmp_path).verdicts.note[0]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert set(Reproduction(tmp_path).verdicts.verdict) == {"reproduced"}


def test_a_folder_with_both_mnist1d_sets_in_one_study_keeps_its_verdict(tmp_path, monkeypatch):
    claim = CLAIMS["mnist1d-logistic"]
    monkeypatch.setattr(Training, "study", cut_short)
    both = [each.settings["dataset"] for each in claim.needs]
    one = Training(claim.name, {**claim.needs[0].settings, "dataset": both})
    with monkeypatch.context() as then:
        then.setitem(vars(claim), "needs", [one])
        reproduce(claim.name, out=tmp_path / "then")
    now = reproduce(claim.name, out=tmp_path / "now").checks
    assert len(now) == 2
    pd.testing.assert_frame_equal(Reproduction(tmp_path / "then").checks, now)


def test_other_arguments_are_measured_afresh(tmp_path, monkeypatch):
    claim = CLAIMS["solver-orders"]
    reproduce(claim.name, out=tmp_path)
    before = json.loads((tmp_path / "reproduction.json").read_text())["measurements"]
    other = dataclasses.replace(claim.needs[0], arguments={"solvers": ["euler"]})
    monkeypatch.setitem(CLAIMS, claim.name, dataclasses.replace(claim, needs=[other]))
    found = reproduce(claim.name, out=tmp_path)
    assert json.loads((tmp_path / "reproduction.json").read_text())["measurements"] != before
    assert set(found.evidence.table(other).series) == {"euler"}


def test_verdicts_are_of_the_seeds_that_were_run_whatever_a_later_release_would_run(
    tmp_path, monkeypatch
):
    before = reproduce("xor", out=tmp_path).checks
    monkeypatch.setitem(vars(CLAIMS["xor"].needs[0]), "seeds", range(100, 108))
    pd.testing.assert_frame_equal(Reproduction(tmp_path).checks, before)
    stored = json.loads((tmp_path / "reproduction.json").read_text())
    del stored["seeds"]  # as before 0.11
    (tmp_path / "reproduction.json").write_text(json.dumps(stored))
    pd.testing.assert_frame_equal(Reproduction(tmp_path).checks, before)
    monkeypatch.setitem(vars(CLAIMS["xor"].needs[0]), "seeds", range(6))
    assert Reproduction(tmp_path).verdicts.note[0] == "xor is unfinished"


def test_the_list_names_every_claim_with_its_rule_and_needs_no_pytorch():
    finished = python("-X", "importtime", "-m", "trainlab", "reproduce", "--list")
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert {"pandas", "torch"} & imported == {"pandas"}
    listed = finished.stdout
    assert all(f"  {name} " in listed for name in CLAIMS)
    assert "Accuracy: 92.5 to 95.5%" in listed


def test_a_misspelt_claim_gets_the_nearest(tmp_path):
    with pytest.raises(TrainlabError, match="did you mean 'adam-rate'"):
        reproduce("adam-rates", out=tmp_path)


def test_where_everything_diverges_nothing_is_reproduced_and_the_report_is_written(
    tmp_path, monkeypatch
):
    def diverging(training, full):
        settings = cut_short(training, full).written
        return trainlab.Study(**settings | {"lr": 1e30, "optimizer": "sgd"})

    stand_in_for_public_sets(monkeypatch)
    monkeypatch.setattr(Training, "study", diverging)
    monkeypatch.setitem(vars(CLAIMS["backward-is-cheaper"].needs[0]), "seeds", [0, 1])
    monkeypatch.setitem(spirals._STEP_LIMIT, "max_num_steps", 0)
    names = [n for n, claim in CLAIMS.items() if {ON_SEQUENCES, DEPTH} & {*claim.experiments}]
    found = reproduce(*names, "competition", "latent-ode", "ode-trains-slower", out=tmp_path)
    assert found.errors == []
    assert set(found.verdicts.verdict) == {"inconclusive"}
    assert found.verdicts.note.str.contains("diverged").all()
    assert trainlab.report(tmp_path, tmp_path / "report").is_file()
