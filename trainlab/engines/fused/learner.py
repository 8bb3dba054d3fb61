"""Training a stack: its gradients, the penalties and clipping, and the scores."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor

from trainlab.components.optimizers import StackableOptimizer
from trainlab.components.weights import weight_layers
from trainlab.data.splits import Batch
from trainlab.engines import layer_statistics
from trainlab.engines.base import Pack, Trial, Watched, kept_state
from trainlab.engines.fused.objectives import stacked_objective
from trainlab.engines.fused.packing import mixes_seeds, models_in_stack
from trainlab.engines.fused.stack import Stack
from trainlab.engines.fused.updates import Updates
from trainlab.engines.stepwise import Stepwise
from trainlab.runtime.device import row_sums
from trainlab.store.records import Moment
from trainlab.tasks.scoring import Score

State = dict[str, Tensor]

_MOST_REMEMBERED = 10_000  # parameters; drawing more costs little beside training them


class FusedLearner(Stepwise):
    def __init__(self, pack: Pack) -> None:
        self._recipe, source = pack.cell.recipe, pack.cell.source
        self._pack, self._trials = pack, len(pack.trials)
        members = [*pack.trials, *[pack.trials[-1]] * (models_in_stack(pack) - self._trials)]
        template, seeds = self._recipe.network(source, pack.seeds[0]), pack.seeds
        self._lanes = torch.tensor([seeds.index(t.seed) for t in members], device=pack.device)
        self.stack = Stack(template, self._recipe.activation, self._lanes, mixes_seeds(source))
        self.stack.load(_initial_states(members))
        self._updates = Updates(
            [cast(StackableOptimizer, trial.optimizer) for trial in members],
            [trial.lr for trial in members],
            [buffer.flat for buffer in self.stack.weights],
            [buffer.flat for buffer in self.stack.gradients],
        )
        weights = (self.stack.parameter(f"{name}.weight") for name in weight_layers(template))
        self._penalised = list(filter(None, weights)) if self._recipe.l1 or self._recipe.l2 else []
        objective = stacked_objective(self._recipe)
        assert objective
        self._objective = objective(self._recipe, source.task, self._lanes)

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        self._updates.start_epoch(lr_factors)

    @torch.inference_mode()  # it spares each operation autograd's bookkeeping
    def step(self, batch: Batch) -> Score:
        logits = self._fill_gradients(batch)
        self.stack.track_statistics(examples=logits.shape[2])
        for weight, gradient in self._penalised:
            if self._recipe.l1:
                gradient.add_(weight.sign().mul_(self._recipe.l1))
            if self._recipe.l2:
                gradient.add_(weight * self._recipe.l2)
        if self._recipe.clip:
            self._clip()
        self._updates.apply()
        return self._score(logits, batch.y)

    def _clip(self) -> None:
        """Each model's gradient to the largest norm, by the rule of `clip_grad_norm_`."""
        flats = [buffer.flat for buffer in self.stack.gradients]
        norms = torch.stack([row_sums(flat.double().square()) for flat in flats]).sum(0).sqrt_()
        factors = (self._recipe.clip / (norms + 1e-6)).clamp_max_(1).to(flats[0].dtype)
        for buffer in self.stack.gradients:  # a NaN past its used part would outlive the step
            buffer.used.mul_(factors[:, None])

    def _fill_gradients(self, batch: Batch) -> Tensor:
        """Those of the mean loss. It returns the tempered logits."""
        logits = self._tempered(self.stack.forward(batch.x, training=True))
        self.stack.backward(self._objective.gradient(logits, batch.y))
        return logits

    @torch.inference_mode()
    def evaluate(self, batch: Batch) -> Score:
        logits = self.stack.forward(batch.x[None], training=False)
        tempered = self._tempered(logits)
        loss, tally, count, _ = self._score(tempered, batch.y[None])
        finite = logits[: self._trials].abs().amax((1, 2)) < torch.inf
        return Score(loss.where(finite, torch.nan), tally, count, tempered[: self._trials].mT)

    def _score(self, logits: Tensor, y: Tensor) -> Score:
        loss, tally = self._objective.sums(logits, y)
        return Score(loss[: self._trials], tally[: self._trials], y.shape[1])

    def _tempered(self, logits: Tensor) -> Tensor:
        return logits if self._recipe.temperature == 1 else logits / self._recipe.temperature

    def finite(self) -> Tensor:
        return self.stack.finite()[: self._trials]

    def replayable_state(self) -> list[Tensor]:
        buffers = [*self.stack.weights, self.stack.statistics]
        return [*(buffer.flat for buffer in buffers if buffer.views), *self._updates.state]

    def solver_evaluations(self) -> None:
        return None

    @torch.inference_mode()
    def probe(self, batch: Batch, moment: Moment) -> list[Watched]:
        statistics = self.stack.watch(batch.x)
        self._fill_gradients(batch)
        for name, numbers in statistics.items():
            numbers |= layer_statistics.of_gradient(self.stack.gradient(f"{name}.weight"))
        return list(
            map(Watched, layer_statistics.layer_records(statistics, moment)[: self._trials])
        )

    def state(self) -> dict[str, Tensor]:
        return {name: views[: self._trials] for name, views in self.stack.state().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self.replayable_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for live, saved in zip(self.replayable_state(), state["tensors"], strict=True):
            live.copy_(saved)


def _initial_states(trials: Sequence[Trial]) -> list[State]:
    """Each trial's `Recipe.network`, with the layers built only once for each seed."""
    cell = trials[0].cell
    recipe, inputs, outputs = cell.recipe, cell.source.inputs, cell.source.task.outputs
    remembers = cell.parameters <= _MOST_REMEMBERED and not any(
        trial.cell.recipe.user_levels for trial in trials
    )
    states = _remembered(recipe.model, recipe.norm, inputs, outputs) if remembers else {}
    wanted = [(trial.seed, trial.cell.recipe.init) for trial in trials]
    missing = {
        (seed, init.label): init for seed, init in wanted if (seed, init.label) not in states
    }
    for seed in {seed for seed, _ in missing}:
        network = recipe.built(inputs, outputs, seed)
        built = _snapshot(network)
        for init in (init for (own, _), init in missing.items() if own == seed):
            for name, value in kept_state(network).items():
                value.copy_(built[name])  # a user's init may start from what it is given
            init.apply(network, seed)
            states[seed, init.label] = _snapshot(network)
    return [states[seed, init.label] for seed, init in wanted]


@lru_cache(maxsize=8)
def _remembered(*network: Hashable) -> dict[tuple[int, str], State]:
    """By seed and init. Each pack of a study asks for the same few."""
    return {}


def _snapshot(network: torch.nn.Module) -> State:
    return {name: value.clone() for name, value in kept_state(network).items()}
