"""What an engine is asked to train, and what the loop needs from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trainlab.data.feed import Batch
from trainlab.data.splits import Source
from trainlab.engines.recipe import Recipe
from trainlab.runtime.inputs import Inputs
from trainlab.store.records import Engine, LayerRecord, Moment, Phase


@dataclass(frozen=True, eq=False)
class Cell:
    """A combination, with the data and the engine that it will train on."""

    recipe: Recipe
    source: Source
    engine: Engine
    stack_size: int  # how many trials may share a pack
    parameters: int
    provenance: str
    given_lr: float | None = None  # another run's choice, which takes the place of tuning
    tuned_under: str | None = None  # the provenance of the search whose choice it shares
    inputs: Inputs = field(default_factory=dict)  # what the user's code in it is known to read
    ending: str = ""  # how its rehearsal ended the process that it ran in, if it did

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.recipe.key, self.provenance


class Trial(NamedTuple):
    cell: Cell
    phase: Phase
    seed: int
    lr: float


@dataclass(frozen=True)
class Pack:
    """Trials that train in step: they differ at most in init, optimizer, rate and seed."""

    trials: tuple[Trial, ...]
    device: torch.device
    keep_weights: bool = False

    @property
    def cell(self) -> Cell:
        return self.trials[0].cell

    @property
    def seeds(self) -> list[int]:
        return sorted({trial.seed for trial in self.trials})


class Score(NamedTuple):
    """Sums over a batch's examples, with one entry for each trial."""

    loss: Tensor
    correct: Tensor


class Learner(Protocol):
    """A pack's models with their optimizers. Training and evaluating never wait for the device.

    A training batch has the pack's seeds as its first axis. An evaluation batch is shared.
    """

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        """Take the schedule's factor for each of the coming steps."""

    def step(self, batch: Batch) -> Score:
        """Make one update, and score the batch as the models saw it before."""

    def evaluate(self, batch: Batch) -> Score:
        """Score a batch. An output that is not finite makes the loss NaN."""

    def finite(self) -> Tensor:
        """Whether each trial's weights and running statistics are all finite."""

    def replayable_state(self) -> list[Tensor] | None:
        """Every tensor that carries over from step to step, or None if the host holds some."""

    def solver_evaluations(self) -> tuple[int, int] | None:
        """What the last step cost an ODE solver, forward and backward."""

    def probe(self, batch: Batch, moment: Moment) -> list[list[LayerRecord]]:
        """Each trial's layers in a training pass that changes nothing."""

    def state(self) -> dict[str, Tensor]:
        """Weights and running statistics, named as in `nn.Module`, with the trial as first axis."""


def kept_state(network: torch.nn.Module) -> dict[str, Tensor]:
    """A network's state, less batch norm's count of batches, which nothing reads."""
    return {
        name: value
        for name, value in network.state_dict().items()
        if isinstance(value, Tensor) and not name.endswith("num_batches_tracked")
    }
