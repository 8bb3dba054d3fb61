import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import assert_same_tables, plan, study
from hypothesis import given
from hypothesis import strategies as st

import trainlab
from trainlab import TrainlabError
from trainlab.execution import provenance
from trainlab.execution.shards import Shard, assign
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord
from trainlab.timing import session

OPTIONS = {"device": "cpu", "workers": 0, "progress": False}
SETTINGS = {
    "model": [{"name": "mlp", "depth": 3}, {"name": "resmlp", "blocks": 1, "width": 8}],
    "activation": ["relu", "tanh"],
    "batch_size": 1024,
    "lr": "tune",
    "search_trials": 7,
    "keep_weights": True,
}


def run(out, shard, **changes):
    return trainlab.run(study(**SETTINGS | changes), out, shard=shard, **OPTIONS)


def bench(out, shard):
    return trainlab.bench(study(**SETTINGS), out=out, shard=shard, **OPTIONS)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return [run(tmp_path_factory.mktemp("shard"), f"{number}/3").folder for number in (1, 2, 3)]


def test_merged_shards_are_the_whole_run(shards, tmp_path):
    whole, merged = run(tmp_path / "whole", None), trainlab.merge(*shards, out=tmp_path / "merged")
    assert_same_tables(merged, whole)
    assert (merged.run, merged.environment) == (whole.run, whole.environment)
    assert sum(len(trainlab.load(shard).trials) for shard in shards) == len(whole.trials)
    assert all(merged.weights(cell, 0) for cell in merged.cells.cell)

    trainlab.merge(*shards, out=merged.folder)
    run(merged.folder, None)
    assert len(Store(merged.folder).read(TrialRecord, ["seed"])) == len(whole.trials)


def test_timings_are_shared_out_and_merged_too(tmp_path):
    two = study(activation=["relu", "tanh"])
    parts = [trainlab.bench(two, out=tmp_path / n, shard=f"{n}/2", **OPTIONS) for n in "12"]
    assert [len(part.timings) for part in parts] == [1, 1]
    merged = trainlab.merge(tmp_path / "1", tmp_path / "2", out=tmp_path / "merged")
    assert sorted(merged.cells.step_ms) == sorted(part.timings.step_ms[0] for part in parts)


def test_more_shards_than_work(tmp_path):
    small = {"model": "mlp", "activation": "relu", "search_trials": 5}
    folders = [run(tmp_path / n, f"{n}/2", **small).folder for n in "12"]
    assert list(trainlab.merge(*folders, out=tmp_path / "merged").cells.status) == ["ok"]


def assert_refused(folders, out, message):
    with pytest.raises(TrainlabError, match=message):
        trainlab.merge(*folders, out=out)
    assert not out.exists()


def test_missing_repeated_and_unfinished_shards_are_named(shards, tmp_path, monkeypatch):
    out = tmp_path / "merged"
    assert_refused(shards[1:2], out, "missing shard 1/3, 3/3$")
    assert_refused([*shards, shards[1]], out, "both hold shard 2/3")
    with monkeypatch.context() as patch:
        patch.setattr(session, "time_plan", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            bench(stopped := tmp_path / "stopped", "3/3")
    assert_refused([*shards[:2], stopped], out, f"shard 3/3 in {stopped} is unfinished")
    bench(stopped, "3/3")
    assert_refused([*shards[:2], stopped], out, f"timed, but not {shards[0]}, {shards[1]};")


@pytest.mark.parametrize("kind", ["trials", "weights"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PK")])
def test_a_shard_that_lost_a_file_is_refused_and_a_merge_mends_its_own(
    shards, tmp_path, kind, damage
):
    fetched = shutil.copytree(shards[2], tmp_path / "fetched")
    damage(victim := min((fetched / kind).iterdir()))
    assert_refused([*shards[:2], fetched], tmp_path / "merged", f"{victim} is damaged or missing")

    merged = Store(trainlab.merge(*shards, out=tmp_path / "merged").folder)
    whole = merged.checksums()
    damage(merged.folder / kind / victim.name)
    trainlab.merge(*shards, out=merged.folder)
    assert merged.checksums() == whole


@pytest.mark.parametrize(
    ("shard", "changes", "message"),
    [
        ("3/3", {"seeds": [1]}, r"differ in seeds \(\[\[0\]\] against \[\[1\]\]\)"),
        ("3/3", {"batch_size": 2048}, "differ in batch_size"),
        ("3/4", {}, "divided differently: 1/3 against 3/4"),
        (None, {}, "is no shard"),
    ],
)
def test_shards_of_another_run_are_refused(shards, tmp_path, shard, changes, message):
    other = run(tmp_path / "other", shard, **changes).folder
    assert_refused([*shards[:2], other], tmp_path / "merged", message)


def test_a_shard_from_another_machine_is_refused(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "cpu_name", lambda: "another processor")
    other = run(tmp_path / "other", "3/3").folder
    assert_refused([*shards[:2], other], tmp_path / "merged", "cpu .* against another processor")


@pytest.fixture(scope="module")
def grid():
    return plan(trainlab.Study.read("short-grid")).manifest.studies


@given(count=st.integers(1, 70))
def test_the_grid_is_shared_out_evenly_in_whole_stacks(grid, count):
    places = assign(grid, count)
    sizes = Counter(places.values())
    assert len(places) == 1500
    assert set(sizes) == set(range(1, min(count, 60) + 1))
    assert {size % 25 for size in sizes.values()} == {0}
    assert max(sizes.values()) - min(sizes.values()) <= 25


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "1/0", "a/b", "1/2/3", "-1/4", ""])
def test_a_shard_that_cannot_be(text):
    with pytest.raises(TrainlabError, match="write I/N"):
        Shard.parse(text)
