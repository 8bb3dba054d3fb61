"""Choosing a few combinations of a product, such that every two levels meet in one of them."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from trainlab.errors import TrainlabError

T = TypeVar("T")

_MOST_WORK = 100_000_000  # candidates looked at


def covering(axes: Sequence[Sequence[T]], count: int) -> list[list[T]]:
    """Each pick has the most unmet pairs, then the rarest ones. Nothing is left to chance."""
    sizes = [len(axis) for axis in axes]
    total = math.prod(sizes)
    if count > total:
        raise TrainlabError(f"combinations = {count}, but the axes make only {total:,}")
    if count * total > _MOST_WORK:
        raise TrainlabError(f"from {total:,} combinations, choose at most {_MOST_WORK // total:,}")

    candidates = np.array(list(itertools.product(*map(range, sizes))))
    varied = [axis for axis, size in enumerate(sizes) if size > 1]
    # An axis paired with itself stands for its single levels.
    pairs = list(itertools.combinations_with_replacement(varied, 2))
    codes = [candidates[:, a] * sizes[b] + candidates[:, b] for a, b in pairs]
    uses = [np.zeros(sizes[a] * sizes[b], dtype=np.int64) for a, b in pairs]
    novelty = len(pairs) * count * total  # more than any sum of the other term
    picks: list[int] = []
    for _ in range(count):
        costs = np.zeros(total, dtype=np.int64)
        for code, used in zip(codes, uses, strict=True):
            costs += (novelty * (used > 0) + used * (code.max() + 1))[code]
        costs[picks] = costs.max() + 1
        picks.append(int(costs.argmin()))
        for code, used in zip(codes, uses, strict=True):
            used[code[picks[-1]]] += 1
    if not all(used[code].all() for code, used in zip(codes, uses, strict=True)):
        raise TrainlabError(f"combinations = {count} is too few to cover every pair of levels")
    return [
        [axis[level] for axis, level in zip(axes, candidates[pick], strict=True)]
        for pick in sorted(picks)
    ]
