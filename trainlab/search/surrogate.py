"""A smooth curve through a search's trials, since the best single trial is mostly a lucky one.

It is the mean of a Gaussian process over their ranks. Its choice decides a trial's bits, so all
arithmetic here is portable.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainlab.runtime.portable import total

Array = NDArray[Any]


class _Shape(NamedTuple):
    width: float  # in decades, over which one trial tells something of another
    of_a_trial: float  # the variance of the noise, as a share of the curve's own
    of_a_seed: float


# Chosen on the table of `benchmarks/search`. The smooth one would stay far from a cliff's edge.
_SMOOTH, _SHARP = _Shape(1, 0.4, 0.1), _Shape(0.4, 0.008, 0.002)
_CLEARLY_BETTER = 0.75


def ranks(costs: Array) -> Array:
    """From near 0 for the best to 1 for the worst. Whatever diverged has 1."""
    below, level = costs[:, None] > costs, costs[:, None] == costs
    return np.where(costs < np.inf, (below.sum(1) + (level.sum(1) + 1) / 2) / len(costs), 1)


class Surrogate:
    """Places and values have a row for each trial. Far from all, a curve goes to its `worst`."""

    def __init__(self, places: Array, seeds: Sequence[int], shape: _Shape) -> None:
        self._places, self._width = places, shape.width
        same_seed = np.equal.outer(seeds, seeds)
        self._noise = shape.of_a_trial * np.eye(len(seeds)) + shape.of_a_seed * same_seed
        self._inverse = _inverse(self._kernel(places) + self._noise)

    def curves(self, values: Array, candidates: Array, worst: float = 1) -> Array:
        """A row for each candidate, and a column for each of `values`."""
        return worst + _product(self._kernel(candidates), _product(self._inverse, values - worst))

    def residuals(self, ranks: Array) -> Array:
        return _product(self._noise, _product(self._inverse, ranks - 1))

    def error(self, ranks: Array) -> float:
        """In predicting each from the others. The root keeps one cliff from deciding it."""
        misses = _product(self._inverse, ranks - 1)[:, 0] / self._inverse.diagonal()
        return float(total(np.sqrt(abs(misses))))

    def _kernel(self, others: Array) -> Array:
        """The rational quadratic, which is close to a Gaussian and needs no `exp`."""
        gaps = (self._places.T[:, :, None] - others.T[:, None, :]) / self._width
        square: Array = np.square(1 / (1 + total(gaps * gaps) / 8))
        return square * square


def fitted(places: Array, seeds: Sequence[int], ranks: Array) -> Surrogate:
    smooth, sharp = _both(tuple(map(tuple, places.tolist())), tuple(seeds))
    return sharp if sharp.error(ranks) < _CLEARLY_BETTER * smooth.error(ranks) else smooth


@lru_cache(maxsize=2048)  # many searches of a study try the same places
def _both(places: Sequence[Sequence[float]], seeds: Sequence[int]) -> list[Surrogate]:
    return [Surrogate(np.array(places), seeds, shape) for shape in (_SMOOTH, _SHARP)]


def _product(left: Array, right: Array) -> Array:
    """Of the first one's transpose."""
    return total(left[:, :, None] * right[:, None, :])


def _inverse(matrix: Array) -> Array:
    """By Gauss and Jordan. It is positive definite, and so needs no pivoting."""
    rows = np.hstack([matrix, np.eye(len(matrix))])
    for place in range(len(matrix)):
        pivot = rows[place] / rows[place, place]
        rows -= rows[:, place, None] * pivot
        rows[place] = pivot
    return rows[:, len(matrix) :]
