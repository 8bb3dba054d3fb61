"""Judging whether training still ends as it did: divergence, determinism and bits."""

import numpy as np
import pandas as pd

from trainlab.gate.judge.estimates import Flags
from trainlab.gate.judge.judging import shares
from trainlab.gate.judge.pairing import SIDES, Pairing, counted
from trainlab.gate.judge.trials import Trials, nothing_to_judge
from trainlab.gate.judge.verdict import Change, Part, Rules
from trainlab.wording import plural

_UNKNOWN = "gave other bits when trained again, as the base may too (interleave, or store it again)"


class Stability:
    def __init__(self, pairing: Pairing, trials: Trials, rules: Rules) -> None:
        self._runs, self._trials, self._rules = pairing.runs, trials, rules
        self._cases, self._groups, self._both = trials.cases, trials.groups, trials.both

    def divergence(self) -> Part:
        if self._cases.empty:
            return nothing_to_judge("divergence")
        both, paired = self._both, self._trials.paired
        before, after = (
            self._trials.by_case(s, s.status == "diverged") for s in self._trials.sides
        )
        newly = self._trials.by_case(both, (both.status == "diverged") & (both.status_base == "ok"))
        newly = np.where(paired, newly, (after - before).clip(min=0))
        # A combination that learns nothing, and diverges on some seeds, has nothing left to lose.
        idle = self._trials.learns_nothing
        excused = (newly > 0) & idle & ((before > 0) | (~paired & (newly < 1)))
        certain = ~excused & (paired | (newly == 1))
        unsure = (newly > 0) & ~excused & ~certain

        counts = ((side.status == "diverged").sum() for side in self._trials.sides)
        return Part(
            "divergence",
            "{:,} diverged in the base and {:,} now".format(*counts),
            shares(self._groups, newly * certain, "newly diverged"),
            self._if_any(unsure, "diverged more often, but on other random draws"),
            self._if_any(excused, "that learned nothing in the base diverged more often"),
            undecided=sorted({*self._cases.study[unsure]}),
        )

    def determinism(self) -> Part:
        """From the trials that each side trained twice."""
        if self._cases.empty:
            return nothing_to_judge("determinism")
        base, new = (self._repeated(side) for side in SIDES)
        if new.empty:
            if len(self._both) and self._both.same_bits.all():
                return Part("determinism", "every trial gave the base's bits again")
            why = "no trial was trained twice; `regress` and the pytest plugin do that"
            if not self._cases.deterministic.any():
                why = "the study has deterministic = false"
            return Part("determinism", why, measured=False)
        differing = self._cases.index.isin(new.case[~new.same])
        already = self._cases.index.isin(base.case[~base.same])
        # A base that differs in other cases may well differ in one that it did not repeat.
        unknown = (
            differing & ~self._cases.index.isin(base.case) & (base.empty or not base.same.all())
        )
        regressions = []
        if len(newly := self._cases[differing & ~already & ~unknown]):
            text = f"{counted(newly, 'gave other bits when trained again')}; `verify` shows where"
            levels = newly.own_levels.iloc[0] if len(newly) == 1 else {}
            regressions = [Change(levels, len(newly), 100 * (~new.same).mean(), None, None, text)]
        return Part(
            "determinism",
            f"{new.same.sum():,} of {plural(len(new), 'trial')} gave the same bits a second time",
            regressions,
            self._if_any(unknown, _UNKNOWN),
            self._if_any(differing & already, "not deterministic in the base either"),
        )

    def _repeated(self, side: str) -> pd.DataFrame:
        keys = self._cases[["cell", f"provenance_{side}"]].set_axis(["cell", "provenance"], axis=1)
        return self._runs[side].repeats.merge(keys.reset_index(names="case"))

    def bits(self) -> Part:
        both, strict = self._both, self._rules.fail_on_bits
        changed = self._trials.by_case(both, ~both.same_bits)
        doubts = self._if_any(
            ~self._trials.same_seeds & strict, "with other seeds than in the base"
        )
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
