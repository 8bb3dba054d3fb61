from pathlib import Path

import pytest
from helpers import git
from typer.testing import CliRunner

from trainlab.cli import app


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch, warm_python):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)


@pytest.fixture
def cli():
    def call(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return done.exit_code, " ".join(done.stdout.split())

    return call


@pytest.fixture
def commit():
    git("init")

    def make(files, subject="A change"):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        git("add", ".")
        git("commit", "--allow-empty", "-m", subject)

    return make
