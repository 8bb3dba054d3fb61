"""`make gpu-check`, rehearsed on the CPU."""

import json
import re

import psutil
import pytest
from helpers import ROOT, python

from benchmarks.gpu_check import schedule
from benchmarks.gpu_check.__main__ import SECONDS

MADE_UP_STAGES = """
import json, pathlib, subprocess, sys, time
name, device, out, figures = sys.argv[1:]
resumed = pathlib.Path(out).exists()
pathlib.Path(out).mkdir(exist_ok=True)
child = subprocess.Popen(["sleep", "600" if name == "hangs" and not resumed else "0"])
pathlib.Path(figures).write_text(json.dumps({f"child {resumed}": child.pid}))
print("the log of", name)
child.wait()
sys.exit("it broke" if name == "fails" else 0)
"""


def stages(folder):
    return json.loads((folder / "gpu-check.json").read_text())["stages"]


@pytest.mark.usefixtures("warm_python")
def test_every_stage_passes_in_a_rehearsal_and_none_is_run_twice(tmp_path):
    command = "-m", "benchmarks.gpu_check", "--device", "cpu", "--out", tmp_path, "--minutes", 60
    done = python(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    found = stages(tmp_path)
    assert [(name, stage["status"]) for name, stage in found.items()] == [
        (n, "passed") for n in SECONDS
    ]
    assert found["gate-slowed"]["figures"]["verdict"] == "regression"
    assert found["race"]["figures"]["times as fast as the plain loop"] > 0
    assert done.stdout.strip() == (tmp_path / "summary.md").read_text().strip()
    assert (python(*command).returncode, stages(tmp_path)) == (0, found)
    assert sum(SECONDS.values()) == 9 * 60


def test_a_stage_that_hangs_or_fails_stops_no_other_and_is_taken_up_again(tmp_path, monkeypatch):
    (tmp_path / "made_up_stages.py").write_text(MADE_UP_STAGES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(schedule, "STAGES", "made_up_stages")
    shares, out = {"hangs": 1, "fails": 100, "works": 100}, tmp_path / "out"
    assert not schedule.Check(out, "cpu", list(shares)).run(shares, seconds=800)
    hangs, fails, works = stages(out).values()
    assert [s["status"] for s in (hangs, fails, works)] == ["out of time", "failed", "passed"]
    assert fails["reason"] == "it broke"
    assert (out / "hangs.log").read_text() == "the log of hangs\n"
    child = hangs["figures"]["child False"]
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE

    again = schedule.Check(out, "cpu", list(shares))
    assert again.not_passed == ["hangs", "fails"]
    assert again.run({"hangs": 1, "works": 1}, seconds=800)
    assert list(stages(out)["hangs"]["figures"]) == ["child False", "child True"]
    assert list(stages(out)["works"]["figures"]) == ["child False"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-S", "-m", "benchmarks.gpu_check"], "put them on PYTHONPATH: cloudpickle .* typer"),
        (["-m", "benchmarks.gpu_check", "gird"], "no stage is named gird"),
    ],
)
def test_what_is_missing_is_named(arguments, message):
    done = python(*arguments)
    assert done.returncode == 2
    assert re.search(message, done.stderr)


def test_the_nightly_workflow_calls_it():
    assert "make gpu-check" in (ROOT / ".github/workflows/nightly.yml").read_text()
