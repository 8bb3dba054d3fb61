"""Judging step times and peak memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from trainlab.analysis.gate import estimates
from trainlab.analysis.gate.estimates import Estimates, Flags, Floats, Floor
from trainlab.analysis.gate.groups import Groups, Kind
from trainlab.analysis.gate.judging import Estimator, Finding, Judge, Unit
from trainlab.analysis.gate.pairing import SIDES, Pairing, counted, last_line
from trainlab.analysis.gate.verdict import Part, Rules
from trainlab.analysis.overview import plural
from trainlab.errors import differences

PERCENT = Unit(lambda log_ratio: 100 * math.expm1(log_ratio), "%")

_HARDWARE = ("device", "device_name", "cpu", "threads")
_SINGLE_CASE_FACTOR = 3
_CALM_QUANTILE, _CALM_BAND = 0.05, 1.15
# Two processes differ by about 1% on the same code, from where their memory happens to lie.
_INTERLEAVED = Floor(own=0.01, shared=0.01, weight=10)
_APART = Floor(own=0.02, shared=0.015, weight=10)


def calm_below(yardsticks: "pd.Series[float] | list[float]") -> float:
    """The longest yardstick at which the machine counts as running at its full speed."""
    return _CALM_BAND * float(np.quantile(yardsticks, _CALM_QUANTILE))


class Speed:
    """Its cases are steps: each combination's plain one, and its stack's where that was timed."""

    def __init__(self, pairing: Pairing, rules: Rules) -> None:
        self._pairing, self._rules = pairing, rules
        self._combinations = pairing.cases.drop_duplicates("cell")
        samples = {side: self._own(side, "samples").query("weights == 'initial'") for side in SIDES}
        stacked = {cell for side in samples.values() for cell in side.cell[side.engine == "fused"]}
        plain = self._combinations.assign(engine="reference")
        self._steps = pd.concat(
            [plain, plain[plain.cell.isin(stacked)].assign(engine="fused")], ignore_index=True
        )
        numbers = self._steps[["cell", "engine"]].reset_index(names="case")
        self._samples = {side: found.merge(numbers) for side, found in samples.items()}
        self._timings = {side: self._own(side, "timings").set_index("cell") for side in SIDES}

    def _own(self, side: str, table: str) -> pd.DataFrame:
        """One side's rows, once for a combination that several studies have."""
        rows = self._pairing.runs[side].table(table)
        rows = rows[rows.cell.isin(self._combinations.cell)]
        return rows[rows.study == rows.groupby("cell").study.transform("first")]

    def part(self) -> Part:
        if obstacle := self._obstacle("speed") or self._unlike_methods():
            return obstacle
        judge, regressions, doubts = self._findings
        reasons = [*self._untimed(self._steps, self._has_samples), *self._disturbed()]
        reasons += [f"too noisy to clear {doubt.change.text}" for doubt in doubts]
        if not judge.judged.any():
            return Part("speed", "no step could be compared", doubts=reasons or ["none was timed"])
        passes = " and ".join(
            dict.fromkeys(str(side.pass_number.max()) for side in self._samples.values())
        )
        how = "interleaved" if self._interleaved else "timed apart"
        notes = [f"faster: {found.change.text}" for found in judge.improvements(self._margins())]
        if self._identical:
            how = "with the very same measurements on both sides"
        summary = f"{judge.overall().text}; {how}, in up to {passes} passes"
        return Part("speed", summary, [found.change for found in regressions], reasons, notes)

    def suspects(self) -> tuple[set[str], set[str]]:
        """The combinations that are slower, and those that more timing could decide."""
        if self._obstacle("speed") or self._unlike_methods():
            return set(), set()
        _, regressions, doubts = self._findings
        cells = self._steps.cell
        slower = {cell for finding in regressions for cell in cells[finding.cases]}
        undecided = {cell for finding in doubts for cell in cells[finding.cases]}
        return slower, undecided | set(cells[self._never_calm])

    def memory(self) -> Part:
        if obstacle := self._obstacle("memory"):
            return obstacle
        cases = self._combinations.assign(engine="reference").reset_index(drop=True)
        peaks = pd.DataFrame(
            {side: cases.cell.map(self._timings[side].peak_bytes.astype(float)) for side in SIDES}
        )
        growth = np.log(peaks.new / peaks.base).to_numpy(float)
        doubts = list(self._untimed(cases, peaks.notna()))
        if np.isnan(growth).all():
            return Part("memory", "no step could be compared", doubts=doubts or ["none was timed"])
        groups, margin = Groups(cases, self._pairing.facets), self._rules.memory_margin / 100
        judge = Judge(groups, lambda m: estimates.exact(m, growth), PERCENT, np.isfinite(growth))
        return Part(
            "memory",
            judge.overall().text,
            [found.change for found in judge.regressions(math.log1p(margin))],
            doubts,
            [f"smaller: {found.change.text}" for found in judge.improvements(math.log1p(margin))],
        )

    def _obstacle(self, name: str) -> Part | None:
        untimed = [side for side, run in self._pairing.runs.items() if run.timings.empty]
        if len(untimed) == len(SIDES) and self._rules.judges_learning:
            return Part(name, "neither run was timed", measured=False)
        base, new = (
            {key: run.environment[key] for key in _HARDWARE} for run in self._pairing.runs.values()
        )
        if untimed:
            reason = (
                f"the {untimed[0]} run was not timed; time it, or judge other parts with --only"
            )
        elif self._combinations.empty:
            reason = "the runs share no case"
        elif name == "speed" and base != new and not self._rules.across_hardware:
            reason = (
                f"the hardware differs in {differences(base, new)}; to compare hardware, pass "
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

    @property
    def _never_calm(self) -> Flags:
        return np.asarray(self._has_samples.all(axis=1) & ~self._findings[0].judged)

    def _disturbed(self) -> Iterator[str]:
        if (lost := self._never_calm).any():
            base, new = (side.yardstick_ms.median() for side in self._samples.values())
            side, ratio = ("new", new / base) if new > base else ("base", base / new)
            cases = plural(self._steps.cell[lost].nunique(), "case")
            yield (
                f"the machine was too busy to match {cases}: fixed work that PyTorch has no part "
                f"in took {ratio - 1:.0%} longer in the {side} run. Time that again on a quiet "
                "machine, or interleave the two with `regress --base`"
            )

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

    def _margins(self, times: float = 1) -> Floats:
        factors = np.where(self._groups.kinds == Kind.CASE, _SINGLE_CASE_FACTOR, 1)
        return np.log1p(times * factors * self._rules.speed_margin / 100)

    @cached_property
    def _findings(self) -> tuple[Judge, list[Finding], list[Finding]]:
        estimator, values = self._paired() if self._interleaved else self._apart()
        judge = Judge(self._groups, estimator, PERCENT, np.isfinite(values))
        regressions = judge.regressions(self._margins())
        waived = np.where(self._groups.kinds == Kind.PAIR, np.inf, 0)
        doubts = judge.doubts(self._margins() + waived, self._margins(2) + waived, regressions)
        return judge, regressions, doubts

    def _paired(self) -> tuple[Estimator, Floats]:
        """Two samples taken back to back met the same machine, however busy it was."""
        keys = ["case", "pass_number"]
        base, new = (
            side.set_index([*keys, side.groupby(keys).cumcount()]).step_ms
            for side in self._samples.values()
        )
        ratios = self._by_pass((new / base).dropna().rename("ratio").reset_index(keys), "ratio")
        floor = _raised(_INTERLEAVED, ratios)
        return lambda m: estimates.over_repeats(m, ratios, floor), estimates.row_means(ratios)

    def _apart(self) -> tuple[Estimator, Floats]:
        """Only samples from calm moments count. The yardstick widens a bound; it scales no time."""
        timed = [side for side in self._samples.values() if len(side)]
        calm = []
        for side in self._samples.values():
            judges = [side] if self._rules.across_hardware and len(side) else timed
            limit = min((calm_below(each.yardstick_ms) for each in judges), default=0)
            calm.append(side[side.yardstick_ms <= limit])
        base, new = (self._by_pass(side, "step_ms") for side in calm)
        before, after = (estimates.row_means(self._by_pass(side, "yardstick_ms")) for side in calm)
        drift = (after - before) * (not self._rules.across_hardware)
        floors = _raised(_APART, base), _raised(_APART, new)

        def estimator(members: csr_array) -> Estimates:
            earlier = estimates.over_repeats(members, base, floors[0])
            later = estimates.over_repeats(members, new, floors[1])
            return replace(later - earlier, drift=estimates.averaged(members, drift))

        return estimator, drift

    def _by_pass(self, samples: pd.DataFrame, column: str) -> Floats:
        """The median logarithm, with a row for each step and a column for each pass."""
        logs = np.log(samples[column].astype(float)).groupby([samples.case, samples.pass_number])
        return np.asarray(logs.median().unstack().reindex(self._steps.index), dtype=float)


def _raised(floor: Floor, values: Floats) -> Floor:
    return floor._replace(own=max(floor.own, estimates.pooled_noise(values)))
