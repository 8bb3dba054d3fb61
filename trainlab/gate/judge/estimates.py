"""The mean change of every group at once, with its noise. Harm counts as positive."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import stdtrit

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


class Floor(NamedTuple):
    """The least noise assumed, since a few repeats can agree by luck. Standard deviations."""

    own: float  # of one value
    shared: float  # of what moves all values of one repeat together
    weight: float  # how many degrees of freedom this knowledge is worth


@dataclass(frozen=True)
class Estimates:
    """An entry for each group. A group with no cases has the mean NaN."""

    mean: Floats
    variance: Floats
    freedom: Floats
    drift: Floats | float = 0.0  # how much of the mean may be due to the machine

    def least(self, risk: Floats | float = 0.5) -> Floats:
        """A bound that the true change lies below with this probability."""
        return np.asarray(self.mean - np.maximum(self.drift, 0) - self._reach(risk))

    def most(self, risk: Floats | float = 0.5) -> Floats:
        return np.asarray(self.mean - np.minimum(self.drift, 0) + self._reach(risk))

    def _reach(self, risk: Floats | float) -> Floats:
        return np.asarray(-stdtrit(self.freedom, risk) * np.sqrt(self.variance))

    def __neg__(self) -> "Estimates":
        return replace(self, mean=-self.mean, drift=-self.drift)

    def __sub__(self, other: "Estimates") -> "Estimates":
        """Of independent measurements, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        freedom = variance**2 / sum(each.variance**2 / each.freedom for each in (self, other))
        return Estimates(self.mean - other.mean, variance, freedom)


def averaged(members: csr_array, values: Floats) -> Floats:
    """Each group's mean of its cases' values. Cases that are not members may be NaN."""
    counts = members.sum(axis=1).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(members @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan))


def row_means(values: Floats) -> Floats:
    counts = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(counts > 0, counts, np.nan))


def exact(members: csr_array, values: Floats) -> Estimates:
    mean = averaged(members, values)
    return Estimates(mean, np.zeros_like(mean), np.ones_like(mean))


def over_repeats(members: csr_array, values: Floats, floor: Floor) -> Estimates:
    """`values` has a row for each case and a column for each pass or seed, with gaps as NaN.

    Cases move together within a repeat, so the noise is read from how the repeats disagree.
    """
    repeats = np.isfinite(values).sum(axis=1).clip(min=1)
    means = row_means(values)
    residuals = (values - means[:, None]) / np.sqrt(repeats * (repeats - 1).clip(min=1))[:, None]
    observed = np.square(averaged(members, residuals)).sum(axis=1)
    rarity = averaged(members, 1 / repeats)
    least = rarity * (floor.shared**2 + floor.own**2 / members.sum(axis=1).clip(min=1))
    return Estimates(
        averaged(members, means), np.maximum(observed, least), 1 / rarity - 1 + floor.weight
    )


def over_values(members: csr_array, values: Floats, floor: Floor, noisy: Floats) -> Estimates:
    """Where no noise is shared. `noisy` counts the values of each case that can have any."""
    count = members @ np.isfinite(values).sum(axis=1)
    count = np.where(count > 0, count, np.nan)
    mean = members @ np.nansum(values, axis=1) / count
    squares = members @ np.nansum(values**2, axis=1) - count * mean**2
    # The floor counts as `weight` further values, so it gives way as real ones come in.
    assumed = floor.weight * floor.own**2 * (members @ noisy) / count
    pooled = (assumed + squares.clip(min=0)) / (floor.weight + count - 1)
    spread = np.maximum(squares / (count - 1).clip(min=1), pooled)
    return Estimates(mean, spread / count, count - 1 + floor.weight)


def pooled_noise(values: Floats) -> float:
    """The spread of one case between its repeats, less what all cases of a repeat share."""
    repeats = np.isfinite(values).sum(axis=1)
    residuals = (values - row_means(values)[:, None])[repeats > 1]
    if len(residuals) < 2:
        return 0.0
    residuals = residuals - np.nan_to_num(row_means(residuals.T))
    freedom = (repeats[repeats > 1] - 1).sum() * (1 - 1 / len(residuals))
    return float(np.sqrt(np.nansum(residuals**2) / freedom))
