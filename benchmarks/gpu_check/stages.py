"""The stages. Each gives its figures as it has them, and raises or exits if the card fails it."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import loky
import torch

import trainlab
from benchmarks.gate.faults import planting
from benchmarks.gate.timing import STUDY as GATED
from benchmarks.speed.race import race as run_race
from trainlab import Results, Rules, Study
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import this_machine
from trainlab.execution.resolving import recipes
from trainlab.gate import commands
from trainlab.gate.passes import Options
from trainlab.store.folder import Store
from trainlab.store.records import PLAIN_ENGINE
from trainlab.study.settings import OF_THE_SEARCH
from trainlab.timing.session import time_plan

Figures = Iterator[dict[str, object]]

_MOST_WORKERS = 12
_WORKERS_THAT_FILL_THE_CARD = 4  # with stacks; more only take turns on it
_BYTES_FOR_A_WORKER = 4 * 2**30
_TIMED_OF_THE_GRID = 40  # all 1,500 could take over ten minutes


@dataclass(frozen=True)
class Setup:
    device: str
    out: Path

    @property
    def rehearses(self) -> bool:
        return self.device == "cpu"

    @property
    def workers(self) -> int:
        """For small models, whose steps wait for the host. Several can share the card."""
        if self.rehearses:
            return 1
        room = torch.cuda.get_device_properties(0).total_memory // _BYTES_FOR_A_WORKER
        return max(1, min(loky.cpu_count() - 1, room, _MOST_WORKERS))

    def study(self, name: str, small: dict[str, Any], **changes: Any) -> Study:
        """A built-in study with these changes, and in a rehearsal also those in `small`."""
        tiny = {"epochs": 1, "seeds": [0], "lr": 0.01, **small} if self.rehearses else {}
        settings = Study.read(name).written | changes | tiny
        unused = OF_THE_SEARCH if "lr" in changes | tiny else ()
        return Study(**{key: value for key, value in settings.items() if key not in unused})


_CORNER = {"init": "kaiming", "activation": "tanh", "norm": "batch", "batch_size": 256}


def race(setup: Setup) -> Figures:
    cut = {"activation": "tanh", "norm": ["none", "batch"], "batch_size": [32, 256]}
    machine = this_machine(setup.device)
    warm_up = Study(
        **Study.read("short-grid").written | _CORNER | {"lr": 0.01, "epochs": 1, "seeds": [0]}
    )
    for study in (
        warm_up,
        setup.study("short-grid", _CORNER, **cut),
    ):  # the first loads the kernels
        with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
            seconds = run_race(study, machine, Path(folder)).sum()
    yield {
        "study": "short-grid, cut to tanh, the norms none and batch, and batches 32 and 256",
        "trainings, on one worker": int(seconds.trials),
        "ms a training": round(1000 * seconds.trainlab / seconds.trials, 2),
        "times as fast as the plain loop": round(seconds.plain / seconds.trainlab, 1),
        "times as fast as one with fused optimizers": round(seconds.tuned / seconds.trainlab, 1),
        "times as fast as a vmap ensemble": round(seconds.vmap / seconds.trainlab, 1),
    }


def tests(setup: Setup) -> Figures:
    """A rehearsal collects the GPU tests, and runs a few that stand in for them."""
    pytest = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    chosen = ["tests/gpu", "-k", "not throughput_study"]  # which has a stage of its own
    if setup.rehearses:
        subprocess.run([*pytest, *chosen, "--collect-only", "-qq"], check=True)
        chosen = ["tests/test_graphs.py", "-k", "not replayed_training"]
    elif find_spec("xdist"):
        chosen += ["-n", str(setup.workers)]
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
        results = Path(folder, "results.xml")
        code = subprocess.run([*pytest, *chosen, f"--junit-xml={results}"]).returncode
        cases = list(ElementTree.parse(results).iter("testcase"))
    bad = [c.get("name") for c in cases if any(c.find(t) is not None for t in ("failure", "error"))]
    yield {"tests": len(cases), "failed": bad}
    sys.exit(code)


def grid(setup: Setup) -> Figures:
    study = setup.study("short-grid", _CORNER)
    yield from _trained(setup, study, min(setup.workers, _WORKERS_THAT_FILL_THE_CARD))
    plan = make_plan([study], this_machine(setup.device))
    sample = study.model_copy(
        update={"combinations": None if setup.rehearses else _TIMED_OF_THE_GRID}
    )
    keys = {recipe.key for recipe in recipes(sample)}
    (whole,) = plan.studies
    part = replace(whole, cells=[cell for cell in whole.cells if cell.recipe.key in keys])
    with (store := Store(setup.out)).held():
        time_plan(replace(plan, studies=[part]), store, retime=False, progress=True)
    results = _faultless(trainlab.load(setup.out))
    yield {
        "combinations that fail": f"{results.cells.fails.sum()} of {len(results.cells)}",
        "combinations timed, in which every two levels meet": len(results.timings),
        "median step_ms": round(results.timings.step_ms.median(), 3),
    }


def throughput(setup: Setup) -> Figures:
    small = {"dataset": {"name": "generated", "examples": 100}, "batch_size": 32, "model": "mlp"}
    yield from _each_model(setup, setup.study("throughput", small), workers=1)  # it fills the card


def odenet(setup: Setup) -> Figures:
    """Briefly, since an adaptive solver's step waits for the host and can take 0.2 s."""
    networks: list[dict[str, Any]] = [
        {"name": "resnet", "blocks": 1},
        {"name": "odenet", "solver": "euler"},
    ]
    small = {"model": [each | {"channels": 4} for each in networks], "batch_size": 512}
    study = setup.study("resnet-vs-odenet", small, lr=0.01, epochs=1, seeds=[0])
    yield {"study": "resnet-vs-odenet for one epoch and seed at the rate 0.01, not tuned"}
    yield from _each_model(setup, study, setup.workers)


def gate_unchanged(setup: Setup) -> Figures:
    yield from _gated(setup, {}, Rules(), expected="pass")


def gate_slowed(setup: Setup) -> Figures:
    slowdown = 3 if setup.rehearses else 0.2
    yield {"planted slowdown of each step": f"{slowdown:.0%}"}
    fault = planting(slow={"by": slowdown, "where": {}})
    yield from _gated(setup, fault, Rules(only=("speed",)), expected="regression")


def _trained(setup: Setup, study: Study, workers: int) -> Figures:
    resumed, start = Store(setup.out).exists(), time.monotonic()
    results = _faultless(trainlab.run(study, setup.out, device=setup.device, workers=workers))
    yield {"trainings": len(results.trials), "workers": workers}
    if not resumed:  # or the time would be that of a part
        yield {"seconds to train": round(time.monotonic() - start, 1)}
    stacked = results.trials[results.trials.engine != PLAIN_ENGINE]
    if len(stacked):
        yield {"stacked trials that ran as a CUDA graph": f"{stacked.graphed.mean():.0%}"}


def _each_model(setup: Setup, study: Study, workers: int) -> Figures:
    yield from _trained(setup, study, workers)
    results = _faultless(trainlab.bench(study, out=setup.out, device=setup.device))
    loads = results.timings.set_index("cell").device_load
    for cell in results.cells.itertuples():
        accuracy = f"test accuracy {cell.test_accuracy:.1%}" if cell.status == "ok" else cell.status
        yield {cell.model: f"{cell.step_ms:.3g} ms a step, load {loads[cell.cell]:.2f}, {accuracy}"}


def _faultless(results: Results) -> Results:
    if errors := results.errors + results.timing_errors:
        sys.exit(errors[0])
    return results


def _gated(setup: Setup, variables: dict[str, str], rules: Rules, expected: str) -> Figures:
    study = Path(__file__).with_name("rehearsal.toml") if setup.rehearses else GATED
    base, new = (commands.this_side(name, study) for name in ("base", "new"))
    if setup.rehearses:  # beside other work, on a machine that may be busy
        rules = replace(rules, speed_margin=100)
    options = Options(setup.device, workers=0 if setup.rehearses else 1)
    found = commands.regress(base, replace(new, variables=variables), setup.out, options, rules)
    yield {"verdict": found.verdict} | {name: part.summary for name, part in found.parts.items()}
    if found.verdict != expected:
        sys.exit(f"the verdict should have been '{expected}'; see {setup.out / 'comparison.md'}")


def main(name: str, device: str, out: str, figures: str) -> None:
    stage: Callable[[Setup], Figures] = globals()[name.replace("-", "_")]
    for found in stage(Setup(device, Path(out))):
        with Path(figures).open("a") as file:
            print(json.dumps(found), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
