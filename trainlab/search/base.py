"""A search chooses a combination's hyperparameters, as a pure function of its trials so far.

So an interrupted run replays it exactly, and shards need not talk to each other.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

SCOUTING_SEED = -1  # a search's first. A study's own are never negative, so none of them has a say
SEEDS_OF_A_SEARCH = 1000  # more than it can use. Those of the next `search_seed` follow
BOTH = "both"  # to be tuned on: the loss and the study's metric
REDRAWS = 8  # in a search's `luck`


class Point(NamedTuple):
    lr: float
    others: tuple[tuple[str, float], ...] = ()  # by name, such as "optimizer.weight_decay"

    @classmethod
    def of(cls, values: float | Mapping[str, Any], names: Iterable[str] | None = None) -> Self:
        """From a rate, or from a row that has `lr` and the other `names`: by default, all."""
        if not isinstance(values, Mapping):
            return cls(values)
        others = values.keys() - {"lr"} if names is None else names
        return cls(values["lr"], tuple((name, values[name]) for name in sorted(others)))


class Attempt(NamedTuple):
    """One of a search's trials."""

    number: int  # from 1
    seed: int
    point: Point


class Cost(NamedTuple):
    """On validation. Lower is better, and a trial that diverged has infinity."""

    loss: float
    tuned_on: float
    reported: float  # the study's metric


Costs = Mapping[Attempt, Cost]


class Proposal(NamedTuple):
    """Either the trials to train next, or the choice."""

    pending: tuple[Attempt, ...] = ()
    chosen: Point | None = None
    later: int = 0  # how many trials will follow those pending
    luck: tuple[float, ...] = ()  # what other tuning seeds would add to the reported cost


class Search(Protocol):
    def proposal(self, costs: Costs) -> Proposal: ...


@dataclass(frozen=True)
class Fixed:
    point: Point

    def proposal(self, costs: Costs) -> Proposal:
        return Proposal(chosen=self.point)
