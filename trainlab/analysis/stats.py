"""Intervals. Combinations share their random draws, so the unit of replication is the seed."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

CONFIDENCE = 0.95

Floats = NDArray[np.float64]

_ENDS = pd.Index(["mean", "low", "high"])
_ROUNDING = 1e-20  # a smaller sum of squared scores is zero
_NODES = 500  # of a midpoint rule in two dimensions


def mean_interval(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Each row's `mean`, and Student's interval from `low` to `high`. Columns are seeds.

    Missing values are left out, and fewer than two values give no interval. Negative seeds are the
    redraws of `with_luck`, which widen it.
    """
    seeds, redraws = split(by_seed)
    (mean, count, of_seeds), (*_, of_redraws) = _summary(seeds), _summary(redraws)
    margin = np.hypot(of_seeds / np.sqrt(count.clip(1)), np.nan_to_num(of_redraws))
    interval = np.column_stack([mean, mean - margin, mean + margin])
    return pd.DataFrame(interval, by_seed.index, _ENDS)


def split(by_seed: pd.DataFrame) -> tuple[Floats, Floats]:
    """The seeds' columns, and the redraws'."""
    values, is_seed = by_seed.to_numpy(float, na_value=np.nan), by_seed.columns.to_numpy() >= 0
    return values[:, is_seed], values[:, ~is_seed]


def is_unlike(value: float, by_seed: pd.Series) -> bool:
    """Whether it lies outside the interval in which one more seed would."""
    mean, count, reach = _summary(by_seed.to_numpy(float)[None])
    return bool(abs(value - mean[0]) > reach[0] * math.sqrt(1 + 1 / max(1, count[0])))


@np.errstate(all="ignore")
def _summary(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's mean, its count, and its standard deviation times Student's quantile."""
    from scipy.special import stdtrit  # slow to import, and `--help` has no need of it

    given = ~np.isnan(values)
    count = given.sum(axis=1)
    mean = values.sum(axis=1, where=given) / count
    variance = np.square(values - mean[:, None]).sum(axis=1, where=given) / (count - 1)
    return mean, count, stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance)


def pair_intervals(by_seed: pd.DataFrame, one: Sequence[str], other: Sequence[str]) -> pd.DataFrame:
    """As `mean_interval`, for differences of its rows, and widened to hold for all pairs at once.

    Bonferroni's correction on each pair's own few seeds would be vast, so it uses the rows' noise.
    """
    from scipy.special import stdtrit

    gaps = by_seed.loc[list(one)].to_numpy() - by_seed.loc[list(other)].to_numpy()
    table, rows = mean_interval(pd.DataFrame(gaps, columns=by_seed.columns)), len(by_seed)
    error, freedom = error_of_a_gap(by_seed)
    if not freedom:
        return table
    quantile = stdtrit(freedom, 1 - (1 - CONFIDENCE) / (rows * (rows - 1)))
    margin = (table.high - table["mean"]).clip(lower=quantile * error)
    return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)


def error_of_a_gap(by_seed: pd.DataFrame) -> tuple[float, int]:
    """The standard error of the difference of two rows' means, and its degrees of freedom."""
    seeds, redraws = split(by_seed)
    if len(seeds) < 2 or seeds.shape[1] < 2:
        return math.nan, 0
    variance = _noise(seeds) / seeds.shape[1] + (_noise(redraws) if redraws.size else 0)
    return math.sqrt(2 * variance), (len(seeds) - 1) * (seeds.shape[1] - 1)


def _noise(values: Floats) -> float:
    """As a variance. What a column does to all rows is not noise."""
    residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    return float(np.square(residuals).sum() / math.prod(size - 1 for size in values.shape))


def f_test(between: float, within: float, freedom: int, within_freedom: int) -> float:
    """The p-value for two sums of squares. Where nothing varies, nothing is shown to differ."""
    from scipy.special import fdtrc

    if not within_freedom:
        return math.nan
    if within < _ROUNDING:
        return float(between < _ROUNDING)
    return float(fdtrc(freedom, within_freedom, between / freedom / (within / within_freedom)))


@cache
def dunnett(rivals: int, freedom: int) -> float:
    """The one-sided critical value for the largest of so many t statistics with one control."""
    from scipy.optimize import brentq
    from scipy.special import chdtri, ndtr, ndtri

    quantiles = (np.arange(_NODES) + 0.5) / _NODES
    control, spread = ndtri(quantiles)[:, None], np.sqrt(chdtri(freedom, quantiles) / freedom)

    def shortfall(value: float) -> float:
        return float(np.mean(ndtr(control + math.sqrt(2) * value * spread) ** rivals) - CONFIDENCE)

    return float(brentq(shortfall, 0, 1000, xtol=1e-6))


def rank_correlation(one: pd.Series, other: pd.Series) -> float:
    """Spearman's, over the rows that both have. It is NaN where either is constant."""
    both = pd.DataFrame({"one": one, "other": other}).dropna()
    return float(both.corr("spearman").iloc[0, 1])
