"""From two sides' timing samples to estimates of the logarithm of each step's slowdown."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from trainlab.gate.judge.estimates import (
    Estimates,
    Flags,
    Floats,
    Floor,
    averaged,
    over_repeats,
    pooled_noise,
    row_means,
)
from trainlab.gate.judge.judging import Estimator

_CALM_QUANTILE, _CALM_BAND = 0.05, 1.15
# Two processes differ by about 1% on the same code.
_INTERLEAVED = Floor(own=0.01, shared=0.01, weight=10)
_APART = Floor(own=0.02, shared=0.015, weight=10)
# A few passes of a case or two can agree by luck, so they get the noise measured for one.
_USUAL_NOISE, _FEWEST_TO_POOL = 0.04, 8
_SHARED_WHEN_BUSY = 0.05  # neighbours also take cache and bandwidth, which the yardstick misses


class Slowdowns(NamedTuple):
    estimator: Estimator
    measured: Flags
    drift: Floats  # how much slower the machine itself ran beside each step's new samples


def calm_below(yardsticks: Sequence[float]) -> float:
    """The longest yardstick at which the machine counts as running at its full speed."""
    return _CALM_BAND * float(np.quantile(yardsticks, _CALM_QUANTILE))


def interleaved(sides: Sequence[pd.DataFrame], steps: int) -> Slowdowns:
    """Two samples taken back to back met the same machine, however busy it was."""
    keys = ["case", "pass_number"]
    base, new = (side.set_index([*keys, side.groupby(keys).cumcount()]).step_ms for side in sides)
    ratios = _by_pass((new / base).dropna().reset_index(keys), "step_ms", steps)
    freedom = (np.isfinite(ratios).sum(axis=1) - 1).clip(min=0).sum()
    unsure = freedom < _FEWEST_TO_POOL and np.nan_to_num(ratios).any()  # not a run against itself
    floor = _raised(_INTERLEAVED._replace(own=_USUAL_NOISE) if unsure else _INTERLEAVED, ratios)
    measured = np.isfinite(row_means(ratios))
    return Slowdowns(lambda m: over_repeats(m, ratios, floor), measured, np.zeros(steps))


def apart(sides: Sequence[pd.DataFrame], steps: int, same_hardware: bool) -> Slowdowns:
    """The yardstick chooses samples and widens bounds. It never scales a time."""
    limits = [calm_below(side.yardstick_ms) if len(side) else math.inf for side in sides]
    if same_hardware:
        limits = [min(limits)] * len(sides)
    sides = [
        side.assign(calm=side.yardstick_ms <= x) for side, x in zip(sides, limits, strict=True)
    ]
    busy = 1 - pd.concat(sides).calm.mean()
    floor = _APART._replace(shared=_APART.shared + _SHARED_WHEN_BUSY * busy)

    sides = _matched(sides, same_hardware)
    base, new = (_by_pass(side, "step_ms", steps) for side in sides)
    before, after = (row_means(_by_pass(side, "yardstick_ms", steps)) for side in sides)
    drift, floors = (after - before) * same_hardware, [_raised(floor, base), _raised(floor, new)]

    def estimator(members: csr_array) -> Estimates:
        change = over_repeats(members, new, floors[1]) - over_repeats(members, base, floors[0])
        return replace(change, drift=averaged(members, drift))

    return Slowdowns(estimator, np.isfinite(drift), drift)


def _matched(sides: Sequence[pd.DataFrame], same_hardware: bool) -> list[pd.DataFrame]:
    """A step's calm samples if both sides have some; else its busy ones; else what there is."""
    both_calm = set.intersection(*(set(side.case[side.calm]) for side in sides))
    wanted = [side.calm == (side.case.isin(both_calm) | (not same_hardware)) for side in sides]
    return [
        side[rows | ~rows.groupby(side.case).transform("any")]
        for side, rows in zip(sides, wanted, strict=True)
    ]


def _by_pass(samples: pd.DataFrame, column: str, steps: int) -> Floats:
    """The median logarithm, with a row for each step and a column for each pass."""
    logs = np.log(samples[column].astype(float)).groupby([samples.case, samples.pass_number])
    return np.asarray(logs.median().unstack().reindex(range(steps)), dtype=float)


def _raised(floor: Floor, values: Floats) -> Floor:
    return floor._replace(own=max(floor.own, pooled_noise(values)))
