"""The final trials of the cases that both sides finished, side by side."""

from functools import cached_property

import numpy as np
import pandas as pd

from trainlab.gate.judge.estimates import Flags, Floats, row_means
from trainlab.gate.judge.pairing import Pairing
from trainlab.gate.judge.verdict import Part

_NEAR_TRIVIAL = 0.02
_NEAR_GUESSING = 0.9  # of its loss
_FINGERPRINTS = ("fingerprint", "named_fingerprint")  # format 1 has only the second kind


class Trials:
    def __init__(self, pairing: Pairing) -> None:
        self.cases, self.groups, self.metrics = pairing.trained, pairing.groups, pairing.metrics
        self.sides = self.base, self.new = pairing.trials
        both = self.base.merge(self.new, on=["case", "seed"], suffixes=("_base", ""))
        unnamed, named = (
            both[name].fillna("") == both[f"{name}_base"].fillna("") for name in _FINGERPRINTS
        )
        self.both = both.assign(
            same_bits=(unnamed | (named & both.named_fingerprint.notna()))
            & (both.score == both.score_base)
            & (both.test_loss.fillna(0) == both.test_loss_base.fillna(0))
            & (both.diverged_step.fillna(0) == both.diverged_step_base.fillna(0))
        )
        self._seeds = sorted({*self.base.seed, *self.new.seed})

    @cached_property
    def paired(self) -> Flags:
        """The cases that have the same seeds, and from each the same weights and batches."""
        both = self.both
        alike = (both.draws == both.draws_base) | both.same_bits
        return np.asarray(self.same_seeds & (self.by_case(both, alike) == 1))

    @cached_property
    def same_seeds(self) -> Flags:
        base, new, both = (
            np.bincount(trials.case, minlength=len(self.cases))
            for trials in (self.base, self.new, self.both)
        )
        return np.asarray((base == both) & (new == both))

    @cached_property
    def learns_nothing(self) -> Flags:
        """In the base. Where one class is far the commonest, only the loss shows learning."""
        base = self.base
        near_trivial = self.by_case(base, base.gain) < _NEAR_TRIVIAL
        guessing = self.cases.guessing_loss.to_numpy(float)
        low_loss = self.by_case(base, base.test_loss) < _NEAR_GUESSING * guessing
        return np.asarray(near_trivial & ~low_loss)

    def by_seed(self, trials: pd.DataFrame, values: pd.Series) -> Floats:
        """A row for each case, and a column for each seed of either side."""
        table = np.full((len(self.cases), len(self._seeds)), np.nan)
        places = trials.case.to_numpy(int), np.searchsorted(self._seeds, trials.seed.to_numpy(int))
        table[places] = values.to_numpy(float, na_value=np.nan)
        return table

    def by_case(self, trials: pd.DataFrame, values: pd.Series) -> Floats:
        return row_means(self.by_seed(trials, values.astype(float)))


def nothing_to_judge(name: str) -> Part:
    return Part(name, "not compared", doubts=["no case is finished on both sides"])
