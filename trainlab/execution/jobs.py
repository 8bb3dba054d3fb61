"""A piece of work for a worker, and what comes back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeVar

import torch

from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.choice import engine_of
from trainlab.engines.execute import execute
from trainlab.errors import FAULTS
from trainlab.runtime.inputs import Input, Inputs
from trainlab.runtime.switches import pinned

T = TypeVar("T")

# The last line of the message of a trial that took its process with it starts with one of these.
TIMED_OUT, CRASHED = "TrialTimeout", "TrialCrash"
SPOILT = f"{CRASHED}: a kernel failed, and left its process unable to use the GPU"

_compiled: set[tuple[str, str]] = set()  # the cells whose kernels this process has


@dataclass(frozen=True, eq=False)
class Job(Generic[T]):
    work: Callable[[], T]
    device: torch.device
    cells: Sequence[Cell] = ()  # that of each trial that it trains

    @cached_property
    def code(self) -> frozenset[str]:
        """Where the user's code in it comes from."""
        return frozenset(source for cell in self.cells for source in cell.recipe.code_sources)

    @property
    def timeout(self) -> float | None:
        limits = [cell.recipe.timeout for cell in self.cells]
        return sum(filter(None, limits)) if limits and all(limits) else None

    def prepare(self) -> None:
        """Load the code, data and kernels, before the clock starts. The work meets faults again."""
        with pinned():
            for cell in dict.fromkeys(self.cells):
                with suppress(*FAULTS):
                    for level in cell.recipe.user_levels:
                        level.attribute()
                    cell.recipe.feed(cell.source, self.device)
                if self.timeout and engine_of(cell).compiles and cell.key not in _compiled:
                    _compiled.add(cell.key)
                    brief = replace(cell, recipe=replace(cell.recipe, steps=1))
                    execute(Pack((Trial(brief, "final", 0, brief.recipe.untuned),), self.device))


@dataclass(frozen=True)
class Done(Generic[T]):
    result: T | None  # None if the process ended
    seconds: float = 0
    inputs: Inputs = field(default_factory=dict)  # all that the user's code has read in its process
    opened: frozenset[Input] = frozenset()  # those that it read during this job
    ending: str = ""  # how the process ended, and where
    spoilt: bool = False  # whether the process can no longer use its GPU
    read_its_output: bool = False  # whether the user's code has read a file that it wrote itself
