"""A stored trial is kept only if training again would give it. The reference is a fresh folder."""

import os
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import python, study

import trainlab
from trainlab import TrainlabError
from trainlab.store.folder import Store
from trainlab.store.records import TrialRecord

STUDY = """
dataset = "mnist1d"
model = "subject:network"
batch_size = 256
lr = 0.01
epochs = 1
seeds = [0]
keep_weights = true
"""
# Each setting reaches it another way. `late` acts only after the rehearsal's three updates.
SUBJECT = """
import json, os, pathlib, sqlite3, sys, torch
PROCESS = os.getpid()
HERE = pathlib.Path(__file__).parent
sys.path.insert(0, str(HERE / "src"))
from parts import sizes
AT_IMPORT = json.loads((HERE / "import.json").read_text())

def export():
    import never_imported

class Gain(torch.nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += self.training
        with (HERE / "calls.log").open("a") as log:
            log.write(".")
        return x * (self.late() if self.calls > 5 else 1)

    def late(self):
        import lately
        gain = float((HERE / "late.txt").read_text()) * float(os.getenv("SUBJECT_GAIN", "1"))
        if (HERE / "optional.txt").exists():
            gain *= float((HERE / "optional.txt").read_text())
        gain *= len(list((HERE / "stages").glob("*.stage"))) * (1 + (HERE / "boost").is_dir())
        return gain * lately.GAIN * AT_IMPORT["gain"]

def network(in_features, num_classes):
    (slope,) = sqlite3.connect(HERE / "unseen.db").execute("select * from slope").fetchone()
    hidden = torch.nn.Linear(in_features, sizes.WIDTH), torch.nn.LeakyReLU(slope), Gain()
    return torch.nn.Sequential(torch.nn.Flatten(), *hidden, torch.nn.Linear(sizes.WIDTH, 10))
"""
FILES = {
    "study.toml": STUDY,
    "subject.py": SUBJECT,
    "src/parts/sizes.py": "WIDTH = 16",
    "never_imported.py": "raise SystemError",
    "lately.py": "GAIN = 1",
    "import.json": '{"gain": 1}',
    "late.txt": "1",
    "stages/1.stage": "",
}


def set_slope(folder, slope):
    with sqlite3.connect(folder / "unseen.db") as database:  # opened by C, so no hook sees it
        database.executescript(f"drop table if exists slope; create table slope as select {slope}")


def unload():
    for name in ("subject", "parts", "parts.sizes", "lately", "drawn"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    unload()


def train(folder, out="out", workers=1):
    results = trainlab.run(folder / "study.toml", folder / out, device="cpu", workers=workers)
    assert results.errors == []
    return results


def stored(folder):
    return len(Store(folder / "out").read(TrialRecord, ["seed"]))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    set_slope(folder, 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        results = train(folder)
    unload()
    return results


@pytest.fixture
def project(original, tmp_path):
    """A copy, with the results. The original's files stay as they were, and must not count."""
    return shutil.copytree(original.folder.parent, tmp_path / "copy")


def test_what_was_read_is_recorded_and_nothing_else(original):
    read = original.inputs.query("kind != 'library'")
    unread = {"study.toml", "never_imported.py", "stages/1.stage"}
    others = {"SUBJECT_GAIN", "optional.txt", "stages", "boost"}
    assert set(read["name"]) == FILES.keys() - unread | others
    assert "numpy" in set(original.inputs["name"])


def test_an_unchanged_copy_trains_nothing(project, original):
    (project / "never_imported.py").write_text("edited")
    assert train(project).trials.equals(original.trials)
    assert stored(project) == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("src/parts/sizes.py", "WIDTH = 17"),
        ("import.json", '{"gain": 2}'),
        ("late.txt", "2"),
        ("lately.py", "GAIN = 2"),
        ("optional.txt", "2"),
        ("stages/2.stage", ""),
        ("boost/any.txt", ""),
        ("SUBJECT_GAIN", "2"),
        ("unseen.db", "0.5"),
    ],
)
def test_a_change_to_anything_that_it_reads_trains_afresh(
    project, original, monkeypatch, name, text
):
    if name == "unseen.db":
        set_slope(project, text)
    elif "." in name:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    else:
        monkeypatch.setenv(name, text)
    again, fresh = train(project), train(project, "fresh", workers=0)
    assert again.trials.fingerprint[0] == fresh.trials.fingerprint[0]
    assert again.trials.fingerprint[0] != original.trials.fingerprint[0]
    assert again.cells.parameters[0] == fresh.cells.parameters[0]
    assert trainlab.load(project / "out", original.run).trials.equals(original.trials)


def test_this_process_times_the_edited_code_too(project):
    train(project)
    (project / "src/parts/sizes.py").write_text("WIDTH = 64")  # of the same size
    results = trainlab.bench(project / "study.toml", out=project / "out", device="cpu", workers=1)
    assert results.cells.parameters[0] == 41 * 64 + 65 * 10
    assert sys.modules["parts.sizes"].WIDTH == 64
    assert results.timing_errors == []


def test_a_global_that_the_caller_has_set_is_not_ignored(project):
    train(project)
    sys.modules["subject"].AT_IMPORT["gain"] = 2  # which the first updates do not show
    with pytest.raises(TrainlabError, match=r"subject\.AT_IMPORT\['gain'\] has another value"):
        train(project)
    sys.modules["subject"].AT_IMPORT["gain"] = 1
    sys.modules["subject"].Gain.forward = lambda self, x: -x
    with pytest.raises(TrainlabError, match="trains otherwise in this process"):
        train(project)


def test_trials_of_the_callers_own_process_are_never_reused(project):
    train(project, "here", workers=0)
    assert len(train(project, "here", workers=0).runs) == 2


def test_a_file_that_changes_during_the_run_is_an_error_and_not_a_mixture(project):
    edit = "    subprocess.run(['sh', '-c', 'echo 0 | tr -d \"\\\\n\" >> late.txt'], cwd=HERE)\n"
    source = SUBJECT.replace("    hidden =", f"    import subprocess\n{edit}    hidden =")
    (project / "subject.py").write_text(source)
    (project / "late.txt").write_text("1.")
    (project / "study.toml").write_text(STUDY.replace("[0]", "[0, 1]").replace("true", "false"))
    results = trainlab.run(project / "study.toml", project / "out", device="cpu", workers=1)
    assert sorted(results.trials.status) == ["error", "ok"]
    assert "late.txt changed after the run had started" in results.errors[0]


def test_predict_refuses_a_network_that_a_setting_has_changed(project):
    x = np.zeros((1, 40))
    assert len(trainlab.predict(project / "out", x, project / "study.toml")) == 1
    set_slope(project, 0.9)
    with pytest.raises(TrainlabError, match="or something that it reads, has changed"):
        trainlab.predict(project / "out", x, project / "study.toml")
    (project / "lately.py").write_text("GAIN = 2")
    with pytest.raises(TrainlabError, match=r"lately\.py has changed"):
        trainlab.predict(project / "out", x, project / "study.toml")


ORDINARY = """
import functools, json, pathlib, numpy, torch
HERE = pathlib.Path(__file__).parent
settings = functools.cache(lambda: json.loads((HERE / "settings.json").read_text()))
positions = functools.cache(lambda count: torch.linspace(0, 1, count))

def data():
    for part in (HERE / "parts").iterdir():
        part.read_bytes()
    x = torch.randn(settings()["rows"], 4)
    return x, (x[:, 0] > 0).long()

class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        if not (HERE / "downloaded.npy").exists():
            numpy.save(HERE / "downloaded.npy", numpy.ones(1))
        self.gain = numpy.load(HERE / "downloaded.npy").item()

    def forward(self, x):
        return super().forward(self.gain * x + positions(4))

class Checkpoints(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        torch.save(self.param_groups[0]["params"], HERE / "checkpoint.pt")
        torch.load(HERE / "checkpoint.pt")
        if self.steps < settings()["stop_at"]:
            super().step()
"""


def test_code_that_caches_and_checkpoints_is_reused_until_its_shared_settings_change(tmp_path):
    (tmp_path / "subject.py").write_text(ORDINARY)
    (tmp_path / "study.toml").write_text(
        'dataset = "subject:data"\nmodel = "subject:Network"\noptimizer = "subject:Checkpoints"\n'
        "lr = 0.1\nepochs = 2\nseeds = [0, 1]\n"
    )
    (tmp_path / "parts").mkdir()
    for number in range(100):
        (tmp_path / "parts" / f"{number}.bin").touch()
    found = []
    for stop_at in (1000, 1000, 5):
        if stop_at == 5 or not found:
            (tmp_path / "settings.json").write_text(f'{{"rows": 500, "stop_at": {stop_at}}}')
        found.append((*train(tmp_path).trials.fingerprint, stored(tmp_path)))
    assert found[0] == found[1]
    assert found[2] == (*train(tmp_path, "fresh", workers=0).trials.fingerprint, 4)
    assert found[2][0] != found[0][0]


@pytest.mark.parametrize(
    "writing_back",
    [
        '(HERE / "import.json").write_text(json.dumps(AT_IMPORT, indent=1))',
        'with (HERE / "import.json").open("r+") as file: file.write(json.dumps(AT_IMPORT))',
    ],
    ids=["reformatted", "in place"],
)
def test_a_configuration_that_is_written_back_is_still_an_input(project, writing_back):
    (project / "subject.py").write_text(f"{SUBJECT}{writing_back}\n")
    before = train(project)
    assert "import.json" in set(before.inputs["name"])
    (project / "import.json").write_text('{"gain": 2}')
    assert train(project).trials.fingerprint[0] != before.trials.fingerprint[0]


def test_code_that_carries_on_from_its_own_output_is_never_reused(project):
    counting = 'AT_IMPORT["gain"] += 1\n(HERE / "import.json").write_text(json.dumps(AT_IMPORT))\n'
    (project / "subject.py").write_text(SUBJECT + counting)
    first = train(project)
    unload()
    assert train(project).trials.fingerprint[0] != first.trials.fingerprint[0]


def test_without_determinism_an_unseen_change_to_the_forward_pass_trains_afresh(project):
    (project / "study.toml").write_text(STUDY + "deterministic = false")
    before = train(project)
    set_slope(project, 0.9)
    assert train(project).trials.fingerprint[0] != before.trials.fingerprint[0]


def test_shards_that_read_different_files_are_not_merged(project):
    (project / "study.toml").write_text(STUDY.replace("0.01", "[0.01, 0.02]"))
    for number in (1, 2):
        (project / "late.txt").write_text(str(number))
        options = {"device": "cpu", "workers": 1, "shard": f"{number}/2"}
        trainlab.run(project / "study.toml", project / str(number), **options)
    with pytest.raises(TrainlabError, match=r"differ in late\.txt"):
        trainlab.merge(project / "1", project / "2", out=project / "merged")


def test_what_a_module_does_when_imported_reaches_no_other_trial(tmp_path):
    (tmp_path / "drawn.py").write_text(
        "import torch\ntorch.set_default_dtype(torch.float64)\nSCALE = torch.rand(()).item()\n"
        f"import os\nif os.getpid() != {os.getpid()}:\n    torch.optim.SGD.step = lambda _: None\n"
        "class Scaled(torch.optim.Adam):\n    def __init__(self, weights, lr):\n"
        "        super().__init__(weights, lr * SCALE)\n"
    )
    options = {"device": "cpu", "engine": "reference", "progress": False}
    both = study(optimizer=["sgd", "drawn:Scaled"], seeds=[0, 1]).beside(tmp_path)
    before = torch.get_rng_state()
    here = trainlab.run(both, tmp_path / "here", workers=0, **options).trials
    there = trainlab.run(both, tmp_path / "there", workers=1, **options).trials
    assert list(there.fingerprint) == list(here.fingerprint)
    assert torch.get_default_dtype() == torch.float32
    assert torch.equal(torch.get_rng_state(), before)


def test_two_studies_keep_their_own_data_under_one_name(tmp_path):
    draws, files = np.random.default_rng(0), []
    for name, width in {"a": 2, "b": 5}.items():
        (folder := tmp_path / name).mkdir()
        table = pd.DataFrame(draws.normal(size=(100, width))).add_prefix("f")
        table.assign(label=draws.integers(2, size=100)).to_csv(folder / "train.csv", index=False)
        files.append(folder / f"{name}.toml")
        files[-1].write_text(
            'dataset = { name = "csv", path = "train.csv" }\nmodel = { name = "mlp", depth = 1 }\n'
            "epochs = 1\nseeds = [0]\nkeep_weights = true\n"
        )
    options = {"device": "cpu", "workers": 0, "progress": False}
    both = trainlab.bench(*files, out=tmp_path / "both", **options)
    alone = [trainlab.run(file, file.parent / "out", **options) for file in files]
    assert list(both.cells.parameters) == [6, 12]
    assert list(both.trials.fingerprint) == [f for run in alone for f in run.trials.fingerprint]
    assert [both.weights(cell, 0)["output.weight"].shape[1] for cell in both.cells.cell] == [2, 5]
    assert len(both.rates) == 2
    assert trainlab.verify(both, sample=None, **options).same
    assert trainlab.compare(both, both).parts["cases"].summary == "2 cases on both sides"


def test_two_functions_of_one_name_are_two_models(tmp_path):
    def model(width):
        layers = torch.nn
        return lambda: layers.Sequential(
            layers.Flatten(), layers.Linear(40, width), layers.Linear(width, 10)
        )

    studies = [study(name=f"w{width}", model=model(width)) for width in (1, 2)]
    both = trainlab.bench(*studies, out=tmp_path, device="cpu", workers=0, progress=False)
    assert list(both.cells.parameters) == [61, 112]
    assert trainlab.verify(both, *studies, workers=0, progress=False).same


def test_a_library_is_known_by_its_files_under_one_version(tmp_path):
    script = "from trainlab.runtime.inputs import checksum; print(checksum('library', 'mine'))"
    (record := tmp_path / "mine-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (record / "top_level.txt").write_text("mine")
    found = []
    for code, script_hash in ["aa", "ab", "ba"]:
        (record / "RECORD").write_text(f"mine/x.py,{code},1\n../../bin/mine,{script_hash},1\n")
        path = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        found.append(subprocess.check_output([sys.executable, "-c", script], env=os.environ | path))
    assert found[0] == found[1] != found[2]


@pytest.mark.usefixtures("warm_python")
def test_the_plugin_does_not_take_two_folders_studies_for_one(tmp_path):
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        np.savez(
            folder / "data.npz", x=np.random.default_rng(0).normal(size=(50, 2)), y=[0, 1] * 25
        )
        (folder / "study.toml").write_text('dataset = { name = "npz", path = "data.npz" }')
        (folder / f"test_{name}.py").write_text(
            "import pytest\n@pytest.mark.trainlab('study.toml')\n"
            "def test_it(benchmark, trainlab_case):\n    trainlab_case.run(benchmark)\n"
        )
    done = python(
        "-m", "pytest", tmp_path, f"--trainlab-out={tmp_path}/out", "-p", "trainlab.plugin"
    )
    assert "two studies are named 'study', and each has its own npz" in done.stdout
