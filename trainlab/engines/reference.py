"""The reference engine: `nn.Module` and `torch.optim`, one model at a time. It defines right."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trainlab.components.catalog import UserLevel
from trainlab.components.models.calling import Inputs, forward
from trainlab.components.models.modes import held_in_eval
from trainlab.components.models.odenet import ODEBlock, solver_failures
from trainlab.components.weights import weight_places
from trainlab.data.feed import of_one_seed
from trainlab.data.splits import Batch
from trainlab.engines.base import Engine, Pack, Trial, Watched, kept_state
from trainlab.engines.conventions import Convention, Spare, convention
from trainlab.engines.layer_statistics import probe
from trainlab.engines.stepper import Evaluation, Stepper
from trainlab.engines.stepwise import Stepwise
from trainlab.errors import FAULTS, Unsuited, reason
from trainlab.runtime.seeding import reseed, seeded
from trainlab.runtime.switches import eagerly
from trainlab.store.records import PLAIN_ENGINE, Moment, UnwatchedRecord
from trainlab.tasks.scoring import Score

_BATCHES_FOR_STATISTICS = 50


class ReferenceEngine(Engine):
    name = PLAIN_ENGINE

    def learner(self, pack: Pack) -> "ReferenceLearner":
        return ReferenceLearner(pack)


class Trainee:
    """A trial's network in training mode, with its loss."""

    def __init__(self, pack: Pack) -> None:
        (trial,) = pack.trials
        self._pack, self.recipe = pack, trial.cell.recipe
        self._objective = self.recipe.objective(trial.cell.source)
        self.network = self.recipe.network(trial.cell.source, trial.seed, pack.device)
        self._held = list(map(self.network.get_submodule, held_in_eval(self.network)))
        self.set_training_mode()

    def set_training_mode(self) -> None:
        self.network.train()
        for part in self._held:
            part.eval()

    def outputs(self, x: Inputs, network: Callable[..., Any] | None = None) -> Tensor:
        called, count = self.network if network is None else network, self._objective.task.outputs
        return forward(called, x, count, self.recipe.precision, self._pack.device)

    def loss(self, batch: Batch) -> Tensor:
        """Without the penalties."""
        return self._objective.mean(self.outputs(batch.x), batch.y)

    @cached_property
    def activation_kinds(self) -> tuple[type[nn.Module], ...]:
        with seeded("probe"):  # a user's activation may draw as it is built
            return self.recipe.activation.kinds()


class ReferenceLearner(Trainee, Stepwise):
    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        recipe = self.recipe
        # What an update calls. With dynamic shapes its kernels would depend on earlier trials.
        self.trained: Callable[..., Any] = (
            torch.compile(self.network, dynamic=False) if recipe.compile else self.network
        )
        self.stepper = _stepper(pack, self.network)
        self.optimizer = self.stepper.optimizer
        self._norms = [m for m in self.network.modules() if isinstance(m, _BatchNorm)]
        remembers = self._norms and self.stepper.has_modes
        self._recent: deque[Inputs] = deque(maxlen=_BATCHES_FOR_STATISTICS if remembers else 0)
        self._penalised = weight_places(self.network) if recipe.l1 or recipe.l2 else []
        self._ode = next((m for m in self.network.modules() if isinstance(m, ODEBlock)), None)

    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The plain training step, which is also what `step_ms` times."""
        _, loss, outputs = self.stepper.step(partial(self.objective, batch))
        return loss.detach(), outputs.detach()

    def objective(self, batch: Batch) -> Evaluation:
        outputs = self.outputs(batch.x, self.trained)
        objective = loss = self._objective.mean(outputs, batch.y)
        weights = [_as_real(getattr(*place)) for place in self._penalised]
        if l1 := self.recipe.l1:
            objective = objective + l1 * sum(w.abs().sum() for w in weights)
        if l2 := self.recipe.l2:
            objective = objective + l2 / 2 * sum(w.square().sum() for w in weights)
        return objective, loss, outputs

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        self.train_again()
        self._lr_factors, self._place = lr_factors, 0

    def train_again(self) -> None:
        self.set_training_mode()
        self.stepper.switch(training=True)

    def step(self, batch: Batch) -> Score:
        batch = of_one_seed(batch)
        self.stepper.scale_rates(self._lr_factors[self._place])
        self._place += 1
        self._recent.append(batch.x)
        return self._objective.of_step(*self.update(batch), batch.y)

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Score:
        if self.stepper.switch(training=False):
            for x in self._recent:  # the running statistics are those of the other weights
                self.outputs(x)
        self.network.eval()
        return self._objective.evaluated(self.outputs(batch.x), batch.y)

    @torch.no_grad()
    def finite(self) -> Tensor:
        # No other buffers: an attention mask is minus infinity on purpose.
        running = [buffer for norm in self._norms for buffer in norm.buffers()]
        tensors = map(_as_real, [*self.network.parameters(), *running])
        values = torch.cat([tensor.flatten() for tensor in tensors if tensor.is_floating_point()])
        return torch.stack(values.aminmax()).isfinite().all()[None]  # a NaN shows in both

    def replayable_state(self) -> None:
        return None  # torch.optim counts steps on the host

    def solver_evaluations(self) -> tuple[int, int] | None:
        return self._ode.evaluations if self._ode else None

    def probe(self, batch: Batch, moment: Moment) -> list[Watched]:
        def watched() -> Watched:
            spare = Trainee(self._pack)
            spare.network.load_state_dict(kept_state(self.network), strict=False)
            loss = partial(spare.loss, of_one_seed(batch))
            return probe(spare.network, spare.activation_kinds, loss, moment)

        try:
            with solver_failures():
                return [watched()]
        except FAULTS as error:
            return [Watched([], [UnwatchedRecord(moment=moment, name="", reason=reason(error))])]

    def state(self) -> dict[str, Tensor]:
        return {name: value[None] for name, value in kept_state(self.network).items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": self._tensors(),
            "attributes": list(map(_attributes, self._holders())),
            "stepper": self.stepper.state_dict(),
            "recent": list(self._recent),
            "place": self._place,
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for live, saved in zip(self._tensors(), state["tensors"], strict=True):
            live.copy_(saved)
        self.stepper.load_state_dict(state["stepper"])
        for holder, attributes in zip(self._holders(), state["attributes"], strict=True):
            vars(holder).update(attributes)
        self._recent.extend(state["recent"])
        self._place = state["place"]

    def _tensors(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.network.buffers()]

    def _holders(self) -> list[object]:
        return [*self.network.modules(), self.optimizer]


def _attributes(holder: object) -> dict[str, Any]:
    """The user's code may keep a count or a tensor outside any `state_dict`."""
    kept = int | float | Tensor
    return {
        k: v
        for k, v in vars(holder).items()
        if isinstance(v, kept) and not isinstance(v, nn.Parameter)
    }


def _as_real(tensor: Tensor) -> Tensor:
    return tensor.abs() if tensor.is_complex() else tensor


def _stepper(pack: Pack, network: nn.Module) -> Stepper:
    (trial,), device = pack.trials, pack.device
    recipe, source = trial.cell.recipe, trial.cell.source
    level, found = trial.optimizer, Convention()
    if isinstance(level, UserLevel):
        found = recipe.remembered("convention", source, device, partial(_convention, pack))
    with seeded(trial.seed, "optimizer", device=device):  # a user's may draw as it is built
        optimizer = level.for_network(network, trial.lr)
    scaled = recipe.precision == "float16"
    has_rates = any(group.get("lr") is not None for group in optimizer.param_groups)
    obstacles = {
        "needs a closure or second derivatives, which float16's loss scaling cannot follow; use "
        "the precision bfloat16": scaled and found != Convention(),
        "calls backward itself, so its gradients cannot be clipped; leave clip out": (
            recipe.clip and found.needs == "loss"
        ),
        "has no lr for a schedule to scale; give it the option schedule = false": (
            level.schedule and recipe.schedule.label != "constant" and not has_rates
        ),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise Unsuited(f"{level.label} {obstacle}")
    scaler = torch.GradScaler(device.type) if scaled else None
    return Stepper(optimizer, network, found, recipe.clip, scaler)


def _convention(pack: Pack) -> Convention:
    """The same for every trial of a combination."""
    cell, device = pack.cell, pack.device
    recipe = cell.recipe
    trial = Trial(cell, "final", 0, recipe.untuned)
    batch = recipe.first_batch(cell.source, trial.seed, device)

    def spare() -> Spare:
        trainee = Trainee(replace(pack, trials=(trial,)))
        reseed("convention", device=device)
        optimizer = recipe.optimizer.for_network(trainee.network, trial.lr)
        return trainee.network, optimizer, partial(trainee.loss, batch)

    with seeded("convention", device=device), eagerly():
        return convention(spare)
