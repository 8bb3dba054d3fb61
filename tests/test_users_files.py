"""Every command replaces and deletes only what trainlab wrote."""

import numpy as np
import pytest
from helpers import run, study
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.own_files import OwnFiles
from trainlab.store.folder import Store

NAMES = st.sampled_from(["a", "b c", "deep/d"])
CONTENTS = st.dictionaries(NAMES, st.sampled_from([b"1", b"2"]))


def files(folder):
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@given(st.lists(st.one_of(NAMES, CONTENTS), max_size=8))
def test_no_order_of_writes_and_edits_loses_a_file_of_the_users(tmp_path_factory, steps):
    folder, users = tmp_path_factory.mktemp("own"), {}
    for step in steps:
        before = files(folder)
        if isinstance(step, str):
            (folder / step).parent.mkdir(exist_ok=True)
            (folder / step).write_bytes(users.setdefault(step, b"mine"))
        elif step.keys() & users.keys():
            with pytest.raises(TrainlabError, match="is in the way"):
                OwnFiles(folder, ".list").write(step, dropping_others=True)
            assert files(folder) == before
        else:
            OwnFiles(folder, ".list").write(step, dropping_others=True)
            assert files(folder) == step | users


def test_an_empty_file_has_nothing_to_lose(tmp_path):
    (tmp_path / "made by mktemp").touch()
    OwnFiles(tmp_path, ".list").write({"made by mktemp": b"1"})
    assert files(tmp_path) == {"made by mktemp": b"1"}


def test_a_list_cannot_reach_outside_its_folder(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (folder := tmp_path / "report").mkdir()
    (folder / ".list").write_text(f"../mine\n{tmp_path / 'mine'}\n")
    OwnFiles(folder, ".list").write({}, dropping_others=True)
    assert (tmp_path / "mine").exists()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    np.savez(folder / "new.npz", x=np.zeros((2, 40)))
    return run(folder, keep_weights=True).folder


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("report {results} --out {out}", "index.html"),
        ("report {results} --out {out}", "tables/cells.csv"),
        ("bench quick --out {out}/run --report {out}", "report.md"),
        ("compare {results} {results} --out {out}", "comparison.md"),
        ("regress --base HEAD --out {out}", "comparison.json"),
        ("predict {results} {results}/new.npz --out {out}/sample.csv", "sample.csv"),
        ("reproduce no-overflow --out {out}", "reproduction.json"),
        ("run quick --out {out}", "trainlab.json"),
    ],
)
def test_a_file_in_the_way_is_named_and_kept(results, tmp_path, command, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"ImageId,Label\n1,7\n")
    done = CliRunner().invoke(app, command.format(results=results, out=tmp_path).split())
    assert isinstance(done.exception, TrainlabError)
    assert str(tmp_path / name) in str(done.exception)
    assert "delete" not in str(done.exception).lower()
    assert files(tmp_path) == {name: b"ImageId,Label\n1,7\n"}


def test_a_results_folder_does_not_take_the_users_files_for_its_own(tmp_path):
    own = ["weights/pretrained.npz", "trials/2024-export.parquet", "manifests/a.json", ".lock"]
    for name in own:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert list(run(tmp_path, keep_weights=True).cells.status) == ["ok"]
    assert {tmp_path / name for name in own}.isdisjoint(Store(tmp_path).files())
    assert {(tmp_path / name).read_text() for name in own} == {"mine"}


def test_merge_keeps_the_probes_of_a_shard(tmp_path):
    options = {"device": "cpu", "workers": 0, "progress": False}
    trainlab.run(study(), tmp_path / "shard", shard="1/1", **options)
    probed = trainlab.probe(study(), tmp_path / "shard", **options)
    merged = trainlab.merge(tmp_path / "shard", out=tmp_path / "whole")
    assert len(merged.curves) == 15
    assert merged.curves.equals(probed.curves)


def test_reproducing_one_claim_keeps_the_other_verdicts(tmp_path):
    options = {"out": tmp_path, "device": "cpu", "workers": 0, "progress": False}
    first = trainlab.reproduce("no-overflow", "toy-answers", **options).verdicts
    trainlab.reproduce("euler-is-residual", **options)
    later = trainlab.reproduce("toy-answers", full=True, **options).verdicts.set_index("claim")
    assert set(later.index) == {*first.claim, "euler-is-residual"}
    assert set(later.verdict) == {"reproduced"}
    assert "budget (default against full)" in later.note["no-overflow"]
    assert "earlier run" not in later.note["toy-answers"]
    assert "euler-is-residual" in trainlab.report(tmp_path, tmp_path / "report").read_text()
