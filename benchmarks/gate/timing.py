"""Whole runs of `regress --only speed`, with and without a planted slowdown."""

import copy
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
from pytest_benchmark.utils import parse_compare_fail

from benchmarks.gate.faults import planting
from benchmarks.gate.tally import report
from trainlab import Results, Rules, Study, compare, load
from trainlab.gate import commands
from trainlab.gate.passes import Options
from trainlab.gate.seeds import Budget

STUDY = Path(__file__).with_name("small.toml")
SCENARIOS = {
    "quiet": "Unchanged, interleaved",
    "busy": "Unchanged, interleaved, with a busy neighbour",
    "level": "One level 10% slower, interleaved",
    "everything": "Everything 10% slower, interleaved",
    "case": "One case's plain step 30% slower, interleaved",
    "stored": "Unchanged, against a stored baseline",
}

Passes = list[list[pd.DataFrame]]  # each with the samples of both sides

_OPTIONS = Options(device="cpu", workers=1, progress=False, budget=Budget(max_seeds=0))
_RULES = Rules(only=("speed",))
_ALONE = ("quiet", "busy")  # the others run side by side, each comparison on a core of its own
# It streams through memory, in bursts, on whichever core it is sent to.
_NEIGHBOUR = """
import os, random, time
cores, data = sorted(os.sched_getaffinity(0)), bytearray(2**26)
while os.getppid() == {parent}:
    os.sched_setaffinity(0, [random.choice(cores)])
    end = time.monotonic() + random.uniform(0.2, 2)
    while time.monotonic() < end:
        bytes(data)
    time.sleep(random.uniform(0, 0.5))
"""


def measure(scenario: str, count: int, out: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[: 1 if scenario in _ALONE else 2]
    with (
        _neighbour() if scenario == "busy" else nullcontext(),
        ProcessPoolExecutor(len(cores), get_context("spawn")) as pool,
    ):
        lanes = [
            pool.submit(_lane, scenario, range(lane, count, len(cores)), out, core)
            for lane, core in enumerate(cores)
        ]
        found = [outcome for lane in lanes for outcome in lane.result()]
    events = {"pytest-benchmark's_median:10%": [outcome["old_gate"] for outcome in found]}
    if _fault(scenario, 0):
        events = {"caught_and_named": [outcome["named"] for outcome in found], **events}
    report(SCENARIOS[scenario], [outcome["verdict"] for outcome in found], **events)
    print(pd.DataFrame(found)[["passes", "seconds"]].agg(["median", "max"]).round(), flush=True)


def _lane(scenario: str, numbers: range, out: Path, core: int) -> list[dict[str, Any]]:
    if scenario not in _ALONE:
        os.sched_setaffinity(0, [core])
    outcomes = []
    for number in numbers:
        record = out / scenario / f"{number}.json"
        if not record.exists():  # so that a stopped measurement resumes
            record.write_text(json.dumps(_compare_once(scenario, number, out)))
        outcomes.append(json.loads(record.read_text()))
    return outcomes


def _compare_once(scenario: str, number: int, out: Path) -> dict[str, Any]:
    started, folder = time.monotonic(), out / scenario / str(number)
    base, new = (commands.this_side(name, STUDY) for name in ("base", "new"))
    if fault := _fault(scenario, number):
        new = replace(new, variables=planting(slow=fault))
    stored = _baseline(number, out) if scenario == "stored" else None
    comparison = commands.regress(stored or base, new, folder, _OPTIONS, _RULES)
    named = [
        {facet: level for facet, level in change.levels.items() if facet != "engine"}
        for change in comparison.parts["speed"].regressions
    ]
    return {
        "verdict": comparison.verdict,
        "named": bool(fault) and named == [fault["where"]],
        "old_gate": _old_gate_fails(stored or load(folder / "base"), load(folder / "new")),
        "seconds": time.monotonic() - started,
        "passes": int(load(folder / "new").samples.pass_number.max()),
    }


def _baseline(number: int, out: Path) -> Results:
    folder = out / "baselines" / str(number)
    if (folder / "trainlab.json").exists():
        return load(folder)
    return commands.baseline(commands.this_side("base", STUDY), folder, _OPTIONS)


def _fault(scenario: str, number: int) -> dict[str, Any]:
    study, chance = Study.read(STUDY), random.Random(number)
    case = {axis: chance.choice(study.given[axis]).name for axis in study.axes}
    level = dict([chance.choice(list(case.items()))])
    faults: dict[str, dict[str, Any]] = {
        "level": {"by": 0.1, "where": level},
        "everything": {"by": 0.1, "where": {}},
        "case": {"by": 0.3, "where": case, "engines_too": False},
    }
    return faults.get(scenario, {})


def _old_gate_fails(base: Results, new: Results) -> bool:
    """pytest-benchmark's own check, on each plain step's median in the first pass."""
    check = parse_compare_fail("median:10%")
    earlier, later = (
        run.samples.query("engine == 'reference' and pass_number == 1").groupby("cell").step_ms
        for run in (base, new)
    )
    medians = zip(later.median(), earlier.median(), strict=True)
    return any(check.fails({"median": now}, {"median": before}) for now, before in medians)


@contextmanager
def _neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR.format(parent=os.getpid())]) as process:
        try:
            yield
        finally:
            process.kill()


def simulate(count: int, draws: int, out: Path) -> None:
    """From the unchanged runs."""
    chance = random.Random(0)
    for scenario in _ALONE:
        folders = [out / scenario / str(number) for number in range(count)]
        runs = [[load(folder / side) for side in ("base", "new")] for folder in folders]
        passes = [
            [run.samples[run.samples.pass_number == number] for run in pair]
            for pair in runs
            for number in range(1, commands.FIRST_PASSES + 1)
        ]
        for factor, wanted in ((1, draws), (1.05, draws // 5)):
            verdicts = [_drawn(runs[0][0], passes, factor, chance) for _ in range(wanted)]
            report(f"Simulation: {SCENARIOS[scenario]}; passes drawn, times × {factor}", verdicts)

    bases = [_baseline(number, out) for number in range(count)]
    news = [load(out / "stored" / str(number) / "new") for number in range(count)]
    for factor in (1.05, 1.1, 1.5):
        slowed = [
            _with_samples(new, new.samples.eval(f"step_ms = step_ms * {factor}")) for new in news
        ]
        report(
            f"Simulation: every time multiplied by {factor}, against a stored baseline",
            [compare(*pair, _RULES).verdict for pair in zip(bases, slowed, strict=True)],
        )
    crossed = [(b, n) for i, b in enumerate(bases) for j, n in enumerate(news) if i != j]
    report(
        f"Simulation: {SCENARIOS['stored']}; each run against every other's baseline",
        [compare(*pair, _RULES).verdict for pair in crossed],
        **{"pytest-benchmark's_median:10%": [_old_gate_fails(*pair) for pair in crossed]},
    )


def _drawn(run: Results, passes: Passes, factor: float, chance: random.Random) -> str:
    """The verdict on passes that are added while it is undecided, as `regress` adds them."""
    drawn = [chance.sample(pair, 2) for pair in chance.sample(passes, commands.MOST_PASSES)]
    for count in range(commands.FIRST_PASSES, commands.MOST_PASSES + 1):
        base, new = (_with_passes(run, side) for side in zip(*drawn[:count], strict=True))
        new.samples["step_ms"] *= factor
        if (verdict := compare(base, new, _RULES).verdict) != "cannot tell":
            break
    return verdict


def _with_passes(run: Results, passes: tuple[pd.DataFrame, ...]) -> Results:
    numbered = [rows.assign(pass_number=n, sitting="drawn") for n, rows in enumerate(passes, 1)]
    return _with_samples(run, pd.concat(numbered, ignore_index=True))


def _with_samples(run: Results, samples: pd.DataFrame) -> Results:
    made = copy.copy(run)
    made.timings, made.cells, made.samples = run.timings, run.cells, samples
    return made
