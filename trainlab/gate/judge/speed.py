"""Judging step times and peak memory."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from trainlab.errors import differences, last_line
from trainlab.gate.judge import estimates
from trainlab.gate.judge.estimates import Floats
from trainlab.gate.judge.groups import Groups, Kind
from trainlab.gate.judge.judging import PERCENT, Finding, Judge
from trainlab.gate.judge.pairing import SIDES, Pairing, counted
from trainlab.gate.judge.samples import Slowdowns, apart, interleaved
from trainlab.gate.judge.verdict import Part, Rules
from trainlab.store.records import PLAIN_ENGINE
from trainlab.wording import plural

_HARDWARE = ("device", "device_name", "cpu", "threads")
_SINGLE_CASE_FACTOR = 3
_BUSY_DRIFT = math.log(1.1)


class Speed:
    """Its cases are steps: each combination's plain one, and its stack's where that was timed."""

    def __init__(self, pairing: Pairing, rules: Rules) -> None:
        self._pairing, self._rules = pairing, rules
        cases = pairing.cases.drop_duplicates("cell")
        # A timing that several budgets share is one piece of evidence.
        shared = pd.concat(run.timings[["cell", "timed_as"]] for run in pairing.runs.values())
        shared = shared[(shared.cell != shared.timed_as) & shared.timed_as.isin(cases.cell)]
        self._combinations = cases[~cases.cell.isin(shared.cell)]
        every = {side: self._own(side, "samples") for side in SIDES}
        samples = {side: rows[rows.weights == "initial"] for side, rows in every.items()}
        samples["base"] = _under_the_new_engines(samples["base"], pairing.cases)
        timed = pd.concat(samples.values())
        plain = self._combinations.assign(engine=PLAIN_ENGINE)
        stacks = [
            plain[plain.cell.isin(rows.cell)].assign(engine=engine)
            for engine, rows in timed[timed.engine != PLAIN_ENGINE].groupby("engine")
        ]
        self._steps = pd.concat([plain, *stacks], ignore_index=True)
        numbers = self._steps[["cell", "engine"]].reset_index(names="case")
        self._samples = {side: found.merge(numbers) for side, found in samples.items()}
        self._timings = {side: self._own(side, "timings").set_index("cell") for side in SIDES}

    def _own(self, side: str, table: str) -> pd.DataFrame:
        """One side's rows, once for a combination that several studies have."""
        rows = self._pairing.runs[side].table(table)
        first = rows.study == rows.groupby("cell").study.transform("first")
        return rows[first & rows.cell.isin(self._combinations.cell)]

    def part(self) -> Part:
        if obstacle := self._obstacle("speed") or self._unlike_methods():
            return obstacle
        judge, regressions, doubts = self._findings
        reasons = list(self._untimed(self._steps, self._has_samples))
        if doubts:
            reasons.append(self._undecided(doubts))
        if not judge.judged.any():
            return Part("speed", "no step could be compared", doubts=reasons or ["none was timed"])
        how = "interleaved" if self._interleaved else "timed apart"
        faster = [found.change for found in judge.improvements(self._margins())]
        notes = [f"faster: {change.text}" for change in faster]
        if faster and not self._interleaved and not self._unlike(*_HARDWARE):
            notes.append(
                "renew the baseline, or a later commit could lose this gain and still pass"
            )
        if self._identical:
            how = "with the very same measurements on both sides"
        bound, words = judge.not_ruled_out()
        summary = f"{judge.overall()}; {how}; {words}"
        slower = [found.change for found in regressions]
        return Part(
            "speed", summary, slower, reasons, notes, improvements=faster, not_ruled_out=bound
        )

    def suspects(self) -> tuple[set[str], set[str]]:
        """The combinations that are slower, and those that more timing could decide."""
        if self._obstacle("speed") or self._unlike_methods():
            return set(), set()
        _, regressions, doubts = self._findings
        cells = self._steps.cell
        slower = {cell for finding in regressions for cell in cells[finding.cases]}
        return slower, {cell for finding in doubts for cell in cells[finding.cases]}

    def memory(self) -> Part:
        if obstacle := self._obstacle("memory"):
            return obstacle
        eager = self._combinations[
            [each["compile"] != "True" for each in self._combinations.levels]
        ]
        if eager.empty:
            return Part("memory", "that of a compiled step is not counted", measured=False)
        cases = eager.assign(engine=PLAIN_ENGINE).reset_index(drop=True)
        peaks = pd.DataFrame(
            {side: cases.cell.map(self._timings[side].peak_bytes.astype(float)) for side in SIDES}
        )
        growth = np.log(peaks.new / peaks.base).to_numpy(float)
        doubts = list(self._untimed(cases, peaks.notna()))
        if np.isnan(growth).all():
            return Part("memory", "no step could be compared", doubts=doubts or ["none was timed"])
        groups, margin = Groups(cases, self._pairing.facets), self._rules.memory_margin / 100
        judge = Judge(groups, lambda m: estimates.exact(m, growth), PERCENT, np.isfinite(growth))
        smaller = [found.change for found in judge.improvements(math.log1p(margin))]
        return Part(
            "memory",
            judge.overall(),
            [found.change for found in judge.regressions(math.log1p(margin))],
            doubts,
            [f"smaller: {change.text}" for change in smaller],
            improvements=smaller,
        )

    def _obstacle(self, name: str) -> Part | None:
        untimed = [side for side, run in self._pairing.runs.items() if run.timings.empty]
        if len(untimed) == len(SIDES):
            return Part(name, "neither run was timed", measured=False)
        # Memory is counted alike on any processor, but a GPU runs other operations.
        other_hardware = self._unlike(*_HARDWARE if name == "speed" else ["device"])
        if untimed:
            reason = (
                f"the {untimed[0]} run was not timed; time it, or judge other parts with --only"
            )
        elif self._combinations.empty:
            reason = "the runs share no case"
        elif other_hardware and not self._rules.across_hardware:
            reason = (
                f"the hardware differs in {other_hardware}; to compare hardware, pass "
                "--across-hardware"
            )
        else:
            return None
        return Part(name, "not compared", doubts=[reason])

    def _unlike_methods(self) -> Part | None:
        for side, samples in self._samples.items():
            if samples.empty and (self._timings[side].status == "ok").any():
                reason = f"the {side} run's timings hold no samples; time it again"
            elif len(samples) and samples.pass_number.max() < 2:
                reason = f"the {side} run was timed in one pass, which cannot show its own noise"
            else:
                continue
            return Part("speed", "not compared", doubts=[reason])
        if pd.concat(self._samples.values()).sitting.isna().nunique() > 1:
            reason = "one run was timed by bench and one by the gate; use one command for both"
            return Part("speed", "not compared", doubts=[reason])
        both = pd.concat(self._samples.values())
        ways = both.groupby("case").graphed.nunique()
        if len(unlike := self._steps.loc[ways.index[ways > 1]]):
            reason = counted(
                unlike, "timed with a CUDA graph in some passes, and without in others"
            )
            return Part("speed", "not compared", doubts=[reason])
        return None

    @cached_property
    def _has_samples(self) -> pd.DataFrame:
        return pd.DataFrame({s: self._steps.index.isin(self._samples[s].case) for s in SIDES})

    def _untimed(self, cases: pd.DataFrame, timed: pd.DataFrame) -> Iterator[str]:
        """A step that is not finite on either side has no time to lose."""
        status = pd.DataFrame({side: cases.cell.map(self._timings[side].status) for side in SIDES})
        timeable = (status != "diverged").any(axis=1)
        for side in SIDES:
            if len(failed := cases[status[side] == "error"].drop_duplicates("cell")):
                message = last_line(self._timings[side].message[failed.cell.iloc[0]])
                yield f"{counted(failed, f'raised when timed in the {side} run')}. {message}"
            if len(lacking := cases[timeable & ~timed[side] & (status[side] != "error")]):
                yield counted(lacking.drop_duplicates("cell"), f"not timed in the {side} run")

    def _undecided(self, doubts: list[Finding]) -> str:
        cases = np.any([doubt.cases for doubt in doubts], axis=0)
        count = plural(self._steps.cell[cases].nunique(), "case")
        reason = f"{count} too noisy or too near the margin to call; {doubts[0].change.text}"
        if self._interleaved:
            return reason
        if abs(drift := self._slowdowns.drift[cases].mean()) > _BUSY_DRIFT:
            side = "new" if drift > 0 else "base"
            reason = (
                f"the machine was too busy to match {count}: fixed work in plain Python took "
                f"{math.expm1(abs(drift)):.0%} longer in the {side} run"
            )
            if python := self._unlike("python"):
                return f"{reason}, though that may be due to {python}. Use `regress --base-venv`"
        return f"{reason}. Time again on a quiet machine, or interleave with `regress --base`"

    def _unlike(self, *keys: str) -> str:
        runs = self._pairing.runs.values()
        return differences(*({key: run.environment[key] for key in keys} for run in runs))

    @cached_property
    def _identical(self) -> bool:
        base, new = (list(side.step_ms) for side in self._samples.values())
        return base == new

    @cached_property
    def _interleaved(self) -> bool:
        sittings = pd.concat(self._samples.values()).sitting
        return self._identical or (sittings.notna().all() and sittings.nunique() == 1)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self._steps, self._pairing.facets)

    def _margins(self) -> Floats:
        factors = np.where(self._groups.kinds == Kind.CASE, _SINGLE_CASE_FACTOR, 1)
        return np.log1p(factors * self._rules.speed_margin / 100)

    @cached_property
    def _slowdowns(self) -> Slowdowns:
        sides, steps = list(self._samples.values()), len(self._steps)
        if self._interleaved:
            return interleaved(sides, steps)
        return apart(sides, steps, same_hardware=not self._unlike(*_HARDWARE))

    @cached_property
    def _findings(self) -> tuple[Judge, list[Finding], list[Finding]]:
        judge = Judge(self._groups, self._slowdowns.estimator, PERCENT, self._slowdowns.measured)
        regressions = judge.regressions(self._margins())
        limits = np.where(self._groups.kinds == Kind.PAIR, np.inf, self._margins())
        return judge, regressions, judge.doubts(limits, limits, regressions)


def _under_the_new_engines(samples: pd.DataFrame, cases: pd.DataFrame) -> pd.DataFrame:
    """A change that sends a combination to a slower engine has slowed it."""
    stacked = cases[(cases[["engine", "engine_base"]] != PLAIN_ENGINE).all(axis=1)]
    names = stacked.set_index(["cell", "engine_base"]).engine.to_dict()
    engines = [names.get(pair, pair[1]) for pair in zip(samples.cell, samples.engine, strict=True)]
    return samples.assign(engine=pd.array(engines, samples.engine.dtype))
