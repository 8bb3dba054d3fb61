"""How many seeds a claim gets, from the spread of an earlier run on other seeds."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import nctdtr, stdtrit

from trainlab.analysis.stats import CONFIDENCE

POWER, MOST_SEEDS = 0.8, 500
_FIRST_SEED = 100  # past those of the pilots


class Pilot(NamedTuple):
    """What that run found of one quantity, and where its rule has the nearest edge."""

    mean: float
    deviation: float  # of one seed
    edge: float

    @property
    def needed(self) -> float:
        """The fewest seeds whose interval clears the edge with that power; infinite if too many."""
        seeds = np.arange(2, MOST_SEEDS + 1)
        shift = abs(self.mean - self.edge) / self.deviation * np.sqrt(seeds)
        misses = nctdtr(seeds - 1, shift, stdtrit(seeds - 1, (1 + CONFIDENCE) / 2))
        return float(min(seeds[misses <= 1 - POWER], default=math.inf))


def fresh_seeds(pilot: Pilot, most: int = MOST_SEEDS, least: int = 0) -> range:
    """As many as it needs, within these bounds."""
    return range(_FIRST_SEED, _FIRST_SEED + int(np.clip(pilot.needed, least, most)))
