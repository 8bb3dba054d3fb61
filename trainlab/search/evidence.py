"""What a search's finished trials say: where the best point lies, and how much luck is in that."""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from trainlab.runtime import portable
from trainlab.search.base import REDRAWS, Cost
from trainlab.search.ranges import rounded
from trainlab.search.surrogate import Array, Surrogate, fitted, ranks

Place = tuple[float, ...]  # the rate in decades from the usual one, then the others from −1 to 1

_STEPS = 20  # to a decade, among which it chooses
_CANDIDATES = 64  # for the other hyperparameters, at each of those rates


class Evidence:
    def __init__(self, trials: Sequence[tuple[Place, int, Cost]], weight: float) -> None:
        """Each has its seed. `weight` is the say of what is tuned on, and the loss has the rest."""
        places, self._seeds, costs = zip(*trials, strict=True)
        self._places, self._costs = np.array(places), np.array(costs)
        loss = ranks(self._costs[:, 0])
        metric = ranks(ranks(self._costs[:, 1]) + loss / (3 * len(loss)))  # the loss breaks ties
        metric[self._costs[:, 1] == math.inf] = 1
        self._ranks = (loss * (1 - weight) + metric * weight)[:, None]
        self._diverged = self._costs[:, 0] == math.inf
        self._lowest, self._highest = self._places[:, 0].argmin(), self._places[:, 0].argmax()

    def points_higher(self) -> bool:
        return bool(self._ranks.argmin() == self._highest)

    def points_lower(self) -> bool:
        """Even if a higher rate survived: it may only have killed every unit in time."""
        return bool(self._ranks.argmin() == self._lowest or self._diverged[self._lowest])

    @property
    def best_tried(self) -> Place:
        """If all diverged, the lowest: the study's seeds still train, so that this is measured."""
        best = self._lowest if self._diverged.all() else self._ranks.argmin()
        return tuple(self._places[best].tolist())

    @cached_property
    def best(self) -> Place:
        if self._diverged.all():
            return self.best_tried
        curve = self._surrogate.curves(self._ranks, self._candidates)
        return tuple(self._candidates[curve.argmin()].tolist())

    def luck(self) -> tuple[float, ...]:
        """How the reported cost there would differ with other tuning seeds: a wild bootstrap.

        Each redraw turns the noise of about half of the seeds around, and chooses again. All
        searches turn the same seeds, so the luck that they share stays shared.
        """
        costs, surrogate = self._costs[:, 2:], self._surrogate
        if not len(finite := np.sort(costs[costs < math.inf])):
            return ()
        masks = [1 + -seed % (REDRAWS - 1) for seed in self._seeds]
        turned = np.array([[(n & mask).bit_count() % 2 for n in range(REDRAWS)] for mask in masks])
        redrawn = self._ranks - 2 * turned * surrogate.residuals(self._ranks)
        choices = self._candidates[surrogate.curves(redrawn, self._candidates).argmin(0)]
        # A few huge values would bend the curve where it matters.
        best, middling, poor = (finite[len(finite) * quarters // 4] for quarters in (0, 2, 3))
        worst = min(poor, middling + 3 * (middling - best))
        found = surrogate.curves(costs.clip(max=worst), choices, worst)[:, 0]
        return tuple(map(rounded, (found - portable.mean(found)).tolist()))

    @cached_property
    def _surrogate(self) -> Surrogate:
        return fitted(self._places, self._seeds, self._ranks)

    @cached_property
    def _candidates(self) -> Array:
        """Between the rates that were tried."""
        low, high = self._places[[self._lowest, self._highest], 0] * _STEPS
        rates = np.arange(math.ceil(low), math.floor(high) + 1) / _STEPS
        dimensions = self._places.shape[1] - 1
        others = sobol(dimensions, _CANDIDATES if dimensions else 1)
        return np.column_stack([rates.repeat(len(others)), np.tile(others, (len(rates), 1))])


@cache
def sobol(dimensions: int, count: int) -> Array:
    """Quasi-random points from −1 to 1, the middle first."""
    if not dimensions:
        return np.zeros((count, 0))
    from scipy.stats import qmc  # slow to import, and most studies have no need of it

    points = qmc.Sobol(dimensions, scramble=False).random_base2(count.bit_length())
    return np.asarray(2 * points[1 : count + 1] - 1)
