"""Choosing a combination's learning rate, on a ladder of half decades around the usual one."""

import math
from dataclasses import dataclass

from trainlab.runtime import portable
from trainlab.search.base import Costs, Proposal

FIRST_RUNGS = range(-2, 3)  # a tenth of the usual rate to ten times it
LOWEST_RUNG, HIGHEST_RUNG = -16, 8
_RUNGS_WHILE_DIVERGING = 4
_RUNGS_FORESEEN = 4
_CLEAR_MARGIN = 0.002  # the share of its neighbour's cost by which an edge must beat it


@dataclass(frozen=True)
class Ladder:
    usual: float

    def proposal(self, costs: Costs) -> Proposal:
        return _climbed(self.usual, costs)


def rate(usual: float, rung: int) -> float:
    return float(f"{usual * portable.power(10, rung / 2):.3g}")


def _climbed(usual: float, costs: Costs) -> Proposal:
    low, high = FIRST_RUNGS[0], FIRST_RUNGS[-1]
    further = range(0)
    while True:
        rates = {rung: rate(usual, rung) for rung in range(low, high + 1)}
        if pending := tuple(lr for lr in rates.values() if lr not in costs):
            return Proposal(
                pending, beyond=tuple(rate(usual, rung) for rung in further[:_RUNGS_FORESEEN])
            )
        cost = {rung: costs[lr] for rung, lr in rates.items()}
        best = min(cost, key=lambda rung: (cost[rung], abs(rung)))

        if cost[low] == math.inf and low > LOWEST_RUNG:
            # Even if a higher rate survived: it may only have killed every unit in time.
            low = max(LOWEST_RUNG, low - _RUNGS_WHILE_DIVERGING)
            further = range(low - 1, LOWEST_RUNG - 1, -1)
        elif cost[best] == math.inf:
            # The study's seeds still train, so that their divergence is measured.
            return Proposal(chosen=rates[low])
        elif best == low > LOWEST_RUNG and _clearly_below(cost[low], cost[low + 1]):
            low -= 1
            further = range(low - 1, LOWEST_RUNG - 1, -1)
        elif best == high < HIGHEST_RUNG and _clearly_below(cost[high], cost[high - 1]):
            high += 1
            further = range(high + 1, HIGHEST_RUNG + 1)
        else:
            return Proposal(chosen=rates[best])


def _clearly_below(edge: float, neighbour: float) -> bool:
    return edge < neighbour * (1 - math.copysign(_CLEAR_MARGIN, neighbour))
