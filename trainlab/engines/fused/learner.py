"""Training a stack: the loss and its gradient, the penalties, and the scores."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from trainlab.components.inits import weight_layers
from trainlab.components.optimizers import StackableOptimizer
from trainlab.data.feed import Batch
from trainlab.engines import layer_statistics
from trainlab.engines.base import Pack, Score, Trial, kept_state
from trainlab.engines.fused.packing import mixes_seeds, models_in_stack
from trainlab.engines.fused.stack import Stack
from trainlab.engines.fused.updates import Updates
from trainlab.runtime.device import row_sums
from trainlab.store.records import LayerRecord, Moment


class FusedLearner:
    def __init__(self, pack: Pack) -> None:
        self._recipe, source = pack.cell.recipe, pack.cell.source
        self._trials = len(pack.trials)
        members = [*pack.trials, *[pack.trials[-1]] * (models_in_stack(pack) - self._trials)]
        template, seeds = self._recipe.network(source, pack.seeds[0]), pack.seeds
        self._lanes = torch.tensor([seeds.index(t.seed) for t in members], device=pack.device)
        self.stack = Stack(template, self._recipe.activation, self._lanes, mixes_seeds(source))
        self.stack.load(_initial_states(members))
        self._updates = Updates(
            [cast(StackableOptimizer, trial.cell.recipe.optimizer) for trial in members],
            [trial.lr for trial in members],
            [buffer.flat for buffer in self.stack.weights],
            [buffer.flat for buffer in self.stack.gradients],
        )
        weights = (self.stack.parameter(f"{name}.weight") for name in weight_layers(template))
        self._penalised = list(filter(None, weights)) if self._recipe.l1 or self._recipe.l2 else []
        self._classes = torch.arange(source.classes, device=pack.device)[:, None]
        self._countdown = (source.classes - self._classes).to(self._recipe.torch_dtype)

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
        self._updates.apply()
        return self._score(logits, batch.y)

    def _fill_gradients(self, batch: Batch) -> Tensor:
        """Those of the mean loss. It returns the tempered logits."""
        logits = self._tempered(self.stack.forward(batch.x, training=True))
        labels = self._for_each_model((self._classes == batch.y[:, None]).to(logits.dtype))
        errors = logits.softmax(1).sub_(labels)
        self.stack.backward(errors.div_(logits.shape[2] * self._recipe.temperature))
        return logits

    @torch.inference_mode()
    def evaluate(self, batch: Batch) -> Score:
        logits = self.stack.forward(batch.x[None], training=False)
        loss, correct = self._score(self._tempered(logits), batch.y[None])
        finite = logits[: self._trials].abs().amax((1, 2)) < torch.inf
        return Score(loss.where(finite, torch.nan), correct)

    def _score(self, logits: Tensor, y: Tensor) -> Score:
        y = self._for_each_model(y[:, None])
        loss = row_sums(logits.log_softmax(1).gather(1, y).squeeze(1)).neg_()
        # The first of the largest logits, as `argmax` would find it at ten times the cost.
        largest = torch.eq(logits, logits.amax(1, keepdim=True), out=torch.empty_like(logits))
        first = largest.mul_(self._countdown).amax(1, keepdim=True)
        correct = (first + y == len(self._classes)).sum((1, 2))
        return Score(loss[: self._trials], correct[: self._trials])

    def _tempered(self, logits: Tensor) -> Tensor:
        return logits if self._recipe.temperature == 1 else logits / self._recipe.temperature

    def _for_each_model(self, by_seed: Tensor) -> Tensor:
        if by_seed.shape[0] == 1:
            return by_seed.expand(self._lanes.shape[0], -1, -1)
        return by_seed.index_select(0, self._lanes)

    def finite(self) -> Tensor:
        return self.stack.finite()[: self._trials]

    def replayable_state(self) -> list[Tensor]:
        buffers = [*self.stack.weights, self.stack.statistics]
        return [*(buffer.flat for buffer in buffers if buffer.views), *self._updates.state]

    def solver_evaluations(self) -> None:
        return None

    @torch.inference_mode()
    def probe(self, batch: Batch, moment: Moment) -> list[list[LayerRecord]]:
        statistics = self.stack.watch(batch.x)
        self._fill_gradients(batch)
        for name, numbers in statistics.items():
            numbers |= layer_statistics.of_gradient(self.stack.gradient(f"{name}.weight"))
        return layer_statistics.layer_records(statistics, moment)[: self._trials]

    def state(self) -> dict[str, Tensor]:
        return {name: views[: self._trials] for name, views in self.stack.state().items()}


def _initial_states(trials: Sequence[Trial]) -> list[dict[str, Tensor]]:
    """Each trial's `Recipe.network`, with the layers built only once for each seed."""
    cell, states = trials[0].cell, {}
    for seed in {trial.seed for trial in trials}:
        network = cell.recipe.built(cell.source.shape, cell.source.classes, seed)
        built = _snapshot(network)
        inits = {t.cell.recipe.init.label: t.cell.recipe.init for t in trials if t.seed == seed}
        for label, init in inits.items():
            for name, value in kept_state(network).items():
                value.copy_(built[name])  # a user's init may start from what it is given
            init.apply(network, seed)
            states[seed, label] = _snapshot(network)
    return [states[trial.seed, trial.cell.recipe.init.label] for trial in trials]


def _snapshot(network: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in kept_state(network).items()}
