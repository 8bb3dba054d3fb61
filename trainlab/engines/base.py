"""What an engine is asked to train, and what the loop needs from it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from trainlab.data.source import Source
from trainlab.data.splits import Batch
from trainlab.engines.recipe import Recipe
from trainlab.runtime.inputs import Inputs
from trainlab.store.checkpoints import Checkpoint
from trainlab.store.records import LayerRecord, Moment, Phase, UnwatchedRecord, digest
from trainlab.tasks.scoring import Score


@dataclass(frozen=True, eq=False)
class Cell:
    """A combination, with the data and the engine that it will train on."""

    recipe: Recipe
    source: Source
    engine: str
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
    results: Path | None = None  # the folder that takes its checkpoint, if it may keep one

    @property
    def cell(self) -> Cell:
        return self.trials[0].cell

    @property
    def seeds(self) -> list[int]:
        return sorted({trial.seed for trial in self.trials})

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        trials = [[*trial.cell.key, *trial[1:]] for trial in self.trials]
        return Checkpoint(self.results, digest(trials)) if self.results else None


class Watched(NamedTuple):
    """One trial's layers at one moment."""

    layers: Sequence[LayerRecord] = ()
    unwatched: Sequence[UnwatchedRecord] = ()


class Learner(Protocol):
    """A pack's models with their optimizers. Training and evaluating never wait for the device.

    A training batch has the pack's seeds as its first axis. An evaluation batch is shared.
    """

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        """Take the schedule's factor for each of the coming steps."""

    def step(self, batch: Batch) -> Score:
        """Make one update, and score the batch as the models saw it before."""

    def evaluate(self, batch: Batch) -> Score:
        """Score a batch, with its outputs. One that is not finite makes the loss NaN."""

    def finite(self) -> Tensor:
        """Whether each trial's weights and running statistics are all finite."""

    def replayable_state(self) -> list[Tensor] | None:
        """Every tensor that carries over from step to step, or None if the host holds some."""

    def solver_evaluations(self) -> tuple[int, int] | None:
        """What the last step cost an ODE solver, forward and backward."""

    def probe(self, batch: Batch, moment: Moment) -> list[Watched]:
        """Each trial's layers in a training pass that changes nothing."""

    def state(self) -> dict[str, Tensor]:
        """Weights and running statistics, named as in `nn.Module`, with the trial as first axis."""

    def state_dict(self) -> dict[str, Any]:
        """All that training goes on from, as tensors and plain values."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Once it has started the same epochs."""


class Engine:
    """What the planner and the runner know of one. By default a pack has one trial."""

    name: ClassVar[str]
    portable: ClassVar[bool] = False  # whether every processor gives the same bits

    def learner(self, pack: Pack) -> Learner:
        raise NotImplementedError

    def obstacle(self, recipe: Recipe) -> str | None:
        """The level that it cannot train, if there is one."""
        return None

    def is_worthwhile(self, parameters: int) -> bool:
        """Whether `auto` should take it, where it can."""
        return True

    def stack_size(self, recipe: Recipe, source: Source, device: torch.device) -> int:
        """The most trials in a pack."""
        return 1

    def family(self, cell: Cell) -> Hashable:
        """Equal for combinations that may share a pack."""
        return cell

    def mixes_seeds(self, source: Source) -> bool:
        return False

    def nearly_free(self, cell: Cell, device: torch.device) -> int:
        """Up to this many trials cost about what one does."""
        return 0

    def models_trained(self, pack: Pack) -> int:
        """With the copies that fill it up."""
        return len(pack.trials)


def kept_state(network: torch.nn.Module) -> dict[str, Tensor]:
    """A network's state as NumPy can hold it, less batch norm's count of batches, which nothing
    reads, and sparse tensors, which its constructor makes again."""
    return {
        name: value.float() if value.dtype == torch.bfloat16 else value
        for name, value in network.state_dict().items()
        if isinstance(value, Tensor)
        and value.layout == torch.strided
        and not name.endswith("num_batches_tracked")
    }
