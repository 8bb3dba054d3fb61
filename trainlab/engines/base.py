"""What an engine is asked to train, and what the loop needs from it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from trainlab.components.optimizers import Optimizer
from trainlab.data.feed import Cursor
from trainlab.data.source import Source
from trainlab.data.splits import Batch
from trainlab.engines.recipe import Recipe
from trainlab.runtime.inputs import Inputs
from trainlab.search.base import Point
from trainlab.store.checkpoints import Checkpoint
from trainlab.store.records import LayerRecord, Moment, Phase, Scores, UnwatchedRecord, digest
from trainlab.tasks.scoring import Totals

_HONOURED = {"steps", "validation", "clip"}  # by every engine


@dataclass(frozen=True, eq=False)
class Cell:
    """A combination, with the data and the engine that it will train on."""

    recipe: Recipe
    source: Source
    engine: str
    stack_size: int  # how many trials may share a pack
    parameters: int
    provenance: str
    given: Point | None = None  # another run's choice, which takes the place of tuning
    follows: "Cell | None" = None  # the one whose search chooses for both
    inputs: Inputs = field(default_factory=dict)  # what the user's code in it is known to read
    ending: str = ""  # how its rehearsal ended the process that it ran in, if it did

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.recipe.key, self.provenance

    @property
    def searcher(self) -> "Cell":
        return self.follows or self


class Trial(NamedTuple):
    cell: Cell
    phase: Phase
    seed: int
    point: Point
    search_trial: int = 0

    @property
    def lr(self) -> float:
        return self.point.lr

    @property
    def optimizer(self) -> Optimizer:
        return self.cell.recipe.optimizer_at(self.point)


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

    @cached_property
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


class Standing(NamedTuple):
    """Where each of a pack's trials stands. It lies on the device, and changes in place."""

    totals: Totals  # of this epoch's batches, as the models saw each before its update
    healthy: Tensor  # until its loss, weights or running statistics stop being finite
    steps_begun: Tensor  # while healthy


class Learner(Protocol):
    """A pack's models with their optimizers. Training never waits for the device."""

    updates_at_a_time: int  # the most that `train` should be asked for

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        """Take the schedule's factor for each of the coming steps."""

    def train(self, cursor: Cursor, sizes: Sequence[int], standing: Standing) -> None:
        """An update on each of the cursor's next batches."""

    def scores(self, batches: Iterable[Batch]) -> list[Scores]:
        """Each trial's, on rows as they are stored. One whose outputs are not finite has none."""

    def train_again(self) -> None:
        """After `scores`, within an epoch."""

    def replayable_state(self) -> list[Tensor] | None:
        """Every tensor that carries over from step to step, or None if the host holds some."""

    def solver_evaluations(self) -> tuple[int, int] | None:
        """What the last step cost an ODE solver, forward and backward."""

    def watch(self, cursor: Cursor, size: int, moment: Moment) -> list[Watched]:
        """Each trial's layers in a training pass over the next batch, which changes no model."""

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
    compiles: ClassVar[bool] = False  # whether a first trial of its kind waits for that

    def learner(self, pack: Pack) -> Learner:
        raise NotImplementedError

    def obstacle(self, recipe: Recipe, source: Source, device: torch.device) -> str | None:
        """The level that it cannot train, if there is one."""
        return None

    def is_worthwhile(self, parameters: int) -> bool:
        """Whether `auto` should take it, where it can."""
        return True

    def stack_size(
        self, recipe: Recipe, source: Source, device: torch.device, parameters: int
    ) -> int:
        """The most trials in a pack."""
        return 1

    def family(self, cell: Cell) -> Hashable:
        """Equal for combinations that may share a pack."""
        return cell.key

    def mixes_seeds(self, source: Source) -> bool:
        return False

    def models_trained(self, pack: Pack) -> int:
        """With the copies that fill it up."""
        return len(pack.trials)


def first_uncovered(recipe: Recipe, covered: Mapping[str, object]) -> str | None:
    """As an obstacle. A setting off its default is one too, unless the engine speaks of it."""
    unknown = recipe.off_default.keys() - _HONOURED - covered.keys()
    names = [*(name for name, is_covered in covered.items() if not is_covered), *sorted(unknown)]
    labels = recipe.settings | {"metric": recipe.metric.label}
    return f"{names[0]} {labels[names[0]]}" if names else None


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
