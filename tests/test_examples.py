"""The examples, as a user runs them: on a built wheel, outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import trainlab
from trainlab.data.datasets import Mnist1D


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "trainlab", source / "trainlab")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", f"--target={site}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return site


@pytest.fixture
def example(site, tmp_path, monkeypatch):
    def enter(name):
        shutil.copytree(ROOT / "examples" / name, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(site))
        monkeypatch.setenv("COLUMNS", "200")
        return tmp_path

    return enter


@pytest.fixture
def fewer_examples(data_folder, tmp_path_factory, monkeypatch):
    """Of MNIST-1D, so that an example's study trains as it is written, and in less time."""

    def keep(count):
        whole, root = Mnist1D().read(data_folder), tmp_path_factory.mktemp("fewer")
        part = whole._replace(train_x=whole.train_x[:count], train_y=whole.train_y[:count])
        (root / "MNIST1D").mkdir()
        np.savez(root / "MNIST1D" / "mnist1d.npz", **part._asdict())
        monkeypatch.setenv("TRAINLAB_DATA", str(root))

    return keep


def command(line, code=0):
    program, *arguments = shlex.split(line)
    start = [] if program == "python" else ["-m", program]
    finished = subprocess.run([sys.executable, *start, *arguments], capture_output=True, text=True)
    assert finished.returncode == code, finished.stdout + finished.stderr
    return finished.stdout


def commands_in(path):
    return re.findall(r"^# (.+)", path.read_text(), re.MULTILINE)


def test_the_wheel_has_every_file_of_the_package(site, example):
    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*.*") if "__pycache__" not in p.parts}

    assert files(site / "trainlab") == files(ROOT / "trainlab")
    example("data")
    assert command("python -c 'import trainlab; print(trainlab.__file__)'").startswith(str(site))


@pytest.mark.usefixtures("warm_python")
def test_is_my_optimizer_better_than_adam(example, fewer_examples):
    fewer_examples(280)
    *_, verdict = map(command, commands_in(example("optimizer") / "study.toml"))
    assert re.search(r"mine:Signum .* adam: [+−][\d.]+ \(.* to .*\) points over 4 comb", verdict)
    assert "batch_size 256" in verdict


@pytest.mark.usefixtures("warm_python")
def test_what_works_on_my_data(example):
    folder = example("data")
    for line in commands_in(folder / "study.toml"):
        command(line)
    assert trainlab.load(folder / "runs" / "trees").cells.test_accuracy.min() > 0.9
    assert set(pd.read_csv(folder / "species.csv").Label) == {"oak", "pine", "maple"}


@pytest.mark.usefixtures("warm_python")
def test_gate_my_own_model(example, fewer_examples):
    fewer_examples(1400)
    folder = example("gate")
    base, new, compare = commands_in(folder / "test_training.py")
    assert "2 passed" in command(f"{base} --trainlab-workers=0")
    results = trainlab.load(folder / "runs" / "base")
    assert (list(results.timings.passes), list(results.cells.seeds)) == ([3, 3], [3, 3])
    command(f"{new} --trainlab-workers=0")
    command(compare)
    speed = trainlab.compare(results, "runs/new", trainlab.Rules(only=("speed",)))
    assert "timed apart" in speed.parts["speed"].summary

    source = (folder / "model.py").read_text()
    (folder / "model.py").write_text(source.replace("nn.ReLU()", "nn.Identity()"))
    command(f"{new} --trainlab-workers=0")
    assert "accuracy" in command(compare, code=1)

    (folder / "model.py").write_text(source.replace("nn.ReLU()", "nn.ReLU(1 / 0)"))
    assert "ZeroDivisionError" in command(f"{new} --trainlab-workers=0", code=1)


def test_the_plugin_loads_nothing_for_tests_that_do_not_use_it(example):
    (example("data") / "test_plain.py").write_text(
        "import sys\n\n\ndef test_plain():\n"
        "    ours = {name for name in sys.modules if name.startswith('trainlab')}\n"
        "    assert ours == {'trainlab', 'trainlab.version', 'trainlab.plugin'}\n"
        "    assert not {'torch', 'pandas', 'pydantic'} & set(sys.modules)\n"
    )
    assert "1 passed" in command("pytest")
    assert not Path("runs").exists()


@pytest.mark.usefixtures("warm_python")
def test_explore_in_a_notebook(example, fewer_examples):
    fewer_examples(280)
    notebook = nbformat.read(example("notebook") / "explore.ipynb", as_version=4)
    nbclient.execute(notebook)
    cells, versus, figure = (cell.outputs[-1].data for cell in notebook.cells[2:])
    assert re.search(r"__main__:Snake +batch +fused", cells["text/plain"])
    assert "difference" in versus["text/plain"]
    assert "image/png" in figure
