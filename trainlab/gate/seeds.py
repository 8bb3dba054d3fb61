"""Adding seeds until the gate can decide, or its budget is spent."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError

Seeds = dict[str, list[int]]  # by study


@dataclass(frozen=True)
class Budget:
    max_seeds: int = 100  # of one study, its own included
    max_minutes: float = 10  # for the seeds that are added, on all sides together

    def __post_init__(self) -> None:
        if self.max_seeds < 0 or not 0 <= self.max_minutes < math.inf:
            raise TrainlabError("--max-seeds and --max-minutes must be numbers from 0 up")


BASELINE_BUDGET = Budget(max_minutes=2)  # it spends all of it, needed or not


class Allowance:
    """What is left of a budget. Each round doubles the seeds, so that few looks are needed."""

    def __init__(self, budget: Budget, seconds_to_double: float) -> None:
        self._budget, self._seconds_to_double = budget, seconds_to_double
        self._seconds_left = 60 * budget.max_minutes
        self._growth = 1.0
        self.limit = ""  # why the last round was empty

    def next_round(self, seeds: Seeds, spare: Seeds | None = None) -> Seeds:
        """The seeds to add to these studies. A stored baseline has only its `spare` ones."""
        self._growth = min(1, self._seconds_left / self._seconds_to_double)
        added: Seeds = {}
        for study, own in seeds.items():
            offered: Iterable[int] = itertools.count() if spare is None else spare.get(study, [])
            room = self._budget.max_seeds - len(own)
            count = max(0, min(room, int(self._growth * len(own))))
            if fresh := list(itertools.islice((n for n in offered if n not in own), count)):
                added[study] = fresh
            elif room <= 0:
                self.limit = f"--max-seeds {self._budget.max_seeds} allows no more"
            elif not count:
                self.limit = f"more would pass --max-minutes {self._budget.max_minutes:g}"
            else:
                self.limit = (
                    "the baseline has no more; store it with a larger budget, or interleave"
                )
        self._growth = max((len(added[s]) / len(seeds[s]) for s in added), default=0)
        return added

    def spend(self, seconds: float) -> None:
        """Those that the last round took."""
        self._seconds_left -= seconds
        self._seconds_to_double = seconds * (1 + self._growth) / self._growth


def seeds_of(run: Results) -> Seeds:
    return {study.name: [*study.seeds, *study.spare_seeds] for study in run.studies}
