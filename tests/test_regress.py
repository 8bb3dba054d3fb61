"""`baseline` and `regress`, with their real processes."""

import json
import os
import shutil
import signal
import site
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from helpers import REAL_PYTHON, ROOT, git, run, wait_until

import trainlab
from trainlab import Rules, TrainlabError
from trainlab.gate import commands, passes, server
from trainlab.gate.sides import Side

pytestmark = pytest.mark.usefixtures("warm_python")

STUDY = """
dataset = "mnist1d"
model = { name = "mlp", depth = 3 }
optimizer = ["sgd", "adam"]
batch_size = 256
epochs = 2
"""
OPTIONS = {"device": "cpu", "workers": 0, "progress": False, "max_seeds": 6}
SABOTAGE = "import torch; torch.optim.Adam.step = lambda self, closure=None: None\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A user's project, whose committed activation is quick and whose edited one dawdles."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("study.toml").write_text(
        'dataset = "mnist1d"\nmodel = { name = "mlp", depth = 2 }\nbatch_size = 1024\nlr = 0.01\n'
        'activation = ["relu", "gated:Mine"]\nepochs = 1\nseeds = [0]\n'
    )
    source = (
        "import time, torch\nprint('it may print')\nclass Mine(torch.nn.Module):\n"
        "    def forward(self, x):\n        return {} x.relu()\n"
    )
    Path("gated.py").write_text(source.format(""))
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    Path("gated.py").write_text(source.format("time.sleep(0.02) or"))
    return folder


def test_a_commit_is_interleaved_and_a_suspect_is_timed_again(repository):
    rules = Rules(speed_margin=50)
    found = trainlab.regress("study.toml", out="out", base="HEAD", rules=rules, **OPTIONS)
    assert [c.levels for c in found.parts["speed"].regressions] == [{"activation": "gated:Mine"}]
    assert found.parts["bits"].summary == "the same in all 4 trials"  # each on both engines
    assert json.loads(Path("out/comparison.json").read_text())["exit_code"] == 1

    samples = trainlab.load("out/new").samples
    assert samples.groupby("activation").pass_number.max()["gated:Mine"] > commands.FIRST_PASSES
    assert set(samples.engine[samples.activation == "relu"]) == {"reference", "compiled"}
    assert trainlab.compare("out/base", "out/new", rules).parts == found.parts
    assert "sleep" in Path("gated.py").read_text()


def test_a_base_that_would_import_the_new_code_is_refused(repository):
    shutil.copy("study.toml", "untracked.toml")
    with pytest.raises(TrainlabError, match=r"imports .*gated\.py from the working tree"):
        trainlab.regress("untracked.toml", out="out", base="HEAD", **OPTIONS)


def test_so_is_one_that_would_import_an_installed_copy_or_a_submodule(
    repository, tmp_path, monkeypatch
):
    record = tmp_path / "site" / "mine-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (record / "RECORD").write_text("mine.py,,\n")
    (record / "direct_url.json").write_text(json.dumps({"url": repository.as_uri()}))
    (record.parent / "mine.py").touch()
    monkeypatch.syspath_prepend(record.parent)
    with Side("base", "study.toml").at_commit("HEAD") as side:
        with pytest.raises(TrainlabError, match="mine is an installed copy"):
            side.check_files([], installed=[str(record.parent / "mine.py")], others=[])
        with pytest.raises(TrainlabError, match="from the working tree"):
            side.check_files([str(repository / "submodule" / "layers.py")], installed=[], others=[])


def test_the_base_runs_the_commits_own_trainlab(repository):
    shutil.copytree(ROOT / "trainlab", "trainlab", ignore=shutil.ignore_patterns("__pycache__"))
    git("add", "trainlab")
    git("commit", "-m", "Vendor")
    side = replace(Side("base", "gate"), package=repository / "trainlab")
    with side.at_commit("HEAD") as earlier:
        assert earlier.package == earlier.directory / "trainlab" != side.package
    shutil.rmtree("trainlab/gate")
    git("commit", "-am", "As before the gate")
    with pytest.raises(TrainlabError, match="cannot take turns"), side.at_commit("HEAD"):
        pass


def test_another_environment_trains_with_its_own_libraries(file, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (libraries,) = (tmp_path / "other").glob("lib/*/site-packages")
    (libraries / "planted.pth").write_text("\n".join([*site.getsitepackages(), SABOTAGE]))
    options = {"base_venv": tmp_path / "other", "rules": Rules(only=("accuracy",)), **OPTIONS}
    found = trainlab.regress(file, out=tmp_path / "out", **options)
    (note,) = found.parts["accuracy"].notes
    assert note.startswith("better: engine=reference optimizer=adam")


def test_a_stored_baseline_catches_a_sabotaged_adam_and_nothing_is_reused(
    file, tmp_path, monkeypatch
):
    monkeypatch.setattr(commands, "BASELINE_PASSES", 1)
    stored, out = tmp_path / "base", tmp_path / "out"
    (stored / "trials").mkdir(parents=True)
    (stored / "weights").mkdir()
    (stored / "weights" / "pretrained.npz").write_text("mine")
    made = trainlab.baseline(file, out=stored, **OPTIONS)
    assert made.cells.query("engine == 'fused'").step_ms.notna().all()
    first = set(stored.glob("t*s/*"))
    made = trainlab.baseline(file, out=stored, **OPTIONS)
    assert first.isdisjoint(stored.glob("t*s/*"))
    assert (stored / "weights" / "pretrained.npz").read_text() == "mine"
    with pytest.raises(TrainlabError, match="did not make"):
        trainlab.regress(file, out=tmp_path, base_venv=sys.prefix)

    options = {"out": out, "baseline": stored, "rules": Rules(only=("accuracy",)), **OPTIONS}
    assert trainlab.regress(file, **options).exit_code == 0
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)  # which no provenance can see
    monkeypatch.syspath_prepend(tmp_path)
    assert trainlab.regress(file, **options).exit_code == 1

    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(7)")
    with pytest.raises(TrainlabError, match="ended with code 7"):
        trainlab.regress(file, **options)
    assert not list(out.glob("comparison.*"))
    with pytest.raises(TrainlabError, match="ended with code 7"):
        trainlab.baseline(file, out=stored, **OPTIONS)
    assert trainlab.load(stored).trials.equals(made.trials)


def test_results_that_the_gate_did_not_make_are_never_replaced(file, tmp_path):
    mine = run(tmp_path / "new")
    with pytest.raises(TrainlabError, match="did not make"):
        trainlab.baseline(file, out=mine.folder)
    with pytest.raises(TrainlabError, match="did not make"):
        trainlab.regress(file, out=tmp_path, base_venv=sys.prefix)
    with pytest.raises(TrainlabError, match="would be overwritten"):
        trainlab.regress(file, out=tmp_path, baseline=mine)
    assert trainlab.load(mine.folder).trials.equals(mine.trials)
    (mine.folder / "trainlab.json").unlink()  # its trials would be reused
    with pytest.raises(TrainlabError, match="lost its index"):
        trainlab.regress(file, out=tmp_path, base_venv=sys.prefix)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({}, "name the base"),
        ({"base": "--no-such"}, "names no commit"),
        ({"base_venv": "nowhere"}, "not a Python environment"),
        ({"baseline": "nowhere"}, "no baseline in nowhere"),
    ],
)
def test_a_bad_base_is_refused(repository, base, message):
    Path("comparison.md").write_text("### trainlab gate: pass")
    with pytest.raises(TrainlabError, match=message):
        trainlab.regress("study.toml", out=".", **base)
    assert not Path("comparison.md").exists()


def test_a_project_under_the_interpreters_prefix_is_not_taken_for_a_library(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path.parent))
    monkeypatch.syspath_prepend(tmp_path)
    own = Side("new", "gate").import_path
    assert tmp_path in own
    assert not {Path(json.__file__).parent.parent, Path(psutil.__file__).parent.parent} & set(own)


def test_both_ends_speak_one_protocol():
    assert passes.PROTOCOL == server.PROTOCOL


def test_ctrl_c_ends_the_sides_too(file, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", REAL_PYTHON)
    file.write_text(STUDY.replace("epochs = 2", "epochs = 100000"))
    arguments = ["baseline", file, "--out", tmp_path / "out", "--device", "cpu", "--workers", "0"]
    process = subprocess.Popen(
        [sys.executable, "-m", "trainlab", *arguments],
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until((tmp_path / "out" / ".trainlab-draft" / "trainlab.json").exists)
    (side,) = psutil.Process(process.pid).children()
    os.kill(process.pid, signal.SIGINT)
    assert process.wait(timeout=20) == 130
    assert not side.is_running()
