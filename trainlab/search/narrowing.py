"""The search: scout at whole decades, then try pairs of points around the best, twice over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from trainlab.runtime import portable
from trainlab.search.base import SCOUTING_SEED, SEEDS_OF_A_SEARCH, Attempt, Costs, Point, Proposal
from trainlab.search.evidence import Evidence, Place, sobol
from trainlab.search.ranges import Range, rounded

Round = tuple[Sequence[int], Sequence[Place]]  # its seeds and its places

# In decades from the usual rate. Further ones are tried while the best lies at an end.
_SCOUTS, _HIGHER, _LOWER = (0, 1, -1, 2, -2), (3, 4), ((-3, -4), (-6, -8))
# To either side in each later round: in decades, and for the others in halves of their ranges.
_REACH = ((1, 1), (0.8, 0.5))
# The loss is less noisy, but can favour another rate than the metric does.
_WEIGHT_WITH_THE_LOSS = 0.6
_GOLDEN = 0.618  # whose multiples spread evenly over a decade, however many there are

_evidence = lru_cache(maxsize=2048)(Evidence)  # each proposal replays the earlier rounds


@dataclass(frozen=True)
class Narrowing:
    lr: float  # the usual rate, or the fixed one
    trials: int
    tunes_lr: bool = True
    ranges: Mapping[str, Range] = field(default_factory=dict)
    with_the_loss: bool = True
    seed: int = 0  # another gives other tuning seeds, and moves all scouts but the first

    def proposal(self, costs: Costs) -> Proposal:
        attempts: list[Attempt] = []
        places: list[Place] = []

        def evidence() -> Evidence:
            weight = _WEIGHT_WITH_THE_LOSS if self.with_the_loss else 1
            trials = zip(places, attempts, strict=True)
            return _evidence(tuple((at, each.seed, costs[each]) for at, each in trials), weight)

        for seeds, more in self._rounds(evidence, lambda: self.trials - len(attempts)):
            numbers = range(len(attempts) + 1, self.trials + 1)
            attempts.extend(map(Attempt, numbers, seeds, map(self._point, more)))
            places.extend(more[: len(numbers)])
            if pending := tuple(each for each in attempts if each not in costs):
                return Proposal(pending, later=self.trials - len(attempts))
        whole = evidence()
        # The scouts alone lie too far apart to choose between them.
        best = whole.best_tried if attempts[-1].seed == self._first_seed else whole.best
        return Proposal(chosen=self._point(best), luck=whole.luck())

    @property
    def _first_seed(self) -> int:
        return SCOUTING_SEED - SEEDS_OF_A_SEARCH * self.seed

    def _rounds(self, evidence: Callable[[], Evidence], left: Callable[[], int]) -> Iterator[Round]:
        yield self._scouts(_SCOUTS if self.tunes_lr else [0])
        if self.tunes_lr:
            if evidence().points_higher():
                yield self._scouts(_HIGHER)
            for lower in _LOWER:
                if not evidence().points_lower():
                    break
                yield self._scouts(lower)
        for turn in range(len(_REACH)):
            if count := left() // (len(_REACH) - turn):
                yield self._around(evidence().best, count, turn)

    def _scouts(self, decades: Sequence[int]) -> Round:
        """They share a seed, which shows the way even where the loss hardly moves."""
        shift = round((self.seed * _GOLDEN + 0.5) % 1 - 0.5, 2)
        places = [(each + shift * bool(each), *[0.0] * len(self.ranges)) for each in decades]
        return [self._first_seed] * len(decades), places

    def _around(self, centre: Place, count: int, turn: int) -> Round:
        """Opposite rates share a seed, whose own luck then cannot tip the balance between them."""
        decades, reach = _REACH[turn]
        rates = centre[0] + decades * self.tunes_lr * (2 * np.arange(count) + 1 - count) / count
        spread = sobol(len(centre) - 1, 1 + (turn + 1) * count)[-count:]
        others = np.clip(centre[1:], reach - 1, 1 - reach) + reach * spread
        pairs = (min(place, count - 1 - place) for place in range(count))
        seeds = [self._first_seed - 1 - turn - len(_REACH) * pair for pair in pairs]
        return seeds, list(map(tuple, np.column_stack([rates, others]).tolist()))

    def _point(self, place: Place) -> Point:
        decades, *others = place
        pairs = zip(self.ranges.items(), others, strict=True)
        return Point(
            _rate(self.lr, decades) if self.tunes_lr else self.lr,
            tuple([(name, own.at((1 + at) / 2)) for (name, own), at in pairs]),
        )


def fewest_trials(tunes_lr: bool, ranges: int) -> int:
    """Scouts leave the ranges at their middles, so each needs a pair of trials after them."""
    scouts = len(_SCOUTS) + sum(map(len, _LOWER)) if tunes_lr else 1
    return scouts + 2 * ranges if ranges else 1


@lru_cache(maxsize=2**14)
def _rate(usual: float, decades: float) -> float:
    return rounded(usual * portable.power(10, decades))
