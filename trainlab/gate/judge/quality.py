"""Judging how well the models learned: their test accuracy, and their test loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from trainlab.gate.judge.estimates import (
    Estimates,
    Floats,
    Floor,
    over_repeats,
    over_values,
    row_means,
)
from trainlab.gate.judge.groups import Kind
from trainlab.gate.judge.judging import PERCENT, Finding, Judge, Unit
from trainlab.gate.judge.pairing import counted
from trainlab.gate.judge.trials import Trials, nothing_to_judge
from trainlab.gate.judge.verdict import Part, Rules

POINTS = Unit(lambda loss: -100 * loss, " points")

_MARGINS_FOR_ONE_CASE = 5
_LEAST_LOSS = 1e-3  # between smaller ones, a ratio means nothing
_SAME_LOSS = 1e-4  # closer than two trainings that have parted come by luck


@dataclass(frozen=True)
class Measure:
    name: str
    unit: Unit
    margin: float
    base: Floats  # how bad each trial is, with a row for each case and a column for each seed
    new: Floats
    rounding: float  # the noise of a trial whose sums were reordered
    seeds: float  # and of another seed
    collapse: float  # further than rounding moved any one trial


class Quality:
    def __init__(self, trials: Trials, rules: Rules) -> None:
        self._trials, self._rules = trials, rules

    def accuracy(self) -> Part:
        if self._trials.cases.empty:
            return nothing_to_judge("accuracy")
        base, new = (-self._trials.by_seed(side, side.score) for side in self._trials.sides)
        # The noises are the default grid's. Its most chaotic combinations move much further.
        margin = self._rules.accuracy_margin / 100
        return self._part(Measure("accuracy", POINTS, margin, base, new, 0.02, 0.026, 0.2))

    def loss(self) -> Part:
        """It sees what accuracy cannot, such as a rare class that is no longer found."""
        if self._trials.cases.empty:
            return nothing_to_judge("loss")
        base, new = self._log_losses
        base = np.where(self._trials.learns_nothing[:, None], np.nan, base)
        margin = math.log1p(self._rules.loss_margin / 100)
        return self._part(Measure("loss", PERCENT, margin, base, new, 0.05, 0.1, math.log(3)))

    @cached_property
    def _log_losses(self) -> list[Floats]:
        losses = (self._trials.by_seed(side, side.test_loss) for side in self._trials.sides)
        return [np.log(each.clip(min=_LEAST_LOSS)) for each in losses]

    @cached_property
    def _parted(self) -> Floats:
        """How many of each case's pairs went different ways, and so have noise."""
        both = self._trials.both
        close = (both.test_loss - both.test_loss_base).abs() <= _SAME_LOSS * both.test_loss_base
        together = both.same_bits | (close & (both.score == both.score_base))
        return np.asarray(np.nansum(self._trials.by_seed(both, ~together), axis=1))

    def _part(self, measure: Measure) -> Part:
        trials, groups, margin = self._trials, self._trials.groups, measure.margin
        summaries: list[str] = []
        worse: list[Finding] = []
        better: list[Finding] = []
        undecided: list[Finding] = []
        bounds: list[float] = []
        for method, judge, counts in self._judges(measure):
            found = judge.regressions(margin)
            # One case among many has too few trials to rule out a small loss, but must not
            # show a collapse.
            narrow = groups.kinds > Kind.LEVEL
            counts = (groups.members @ (counts * judge.judged)).clip(min=1)
            collapse = np.maximum(
                _MARGINS_FOR_ONE_CASE * margin, measure.collapse / np.sqrt(counts)
            )
            allowed, limits = np.where(narrow, collapse, margin), np.where(narrow, np.inf, margin)
            worse += found
            undecided += judge.doubts(allowed, limits, found)
            better += judge.improvements(margin)
            bound, words = judge.not_ruled_out()
            bounds.append(bound)
            summaries.append(f"{judge.overall()}; {method}; {words}")
        if same := bool(trials.paired.all() and trials.both.same_bits.all()):
            summaries = [f"the same in all {len(trials.both):,} paired trials, so nothing is lost"]
        doubts = [f"too few seeds to clear {finding.change.text}" for finding in undecided]
        if (lost := np.isfinite(row_means(measure.base)) & np.isnan(row_means(measure.new))).any():
            doubts.append(counted(trials.cases[lost], "diverged on every seed now"))
        open_cases = np.any([finding.cases for finding in undecided], axis=0)
        return Part(
            measure.name,
            ". ".join(summaries)
            or "no case learns anything in the base and finishes on both sides",
            [finding.change for finding in worse],
            [*self._other_rates(), *doubts],
            [f"better: {finding.change.text}" for finding in better],
            measured=same or bool(bounds),
            improvements=[finding.change for finding in better],
            not_ruled_out=max(bounds, default=None),
            undecided_studies=sorted({*trials.cases.study[open_cases]}) if undecided else [],
        )

    def _judges(self, measure: Measure) -> Iterator[tuple[str, Judge, Floats]]:
        """Each with its method, and the trials that it has of each case."""
        base, new, paired = measure.base, measure.new, self._trials.paired
        harm = new - base
        rounding, seeds = (Floor(own, 0, weight=4) for own in (measure.rounding, measure.seeds))

        def on_trials(members: csr_array) -> Estimates:
            return over_values(members, harm, rounding, self._parted)

        def on_seeds(members: csr_array) -> Estimates:
            return over_repeats(members, new, seeds) - over_repeats(members, base, seeds)

        on_both_sides = np.isfinite(row_means(new) - row_means(base))
        for method, estimator, judged, values in [
            ("on paired trials", on_trials, paired & np.isfinite(row_means(harm)), harm),
            (
                "on seeds, since the seeds or their draws differ",
                on_seeds,
                ~paired & on_both_sides,
                new,
            ),
        ]:
            if judged.any():
                counts = np.isfinite(values).sum(axis=1).astype(float)
                yield method, Judge(self._trials.groups, estimator, measure.unit, judged), counts

    def _other_rates(self) -> Iterator[str]:
        cases = self._trials.cases
        if len(moved := cases[cases.lr_base != cases.lr_new]):
            yield (
                f"{counted(moved, 'tuned to another rate than in the base')}. Tuning again can "
                "hide a wrongly scaled gradient: train the new side with --rates-from BASE"
            )
