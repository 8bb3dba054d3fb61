"""`trainlab check`, on scripts of many styles and on faults that are planted in them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import small
from helpers import ROOT

import trainlab
from benchmarks.scripts.findings import checked, is_named
from benchmarks.scripts.planted import CLEAN, FAULTS, Fault, command
from trainlab import TrainlabError
from trainlab.scripts import launching
from trainlab.scripts.checking import REMEDIES
from trainlab.scripts.observer.journal import Orders


def check(script, **options):
    return trainlab.check(script, out="logs", progress=False, **options)


def printed(output):
    """Without what libraries say of times and processes."""
    return [line for line in output.splitlines() if line.startswith(("0", "1.", "val_", "epoch"))]


@pytest.mark.parametrize("script", CLEAN)
def test_a_clean_script_has_no_finding_and_keeps_its_bits(script):
    found = checked(script, backend="aot_eager")
    assert (found.findings, found.failure, found.unchecked) == ([], "", {}), found.last_lines
    assert found.updates >= 8

    words = command(script, "aot_eager")
    alone = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    timed = launching.run(trainlab.Script(words), 0, Orders(times=True))
    assert len(timed.leaders[0].of("times")) == found.updates
    assert printed(alone)
    assert printed(alone) == printed(timed.output) == printed(Path("logs/run-1.log").read_text())


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_named_with_its_line(name):
    found = checked(FAULTS[name].script, FAULTS[name])
    assert is_named(FAULTS[name], found), found
    assert found.exit_code == 1
    also = {"no-gradient"} if name == "a head replaced too late" else set()  # the old head
    assert {each.name for each in found.findings} == {FAULTS[name].finding, *also}


def test_each_finding_has_a_planted_fault_and_a_row_in_the_docs():
    assert {fault.finding for fault in FAULTS.values()} == set(REMEDIES)
    docs = (ROOT / "docs" / "scripts.md").read_text()
    assert [name for name in REMEDIES if f"| `{name}` |" not in docs] == []


def test_the_example_gives_what_the_readme_shows(cli):
    shutil.copy(ROOT / "examples" / "script" / "train.py", ".")
    code, output = cli("check", "--out=logs", "--", sys.executable, "train.py")
    shown = (ROOT / "README.md").read_text().partition("check -- python train.py\n")[2]
    lines = shown.partition("```")[0].strip().splitlines()
    assert (code, len(lines)) == (1, 6)
    assert [line for line in lines if " ".join(line.split()) not in output] == []

    intended = "--ignore=probabilities-as-logits, evaluates-in-train-mode"
    arguments = intended, "--ignore=scheduler-not-stepped", "--format=json", "--out=logs"
    code, output = cli("check", *arguments, "--", sys.executable, "train.py")
    assert (code, len(json.loads(output)["silenced"])) == (0, 3)


@pytest.mark.parametrize(
    "edits",
    [
        # It resumes from its own checkpoint.
        {
            "for epoch in": "import os\nif os.path.exists('last.pt'):\n"
            "    model.load_state_dict(torch.load('last.pt'))\nfor epoch in",
            "    scheduler.step()": "    scheduler.step(); "
            "torch.save(model.state_dict(), 'last.pt')",
        },
        # It evaluates on its training loader, with gradients on.
        {"in validation)": "in [*train, *train])", "with torch.no_grad():": "if True:"},
        # One line makes both loaders.
        {
            "validation = DataLoader(": "train, validation = (DataLoader(train.dataset, n, n > 8) "
            "for n in (32, 8))\n_ = (",
            ", batch_size=32)": ")",
        },
        # TorchScript compiles a loss.
        {"nn.CrossEntropyLoss()": "torch.jit.script(nn.CrossEntropyLoss())"},
        # A step raises, and the script goes on.
        {"for epoch in": "try: optimizer.step(lambda: 1 / 0)\nexcept: pass\nfor epoch in"},
    ],
)
def test_usual_habits_are_no_findings(edits):
    found = checked("classifier", Fault("classifier", edits, "", ""))
    assert (found.findings, found.failure, found.updates) == ([], "", 30), found.last_lines
    assert {path.name for path in Path().iterdir()} == {"classifier.py", "logs"}


def test_a_difference_that_training_never_meets_is_no_finding():
    unseeded = "noise = torch.tensor(int.from_bytes(os.urandom(2)))"
    assert check(small.written(forward=unseeded)).exit_code == 0


def test_the_operator_that_is_named_is_one_that_matters():
    luck = "torch.tensor(int.from_bytes(os.urandom(2)) / 1e5)"
    script = small.written(forward=f"logged = {luck}\n    loss = loss + {luck} * (step > 4)")
    (finding,) = check(script).findings
    line = Path("train.py").read_text().splitlines()[int(finding.line.partition(":")[2]) - 1]
    assert (finding.update, line.split()[:3]) == (5, ["loss", "=", "loss"])


def test_a_script_that_was_ended_early_says_what_was_not_checked():
    shutil.copy(ROOT / "benchmarks" / "scripts" / "clean" / "classifier.py", "train.py")
    found = check(small.script(steps=5))
    assert (found.updates, found.exit_code) == (5, 0)
    assert set(found.unchecked) == {"same-order", "scheduler-not-stepped"}


@pytest.mark.parametrize(
    ("parts", "failure"),
    [
        ({"end": "1 / 0"}, "exited with code 1"),
        ({"updates": 0, "start": "sys.exit()"}, "made no update that"),
        ({"stepped": "time.sleep(600 * (step == 3))"}, "made no update for 3 s"),
        ({"stepped": "step == 5 and os._exit(0)"}, "cut off"),
        ({"end": "", "stepped": "torch.Tensor.isfinite = None"}, "could not be observed"),
        ({"end": "os.mkdir(os.environ['TRAINLAB_DATA'] + '/once')"}, "code 1"),
    ],
)
def test_a_script_that_fails_hangs_or_never_trains_is_no_pass(parts, failure):
    small.written(**parts)
    found = check(small.script(timeout=3 if "3 s" in failure else 60))
    assert (found.exit_code, found.findings) == (3, [])
    assert failure in found.failure


def test_its_output_is_kept_and_no_escape_code_reaches_the_terminal(cli):
    small.written(end="print('\\x1b[2Jlast [bold]words'); sys.exit(5)")
    code, output = cli("check", "--out=logs", "--", sys.executable, "train.py")
    assert (code, "[2Jlast [bold]words" in output, "\x1b" in output) == (3, True, False)
    assert "\x1b[2Jlast" in Path("logs/run-1.log").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "-- python train.py"),
        (["check", "--steps=0", "--", "true"], "1 or more"),
        (["check", "--ignore=same-ordr", "--", "true"], "did you mean 'same-order'"),
        (["check", "--out=logs", "--", "no-such-program"], "cannot start no-such-program"),
        (["record", "--out=o", "--metric=accuracy", "--", "true"], "NAME=REGEX"),
        (["record", "--out=o", "--metric=a=(", "--", "true"], "unterminated"),
        (["regress", "--out=o", "--", "true"], "--base GIT_REF"),
        (["regress", "--out=o", "--base=HEAD", "--", "true"], "no git repository"),
        (["regress", "--out=o", "--device=cpu", "--", "true"], "--device does not go with"),
        (["regress", "--out=o", "--steps=5"], "--steps goes only with"),
    ],
)
def test_bad_usage_is_refused_in_words(cli, arguments, message):
    with pytest.raises(TrainlabError, match=message):
        cli(*arguments)


def test_a_log_of_the_users_is_not_replaced():
    Path("logs").mkdir()
    Path("logs/run-2.log").write_text("mine")
    with pytest.raises(TrainlabError, match="in the way"):
        check(small.written())
    assert Path("logs/run-2.log").read_text() == "mine"
