"""How the learning rate changes during training."""

import inspect
import math
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from trainlab.components.catalog import Catalog, Level, UserLevel
from trainlab.errors import TrainlabError
from trainlab.runtime import portable
from trainlab.study.values import Count, Positive, Share

Gamma = Annotated[Positive, Field(le=1)]


class Schedule(Level):
    warmup: Share = 0  # of the updates, over which the rate rises in a line to its peak

    def factor(self, elapsed: float, epochs: float) -> float:
        """What multiplies the rate once `elapsed` epochs, whole or not, of `epochs` are done."""
        raise NotImplementedError

    def factors(self, updates_made: Iterable[int], updates: int, per_epoch: int) -> list[float]:
        warm = self.warm_updates(updates)
        return [
            (made + 1) / (warm + 1) if made < warm else self._after(warm, made, updates, per_epoch)
            for made in updates_made
        ]

    def warm_updates(self, updates: int) -> int:
        return min(updates - 1, math.ceil(self.warmup * updates - 1e-9))

    def _after(self, warm: int, made: int, updates: int, per_epoch: int) -> float:
        """What decays update by update starts when the warm-up ends."""
        return self.factor((made - warm) / per_epoch, (updates - warm) / per_epoch)


class Decay(Schedule):
    final: Share = 0  # of the peak rate


class DecayByEpoch(Decay):
    def _after(self, warm: int, made: int, updates: int, per_epoch: int) -> float:
        return max(self.final, self.factor(made / per_epoch, updates / per_epoch))


SCHEDULES = Catalog[Schedule]("schedule")


@SCHEDULES.add_user_level
class UserSchedule(UserLevel, Schedule):
    def factors(self, updates_made: Iterable[int], updates: int, per_epoch: int) -> list[float]:
        function = self.attribute()
        if inspect.isclass(function):
            raise TrainlabError(
                f"the schedule {self.target} is a class; give a function that returns the factor "
                "of the learning rate, such as `lambda progress: 1 - progress`"
            )
        return super().factors(updates_made, updates, per_epoch)

    def _after(self, warm: int, made: int, updates: int, per_epoch: int) -> float:
        now = {"progress": (made - warm) / (updates - warm), "step": made, "steps": updates}
        now |= {"epoch": made // per_epoch, "epochs": math.ceil(updates / per_epoch)}
        factor = float(self(**self.offered(now)))
        if not 0 <= factor < math.inf:
            raise TrainlabError(f"the schedule {self.target} gives {factor} at step {made}")
        return factor


@SCHEDULES.add("constant")
class Constant(Schedule):
    """The same rate throughout."""

    def factor(self, elapsed: float, epochs: float) -> float:
        return 1.0


@SCHEDULES.add("step")
class StepDecay(DecayByEpoch):
    """The rate is multiplied by gamma after each of the epochs in milestones."""

    milestones: tuple[Count, ...] = Field(min_length=1)
    gamma: Gamma = 0.1

    def factor(self, elapsed: float, epochs: float) -> float:
        return portable.power(self.gamma, sum(elapsed >= each for each in self.milestones))


@SCHEDULES.add("exponential")
class Exponential(DecayByEpoch):
    """The rate is multiplied by gamma after every epoch."""

    gamma: Gamma = 0.95

    def factor(self, elapsed: float, epochs: float) -> float:
        return portable.power(self.gamma, math.floor(elapsed))


@SCHEDULES.add("cosine")
class Cosine(Decay):
    """Half a cosine wave down to final, update by update."""

    def factor(self, elapsed: float, epochs: float) -> float:
        return self.final + (1 - self.final) * (1 + portable.cos(math.pi * elapsed / epochs)) / 2


@SCHEDULES.add("linear")
class Linear(Decay):
    """A straight line down to final, update by update."""

    def factor(self, elapsed: float, epochs: float) -> float:
        return 1 - (1 - self.final) * elapsed / epochs
