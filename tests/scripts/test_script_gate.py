"""`regress`, `bisect` and `init`, in real repositories."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import small
import yaml
from helpers import REAL_PYTHON, git
from hypothesis import given
from hypothesis import strategies as st

import trainlab
from benchmarks.scripts.planted import FOLDER, command
from trainlab import Rules, TrainlabError
from trainlab.gate.judge.verdict import Change, Comparison, Part
from trainlab.scripts import copying
from trainlab.scripts.bisecting import Commit, search
from trainlab.scripts.launching import Place

LEARNING = Rules(only=("loss", "bits"))


def gated(script=None, **options):
    options = {"base": "HEAD", "rules": LEARNING, "progress": False, "max_seeds": 3} | options
    return trainlab.regress(script or small.script(), out="../out", **options)


def tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_slower_loader_is_caught_though_its_workers_could_use_the_pauses(commit, cli):
    commit({"train.py": small.text(workers=2, loading="time.sleep(0.003)", updates=20)})
    small.written(workers=2, loading="time.sleep(0.012)", updates=20)
    code, shown = cli("regress", "--base=HEAD", "--out=../out", "--", sys.executable, "train.py")
    assert (code, "largest change: data" in shown, "run by run" in shown) == (1, True, True)
    assert "a step has the same operators, arithmetic and bytes moved" in shown
    assert "the same loss in all" in shown
    assert trainlab.load("../out/new").trials.data_ms.min() > 4 * 12 / 2 * 0.7
    assert "a step: +" in Path("../out/comparison.md").read_text()
    assert trainlab.compare("../out/base", "../out/new").verdict == "regression"


def test_a_pause_hides_no_wait_of_a_loader_that_is_only_just_the_limit(commit):
    """A batch is one wait of 50 ms, and a step takes 40. A pause every four would hide that."""
    loading = "index % 4 or time.sleep(0.05)"
    text = small.text(workers=1, loading=loading, forward="time.sleep(0.04)", updates=20)
    commit({"train.py": text.replace("shuffle=True, ", "")})
    gated()
    updates = trainlab.load("../out/new").updates
    assert updates.step_ms[updates["update"] > 12].mean() > 48


def test_a_loader_that_keeps_up_leaves_the_turns_short(commit):
    commit({"train.py": small.text(workers=1, forward="time.sleep(0.2)", updates=4)})
    gated()
    assert trainlab.load("../out/new").trials.sitting.str.startswith("in turns").all()


def test_each_side_runs_its_own_code_with_shared_data_and_the_tree_stays(commit, monkeypatch):
    """The package is found through an absolute path, as an editable install's is."""
    start = (
        f"sys.path.append({str(Path('src').absolute())!r}); import lab\n"
        "sys.path.append('more'); from lab.rates import RATE\n"
        "assert open('data/rows').read() and not os.path.exists('saved/new')"
    )
    end = "[open(name, 'w').write('x') for name in ('saved/new', 'saved/old', 'notes')]"
    files = {"train.py": small.text(start=start, lr="RATE", end=end), "notes": "tracked"}
    commit(files | {"src/lab/rates.py": "RATE = 0.1", ".gitignore": "data\nsaved\n"})
    for name in ("data/rows", "saved/old"):
        Path(name).parent.mkdir()
        Path(name).write_text("ignored")
    before = tree()
    assert gated().parts["bits"].summary == "the same loss in all 36 updates"
    assert tree() == before

    Path("src/lab/rates.py").write_text("RATE = 0.001")
    assert gated().parts["loss"].verdict == "regression"


def make_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("old")


def checked(**options):
    return trainlab.check(small.script(**options), out="../logs", progress=False)


def test_no_program_changes_a_file_of_the_project_from_the_copy(commit):
    start = "assert open('../beside').read() == open('latest').read() == 'old'"
    end = "assert not os.system('echo new > latest; echo new >> out/log; rm many/1; touch many/a')"
    commit({"train.py": small.text(start=start, end=end), ".gitignore": "out\nmany\nlatest\n"})
    make_files("../beside", "out/last.pt", "out/log", *(f"many/{n}" for n in range(200)))
    Path("latest").symlink_to(Path("out/last.pt").absolute())
    before = tree()
    assert (gated().verdict, tree()) == ("pass", before)


@pytest.mark.parametrize(("limit", "value"), [("_MOST_BYTES", 20), ("_MOST_FILES", 8)])
def test_what_is_too_large_to_copy_must_be_shared_or_left_out(
    commit, cli, monkeypatch, limit, value
):
    monkeypatch.setattr(copying, limit, value)
    start = "assert open('my data/1').read() and open('small').read() and not os.listdir('out')"
    commit({"train.py": small.text(start=start), "my data/README": ""})
    make_files("small", *(f"{top}/{n}" for top in ("my data/more", "out") for n in range(9)))
    make_files("my data/1", "env/pyvenv.cfg", *(f"env/{n}" for n in range(9)))
    with pytest.raises(
        TrainlabError, match=r"for it: ('my data/more' and out|out and 'my data/more')"
    ):
        checked()
    with pytest.raises(TrainlabError, match=r"for it: out\. Pass --share out if"):
        checked(share=["my data"])
    with pytest.raises(TrainlabError, match="dta is no file or folder"):
        checked(share=["dta"])
    options = "--share=my data/", f"--leave-out={Path.cwd()}/out", "--out=../logs"
    assert cli("check", *options, "--", sys.executable, "train.py")[0] == 0


@pytest.mark.parametrize(
    "harm",
    [
        "open('data/rows', 'w')",
        "torch.save(1, 'data/rows')",
        "import shutil; shutil.rmtree('data/')",
        "os.remove('TREE/notes')",
        "open('TREE/new', 'w')",
        "os.makedirs('data/cache')",
        "open('scratch/best.pt', 'w')",
    ],
)
def test_python_writes_nothing_through_a_link_or_by_an_absolute_path(harm):
    small.written(end=harm.replace("TREE", str(Path.cwd())))
    make_files("data/rows", "notes", "../elsewhere/best.pt")
    Path("scratch").symlink_to("../elsewhere")
    before = tree()
    with pytest.raises(TrainlabError, match="scratch leads out of the project"):
        checked(share=["data"])
    found = checked(share=["data", "scratch"])
    assert ("PermissionError" in found.last_lines, tree()) == (True, before)


def test_paths_in_arguments_and_variables_lead_to_a_sides_own_files(commit, monkeypatch):
    start = (
        "rates = [float(open(f'{top}/rate').read()) for top in (sys.argv[1], os.environ['TOP'])]"
    )
    commit({"train.py": small.text(start=start, lr="min(rates)"), "rate": "0.1"})
    monkeypatch.setenv("TOP", str(Path.cwd()))
    Path("rate").write_text("0.001")
    assert gated(small.script(str(Path.cwd()))).parts["loss"].verdict == "regression"
    moved = Place(tree="/top", copy="/copy").moved("a=/top:/top/b /mnt/top/c /topic /top.d")
    assert moved == "a=/copy:/copy/b /mnt/top/c /topic /top.d"


def test_one_sides_results_stay_if_the_others_folder_is_refused(commit):
    commit({"train.py": small.text()})
    gated()
    shutil.rmtree("../out/new")
    trainlab.record(small.script(), "../out/new", runs=1, progress=False)
    with pytest.raises(TrainlabError, match="did not make"):
        gated()
    assert len(trainlab.load("../out/base").trials) == 3


def test_a_base_that_would_run_the_working_trees_code_is_refused(commit):
    commit({"train.py": small.text(), "run.sh": f"cd {Path.cwd()}; {sys.executable} train.py"})
    with pytest.raises(TrainlabError, match="both sides would run the same code"):
        gated(trainlab.Script(["sh", "run.sh"]))
    commit({"kernel.cu": "slower", ".gitignore": "*.so"})
    Path("kernel.so").touch()
    with pytest.raises(TrainlabError, match=r"both sides would load kernel\.so"):
        gated(base="HEAD~")


def test_two_ranks_take_turns_with_two_others(commit):
    commit({"distributed.py": (FOLDER / "distributed.py").read_text()})
    assert gated(trainlab.Script(command("distributed"), timeout=60)).verdict == "pass"
    new = trainlab.load("../out/new")
    assert (new.environment["processes"], new.trials.sitting[0][:8]) == (2, "in turns")


def test_code_that_the_commit_lacks_is_not_lent_to_it(commit):
    commit({"train.py": small.text(start="import helper")})
    Path("helper.py").touch()
    (doubt,) = gated().parts["runs"].doubts
    assert doubt.startswith("on the base side, the script exited with code 1")
    assert "helper" in Path(doubt.rpartition(" ")[2]).read_text()


def test_two_that_cannot_run_at_once_run_one_after_the_other(commit, tmp_path):
    lock = f"import fcntl; fcntl.flock(held := open({str(tmp_path / 'port')!r}, 'w'), 6)"
    commit({"train.py": small.text(start=lock)})
    assert gated().verdict == "pass"
    assert trainlab.load("../out/new").trials.sitting.str.startswith("run by run").all()


@pytest.mark.parametrize("place", ["start", "end"])  # the run that counts does not get to the end
def test_a_crash_that_does_not_come_back_is_no_pass(commit, tmp_path, place):
    (once := tmp_path / "once").touch()
    commit({"train.py": small.text()})
    small.written(**{place: f"if os.path.exists('{once}'): os.remove('{once}'); sys.exit(7)"})
    (doubt,) = gated().parts["runs"].doubts
    assert doubt.startswith("on the new side, the script exited with code 7")


def test_seeds_are_added_until_a_harmless_change_passes(commit):
    seeded = {"seed": "int(sys.argv[1])", "updates": 4}
    commit({"train.py": small.text(**seeded)})
    small.written(lr=0.099, **seeded)
    rules = Rules(only=("loss",), loss_margin=5)
    short = gated(small.script("{seed}"), rules=rules)
    assert short.parts["loss"].doubts[-1] == "3 runs of each side: --max-seeds 3 allows no more"
    assert gated(small.script("{seed}"), rules=rules, max_seeds=30).verdict == "pass"
    assert len(trainlab.load("../out/new").trials) > 3


def test_a_base_that_does_not_run_in_its_environment_is_refused(commit, tmp_path):
    commit({"train.py": small.text()})
    (tmp_path / "venv" / "bin").mkdir(parents=True)
    (tmp_path / "venv" / "bin" / "python").symlink_to(sys.executable)
    with pytest.raises(TrainlabError, match="Name it without a path"):
        gated(base=None, base_venv=tmp_path / "venv")


def test_each_environment_gives_the_script_its_own_packages(tmp_path, monkeypatch):
    """Both borrow this one's PyTorch."""
    for name, rate in {"old": 0.1, "new": 0.001}.items():
        subprocess.run([REAL_PYTHON, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        (packages,) = (tmp_path / name).glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        (packages / "library.py").write_text(f"RATE = {rate}")
    monkeypatch.setenv("PATH", f"{tmp_path}/new/bin:{os.environ['PATH']}")
    small.written(start="from library import RATE", lr="RATE")
    found = gated(trainlab.Script(["python", "train.py"]), base=None, base_venv=tmp_path / "old")
    assert found.parts["loss"].verdict == "regression"


def test_bisect_finds_the_commit_past_one_that_is_broken(commit, cli):
    texts = [small.text(), small.text(), "broken(", small.text(), *[small.text(lr=0.001)] * 2]
    for number, text in enumerate(texts):
        commit({"train.py": text}, f"Number {number}")
    Path("train.py").write_text("an edit that no commit has")
    arguments = "HEAD~5", "HEAD", "--only=loss", "--out=../out", "--", sys.executable, "train.py"
    code, shown = cli("bisect", *arguments)
    assert (code, shown.rpartition("first bad commit: ")[2][11:]) == (0, "Number 4")
    with pytest.raises(TrainlabError, match="give the good one first"):
        trainlab.bisect("HEAD", "HEAD~2", small.script(), out="../out")


def test_bisect_takes_a_study(commit):
    study = 'dataset = "mnist1d"\ninit = "mine:init"\nlr = 0.01\nsteps = 3\nseeds = [0]\n'
    for std in (0.3, 0.3, 0.2):
        code = f"def init(weight):\n    weight.normal_(std={std})\n"
        commit({"study.toml": study, "mine.py": code}, f"A spread of {std}")
    rules = Rules(only=("bits",), fail_on_bits=True)
    options = {"device": "cpu", "engine": "reference", "workers": 0, "progress": False}
    found = trainlab.bisect("HEAD~2", "HEAD", "study.toml", out="../out", rules=rules, **options)
    assert [each.subject for each in found.suspects] == ["A spread of 0.2"]
    assert sorted(found.judged.values()) == ["bad", "good"]


@given(st.integers(1, 40), st.data())
def test_the_first_bad_commit_is_among_the_suspects_and_no_other_that_was_judged(count, data):
    commits = [Commit(str(number), "") for number in range(count)]
    first = data.draw(st.integers(0, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1))) - {count - 1}

    def gate(commit):
        number = int(commit.name)
        harm = [Change({}, 1, 1, None, None, "")] * (number >= first)
        parts = [Part("runs", "", doubts=["it failed"] * (number in broken))]
        parts += [Part("speed", "", harm)] * (number not in broken)
        return Comparison("", "", "", {part.name: part for part in parts})

    found = search(commits, gate, lambda _: None)
    assert commits[first] in found.suspects
    assert {int(each.name) for each in found.suspects[:-1]} <= broken
    assert len(found.judged) <= len(broken) + count.bit_length() * (1 + len(broken)) + 1


@pytest.mark.parametrize("runner", ["cpu", "gpu"])
@pytest.mark.parametrize("subject", [["--", "python", "a b.py", "$HOME", "{seed}"], []])
def test_a_workflow_passes_actionlint_and_replaces_no_file(commit, cli, runner, subject):
    assert cli("init", f"--runner={runner}", *subject)[0] == 0
    path = Path(".github/workflows/trainlab.yml")
    Path(".github/actionlint.yaml").write_text("self-hosted-runner: {labels: [gpu]}")
    assert shutil.which("actionlint"), "install actionlint, as .ci/run does"
    subprocess.run(["actionlint", path], check=True)
    path.write_text("edited")
    with pytest.raises(TrainlabError, match="File exists"):
        cli("init")
    assert path.read_text() == "edited"


def test_a_command_cannot_become_an_expression_of_the_workflow(commit, cli):
    with pytest.raises(TrainlabError, match="cannot hold"):
        cli("init", "--", "echo", "${{ secrets.KEY }}")


def test_the_workflows_steps_fail_a_pull_request_that_learns_worse(commit, cli, tmp_path):
    """Its `python3` makes environments that stand for this one, and their pip only takes notes."""
    seen = "assert sys.argv[1:] == ['$HOME; it is text']"
    commit({"train.py": small.text(start=seen), "requirements.txt": "torch\n"})
    cli("init", "--steps=10", "--", "python", "train.py", "$HOME; it is text")
    commit({"train.py": small.text(start=seen, lr=0.001)})
    git("clone", "--depth=2", Path.cwd().as_uri(), str(tmp_path / "workspace"))

    own, temp = shlex.quote(sys.executable), tmp_path / "temp"
    programs = {
        "python3": f'mkdir -p "$4/bin" && cp {tmp_path}/stubs/* "$4/bin"',
        "stubs/pip": f'echo "$@" >> {tmp_path}/installed',
        "stubs/python": f'exec {own} "$@"',
        "stubs/trainlab": f'exec {own} -m trainlab "$@"',
    }
    for name, line in programs.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    files = {name: tmp_path / name for name in ("GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
    files["GITHUB_PATH"].touch()
    workflow, codes = yaml.safe_load(Path(".github/workflows/trainlab.yml").read_text()), []
    for step in (each for each in workflow["jobs"]["measure"]["steps"] if "run" in each):
        path = [*files["GITHUB_PATH"].read_text().split(), str(tmp_path), os.environ["PATH"]]
        variables = {"PATH": ":".join(path), "RUNNER_TEMP": temp, "SOURCE": "git+URL", **files}
        folder = tmp_path / "workspace" / step.get("working-directory", "")
        done = subprocess.run(["bash", "-ec", step["run"]], env=os.environ | variables, cwd=folder)
        codes.append(done.returncode)
    assert codes == [0, 0, 1, 0]
    assert "| loss | **regression** |" in files["GITHUB_STEP_SUMMARY"].read_text()
    assert (tmp_path / "installed").read_text().split()[3::3] == ["requirements.txt", "git+URL"]
