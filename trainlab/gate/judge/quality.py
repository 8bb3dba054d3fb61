"""Judging how well the models learned: their metric and their loss on the test split."""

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
from trainlab.gate.judge.trials import Trials
from trainlab.gate.judge.verdict import Part, Rules
from trainlab.store.records import LOSS, Metric

POINTS = Unit(lambda loss: -100 * loss, " points")
PERCENT_LOST = Unit(lambda loss: PERCENT.shown(-loss), "%")

_MARGINS_FOR_ONE_CASE = 5
_LEAST_LOSS = 1e-3  # between smaller ones, a ratio means nothing
_LEAST_SCORE = 1e-30
_SAME = 1e-4  # closer than two trainings that have parted come by luck


@dataclass(frozen=True)
class Measure:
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

    def metric(self, metric: Metric) -> Part:
        """Of the cases whose studies have it."""
        return self._part(metric.name, [self._of_metric(metric)])

    def loss(self) -> Part:
        """It sees what accuracy cannot, such as a rare class that is no longer found."""
        trials = self._trials
        ranked_by_it = (trials.cases.metric_new == LOSS.name).to_numpy(bool)
        base, new = (trials.by_seed(side, side.test_loss) for side in trials.sides)
        base, new = as_ratios(base, new, least=_LEAST_LOSS)
        base = np.where((trials.learns_nothing | ranked_by_it)[:, None], np.nan, base)
        margin = math.log1p(self._rules.loss_margin / 100)
        beside_a_metric = Measure(PERCENT, margin, base, new, 0.05, 0.1, math.log(3))
        return self._part(LOSS.name, [beside_a_metric, self._of_metric(LOSS)])

    def _of_metric(self, metric: Metric) -> Measure:
        trials, margin = self._trials, self._rules.margin_of(metric) / 100
        has_it = (trials.cases.metric_new == metric.name).to_numpy(bool)[:, None]
        base, new = (np.where(has_it, trials.by_seed(s, s.score), np.nan) for s in trials.sides)
        # The noises are those of the default grid's accuracy, or as many margins.
        if not metric.relative:
            return Measure(POINTS, margin, -base, -new, 0.02, 0.026, 0.2)
        base, new = (-metric.sign * each for each in as_ratios(base, new, least=_LEAST_SCORE))
        if metric.higher_is_better:
            return Measure(
                PERCENT_LOST, -math.log1p(-min(margin, 0.99)), base, new, 0.04, 0.052, 0.4
            )
        return Measure(PERCENT, math.log1p(margin), base, new, 0.04, 0.052, 0.4)

    @cached_property
    def _parted(self) -> Floats:
        """How many of each case's pairs went different ways, and so have noise."""
        both = self._trials.both
        loss, score = (
            (both[name] - both[f"{name}_base"]).abs() <= _SAME * both[f"{name}_base"].abs()
            for name in ("test_loss", "score")
        )
        together = both.same_bits | (loss & score)
        return np.asarray(np.nansum(self._trials.by_seed(both, ~together), axis=1))

    def _part(self, name: str, measures: list[Measure]) -> Part:
        trials, groups = self._trials, self._trials.groups
        summaries: list[str] = []
        worse: list[Finding] = []
        better: list[Finding] = []
        undecided: list[Finding] = []
        bounds: list[float] = []
        for measure, (method, judge, counts) in [(m, j) for m in measures for j in self._judges(m)]:
            margin = measure.margin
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
        own = ((trials.cases.metric_new == name) | (name == LOSS.name)).to_numpy(bool)
        same_bits = trials.both.same_bits[own[trials.both.case]]
        if same := bool(own.any() and trials.paired[own].all() and same_bits.all()):
            summaries = [f"the same in all {len(same_bits):,} paired trials, so nothing is lost"]
        doubts = [f"too few seeds to clear {finding.change.text}" for finding in undecided]
        gone = [np.isfinite(row_means(m.base)) & np.isnan(row_means(m.new)) for m in measures]
        if (lost := np.any(gone, axis=0)).any():
            doubts.append(counted(trials.cases[lost], "diverged on every seed now"))
        open_cases = np.any([finding.cases for finding in undecided], axis=0)
        return Part(
            name,
            ". ".join(summaries)
            or "no case learns anything in the base and finishes on both sides",
            [finding.change for finding in worse],
            [*self._other_rates(), *doubts],
            [f"better: {finding.change.text}" for finding in better],
            measured=same or bool(bounds),
            improvements=[finding.change for finding in better],
            not_ruled_out=max(bounds, default=None),
            undecided=sorted({*trials.cases.study[open_cases]}) if undecided else [],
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
        if len(moved := cases[cases.chosen_base != cases.chosen_new]):
            yield (
                f"{counted(moved, 'tuned to another rate than in the base')}. Tuning again can "
                "hide a wrongly scaled gradient: train the new side with --rates-from BASE"
            )


def as_ratios(base: Floats, new: Floats, least: float) -> tuple[Floats, Floats]:
    """So that a difference is a relative change: logarithms, or where a case has negative values,
    shares of the base's size."""
    signed = ((base < 0) | (new < 0)).any(axis=1, keepdims=True)
    size = row_means(np.abs(base)).clip(min=least)[:, None]
    one, other = (np.where(signed, x / size, np.log(x.clip(min=least))) for x in (base, new))
    return one, other
