"""Training stored trials again."""

import json
import shutil
import sys

import pytest
from helpers import ROOT, run
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.components.schedules import SCHEDULES
from trainlab.engines.fused import learner
from trainlab.execution import provenance
from trainlab.verification.outcome import chosen


def verify(results, *studies, **options):
    return trainlab.verify(results, *studies, workers=0, progress=False, **options)


def command(*arguments):
    return CliRunner().invoke(app, ["verify", *map(str, arguments), "--workers", "0"])


def test_every_trial_is_the_same_again_and_the_folder_is_left_alone(tmp_path):
    levels = {"optimizer": ["sgd", {"name": "adam", "betas": [0.8, 0.9]}], "l2": [0, 0.01]}
    results = run(tmp_path, engine="both", lr="tune", norm={"name": "group", "groups": 2}, **levels)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    found = verify(results, sample=None)
    assert (found.same, found.trials, found.environment) == (True, len(results.trials), "")
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_level_that_refuses_its_unused_options_is_rebuilt(tmp_path):
    model = {"name": "odenet", "solver": "euler", "channels": 4}
    schedule = {"name": "step", "milestones": [1]}
    assert verify(run(tmp_path, model=model, batch_size=2048, schedule=schedule, epochs=2)).same


def test_a_sample_holds_every_level_and_diverged_trials(benched):
    sample = chosen(benched, 6)
    assert len(sample) == 6
    for column in ("init", "activation", "optimizer", "status"):
        assert set(sample[column]) == set(benched.trials[column])
    done = command(benched.folder, "--sample", 6)
    assert (done.exit_code, done.stdout.splitlines()[1]) == (0, "Same: bit for bit.")


def test_a_difference_has_its_first_step_its_gap_and_the_environment(tmp_path, monkeypatch):
    stored = run(tmp_path / "stored", epochs=3)
    monkeypatch.setattr(SCHEDULES["constant"], "factor", lambda _, at, epochs: 1 if at < 1 else 0.5)
    monkeypatch.setattr(provenance, "IMPORTED_SOURCES", (b"edited",))
    was, now = (r.history.train_loss[1] for r in (stored, run(tmp_path / "changed", epochs=3)))
    done = command(stored.folder)
    assert done.exit_code == 1
    # An epoch is 15 steps, and the first is untouched.
    assert (
        f"step 30: train_loss was {was:.9g} and is {now:.9g}, a gap of {abs(now - was):.2g}"
        in done.stdout
    )
    assert f"against {provenance.code_digest((b'edited',))}" in done.stdout


@pytest.mark.parametrize(
    ("target", "change", "step", "gap"),
    [
        ("inits.Kaiming.fill", lambda self, weight: weight.uniform_(), 0, "initial weights"),
        ("inits.Kaiming.fill", lambda self, weight: 1 / 0, 0, "raises ZeroDivisionError"),
        ("optimizers.Adam.direction", lambda self, w, g, *_: g / 0, 1, "diverged never, and now"),
    ],
)
def test_other_ways_to_differ(tmp_path, monkeypatch, target, change, step, gap):
    stored = run(tmp_path, "fused")
    monkeypatch.setattr(f"trainlab.components.{target}", change)
    learner._remembered.cache_clear()  # as in the new process that changed code would run in
    (found,) = verify(stored).differences
    assert found.step == step
    assert gap in found.gap


def test_the_same_weights_with_another_score_are_a_difference(tmp_path):
    results = run(tmp_path)
    results.trials.loc[0, "test_accuracy"] += 0.25
    assert "a gap of 0.25" in verify(results).differences[0].gap


def test_custom_code_runs_only_from_the_users_own_study(tmp_path):
    (tmp_path / "verified.py").write_text("from torch.nn import Tanh as Mine\n")
    text = 'dataset = "mnist1d"\nactivation = "verified:Mine"\nbatch_size = 2048\nlr = 0.01\n'
    (tmp_path / "own.toml").write_text(text + "epochs = 1\nseeds = [0]\n")
    (tmp_path / "other.toml").write_text('dataset = "mnist1d"\n')
    results = trainlab.run(tmp_path / "own.toml", tmp_path / "out", device="cpu", progress=False)
    del sys.modules["verified"]
    for studies in ([], [tmp_path / "other.toml"]):
        with pytest.raises(TrainlabError, match=r"verified:Mine.*--study"):
            verify(results, *studies)
    assert "verified" not in sys.modules
    assert command(results.folder, "--study", tmp_path / "own.toml").exit_code == 0


def test_an_option_in_a_manifest_cannot_name_code(tmp_path):
    results = run(tmp_path)
    (path,) = (tmp_path / "manifests").iterdir()
    manifest = json.loads(path.read_text())
    manifest["studies"][0]["levels"]["activation"]["relu"] = {"name": "no_such_module:Thing"}
    path.write_text(json.dumps(manifest))
    assert verify(trainlab.load(results.folder)).same


def test_a_folder_from_version_0_1_can_be_verified(tmp_path):
    found = verify(shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "old"))
    assert found.trials == 8
    assert "training_code" in found.environment
    assert not any("raises" in difference.gap for difference in found.differences)


def test_nothing_to_verify_is_no_success(tmp_path):
    run(tmp_path)
    shutil.rmtree(tmp_path / "trials")
    with pytest.raises(TrainlabError, match="no finished trial"):
        verify(tmp_path)
