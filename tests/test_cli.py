import csv
import io
import json
import sys

import pandas as pd
import pytest
import torch
from helpers import python, run, study
from torch import nn

import trainlab
from trainlab.analysis.results import TABLES
from trainlab.cli import main
from trainlab.engines.recipe import CATALOGS
from trainlab.store.folder import Store
from trainlab.store.records import RepeatRecord

STUDY = 'dataset = "mnist1d"\nlr = 0.01\nepochs = 1\nbatch_size = 512\nseeds = [0, 1]\n'


@pytest.fixture
def cli(capsys, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["trainlab", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "80")
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_bench_takes_several_studies_and_writes_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--benchmark-skip")  # the project's, not ours
    one, two, out = tmp_path / "one.toml", tmp_path / "two.toml", tmp_path / "out"
    one.write_text(STUDY)
    two.write_text(STUDY + 'norm = ["none", "batch"]')
    code, stdout, stderr = cli("bench", one, two, "--out", out, "--device", "cpu", "--workers", 0)
    assert code == 0
    assert stdout.startswith("Device cpu")
    assert "two: 2 combinations × 2 seeds\n2 ok, 2 timed" in stdout
    assert "two: 2/2 trials" in stderr  # the two studies share a combination
    assert "timing: 10/10 passes" in stderr
    assert (out / "report" / "index.html").exists()


def test_shards_and_their_merge(cli, tmp_path):
    (file := tmp_path / "study.toml").write_text(STUDY + 'norm = ["none", "batch"]')
    for number in "12":
        options = "--shard", f"{number}/2", "--device", "cpu", "--workers", 0
        code, stdout, _ = cli("run", file, "--out", tmp_path / number, *options)
        assert (code, f"Shard {number}/2" in stdout) == (0, True)
    code, stdout, _ = cli("merge", tmp_path / "1", tmp_path / "2", "--out", tmp_path / "whole")
    assert (code, "\n2 ok\n" in stdout, "Shard" in stdout) == (0, True, False)


def test_an_error_in_a_trial_exits_1_after_the_rest(cli, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY + 'init = ["torch.nn.init:dirac_", "xavier"]')
    arguments = "--out", tmp_path / "out", "--device", "cpu", "--workers", 0
    code, stdout, stderr = cli("run", tmp_path / "study.toml", *arguments)
    assert code == 1
    assert "1 ok, 1 with errors" in stdout
    assert "in dirac_" in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run gird --out {}/out", "did you mean 'grid'"),
        ("run missing.toml --out {}/out", "no study file at missing.toml"),
        ("run quick --out {}/out --device cuda", "CUDA was asked for"),
        ("run quick --out {}/out --device gpu", "unknown device 'gpu'"),
        ("run quick --out {}/out --engine fast", "unknown engine 'fast'"),
        ("run quick --out {}/out --workers -1", "give 1 or more"),
        ("run quick --out pyproject.toml --device cpu", "cannot keep results in pyproject.toml"),
        ("bench quick quick --out {}/out", "two studies are named 'quick'"),
        ("run quick --out {}/out --shard 0/4", "I from 1 to N"),
        ("run quick --out {}/out --workers 2 --scheduler 127.0.0.1:1", "not both"),
        ("merge {} --out {}/out", "holds no results"),
        ("show {}", "holds no results"),
        ("report {} --out {}/out", "holds no results"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code, stdout, stderr = cli(*arguments.replace("{}", str(tmp_path)).split())
    assert (code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not (tmp_path / "out").exists()


def test_the_summary_fits_one_screen(cli, benched):
    lines = cli("show", benched.folder)[1].splitlines()
    assert len(lines) <= 24
    best = benched.cells.loc[benched.cells.query("diverged == 0").val_accuracy.idxmax()]
    assert lines[5].split()[:3] == [best.init, best.activation, best.optimizer]
    assert f"{100 * best.test_accuracy:.1f} ({100 * best.test_accuracy_low:.1f}–" in lines[5]


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    norms = ["none", "layer", "torch.nn:LayerNorm"]  # a custom level fills `rivals`
    residual = study(model={"name": "resmlp", "width": 4}, norm=norms)
    out = tmp_path_factory.mktemp("probed")
    return trainlab.probe(residual, out, device="cpu", workers=0, progress=False)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return run(tmp_path_factory.mktemp("tuned"), lr="tune", norm=["none", "layer"])


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """It has code of its own, and trials that were trained twice."""
    inits = [{"name": lambda weight, std: weight.normal_(std=std), "std": std} for std in (1, 2)]

    def model():
        return nn.Sequential(
            nn.Flatten(), nn.Linear(40, 9).requires_grad_(False).eval(), nn.Linear(9, 10)
        )

    results = run(tmp_path_factory.mktemp("gated"), init=inits, model=model)
    trials = results.trials[["cell", "provenance", "seed"]].to_dict("records")
    Store(results.folder).add([RepeatRecord(**keys, same=True) for keys in trials])
    return trainlab.load(results.folder)


@pytest.fixture(scope="module")
def runs(benched, probed, tuned, gated, tmp_path_factory):
    budgets = run(
        tmp_path_factory.mktemp("budgets"), lr=[0.01, 0.02, 0.03], epochs=[1, 2], evaluations=2
    )
    return benched, probed, tuned, gated, budgets


@pytest.mark.parametrize("table", TABLES)
def test_show_prints_each_table_without_rounding_its_data(cli, runs, table):
    results = next(run for run in runs if len(run.table(table)) > 1)

    def show(form):
        return cli("show", results.folder, "--table", table, "--format", form)[1]

    expected = results.table(table).select_dtypes(float)
    assert len(expected)
    from_csv = pd.DataFrame(csv.DictReader(io.StringIO(show("csv")))).replace("", None)
    from_json = pd.DataFrame(json.loads(show("json"), parse_constant=pytest.fail))
    for found in (from_csv, from_json):
        pd.testing.assert_frame_equal(
            found[list(expected)].astype(float), expected, check_exact=True
        )
    assert show("table").count("\n") == len(expected) + 3


def test_a_name_stays_text(cli, tmp_path):
    run(tmp_path, name="=1+1 [/bold]")
    assert "=1+1 [/bold]: 1 combination" in cli("show", tmp_path)[1]
    assert cli("show", tmp_path, "--format", "csv")[1].splitlines()[1].startswith("'=1+1")


def test_list_names_every_level(cli):
    names = {line.split()[0] for line in cli("list")[1].splitlines() if line.strip()}
    assert names >= {"grid", "quick", *(name for levels in CATALOGS.values() for name in levels)}


def test_reading_results_never_imports_torch(benched):
    for arguments in (["--help"], ["show", benched.folder]):
        finished = python("-X", "importtime", "-m", "trainlab", *arguments)
        imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
        assert finished.returncode == 0
        assert "pandas" in imported
        assert "torch" not in imported
