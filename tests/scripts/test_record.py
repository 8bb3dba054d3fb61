"""What is observed of a script, and what becomes of its processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import small
import torch
from helpers import REAL_PYTHON, run, wait_until

import trainlab
from benchmarks.scripts.planted import FOLDER
from trainlab import TrainlabError
from trainlab.scripts import launching
from trainlab.scripts.observer import journal, stopwatch
from trainlab.scripts.observer.loop import BACKWARD, Loop


def record(script, out="out", runs=1):
    return trainlab.record(script, out, runs=runs, progress=False)


def output(recording):
    return (recording.folder / recording.trials.log[0]).read_text()


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_losses_are_the_scripts_own_whatever_a_grad_scaler_does():
    shutil.copy(FOLDER / "scaled.py", "train.py")
    recording = record(small.script())
    assert list(recording.updates.loss) == list(map(float, output(recording).split()))
    skipped = recording.updates.optimizer.isna()
    assert (skipped[0], skipped.iloc[-1], recording.trials.status[0]) == (True, False, "ok")


def test_accumulated_losses_are_summed_and_a_closures_is_its_first():
    small.written(forward="(loss / 2).backward(retain_graph=True); print(1.5 * loss.item())")
    recording = record(small.script(), "one")
    assert list(recording.updates.loss) == pytest.approx(
        list(map(float, output(recording).split()))
    )
    shutil.copy(FOLDER / "fit.py", "train.py")
    recording = record(small.script(), "other")
    assert list(recording.updates.loss) == list(map(float, output(recording).split()))


@pytest.mark.parametrize(
    ("phase", "parts"),
    [
        ("data_ms", {"loading": "time.sleep(0.01)"}),
        ("forward_ms", {"forward": "time.sleep(0.04)"}),
        ("forward_ms", {"stepped": "time.sleep(0.04)"}),
        ("backward_ms", {"forward": "loss.register_hook(lambda _: time.sleep(0.04))"}),
        (
            "optimizer_ms",
            {"forward": "optimizer.register_step_pre_hook(lambda *_: time.sleep(0.04))"},
        ),
    ],
)
def test_a_wait_is_put_down_to_its_phase(phase, parts):
    updates = record(small.written(updates=6, **parts)).updates[1:]
    assert (updates[phase] >= 40).all()
    assert updates.filter(like="_ms").drop(columns="step_ms").median().idxmax() == phase


def test_the_work_of_a_step_and_the_peak_of_memory():
    recording = record(small.written(stepped="step == 8 and torch.ones(2**26); time.sleep(0.06)"))
    # The product, and that for the weight's gradient.
    assert recording.script.work["flops"] == 2 * (2 * 4 * 8 * 3)
    peaks = recording.updates.peak_bytes
    assert peaks.iloc[-1] - peaks[2] == pytest.approx(2**28, rel=0.1)


def test_the_peak_has_that_of_an_evaluation_after_the_last_update():
    evaluation = "for x in DataLoader(Rows()): pass\ntorch.ones(2**26)"
    peaks = record(small.written(updates=3, stepped="time.sleep(0.2)", end=evaluation)).updates
    assert peaks.peak_bytes.diff().iloc[-1] == pytest.approx(2**28, rel=0.1)


def test_scores_are_logged_or_printed_and_each_run_has_its_seed(cli):
    logging = "import trainlab; trainlab.log(val_loss=9); trainlab.log(val_loss=loss.detach())"
    small.written(seed="int(sys.argv[1])", end=f"{logging}; print('seed', sys.argv[1], '%')")
    arguments = "--out=out", "--runs=2", r"--metric=seed given=seed (\S+)"
    code, shown = cli("record", *arguments, "--", sys.executable, "train.py", "{seed}")
    recording = trainlab.load("out")
    assert (code, list(recording.scores["seed given"])) == (0, [0, 1])
    assert list(recording.scores.val_loss) == list(recording.updates.groupby("seed").loss.last())
    assert recording.trials.train_loss.is_unique
    assert cli("show", "out") == (0, shown)
    assert len(json.loads(cli("show", "out", "--table=updates", "--format=json")[1])) == 24
    trainlab.log(val_loss="it does nothing here")


def test_each_run_starts_afresh_and_leaves_nothing():
    small.written(start="assert not os.path.exists('last.pt')", end="torch.save(1, 'last.pt')")
    assert list(record(small.script(), runs=2).trials.status) == ["ok", "ok"]
    assert not Path("last.pt").exists()


@pytest.mark.parametrize(
    ("change", "first"),
    [
        ({}, None),
        ({"forward": "loss = loss * (1 + (step == 3))"}, "the gradients, in update 3"),
        ({"stepped": "step == 3 and torch.rand(1)"}, "the random state, in update 4"),
        ({"seed": 1}, "the batch, in update 1"),
        ({"stepped": "optimizer.param_groups[0]['lr'] /= 1 + (step == 3)"}, "weights, in update 4"),
    ],
)
def test_checksums_say_what_differs_first_between_two_recordings(change, first):
    for name, parts in (("base", {}), ("new", change)):
        script = small.written(updates=4, **parts)
        recording = trainlab.record(script, name, runs=1, checksums=True, progress=False)
    assert (list(recording.checksums["update"]), recording.checksums.weights.is_unique) == (
        [1, 2, 3, 4],
        True,
    )
    bits = trainlab.compare("base", "new", trainlab.Rules(fail_on_bits=True)).parts["bits"]
    assert [each.text.endswith(first) for each in bits.regressions] == [True] * bool(first)


def test_a_metric_that_is_not_printed_is_a_failure():
    small.written()
    (error,) = record(small.script(metrics=["accuracy=accuracy (.+)"]), runs=3).errors
    assert "printed nothing that matches" in error


@pytest.mark.usefixtures("real_figures")
def test_a_report_of_two_recordings_and_what_needs_a_study():
    one, other = (record(small.written(lr=lr), name) for name, lr in (("a", 0.1), ("<b>", 0.01)))
    page = trainlab.report([one, other], "report")
    assert "<b>" not in page.read_text()
    assert "The last against the first: regression" in Path("report/report.md").read_text()
    assert {path.name for path in Path("report/figures").glob("*.png")} == {"loss.png", "time.png"}
    study = run("study")
    for refused in (
        lambda: trainlab.compare(one, study),
        lambda: trainlab.verify(one),
        lambda: one.leaderboard,
        lambda: record(small.script(), "study"),
    ):
        with pytest.raises(TrainlabError, match="holds a s"):
            refused()


@pytest.mark.parametrize("stubborn", [False, True])
def test_steps_ends_a_long_script_after_it_has_evaluated(stubborn):
    text = small.text(updates=10**5, stepped="print('after', step)")
    if stubborn:
        text = text.replace(
            "loss.backward()", "try: loss.backward()\n    except BaseException: continue"
        )
    Path("train.py").write_text(text)
    recording = record(small.script(steps=7))
    assert (recording.errors, len(recording.updates)) == ([], 7)
    assert output(recording).split()[-1] == "7"


def test_a_real_python_needs_only_torch_keeps_its_sitecustomize_and_leaves_no_child(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('its own')")
    monkeypatch.setenv("PYTHONPATH", "site")
    small.written(
        end="print({'pandas', 'pydantic', 'rich', 'typer'} & set(sys.modules))\n"
        "os.system('setsid sleep 600 & echo $! > child')",
    )
    script = trainlab.Script([REAL_PYTHON, "train.py"])
    observed = launching.run(script, 0, journal.Orders(times=True))
    assert (observed.output.splitlines(), observed.failure) == (["its own", "set()"], "")
    wait_until(lambda: not is_alive(int(Path("child").read_text())))


def test_the_script_ends_when_trainlab_is_killed():
    waiting = ["sh", "-c", f"cd {Path.cwd().parent}; echo $$ > new; mv new pid; exec sleep 600"]
    with subprocess.Popen(
        [sys.executable, "-m", "trainlab", "check", "--out=o", "--", *waiting]
    ) as own:
        wait_until(Path("../pid").exists)
        own.kill()
    wait_until(lambda: not is_alive(int(Path("../pid").read_text())))


def test_on_cuda_times_come_from_events_that_are_read_only_once_the_card_is_past(monkeypatch):
    """A stand-in for the card, which takes 5 ms between two events and runs two updates behind."""
    events, written, card = [], [], SimpleNamespace(done=0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            assert stream == 1
            self.place = len(events)
            events.append(self)

        def query(self):
            return self.place < card.done

        def elapsed_time(self, later):
            assert later.query()
            return 5.0 * (later.place - self.place)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: device.index)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 123)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: setattr(card, "done", np.inf))
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(journal, "orders", journal.Orders)
    monkeypatch.setattr(journal, "write", lambda _, **facts: written.append(facts))
    loop, ends = Loop(), [0, 0]
    watch = stopwatch.Stopwatch(loop)
    watch._card = torch.device("cuda", 1)
    loop.add(watch)
    loop.tell("training_starts")
    for update in range(6):
        loop.backward_starts(torch.tensor(float(update)))
        loop.during(BACKWARD, int)
        loop.step_ends()
        ends.append(len(events))
        assert (len(written), card.done < np.inf) == (max(0, update - 2), True)
        card.done = ends[-3]
    loop.move_on()
    loop.tell("script_ends")
    assert [(each["loss"], each["backward_ms"]) for each in written] == [(n, 5) for n in range(6)]
    assert written[0]["peak_bytes"] == 123
