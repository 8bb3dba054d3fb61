"""The reference engine: `nn.Module` and `torch.optim`, one model at a time. It defines right."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trainlab.records import LayerRecord, Moment
from trainlab.training.components.inits import weight_layers
from trainlab.training.data.feed import Batch
from trainlab.training.engines.base import Pack, Score, float_state
from trainlab.training.models.odenet import ODEBlock, SolverError, solver_failures
from trainlab.training.probes import probe
from trainlab.training.seeding import seeded


class ReferenceLearner:
    def __init__(self, pack: Pack) -> None:
        (trial,) = pack.trials
        self._pack, self.recipe = pack, trial.cell.recipe
        self.network = self.recipe.network(trial.cell.source, trial.seed).to(pack.device)
        self.optimizer = self.recipe.optimizer.build(self.network.parameters(), trial.lr)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._penalised = [layer.weight for layer in weight_layers(self.network).values()]
        self._ode = next((m for m in self.network.modules() if isinstance(m, ODEBlock)), None)

    def logits(self, x: Tensor) -> Tensor:
        if self.recipe.precision != "bfloat16":
            return self.network(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.network(x).float()

    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The plain training step, which is also what `step_ms` times."""
        self.optimizer.zero_grad()
        logits = self.logits(batch.x)
        objective = loss = cross_entropy(self._tempered(logits), batch.y)
        if l1 := self.recipe.l1:
            objective = objective + l1 * sum(w.abs().sum() for w in self._penalised)
        if l2 := self.recipe.l2:
            objective = objective + l2 / 2 * sum(w.square().sum() for w in self._penalised)
        objective.backward()
        self.optimizer.step()
        return loss.detach(), logits.detach()

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        self.network.train()
        self._lr_factors = iter(lr_factors)

    def step(self, batch: Batch) -> Score:
        batch, lr_factor = Batch(batch.x[0], batch.y[0]), next(self._lr_factors)
        for group, lr in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = lr * lr_factor
        loss, logits = self.update(batch)
        return Score(loss.double().mul(len(batch.y))[None], _correct(logits, batch))

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Score:
        self.network.eval()
        logits = self.logits(batch.x)
        loss = cross_entropy(self._tempered(logits), batch.y, reduction="none").double().sum()
        return Score(loss.where(logits.isfinite().all(), torch.nan)[None], _correct(logits, batch))

    @torch.no_grad()
    def finite(self) -> Tensor:
        tensors = [*self.network.parameters(), *self.network.buffers()]
        values = torch.cat([tensor.flatten() for tensor in tensors if tensor.is_floating_point()])
        return values.isfinite().all()[None]

    def replayable_state(self) -> None:
        return None  # torch.optim counts steps on the host

    def solver_evaluations(self) -> tuple[int, int] | None:
        return self._ode.evaluations if self._ode else None

    def probe(self, batch: Batch, moment: Moment) -> list[list[LayerRecord]]:
        spare = ReferenceLearner(self._pack)
        spare.network.load_state_dict(float_state(self.network), strict=False)
        loss = partial(spare.loss, Batch(batch.x[0], batch.y[0]))
        with suppress(SolverError), solver_failures():
            return [probe(spare.network, self.activation_type, loss, moment)]
        return [[]]

    def loss(self, batch: Batch) -> Tensor:
        """Without the penalties."""
        return cross_entropy(self._tempered(self.logits(batch.x)), batch.y)

    @cached_property
    def activation_type(self) -> type[nn.Module]:
        with seeded("probe"):  # a user's activation may draw as it is built
            return type(self.recipe.activation.build())

    def state(self) -> dict[str, Tensor]:
        return {name: value[None] for name, value in float_state(self.network).items()}

    def _tempered(self, logits: Tensor) -> Tensor:
        return logits if self.recipe.temperature == 1 else logits / self.recipe.temperature


def _correct(logits: Tensor, batch: Batch) -> Tensor:
    return (logits.argmax(1) == batch.y).sum()[None]
