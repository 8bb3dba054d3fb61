"""`trainlab rank`, on two workloads of a few updates."""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import trainlab
from trainlab import Study, TrainlabError
from trainlab.cli import app
from trainlab.components.optimizers import Momentum
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import this_machine
from trainlab.execution.workers import ThisProcess
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord
from trainlab.suite import baselines, protocol, running, text

pytestmark = pytest.mark.usefixtures("two_baselines", "many_small_tables")

_SHARED = {
    "model": {"name": "mlp", "depth": 2},
    "steps": 24,
    "evaluations": 6,
    "engine": "reference",
}
WORKLOADS = [
    Study(name="digits", dataset="mnist1d", metric="loss", **_SHARED),
    Study(name="curve", dataset={"name": "friedman", "examples": 2000}, target=3.6, **_SHARED),
]
rank = partial(
    trainlab.rank,
    workloads=WORKLOADS,
    searches=3,
    search_trials=7,
    device="cpu",
    workers=0,
    progress=False,
)


def copy(parameters, lr=0.027):
    return torch.optim.AdamW(parameters, lr)


def crippled(parameters, lr=0.001):
    return torch.optim.AdamW(list(parameters)[-1:], lr)


@pytest.fixture(scope="module")
def two_baselines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "BASELINES", {"momentum": "SGD with momentum", "adamw": "AdamW"})
        yield


@pytest.fixture(scope="module")
def stored(two_baselines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    trained = rank(out=folder, train_baselines=True)
    baselines.write(trained, folder / "baselines.parquet")
    return trained


@pytest.fixture(scope="module")
def ranked(stored, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines, "FILE", stored.folder / "baselines.parquet")
        names = {"test_rank:copy": "<b>50%_copy", "test_rank:crippled": "Crippled", "curve": "[/x]"}
        return rank(copy, crippled, out=tmp_path_factory.mktemp("ranked"), names=names)


@pytest.fixture
def shipping(stored, monkeypatch):
    monkeypatch.setattr(baselines, "FILE", stored.folder / "baselines.parquet")


def trained_here(standings):
    return {*standings.trials.optimizer[standings.trials.trained_on.isna()]}


def test_a_copy_of_adamw_ties_with_it_and_a_crippled_one_comes_last(ranked):
    scores = ranked.scores.set_index("optimizer")
    assert "adamw" in scores.tied_with["test_rank:copy"]
    assert (scores.index[-1], scores["rank"].iloc[-1], scores.score.iloc[-1]) == (
        "test_rank:crippled",
        4,
        0,
    )
    assert "loses to" in list(text.conclusions(ranked))[-1]
    assert list(ranked.views.view.unique()[-2:]) == ["without digits", "without [/x]"]


def test_a_workloads_result_is_the_median_trials_way_to_the_target(ranked):
    curves = ranked.evaluations.query(
        "optimizer == 'adamw' and phase == 'final' and val_rmse <= 3.6"
    )
    first = curves.groupby("seed").step.min().reindex(range(6), fill_value=float("inf"))
    row = ranked.workloads.set_index(["workload", "optimizer"]).loc["curve", "adamw"]
    assert first.median() - 4 <= row.updates <= first.median() < float("inf")
    assert row.seconds == pytest.approx(row.updates * row.step_ms / 1000)


def test_training_the_baselines_is_refused_where_stored_ones_would_stand_in(ranked):
    with pytest.raises(TrainlabError, match="holds stored baselines"):
        rank(out=ranked.folder, train_baselines=True)


def test_muon_is_left_out_where_it_has_no_matrix(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "BASELINES", {"adamw": "AdamW", "muon": "Muon"})
    found = rank(out=tmp_path, workloads=WORKLOADS[1:], search_trials=5, train_baselines=True)
    assert (found.ranked, "Muon is left out" in capsys.readouterr().err) == (["adamw"], True)


def test_only_the_candidates_train_and_they_move_no_target(stored, ranked):
    assert trained_here(ranked) == {"test_rank:copy", "test_rank:crippled"}
    assert ranked.targets == stored.targets
    updates = [each.workloads.query("optimizer == 'adamw'").updates for each in (stored, ranked)]
    assert list(updates[1]) == pytest.approx(list(updates[0]), rel=0.01)


@pytest.mark.usefixtures("shipping")
def test_a_baseline_that_is_out_of_date_trains_again(tmp_path, monkeypatch):
    usual = Momentum.build
    monkeypatch.setattr(Momentum, "build", lambda self, weights, lr: usual(self, weights, 0.8 * lr))
    assert trained_here(rank(out=tmp_path, workloads=WORKLOADS[1:])) == {"momentum"}


@pytest.mark.usefixtures("shipping")
def test_baselines_of_another_search_are_not_taken(tmp_path):
    found = rank(out=tmp_path, workloads=WORKLOADS[1:], search_trials=5)
    assert found.trials.trained_on.isna().all()


@pytest.mark.usefixtures("shipping")
def test_shards_merge_into_the_same_ranking_which_is_then_only_timed(stored, tmp_path):
    for number in (1, 2):
        rank(out=tmp_path / str(number), shard=f"{number}/2")
    merged = trainlab.merge(tmp_path / "1", tmp_path / "2", out=tmp_path / "all")
    assert list(merged.scores.score) == pytest.approx(list(stored.scores.score), abs=0.005)
    assert "Not all steps are timed" in next(text.cautions(merged))
    files = Store(merged.folder).parts(TrialRecord)
    assert rank(out=merged.folder).scores.seconds_score.notna().all()
    assert Store(merged.folder).parts(TrialRecord) == files


@pytest.mark.usefixtures("shipping")
def test_an_optimizer_that_raises_is_not_ranked_as_if_it_had_missed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("faulty.py").write_text(
        "import torch\n"
        "class Faulty(torch.optim.SGD):\n"
        "    made = 0\n"
        "    def step(self):\n"
        "        self.made += 1\n"
        "        assert self.made < 20, 'its own fault'\n"
    )
    Path("own").mkdir()
    Path("own/tiny.toml").write_text(
        'dataset = "friedman"\nsteps = 20\nmodel = {name = "mlp", depth = 1}'
    )
    words = (
        "--out=out",
        "--workload=own/tiny.toml",
        "--searches=3",
        "--search-trials=5",
        "--workers=1",
    )
    done = CliRunner().invoke(app, ["rank", '{name = "faulty:Faulty", momentum = 0.5}', *words])
    assert (done.exit_code, "its own fault" in done.stderr) == (1, True), done.output
    assert "faulty:Faulty(momentum=0.5) is not ranked: it lacks 6 final trials" in done.stdout
    assert {*trainlab.load("out").scores.optimizer} == {"momentum", "adamw"}


def test_the_report_and_the_terminal_keep_names_as_text(ranked, tmp_path):
    folder = shutil.copytree(ranked.folder, tmp_path / "moved")
    page = trainlab.report(folder, tmp_path / "report")
    assert "&lt;b&gt;50%_copy" in page.read_text()
    paper = {path.name: path.read_bytes() for path in (page.parent / "paper").iterdir()}
    assert all(paper[f"{name}.pdf"].startswith(b"%PDF") for name in ("curves", "profiles"))
    for name in ("ranking.tex", "protocol.tex"):
        assert rb"$<$b$>$50\%\_copy" in paper[name]
    assert b"3 independent searches of 7 trials" in paper["protocol.tex"]
    assert list(pd.read_csv(page.parent / "tables/scores.csv").name) == list(ranked.scores.name)
    shown = CliRunner().invoke(app, ["show", str(folder)]).stdout
    assert ("[/x]" in shown, "<b>50%_copy" in shown) == (True, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workloads": ["gtp"]}, "gpt"),
        ({"workloads": ["gpt", "suite"]}, "two workloads are named 'gpt'"),
        ({"workloads": [Study(dataset="mnist1d", norm=["none", "batch"])]}, "several of norm"),
        ({"searches": 1}, "give 3 to"),
        ({"names": {"adamv": "A"}}, "adamw"),
        ({"names": {"momentum": "AdamW"}}, "a name of its own"),
        ({"size": "huge"}, "large"),
    ],
)
def test_what_cannot_be_ranked_is_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(TrainlabError, match=message):
        rank(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_both_sizes_have_the_same_workloads():
    small, large = (protocol.workloads([], size) for size in protocol.SIZES)
    assert [each.name for each in small] == [each.name for each in large]
    assert all(each.target for each in small)


def test_the_baselines_that_come_with_trainlab_hold(tmp_path):
    """If this fails after a change to training or the search, run `make ranking ARGS=baselines`."""
    (workload,) = protocol.workloads(["regression"], "small")
    studies = protocol.Protocol().studies(workload, list(map(protocol.level, protocol.BASELINES)))
    plan, store = make_plan(studies, this_machine("cpu")), Store(tmp_path)
    with store.recording(plan.manifest):
        cells = [cell for planned in plan.studies for cell in planned.cells]
        baselines.adopt("regression", cells, cells, plan.device, store, ThisProcess(), False)
    assert trainlab.load(tmp_path).trials.groupby("optimizer").size().tolist() == [65] * 5
