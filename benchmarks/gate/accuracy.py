"""Real trainings with reordered sums, and with a weakened Adam, judged as the gate would."""

import copy
import itertools
import os
import random
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.gate.faults import planting
from benchmarks.gate.tally import report
from trainlab import Comparison, Results, Rules, load
from trainlab.gate.judge.pairing import Pairing
from trainlab.gate.judge.quality import Quality
from trainlab.gate.judge.stability import Stability
from trainlab.gate.judge.trials import Trials
from trainlab.gate.seeds import Allowance, Budget
from trainlab.store.records import ACCURACY
from trainlab.study.settings import built_in_studies

_SEEDS_EACH = 3
_WEAKENED_TO = 0.25  # which costs Adam 2.5 points on the full grid
_ADAM = {"optimizer": "adam"}
_ONE_MODEL, _ITS_SEEDS = Path(__file__).with_name("one-model.toml"), 1000


class Trainings:
    """A study on many seeds, on the fused engine, whose Python the faults can reach."""

    def __init__(self, file: Path, seeds: int, out: Path) -> None:
        self.name, self._file, self._out = file.stem, file, out / f"accuracy-{file.stem}"
        self.seeds = list(range(seeds))
        self._results = self._trained("base")
        self._pairing = Pairing(self._results, self._trained("reordered", reorder={}))
        self.base, self.reordered = self._pairing.trials

    @cached_property
    def weakened(self) -> pd.DataFrame:
        """The fault leaves the other optimizers' bits alone, so they need not train again."""
        weak = self._trained("weakened", reorder={}, weaken_adam={"to": _WEAKENED_TO})
        adam = Pairing(self._results, weak).trials[1].query("optimizer == 'adam'").copy()
        adam["case"] = adam.cell.map(self.base.groupby("cell").case.first())
        return pd.concat([self.reordered[self.reordered.optimizer != "adam"], adam])

    def _trained(self, variant: str, **faults: dict[str, Any]) -> Results:
        text = re.sub(r"(?m)^(engine|include).*", "", self._file.read_text())
        text = re.sub(r"(?m)^seeds = .*", f"seeds = {self.seeds}", text)
        if "weaken_adam" in faults and "combinations =" not in text:
            text = re.sub(r"(?m)^optimizer = .*", 'optimizer = "adam"', text)
        self._out.mkdir(parents=True, exist_ok=True)
        file = self._out / f"{variant}.toml"
        file.write_text(text)
        command: list[str | Path] = [sys.executable, "-m", "trainlab", "run", file]
        command += ["--device", "cpu", "--engine", "fused", "--out", self._out / variant]
        command += ["--rates-from", self._out / "base"] if faults else []
        variables = os.environ | (planting(**faults) if faults else {})
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        return load(self._out / variant)

    def judged(self, new: pd.DataFrame, seeds: Sequence[int]) -> Comparison:
        """As by `compare`."""
        pairing = copy.copy(self._pairing)
        pairing.groups = self._pairing.groups
        pairing.trials = self.base[self.base.seed.isin(seeds)], new[new.seed.isin(seeds)]
        trials, rules = Trials(pairing), Rules()
        quality = Quality(trials, rules)
        parts = (
            quality.metric(ACCURACY),
            quality.loss(),
            Stability(pairing, trials, rules).divergence(),
        )
        return Comparison("", "", "", {part.name: part for part in parts})

    def gated(self, new: pd.DataFrame, order: list[int]) -> tuple[Comparison, int]:
        """As by `regress`, with time enough for all its seeds; and how many of them it used."""
        seeds, allowance = order[:_SEEDS_EACH], Allowance(Budget(), seconds_to_double=1)
        while (found := self.judged(new, seeds)).verdict == "cannot tell":
            if not (added := allowance.next_round({self.name: seeds}, {self.name: order})):
                break
            seeds = seeds + added[self.name]
        return found, len(seeds)

    def orders(self, count: int) -> list[list[int]]:
        chance = random.Random(0)
        return [chance.sample(self.seeds, len(self.seeds)) for _ in range(count)]


def measure(name: str, comparisons: int, out: Path) -> Trainings:
    runs = Trainings(built_in_studies()[name], _SEEDS_EACH * comparisons, out)
    apart = [runs.seeds[start : start + _SEEDS_EACH] for start in runs.seeds[::_SEEDS_EACH]]
    _report_real_faults(runs, apart, "")
    return runs


def simulate_added_seeds(runs: Trainings, draws: int) -> None:
    for fault, new in {"reordered sums": runs.reordered, "Adam weakened": runs.weakened}.items():
        _report_gated(runs, new, draws, fault)


def one_model(draws: int, out: Path) -> None:
    """The noise is that of real trainings, and the loss is set exactly."""
    runs = Trainings(_ONE_MODEL, _ITS_SEEDS, out)
    noise = runs.reordered.score - runs.base.score
    print(f"Reordered sums move one trial by {100 * noise.std():.2f} points")
    for points in (0, 0.5, 1, 1.5, 2):
        score = runs.reordered.score - noise.mean() * bool(points) - points / 100
        lowered, fault = runs.reordered.assign(score=score), f"{points} points lost"
        verdicts = [runs.judged(lowered, o[:_SEEDS_EACH]).verdict for o in runs.orders(draws)]
        report(f"Simulation: {runs.name}, {fault}, on three seeds", verdicts)
        _report_gated(runs, lowered, draws, fault)


def _report_gated(runs: Trainings, new: pd.DataFrame, draws: int, fault: str) -> None:
    found, seeds = zip(*(runs.gated(new, order) for order in runs.orders(draws)), strict=True)
    title = (
        f"Simulation: {runs.name}, {fault}, with seeds added (median {statistics.median(seeds):g})"
    )
    report(title, [comparison.verdict for comparison in found])


def simulate(runs: Trainings) -> None:
    triples = list(itertools.combinations(runs.seeds, _SEEDS_EACH))
    _report_real_faults(runs, triples, f"Simulation, every three of {len(runs.seeds)} seeds: ")
    verdicts, named = [], []
    for axis in ("init", "activation", "norm", "optimizer", "batch_size"):
        for level in runs.base[axis].unique():
            hit = runs.reordered[axis] == level
            lowered = runs.reordered.assign(score=runs.reordered.score - 0.02 * hit)
            for seeds in triples:
                found = runs.judged(lowered, seeds)
                verdicts.append(found.verdict)
                named.append(_names(found, {axis: str(level)}))
    title = f"Simulation: {runs.name}, reordered sums, and 2 points taken from each level in turn"
    report(title, verdicts, caught_and_named=named)


def _report_real_faults(runs: Trainings, draws: Sequence[Sequence[int]], prefix: str) -> None:
    reordered = [runs.judged(runs.reordered, seeds).verdict for seeds in draws]
    report(f"{prefix}{runs.name}, reordered sums", reordered)
    before, after = (side.score[side.optimizer == "adam"] for side in (runs.base, runs.weakened))
    weakened = [runs.judged(runs.weakened, seeds) for seeds in draws]
    cost = 100 * (before.mean() - after.mean())
    report(
        f"{prefix}{runs.name}, Adam weakened, which costs {cost:.2f} points",
        [found.verdict for found in weakened],
        caught_and_named=[_names(found, _ADAM) for found in weakened],
    )


def _names(found: Comparison, levels: dict[str, str]) -> bool:
    """Whether the first finding is this level, or a part of it."""
    changes = found.parts["accuracy"].regressions
    return bool(changes) and levels.items() <= changes[0].levels.items()
