"""The report of one run: its sentences, its files, and studies of every shape."""

import csv
import html
import re
import shlex
import shutil
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same_tables, bench, plan, python, run, study
from hypothesis import given
from hypothesis import strategies as st
from made_up import found, trained
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import trainlab
from trainlab.cli import app
from trainlab.reporting.document import Paragraph, Table, code
from trainlab.reporting.markdown import as_markdown
from trainlab.store.folder import Store

pytestmark = pytest.mark.filterwarnings("error")

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
GRID = {"activation": ["relu", "tanh", "gelu"], "norm": ["none", "batch", "layer"]}
HOSTILE = "</script><b>$\\x$ `*a*`|[l](u)"


def text(results, folder, **options):
    trainlab.report(results, folder, **options)
    return (folder / "report.md").read_text(encoding="utf-8")


def files(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def said(folder, accuracy, seeds=(0, 1, 2), **axes):
    return found(trained(folder, plan(study(seeds=seeds, **axes)).manifest, accuracy))


@pytest.mark.usefixtures("real_figures")
def test_the_same_tables_give_the_same_bytes_anywhere_and_need_no_torch(benched, tmp_path):
    with mpl.rc_context({"font.size": 30, "savefig.facecolor": "red"}):
        markdown = text(benched, tmp_path / "one")
    moved = shutil.copytree(benched.folder, tmp_path / "moved")
    done = python("-X", "importtime", "-m", "trainlab", "report", moved, "--out", tmp_path / "two")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "pandas" in imported, "torch" in imported) == (0, True, False)
    written = files(tmp_path / "one")
    assert written == files(tmp_path / "two")

    figures = re.findall(r"\]\((figures/.*)\.png\)", markdown)
    assert len(figures) == 6
    assert {f"{name}.{kind}" for name in figures for kind in ("png", "svg")} <= set(written)
    assert written["tables/leaderboard.csv"].count(b"\n") == len(benched.leaderboard) + 1
    assert benched.environment["device_name"] in markdown


def test_findings_name_what_was_planted(tmp_path):
    draws = np.random.default_rng(0)

    def accuracy(settings, seed):
        if settings["norm"] == "layer":
            return None
        return 0.5 + 0.1 * (settings["activation"] == "gelu") + draws.normal(0, 0.002)

    words = said(tmp_path, accuracy, **GRID)
    assert re.search(
        r"Best\. gelu .* 1 other cannot be told from it; all have activation gelu", words
    )
    assert "Avoid norm layer: 100% of its combinations fail" in words
    lead = re.search(r"gelu beats \w+ by .* \((.*) to (.*)\) among .* by (.*) over all", words)
    assert 9 < float(lead[1]) < 10 < float(lead[2]) < 11
    assert float(lead[3]) == pytest.approx(10 * 2 / 3, abs=0.3)
    assert "norm. No detectable difference among those that train well." in words
    assert "3 of 9 combinations fail. By cause: diverged 3." in words


def test_one_failure_condemns_no_level(tmp_path):
    axes = {"init": ["xavier", "kaiming"], "activation": ["relu", "tanh"]}
    axes |= {"norm": ["none", "batch"], "optimizer": ["sgd", "adam"]}

    def accuracy(settings, seed):
        unlucky = seed == 0 and all(settings[axis] == levels[0] for axis, levels in axes.items())
        return None if unlucky else 0.5 + 0.2 * (settings["init"] == "xavier")

    words = said(tmp_path, accuracy, **axes)
    assert "Avoid" not in words
    assert "xavier beats kaiming" in words


def test_a_pair_that_matters_most_is_named(tmp_path):
    def accuracy(settings, seed):
        return 0.8 if (settings["activation"] == "relu") == (settings["norm"] == "none") else 0.5

    assert "accuracy: activation × norm 80%" in said(tmp_path, accuracy, **GRID)


def test_no_lead_is_negative(tmp_path):
    """Batch norm loses where the init is sound, and rescues the broken one."""

    def accuracy(settings, seed):
        if settings["norm"] == "batch":
            return 0.55 + seed / 1000
        return 0.1 if settings["init"] == "normal" else 0.6

    words = said(tmp_path, accuracy, init=["normal", "xavier", "kaiming"], norm=["none", "batch"])
    assert re.search(r"none beats batch by 4.9 .* but trails it by 11.8 over all", words)


def test_budgets_stay_whole_numbers_beside_each_other(tmp_path):
    both = study(name="a", steps=[2, 4], norm=["none", "layer"]), study(name="b", epochs=[1, 2])
    results = trainlab.bench(*both, out=tmp_path, device="cpu", workers=0, progress=False)
    assert set(results.effects.level) == {"1", "2", "none", "layer"}
    assert set(results.effects.budget.dropna()) == {"2 steps", "4 steps"}
    assert not re.search(r"`[124]\.0`", text(results, tmp_path).replace("temperature `1.0`", ""))


@pytest.mark.usefixtures("many_small_tables")
def test_pure_noise_seldom_gives_a_finding(tmp_path):
    draws = np.random.default_rng(1)
    reports = [
        said(tmp_path / str(n), lambda *_: draws.normal(0.5, 0.02), **GRID) for n in range(30)
    ]
    assert sum(words.count(" beats ") for words in reports) <= 5  # of 60
    assert not any("Avoid" in words or "larger than noise" in words for words in reports)


def test_models_that_do_not_differ_are_said_not_to(tmp_path):
    def accuracy(settings, seed):
        return 0.8 + 0.02 * (seed - 1) * (1 if settings["model"] == "mlp" else -1)

    words = said(tmp_path, accuracy, model=["mlp", "resmlp"])
    assert "A tie at this budget. The 2 ranked models cannot be told apart" in words


def test_one_seed_establishes_nothing(tmp_path):
    words = said(tmp_path, lambda s, _: 0.4 + 0.2 * (s["norm"] == "batch"), seeds=[0], **GRID)
    assert "One seed." in words
    assert not re.search("beats|cannot be told|larger than noise|detectable", words)


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (run, {}, "1 combination × 1 seed"),
        (
            bench,
            {"model": ["mlp", "resmlp"], "seeds": [0, 1]},
            "| `resmlp` | `kaiming_uniform` | `momentum` |",
        ),
        (run, {"optimizer": "adamw", "lr": 1e20}, "diverged at step"),
        (run, {"lr": [n / 1000 for n in range(1, 21)]}, "best and worst 8 levels"),
        (run, {"optimizer": "adamw", "lr": [1e20, 2e20, 3e20], "l2": [0, 1, 2]}, "9 of 9 comb"),
        (run, {"lr": 1e-9, "norm": ["none", "layer"]}, "Nothing trains"),
        (run, {"lr": "tune", "steps": 5, "batch_size": [64, 256]}, "untuned rate"),
        (run, GRID | {"init": ["xavier", "kaiming", "torch"], "combinations": 12}, "only some"),
        (run, {"norm": ["none", "layer"], "epochs": [1, 2]}, "### Side by side at 1 epoch"),
    ],
    ids=[
        "one trial",
        "two models",
        "diverged",
        "one axis",
        "all diverged",
        "idle",
        "tuned",
        "part",
        "budgets",
    ],
)
def test_any_study_gives_a_sensible_report(tmp_path, make, settings, words):
    markdown = text(make(tmp_path, **settings), tmp_path)
    assert words in markdown
    assert not re.search(r"\b(nan|inf|None|NA)\b", markdown)


def test_an_unfinished_run_says_so_first(tmp_path):
    run(tmp_path, **GRID)
    larger = plan(study(seeds=[0, 1], **GRID)).manifest
    with Store(tmp_path).recording(larger):
        markdown = text(tmp_path, tmp_path)
    first = re.search(r"^- .*", markdown, re.MULTILINE)[0]
    assert "**Unfinished.** Trials are missing for 9 of 9" in first
    assert "they use 1 of 2 seeds" in first
    assert not trainlab.load(tmp_path).cells.trains_well.any()


def test_a_folder_from_version_0_1_gets_a_report(tmp_path):
    assert "diverged at step" in text(ROOT / "tests" / "format-1", tmp_path)


@pytest.mark.usefixtures("real_figures")
def test_names_stay_text(tmp_path, monkeypatch):
    (tmp_path / "labelled.py").write_text("def init(weight, tag): weight.normal_(0, 0.2)")
    monkeypatch.syspath_prepend(tmp_path)
    inits = [{"name": "labelled:init", "tag": HOSTILE + "x" * 200}, "xavier"]
    named = {"name": "=1+1 ../" + HOSTILE, "description": HOSTILE, "norm": ["none", "layer"]}
    out = tmp_path / "report"
    markdown = text(run(tmp_path / "results", init=inits, **named), out)

    page = (out / "index.html").read_text(encoding="utf-8")
    assert (page.count("</script>"), page.count("<b>")) == (2, 0)
    rendered = GITHUB.render(markdown)
    assert not re.search('<b>|<em>|href="u"|</script>', rendered)
    assert f"tag={HOSTILE}" in html.unescape(rendered)
    (figure,) = out.glob("figures/*-effects.svg")
    assert "$\\x$" in "".join(ElementTree.parse(figure).getroot().itertext())
    with (out / "tables" / "cells.csv").open(encoding="utf-8") as table:
        assert {row["study"] for row in csv.DictReader(table)} == {"'" + named["name"]}


@given(
    st.text("ab1 .`*_[]()<>&~$#@:|\\!-+", min_size=1).filter(
        lambda name: name == " ".join(name.split())
    )
)
def test_markdown_shows_any_name_as_it_is(name):
    cells = pd.DataFrame({"a": [name], "b": [code(name)]})
    for block, count in [(Paragraph(name), 1), (Paragraph(code(name)), 1), (Table(cells), 2)]:
        shown = re.findall(
            "<(?:p|td).*?>(?:<code>)?(.*?)(?:</code>)?</(?:p|td)>",
            GITHUB.render(as_markdown([block])),
        )
        assert list(map(html.unescape, shown)) == [name] * count


def test_the_command_in_the_report_makes_the_run_again(tmp_path, monkeypatch):
    optimizers = [{"name": "momentum", "momentum": 0.5}, "adam"]
    first = run(tmp_path / "first", "reference", name="my study", optimizer=optimizers, steps=4)
    (command,) = re.findall("^trainlab (.*)", text(first, tmp_path), re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, [*shlex.split(command), "--workers=0"]).exit_code == 0
    assert_same_tables(trainlab.load("again"), first)


def test_a_new_report_removes_the_last_ones_files_and_no_others(tmp_path):
    out = tmp_path / "report"
    trainlab.report(run(tmp_path / "a", name="earlier"), out)
    (out / "figures" / "mine.png").write_text("mine")
    trainlab.report(run(tmp_path / "b", name="later"), out)
    assert [name for name in files(out) if "earlier" in name or "mine" in name] == [
        "figures/mine.png"
    ]
