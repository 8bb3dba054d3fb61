"""How the learning rate changes during training."""

import math
from typing import Annotated

from pydantic import Field

from trainlab.components.catalog import Catalog, Level
from trainlab.study.settings import Count, Positive

Gamma = Annotated[Positive, Field(le=1)]


class Schedule(Level):
    def factor(self, elapsed: float, epochs: float) -> float:
        """What multiplies the rate once `elapsed` epochs, whole or not, of `epochs` are done."""
        raise NotImplementedError


SCHEDULES = Catalog[Schedule]("schedule")


@SCHEDULES.add("constant")
class Constant(Schedule):
    """The same rate throughout."""

    def factor(self, elapsed: float, epochs: float) -> float:
        return 1.0


@SCHEDULES.add("step")
class StepDecay(Schedule):
    """The rate is multiplied by gamma after each of the epochs in milestones."""

    milestones: tuple[Count, ...] = Field(min_length=1)
    gamma: Gamma = 0.1

    def factor(self, elapsed: float, epochs: float) -> float:
        return self.gamma ** sum(elapsed >= milestone for milestone in self.milestones)


@SCHEDULES.add("exponential")
class Exponential(Schedule):
    """The rate is multiplied by gamma after every epoch."""

    gamma: Gamma = 0.95

    def factor(self, elapsed: float, epochs: float) -> float:
        return self.gamma ** math.floor(elapsed)


@SCHEDULES.add("cosine")
class Cosine(Schedule):
    """Half a cosine wave down to zero, update by update."""

    def factor(self, elapsed: float, epochs: float) -> float:
        return (1 + math.cos(math.pi * elapsed / epochs)) / 2
