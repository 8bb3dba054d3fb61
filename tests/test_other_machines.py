"""A portable engine's trials are every machine's, and a step time is one machine's alone."""

import json
import platform
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from helpers import ROOT, assert_same_tables, plan, study

import trainlab
from trainlab import TrainlabError
from trainlab.components.schedules import SCHEDULES
from trainlab.execution import provenance
from trainlab.store.folder import Store
from trainlab.store.records import TimingRecord, TrialRecord

OPTIONS = {"device": "cpu", "workers": 0, "progress": False}
RELEASE = torch.__version__.partition("+")[0]
TWO = study(activation=["relu", "tanh"], batch_size=2048, engine="compiled")


@contextmanager
def elsewhere():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provenance, "cpu_name", lambda: "an abacus")
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "BEADS")
        patch.setattr(platform, "machine", lambda: "wooden")
        patch.setattr(platform, "python_version", lambda: "3.99.0")
        patch.setattr(torch, "__version__", type(torch.__version__)(f"{RELEASE}+beads"))
        patch.setenv("ONEDNN_MAX_CPU_ISA", "ALL")
        yield patch


def stored(results, kind):
    return len(Store(results.folder).read(kind, ["seed"]))


@pytest.mark.parametrize(
    ("settings", "portable"),
    [
        ({"engine": "compiled"}, True),
        ({"engine": "fused"}, False),
        ({"engine": "both"}, False),
        ({"schedule": lambda progress: 1}, False),
    ],
)
def test_the_machine_leaves_the_provenance_of_portable_trials_alone(settings, portable):
    here = plan(study(**settings)).manifest
    with elsewhere() as patch:
        there = plan(study(**settings)).manifest
        patch.setattr(torch, "__version__", type(torch.__version__)("9.9.9+beads"))
        upgraded = plan(study(**settings)).manifest
    assert here.portable == there.portable == (here.work == there.work) == portable
    assert here.id != there.id
    assert upgraded.work != there.work


def test_two_machines_share_a_folders_trials_and_each_keeps_its_own_times(tmp_path):
    here = trainlab.bench(TWO, out=tmp_path, **OPTIONS)
    times, samples = here.timings, here.samples
    with elsewhere():
        untimed = trainlab.run(TWO, tmp_path, **OPTIONS)
        assert untimed.timings.empty
        assert untimed.cells.step_ms.isna().all()
        there = trainlab.bench(TWO, out=tmp_path, **OPTIONS)
    assert (there.runs, there.environment["cpu"]) == ([here.run, there.run], "an abacus")
    assert list(there.timings.passes) == [5, 5]
    assert set(there.samples.step_ms).isdisjoint(samples.step_ms)
    pd.testing.assert_frame_equal(there.trials, here.trials)

    back = trainlab.bench(TWO, out=tmp_path, **OPTIONS)
    assert (back.run, stored(back, TrialRecord), stored(back, TimingRecord)) == (here.run, 2, 20)
    pd.testing.assert_frame_equal(back.timings, times)
    pd.testing.assert_frame_equal(trainlab.load(tmp_path, there.run).timings, there.timings)
    parts = trainlab.compare(back, there).parts
    assert "the hardware differs" in parts["speed"].doubts[0]
    assert parts["bits"].summary == "the same in all 2 trials"


def test_shards_of_unlike_machines_merge_but_not_their_times(tmp_path):
    one, two, out = tmp_path / "1", tmp_path / "2", tmp_path / "merged"
    first = trainlab.bench(TWO, out=one, shard="1/2", **OPTIONS)
    with elsewhere():
        trainlab.bench(TWO, out=two, shard="2/2", **OPTIONS)
    with pytest.raises(TrainlabError, match=r"timed on machines that differ.*an abacus.*`run`"):
        trainlab.merge(one, two, out=out)
    assert not out.exists()

    trainlab.run(TWO, one, shard="1/2", **OPTIONS)
    with elsewhere():
        trainlab.run(TWO, two, shard="2/2", **OPTIONS)
    merged = trainlab.merge(one, two, out=out)
    assert merged.timings.empty
    assert_same_tables(merged, trainlab.run(TWO, tmp_path / "whole", **OPTIONS))
    assert set(merged.environment["cpu"].split(" and ")) == {first.environment["cpu"], "an abacus"}
    assert merged.environment["ONEDNN_MAX_CPU_ISA"] == "ALL and unset"
    assert merged.environment["data"] == first.environment["data"]
    assert trainlab.merge(two, one, out=out).runs == [merged.run]
    found = trainlab.verify(merged, **OPTIONS)
    assert (found.same, found.environment) == (True, "")

    timed = trainlab.bench(TWO, out=out, **OPTIONS)
    assert (list(timed.timings.passes), stored(timed, TrialRecord)) == ([5, 5], 2)
    assert trainlab.load(out, merged.run).timings.empty


def test_a_refusal_names_what_differs_beside_the_machine(tmp_path):
    trainlab.run(TWO, tmp_path / "1", shard="1/2", **OPTIONS)
    other = study(activation=["relu", "gelu"], batch_size=2048, engine="compiled")
    with elsewhere():
        trainlab.run(other, tmp_path / "2", shard="2/2", **OPTIONS)
        with pytest.raises(TrainlabError, match="has other settings"):
            trainlab.probe(other, tmp_path / "1", **OPTIONS)
    with pytest.raises(TrainlabError, match="they differ in activation"):
        trainlab.merge(tmp_path / "1", tmp_path / "2", out=tmp_path / "merged")


def test_a_probe_joins_the_run_of_another_machine(tmp_path):
    here = trainlab.run(TWO, tmp_path, **OPTIONS)
    with elsewhere():
        probed = trainlab.probe(TWO, tmp_path, where={"activation": "tanh"}, **OPTIONS)
    assert (probed.runs, probed.environment) == ([here.run], here.environment)
    assert set(probed.curves.activation) == {"tanh"}


@pytest.mark.parametrize(("engine", "blamed"), [("compiled", False), ("both", True)])
def test_verify_blames_the_machine_only_for_trials_that_it_can_change(tmp_path, engine, blamed):
    results = trainlab.run(TWO, tmp_path, engine=engine, **OPTIONS)
    with elsewhere() as patch:
        same = trainlab.verify(results, **OPTIONS)
        patch.setattr(SCHEDULES["constant"], "factor", lambda *_: 0.5)
        different = trainlab.verify(results, **OPTIONS)
    assert (same.same, different.same) == (True, False)
    for found in (same, different):
        assert ("an abacus" in found.environment) == bool(found.environment) == blamed


def test_a_run_that_names_no_machine_keeps_its_id_and_its_times(tmp_path):
    store = Store(shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "old"))
    run = json.loads((store.folder / "trainlab.json").read_text())["runs"][-1]
    assert (store.newest().id, store.newest().machine) == (run, None)
    assert len(store.timings(None, ["seed"])) == len(store.read(TimingRecord, ["seed"])) > 0
