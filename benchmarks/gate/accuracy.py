"""Real trainings with reordered sums, and with a weakened Adam, judged three seeds at a time."""

import copy
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.gate.faults import planting
from benchmarks.gate.tally import report
from trainlab import Comparison, Results, Rules, load
from trainlab.analysis.gate.learning import Learning
from trainlab.analysis.gate.pairing import Pairing
from trainlab.study import built_in_studies

_SEEDS_EACH = 3
_WEAKENED_TO = 0.25  # which costs Adam 2.5 points on the full grid
_ADAM = {"optimizer": "adam"}


class Trainings:
    """A built-in study on many seeds, on the fused engine."""

    def __init__(self, name: str, comparisons: int, out: Path) -> None:
        self.name, self._out = name, out / f"accuracy-{name}"
        self.seeds = list(range(_SEEDS_EACH * comparisons))
        base = self._trained("base")
        self._pairing = Pairing(base, self._trained("reordered", reorder={}))
        self.base, self.reordered = self._pairing.trials
        # The fault leaves the other optimizers' bits alone, so they need not train again.
        weak = self._trained("weakened", reorder={}, weaken_adam={"to": _WEAKENED_TO})
        adam = Pairing(base, weak).trials[1].query("optimizer == 'adam'").copy()
        adam["case"] = adam.cell.map(self.base.groupby("cell").case.first())
        self.weakened = pd.concat([self.reordered[self.reordered.optimizer != "adam"], adam])

    def _trained(self, variant: str, **faults: dict[str, Any]) -> Results:
        text = built_in_studies()[self.name].read_text()
        text = re.sub(r"(?m)^(engine|include).*", "", text)
        text = re.sub(r"(?m)^seeds = .*", f"seeds = {self.seeds}", text)
        if "weaken_adam" in faults and "combinations =" not in text:
            text = re.sub(r"(?m)^optimizer = .*", 'optimizer = "adam"', text)
        self._out.mkdir(parents=True, exist_ok=True)
        file = self._out / f"{variant}.toml"
        file.write_text(text)
        command: list[str | Path] = [sys.executable, "-m", "trainlab", "run", file]
        command += ["--device", "cpu", "--out", self._out / variant]
        command += ["--rates-from", self._out / "base"] if faults else []
        variables = os.environ | (planting(**faults) if faults else {})
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        return load(self._out / variant)

    def judged(self, new: pd.DataFrame, seeds: Sequence[int]) -> Comparison:
        pairing = copy.copy(self._pairing)
        pairing.groups = self._pairing.groups
        pairing.trials = self.base[self.base.seed.isin(seeds)], new[new.seed.isin(seeds)]
        learning = Learning(pairing, Rules())
        parts = learning.accuracy(), learning.divergence()
        return Comparison("", "", "", {part.name: part for part in parts})


def measure(name: str, comparisons: int, out: Path) -> Trainings:
    runs = Trainings(name, comparisons, out)
    apart = [runs.seeds[start : start + _SEEDS_EACH] for start in runs.seeds[::_SEEDS_EACH]]
    _report_real_faults(runs, apart, "")
    return runs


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
