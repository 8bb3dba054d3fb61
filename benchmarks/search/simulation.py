"""Searches and their final seeds, drawn from the stored table in place of training."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.search.table import DECADES, FILE, SCORES, SEEDS
from trainlab.analysis.stats import mean_interval
from trainlab.search.base import REDRAWS, Attempt, Cost
from trainlab.search.narrowing import Narrowing
from trainlab.study.settings import SEARCH_TRIALS

Array = NDArray[Any]

COUNTS = 3, 5, 10, 20  # of reported seeds
_CHANCE, _GAP = 0.1, 4
_SMOOTHING = 0.2  # decades


class Drawn(NamedTuple):
    """In points of test accuracy, by repeat, combination and side."""

    expected: Array  # at the chosen rate
    seeds: Array  # with one more axis, as has `luck`
    luck: Array


class Table:
    def __init__(self) -> None:
        with np.load(FILE) as stored:
            loss, validation, test = (stored[name].astype(float) for name in SCORES)
        self._costs = np.nan_to_num(np.stack([loss, -validation], axis=-1), nan=math.inf)
        test = 100 * np.nan_to_num(test, nan=_CHANCE)
        # Forty seeds still leave a rough mean, which would pass for the luck of a search.
        self.truth = np.array([_smoothed(means) for means in test.mean(-1)])
        self._noise = test - test.mean(-1, keepdims=True)

    def draw(self, repeats: int, trials: int = SEARCH_TRIALS) -> Drawn:
        """Two sides that differ only in their usual rate, by up to 30 times. A step that is scaled
        by a constant is the same thing. All combinations and both sides share their seeds."""
        random, shape = np.random.default_rng(0), (repeats, len(self.truth), 2)
        drawn = Drawn(*(np.zeros(shape + more) for more in [(), (max(COUNTS),), (REDRAWS,)]))
        for repeat in range(repeats):
            tuning, final = (random.integers(SEEDS, size=n) for n in (trials + 2, max(COUNTS)))
            usual = random.uniform(-0.5, 0.5), random.uniform(-1, 1)
            for combination, side in np.ndindex(shape[1:]):
                at, luck = self._search(combination, side, usual[side], tuning, trials)
                place = repeat, combination, side
                drawn.expected[place] = np.interp(at, DECADES, self.truth[combination])
                noise = self._noise[combination, _column(at, side), final]
                drawn.seeds[place], drawn.luck[place] = drawn.expected[place] + noise, luck
        return drawn

    def _search(
        self, combination: int, side: int, usual: float, seeds: Array, trials: int
    ) -> tuple[float, Sequence[float]]:
        search, costs = Narrowing(10**usual, trials), dict[Attempt, Cost]()
        while (proposal := search.proposal(costs)).pending:
            for attempt in proposal.pending:
                column = _column(math.log10(attempt.point.lr), side)
                loss, error = self._costs[combination, column, seeds[attempt.seed]]
                costs[attempt] = Cost(loss, error, error)
        assert proposal.chosen
        return math.log10(proposal.chosen.lr), [-100 * each for each in proposal.luck]


def _column(decades: float, side: int) -> int:
    """The sides take turns, since real rates would never be the same to the last bit."""
    return side + 2 * int(abs(DECADES[side::2] - decades).argmin())


def _smoothed(values: Array) -> list[float]:
    """By a local parabola, which does not flatten a peak."""
    weights = np.exp(-(((DECADES[:, None] - DECADES) / _SMOOTHING) ** 2) / 4)
    pairs = zip(DECADES, weights, strict=True)
    return [np.polyfit(DECADES - at, values, 2, w=own)[-1] for at, own in pairs]


def _intervals(seeds: Array, luck: Array, count: int) -> pd.DataFrame:
    values = np.concatenate([seeds[..., :count], luck], axis=-1).reshape(-1, count + REDRAWS)
    return mean_interval(pd.DataFrame(values, columns=[*range(count), *range(-REDRAWS, 0)]))


def _share_off_zero(seeds: Array, luck: Array, count: int) -> float:
    interval = _intervals(seeds, luck, count)
    return 100 * float(((interval.low > 0) | (interval.high < 0)).mean())


def error_rates(drawn: Drawn) -> pd.DataFrame:
    """In percent, for each number of reported seeds."""
    gaps, luck = (each[:, :, 0] - each[:, :, 1] for each in (drawn.seeds, drawn.luck))
    errors = drawn.seeds - drawn.expected.mean((0, 2))[:, None, None]
    rows = {
        count: {
            "differs from itself": _share_off_zero(gaps, luck, count),
            "pooled": _share_off_zero(gaps.mean(1), luck.mean(1), count),
            "with luck left out": _share_off_zero(gaps, 0 * luck, count),
            "covers": 100 - _share_off_zero(errors, drawn.luck, count),
            f"finds {_GAP} points": 100 * (_intervals(gaps + _GAP, luck, count).low > 0).mean(),
        }
        for count in COUNTS
    }
    return pd.DataFrame(rows).T.rename_axis("seeds")


def points_lost(table: Table, drawn: Drawn) -> dict[str, float]:
    lost = table.truth.max(1)[:, None] - drawn.expected
    return {"mean": float(lost.mean()), "95th percentile": float(np.quantile(lost, 0.95))}
