"""A search chooses a combination's hyperparameters, as a pure function of its trials so far.

So an interrupted run replays it exactly, and shards need not talk to each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

TUNING_SEED = -1  # a study's own seeds are never negative, so none of them has a say

Costs = Mapping[float, float]  # of each rate that was tried: lower is better, infinite if diverged


class Proposal(NamedTuple):
    """Either the rates to try next, or the chosen one."""

    pending: tuple[float, ...] = ()
    chosen: float | None = None
    beyond: tuple[float, ...] = ()  # those that are likely to follow


class Search(Protocol):
    def proposal(self, costs: Costs) -> Proposal: ...


@dataclass(frozen=True)
class Fixed:
    lr: float

    def proposal(self, costs: Costs) -> Proposal:
        return Proposal(chosen=self.lr)
