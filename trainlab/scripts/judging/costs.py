"""Judging a script's step time, its wait for data, its work and its memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from trainlab.analysis.recording import PHASES
from trainlab.errors import differences
from trainlab.gate.judge.estimates import Estimates, Floats
from trainlab.gate.judge.judging import PERCENT, single
from trainlab.gate.judge.verdict import Part, Rules
from trainlab.scripts.judging.pairing import Pairing, mean_of
from trainlab.wording import listed, short, three_digits

FEWEST_PAIRS = 3
IN_TURNS, RUN_BY_RUN, _APART = "in turns", "run by run", "timed apart"

_HARDWARE = ("device", "device_name", "cpu", "threads")
_NOISE = {IN_TURNS: 0.02, RUN_BY_RUN: 0.03, _APART: 0.03}  # of one pair's ratio
_SHARED_WHEN_APART, _MEMORY_NOISE = 0.01, 0.005
_STRETCHES, _HICCUP = 10, 0.1


class Costs:
    def __init__(self, pairing: Pairing, rules: Rules) -> None:
        self._pairing, self._rules = pairing, rules
        self._base, self._new = pairing.base, pairing.new
        sittings = {*self._base.sitting.fillna(""), *self._new.sitting.fillna("")}
        self._method = sittings.pop().partition(":")[0] * (not sittings) or _APART

    def parts(self) -> Iterator[Part]:
        if "speed" in self._rules.only:
            yield from self._times()
            yield self._work()
        if "memory" in self._rules.only:
            yield self._memory()

    def _times(self) -> Iterator[Part]:
        if obstacle := self._obstacle():
            yield Part("speed", "not compared", doubts=[obstacle])
            return
        margin, step = math.log1p(self._rules.speed_margin / 100), self._growth("step_ms")
        speed = single("speed", "a step", self._mean(step), PERCENT, margin, self._method)
        yield replace(speed, notes=[self._where_it_went()])
        # A faster model waits longer for the same loader, which is no harm.
        waiting = self._mean(np.minimum(self._growth("data_ms"), step.clip(min=0)))
        yield single("data", "a step, by waiting for data", waiting, PERCENT, margin)

    def _obstacle(self) -> str:
        if (unlike := self._unlike(*_HARDWARE)) and not self._rules.across_hardware:
            return f"the hardware differs in {unlike}; to compare hardware, pass --across-hardware"
        if self._base.step_ms.isna().any() or self._new.step_ms.isna().any():
            return "the script ends within its warm-up; it takes at least 3 updates"
        if (self._base.updates != self._new.updates).any():
            counts = f"{self._base.updates.sum():,} and {self._new.updates.sum():,}"
            return f"the sides made {counts} updates, so their steps are not alike; give --steps"
        if len(self._base) < FEWEST_PAIRS:
            return f"it takes {FEWEST_PAIRS} runs of each side to show their noise"
        return ""

    def _unlike(self, *keys: str) -> str:
        runs = self._pairing.recordings
        return differences(*({key: run.environment[key] for key in keys} for run in runs))

    def _mean(self, growth: Floats) -> Estimates:
        estimates = mean_of(np.log1p(growth), _NOISE[self._method])
        if self._method != _APART:
            return estimates
        base, new = (each.yardstick_ms.median() for each in self._pairing.updates)
        drift = 0 if self._unlike(*_HARDWARE) else math.log(new / base)
        return replace(estimates, variance=estimates.variance + _SHARED_WHEN_APART**2, drift=drift)

    @cached_property
    def _stretches(self) -> list[pd.DataFrame]:
        """Each side's milliseconds, by seed and by tenth of a run."""
        tables = []
        for updates in (each[~each.warm_up] for each in self._pairing.updates):
            runs = updates.groupby("seed").seed
            stretch = runs.cumcount() * _STRETCHES // runs.transform("size")
            tables.append(updates[["step_ms", *PHASES]].groupby([updates.seed, stretch]).sum())
        return tables

    def _growth(self, column: str) -> Floats:
        """For each pair of runs, as a share of the base's step. What the code costs comes back
        in the same stretch of every run. A hiccup of the machine does not, and is cut short."""
        base, new = self._stretches
        ratios = np.log1p((new[column] - base[column]) / base.step_ms).unstack()
        usual, steps = ratios.median(), base.step_ms.unstack()
        kept = np.expm1(ratios.clip(usual - _HICCUP, usual + _HICCUP, axis=1))
        weights = steps.clip(upper=2 * steps.median(), axis=1)
        return np.asarray((kept * weights).sum(axis=1) / weights.sum(axis=1))

    def _where_it_went(self) -> str:
        before, after = (side[["step_ms", *PHASES]].mean() for side in (self._base, self._new))
        told = {
            name: f"{name[:-3]} {three_digits(before[name])} → {three_digits(after[name])}"
            for name in before.index
        }
        phases = (told[name] for name in sorted(PHASES, key=lambda p: -abs(after[p] - before[p])))
        return f"in ms, {told['step_ms']}; by the largest change: {', '.join(phases)}"

    def _work(self) -> Part:
        base, new = (run.script.work for run in self._pairing.recordings)
        if not (base and new):
            return Part("work", "no step could be counted", measured=False)
        names = {"operators": "operators", "flops": "arithmetic", "bytes": "bytes moved"}
        changes = [
            f"{title}: {short(base[key], 4)} → {short(new[key], 4)}"
            + (f" ({new[key] / base[key] - 1:+.1%})".replace("-", "−") if base[key] else "")
            for key, title in names.items()
            if base[key] != new[key]
        ]
        same = [title for key, title in names.items() if base[key] == new[key]]
        return Part("work", f"a step has the same {listed(same)}" if same else "", notes=changes)

    def _memory(self) -> Part:
        if self._unlike("device"):
            return Part("memory", "not compared", doubts=["the sides used other kinds of device"])
        growth = np.log(self._new.peak_bytes / self._base.peak_bytes).to_numpy(float)
        margin = math.log1p(self._rules.memory_margin / 100)
        return single("memory", "the peak", mean_of(growth, _MEMORY_NOISE), PERCENT, margin)
