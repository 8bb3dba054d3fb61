"""`trainlab compare`: its exit codes, and its four formats."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from helpers import ROOT, plan, study
from made_up import trained
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from trainlab import Comparison, Rules, TrainlabError
from trainlab.cli import app
from trainlab.gate import formats
from trainlab.gate.judge.verdict import Change, Part


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("compared")
    both, one = (
        plan(study(optimizer=o, seeds=[0, 1, 2])).manifest for o in (["sgd", "adam"], "sgd")
    )
    trained(root / "base", both, lambda settings, seed: 0.5)
    trained(root / "worse", both, lambda s, seed: 0.2 if s["optimizer"] == "adam" else 0.5)
    trained(root / "fewer", one, lambda settings, seed: 0.5)
    return root


@pytest.mark.parametrize(
    ("new", "code", "verdict", "tag"),
    [
        ("base", 0, "pass", None),
        ("worse", 1, "regression", "failure"),
        ("fewer", 3, "cannot tell", "error"),
    ],
)
def test_every_format_gives_the_verdict_of_the_exit_code(
    folders, tmp_path, new, code, verdict, tag
):
    done = compare(folders / "base", folders / new, "--out", tmp_path)
    assert done.exit_code == code
    assert done.stdout.rstrip().endswith(f"Verdict: {verdict}")
    assert (tmp_path / "comparison.md").read_text().startswith(f"### trainlab gate: {verdict}\n")
    stored = json.loads((tmp_path / "comparison.json").read_text())
    assert (stored["verdict"], stored["exit_code"]) == (verdict, code)
    assert json.loads(compare(folders / "base", folders / new, "--format", "json").stdout) == stored
    suite = ElementTree.parse(tmp_path / "comparison.xml").find("testsuite")
    problems = [child.tag for case in suite for child in case if child.tag in ("failure", "error")]
    assert problems == [tag] * bool(tag)
    assert int(suite.get("failures")) + int(suite.get("errors")) == len(problems)


def test_a_finding_is_data_in_the_json(folders):
    found = json.loads(compare(folders / "base", folders / "worse", "--format", "json").stdout)
    (change,) = found["parts"]["accuracy"]["regressions"]
    assert (change["levels"], change["size"]) == ({"optimizer": "adam"}, pytest.approx(-30))


def test_names_stay_text():
    name = "<img src=x> [a](b) `c` | @d \x1b\n# e [bold]"
    part = Part("speed", name, [Change({}, 1, 1, None, None, name)], [name], [name])
    comparison = Comparison(name, name, name, {"speed": part})
    html = MarkdownIt().enable("table").render(formats.as_markdown(comparison))
    assert not any(tag in html for tag in ("<img", "<a ", "<h1"))
    assert html.count("<td>") == 3
    assert html.count("@d") == html.count("<code>") == 7
    failure = ElementTree.fromstring(formats.as_junit(comparison).encode()).find(".//failure")
    assert failure.get("message").startswith("<img src=x>")


def test_timings_stored_by_version_0_1_are_no_pass_but_its_trials_are_judged(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "old")
    parts = json.loads(compare(old, old, "--format", "json").stdout)["parts"]
    assert "time it again" in parts.pop("speed")["doubts"][0]
    assert {part["verdict"] for part in parts.values()} == {"pass"}


@pytest.mark.parametrize(
    "rules",
    [
        {"speed_margin": 0},
        {"accuracy_margin": float("nan")},
        {"only": ()},
        {"only": ("sped",)},
        {"only": ("speed",), "fail_on_bits": True},
    ],
)
def test_rules_that_could_judge_nothing_are_refused(rules):
    with pytest.raises(TrainlabError):
        Rules(**rules)
