"""Training a stack: the loss and its gradient, the penalties, and each model's own optimizer."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trainlab.training.components.activations import StackableActivation
from trainlab.training.components.inits import weight_layers
from trainlab.training.components.optimizers import StackableOptimizer
from trainlab.training.data.feed import Batch
from trainlab.training.engines.base import Pack, Score, Trial, float_state
from trainlab.training.engines.fused.buffers import padded
from trainlab.training.engines.fused.stack import Stack


class OptimizerRows:
    """Neighbouring models that share an optimizer, each at its own learning rate."""

    def __init__(
        self, rule: StackableOptimizer, rates: Sequence[float], weights: Tensor, gradients: Tensor
    ) -> None:
        self._rule, self._weights, self._gradients = rule, weights, gradients
        self._rates = torch.tensor(rates, dtype=weights.dtype, device=weights.device)[:, None]
        self._state = [torch.zeros_like(weights) for _ in range(rule.slots)]
        self._updates = 0

    def update(self, lr_factor: float) -> None:
        self._updates += 1
        direction = self._rule.direction(self._weights, self._gradients, self._state, self._updates)
        self._weights.addcmul_(direction, self._rates, value=-lr_factor)


class FusedLearner:
    def __init__(self, pack: Pack) -> None:
        self._recipe = recipe = pack.cell.recipe
        assert isinstance(recipe.activation, StackableActivation)
        self._trials = len(pack.trials)
        # cuBLAS picks its kernel by the stack's size, so on CUDA that size never varies.
        models = pack.cell.stack_size if pack.device.type == "cuda" else padded(self._trials, 2)
        members = [*pack.trials, *[pack.trials[-1]] * (models - self._trials)]

        by_init = {trial.cell.recipe.init.label: trial.cell.recipe for trial in members}
        networks = {init: r.network(pack.cell.source, pack.seed) for init, r in by_init.items()}
        states = {init: float_state(network) for init, network in networks.items()}
        template = networks[recipe.init.label]

        self.stack = Stack(template, recipe.activation, models, pack.device)
        self.stack.load([states[trial.cell.recipe.init.label] for trial in members])
        self._optimizers = list(self._optimizer_rows(members))
        self._penalised = [f"{name}.weight" for name in weight_layers(template)]
        self._classes = torch.arange(pack.cell.source.classes, device=pack.device)[:, None]
        self._state = {name: view.unbind() for name, view in self.stack.state().items()}

    def _optimizer_rows(self, members: Sequence[Trial]) -> Iterator[OptimizerRows]:
        rows = slice(0, 0)
        for rule, group in itertools.groupby(members, lambda trial: trial.cell.recipe.optimizer):
            assert isinstance(rule, StackableOptimizer)
            rates = [trial.lr for trial in group]
            rows = slice(rows.stop, rows.stop + len(rates))
            weights, gradients = self.stack.weights.flat[rows], self.stack.gradients.flat[rows]
            yield OptimizerRows(rule, rates, weights, gradients)

    def step(self, batch: Batch, lr_factor: float) -> Score:
        temperature = self._recipe.temperature
        logits = self.stack.forward(batch.x, training=True) / temperature
        labels = (self._classes == batch.y).to(logits.dtype)
        self.stack.backward(logits.softmax(1).sub_(labels).div_(len(batch.y) * temperature))
        self._penalise()
        for optimizer in self._optimizers:
            optimizer.update(lr_factor)
        return self._score(logits, batch)

    def _penalise(self) -> None:
        weights, gradients = self.stack.weights.views, self.stack.gradients.views
        for name in self._penalised:
            if self._recipe.l1:
                gradients[name].add_(weights[name].sign().mul_(self._recipe.l1))
            if self._recipe.l2:
                gradients[name].add_(weights[name] * self._recipe.l2)

    def evaluate(self, batch: Batch) -> Score:
        logits = self.stack.forward(batch.x, training=False)
        loss, correct = self._score(logits / self._recipe.temperature, batch)
        finite = logits[: self._trials].isfinite().flatten(1).all(1)
        return Score(loss.where(finite, torch.nan), correct)

    def _score(self, logits: Tensor, batch: Batch) -> Score:
        log_likelihood = logits.log_softmax(1).gather(1, batch.y.expand(len(logits), 1, -1))
        loss = log_likelihood[:, 0].double().sum(1).neg_()
        correct = (logits.max(1).indices == batch.y).sum(1)
        return Score(loss[: self._trials], correct[: self._trials])

    def finite(self) -> Tensor:
        return (self.stack.weights.finite() & self.stack.statistics.finite())[: self._trials]

    def state(self, index: int) -> dict[str, Tensor]:
        return {name: views[index] for name, views in self._state.items()}

    def solver_evaluations(self) -> None:
        return None
