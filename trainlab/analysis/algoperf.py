"""AlgoPerf's score, with an interval from resampling the independent searches."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trainlab.analysis.stats import CONFIDENCE, Floats

WORST_RATIO = 4  # of an optimizer's time to the best one's, at which it scores nothing
_RESAMPLES = 2000


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


def first_reached(steps: Floats, merits: Floats, target: float) -> float:
    """Where a curve first gets up to the target, on a straight line between two evaluations."""
    if not (reached := np.flatnonzero(merits >= target)).size:
        return math.inf
    around = slice(max(0, reached[0] - 1), reached[0] + 1)
    return float(np.interp(target, merits[around], steps[around]))


@np.errstate(invalid="ignore")
def ratios(times: Floats) -> Floats:
    """Each one's over the best one's. The last two axes are the optimizer and the workload."""
    return np.where(times < math.inf, times / times.min(axis=-2, keepdims=True), math.inf)


def score(times: Floats) -> Floats:
    """The area under the performance profile, from 0 to 1."""
    shares = (WORST_RATIO - ratios(times)) / (WORST_RATIO - 1)
    return np.asarray(shares.clip(min=0).mean(axis=-1))


class Scores:
    def __init__(self, times: Floats, noise: float = 0) -> None:
        """`times` are by optimizer, workload, search and seed, and infinite for a miss. `noise` is
        a relative error that all of an optimizer's times on a workload share."""
        self.times, self._noise = times, noise
        self.medians: Floats = np.median(times, axis=(2, 3))

    @cached_property
    def scores(self) -> Interval:
        return self._interval(score(self.medians), self._resampled, least=0)

    @cached_property
    def gaps(self) -> Interval:
        """Of a row's score over a column's. Rivals share their seeds, so these are paired."""
        found, resampled = self.scores.value, self._resampled
        return self._interval(found[:, None] - found, resampled[:, :, None] - resampled[:, None])

    @cached_property
    def beats(self) -> Floats:
        """Whether a row's optimizer is shown to be better than a column's."""
        return np.asarray(self.gaps.low > 0)

    @cached_property
    def _resampled(self) -> Floats:
        """A search goes with its seeds, so the luck of both is drawn again."""
        (_, workloads, searches, _), draws = self.times.shape, np.random.default_rng(0)
        drawn = draws.integers(searches, size=(_RESAMPLES, workloads, searches))
        times = self.times[:, np.arange(workloads)[:, None], drawn]
        medians = np.median(times, axis=(3, 4)).swapaxes(0, 1)
        return score(medians * draws.lognormal(0, self._noise, medians.shape))

    def _interval(self, value: Floats, resampled: Floats, least: float = -1) -> Interval:
        """Student's, from the resamples' spread. Percentiles of so few searches are too narrow."""
        from scipy.special import stdtrit

        _, workloads, searches, _ = self.times.shape
        # Most of the noise may come from half of the workloads.
        freedom = math.ceil(workloads / 2) * (searches - 1)
        error = resampled.std(axis=0) * math.sqrt(searches / (searches - 1))
        margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
        return Interval(value, np.maximum(value - margin, least), np.minimum(value + margin, 1))
