"""Judging what was learned: accuracy, newly diverged trials, and changed bits."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from trainlab.analysis.gate.estimates import (
    Estimates,
    Flags,
    Floats,
    Floor,
    over_repeats,
    over_values,
    row_means,
)
from trainlab.analysis.gate.groups import Kind
from trainlab.analysis.gate.judging import Judge, Unit, shares
from trainlab.analysis.gate.pairing import Pairing, counted
from trainlab.analysis.gate.verdict import Part, Rules
from trainlab.analysis.wording import plural

POINTS = Unit(lambda loss: -100 * loss, " points")

# On the default grid, rounding alone moves a trial by 1.7 points and another seed by 2.6.
# A few chaotic combinations move much further, hence the low weights.
_ROUNDING = Floor(own=0.02, shared=0, weight=4)
_SEEDS = Floor(own=0.026, shared=0, weight=4)
_FEW_TRIALS, _LIMIT_FOR_FEW, _LIMIT = 10, 5, 2  # limits in margins
_COLLAPSE = 0.2  # in one trial; further than rounding moved any on the default grid
_NEAR_CHANCE = 0.02


class Learning:
    def __init__(self, pairing: Pairing, rules: Rules) -> None:
        self._cases, self._groups, self._rules = pairing.trained, pairing.groups, rules
        self._base, self._new = base, new = pairing.trials
        both = base.merge(new, on=["case", "seed"], suffixes=("_base", ""))
        self._both = both.assign(
            same_bits=(both.fingerprint.fillna("") == both.fingerprint_base.fillna(""))
            & (both.score == both.score_base)
            & (both.diverged_step.fillna(0) == both.diverged_step_base.fillna(0))
        )

    @cached_property
    def _paired(self) -> Flags:
        """The cases that have the same seeds, and from each the same weights and batches."""
        both = self._both
        alike = (both.draws == both.draws_base) | both.same_bits
        return np.asarray(self._same_seeds & (self._by_case(both, alike) == 1))

    @cached_property
    def _same_seeds(self) -> Flags:
        base, new, both = (
            np.bincount(trials.case, minlength=len(self._cases))
            for trials in (self._base, self._new, self._both)
        )
        return np.asarray((base == both) & (new == both))

    def accuracy(self) -> Part:
        if self._cases.empty:
            return _nothing_to_judge("accuracy")
        margin = self._rules.accuracy_margin / 100
        summaries, regressions, doubts, better = [], [], [], []
        for method, judge, trials in self._judges():
            worse = judge.regressions(margin)
            counts = (self._groups.members @ (trials * judge.judged)).clip(min=1)
            limits = margin * np.where(counts < _FEW_TRIALS, _LIMIT_FOR_FEW, _LIMIT)
            # One case's few seeds can never rule out a small loss, but must not show a collapse.
            narrow = self._groups.kinds > Kind.LEVEL
            allowed = np.maximum(limits, narrow * _COLLAPSE / np.sqrt(counts))
            limits[narrow] = np.inf
            regressions += [finding.change for finding in worse]
            doubts += [
                f"too few seeds to clear {finding.change.text}"
                for finding in judge.doubts(allowed, limits, worse)
            ]
            better += [finding.change for finding in judge.improvements(margin)]
            summaries.append(f"{judge.overall()}; {method}")
        if self._paired.all() and self._both.same_bits.all():
            summaries = [f"the same in all {len(self._both):,} paired trials"]
        doubts = [*self._other_rates(), *doubts]
        notes = [f"better: {change.text}" for change in better]
        summary = ". ".join(summaries)
        return Part("accuracy", summary, regressions, doubts, notes, improvements=better)

    def _judges(self) -> Iterator[tuple[str, Judge, Floats]]:
        """Each with its method, and the trials that it has of each case."""
        both = self._both
        losses = self._by_seed(both, both.score_base - both.score)
        changed = np.nansum(self._by_seed(both, ~both.same_bits), axis=1)
        base, new = (self._by_seed(side, side.score) for side in (self._base, self._new))

        def on_trials(members: csr_array) -> Estimates:
            return over_values(members, losses, _ROUNDING, changed)

        def on_seeds(members: csr_array) -> Estimates:
            return over_repeats(members, base, _SEEDS) - over_repeats(members, new, _SEEDS)

        for method, estimator, judged, values in [
            ("on paired trials", on_trials, self._paired, losses),
            ("on seeds, since the seeds or their draws differ", on_seeds, ~self._paired, new),
        ]:
            if judged.any():
                trials = np.isfinite(values).sum(axis=1).astype(float)
                yield method, Judge(self._groups, estimator, POINTS, judged), trials

    def _other_rates(self) -> Iterator[str]:
        if len(moved := self._cases[self._cases.lr_base != self._cases.lr_new]):
            yield (
                f"{counted(moved, 'tuned to another rate than in the base')}. Tuning again can "
                "hide a wrongly scaled gradient: train the new side with --rates-from BASE"
            )

    def divergence(self) -> Part:
        if self._cases.empty:
            return _nothing_to_judge("divergence")
        both, paired = self._both, self._paired
        before, after = (self._by_case(s, s.status == "diverged") for s in (self._base, self._new))
        newly = self._by_case(both, (both.status == "diverged") & (both.status_base == "ok"))
        newly = np.where(paired, newly, (after - before).clip(min=0))
        # A combination that learns nothing, and diverges on some seeds, has nothing left to lose.
        idle = self._by_case(self._base, self._base.score - self._base.chance) < _NEAR_CHANCE
        excused = (newly > 0) & idle & ((before > 0) | (~paired & (newly < 1)))
        certain = ~excused & (paired | (newly == 1))
        unsure = (newly > 0) & ~excused & ~certain

        counts = ((side.status == "diverged").sum() for side in (self._base, self._new))
        return Part(
            "divergence",
            "{:,} diverged in the base and {:,} now".format(*counts),
            shares(self._groups, newly * certain, "newly diverged"),
            self._if_any(unsure, "diverged more often, but on other random draws"),
            self._if_any(excused, "at chance in the base diverged more often"),
        )

    def bits(self) -> Part:
        both, strict = self._both, self._rules.fail_on_bits
        changed = self._by_case(both, ~both.same_bits)
        doubts = self._if_any(~self._same_seeds & strict, "with other seeds than in the base")
        if both.empty:
            return Part("bits", "no trial is on both sides", doubts=doubts, measured=False)
        if both.same_bits.all():
            return Part("bits", f"the same in all {plural(len(both), 'trial')}", doubts=doubts)
        summary = f"changed in {(~both.same_bits).sum():,} of {plural(len(both), 'trial')}"
        where = shares(self._groups, changed, "changed")
        if strict:
            return Part("bits", summary, where, doubts)
        return Part("bits", summary, notes=[change.text for change in where])

    def _if_any(self, cases: Flags, what: str) -> list[str]:
        return [counted(self._cases[cases], what)] if cases.any() else []

    def _by_seed(self, trials: pd.DataFrame, values: pd.Series) -> Floats:
        table = trials.assign(value=values).pivot(index="case", columns="seed", values="value")
        return np.asarray(table.reindex(self._cases.index), dtype=float)

    def _by_case(self, trials: pd.DataFrame, values: pd.Series) -> Floats:
        return row_means(self._by_seed(trials, values.astype(float)))


def _nothing_to_judge(name: str) -> Part:
    return Part(name, "not compared", doubts=["no case is finished on both sides"])
