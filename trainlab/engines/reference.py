"""The reference engine: `nn.Module` and `torch.optim`, one model at a time. It defines right."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from trainlab.components.inits import weight_matrices
from trainlab.components.models.odenet import ODEBlock, SolverError, solver_failures
from trainlab.data.feed import Batch
from trainlab.engines.base import Pack, Score, kept_state
from trainlab.engines.layer_statistics import probe
from trainlab.engines.stepper import Evaluation, Stepper
from trainlab.runtime.seeding import seeded
from trainlab.store.records import LayerRecord, Moment, Precision

_BATCHES_FOR_STATISTICS = 50


def logits(network: nn.Module, x: Tensor, precision: Precision) -> Tensor:
    if precision != "bfloat16":
        return network(x)
    with torch.autocast(x.device.type, torch.bfloat16):
        return network(x).float()


class ReferenceLearner:
    def __init__(self, pack: Pack) -> None:
        (trial,) = pack.trials
        self._pack, self.recipe = pack, trial.cell.recipe
        self.network = self.recipe.network(trial.cell.source, trial.seed, pack.device)
        # A user's optimizer may draw as it is built.
        with seeded(trial.seed, "optimizer", device=pack.device):
            self.stepper = Stepper(self.recipe.optimizer, self.network, trial.lr)
        self.optimizer = self.stepper.optimizer
        self._norms = [m for m in self.network.modules() if isinstance(m, _BatchNorm)]
        remembers = self._norms and self.stepper.has_modes
        self._recent: deque[Tensor] = deque(maxlen=_BATCHES_FOR_STATISTICS if remembers else 0)
        self._penalised = weight_matrices(self.network)
        self._ode = next((m for m in self.network.modules() if isinstance(m, ODEBlock)), None)

    def logits(self, x: Tensor) -> Tensor:
        return logits(self.network, x, self.recipe.precision)

    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The plain training step, which is also what `step_ms` times."""
        _, loss, outputs = self.stepper.step(partial(self.objective, batch))
        return loss.detach(), outputs.detach()

    def objective(self, batch: Batch) -> Evaluation:
        outputs = self.logits(batch.x)
        objective = loss = cross_entropy(self._tempered(outputs), batch.y)
        if l1 := self.recipe.l1:
            objective = objective + l1 * sum(w.abs().sum() for w in self._penalised)
        if l2 := self.recipe.l2:
            objective = objective + l2 / 2 * sum(w.square().sum() for w in self._penalised)
        return objective, loss, outputs

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        self.network.train()
        self.stepper.switch(training=True)
        self._lr_factors = iter(lr_factors)

    def step(self, batch: Batch) -> Score:
        batch = Batch(batch.x[0], batch.y[0])
        self.stepper.scale_rates(next(self._lr_factors))
        self._recent.append(batch.x)
        loss, outputs = self.update(batch)
        return Score(loss.double().mul(len(batch.y))[None], _correct(outputs, batch))

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Score:
        if self.stepper.switch(training=False):
            for x in self._recent:  # the running statistics are those of the other weights
                self.logits(x)
        self.network.eval()
        outputs = self.logits(batch.x)
        loss = cross_entropy(self._tempered(outputs), batch.y, reduction="none").double().sum()
        finite = outputs.isfinite().all()
        return Score(loss.where(finite, torch.nan)[None], _correct(outputs, batch))

    @torch.no_grad()
    def finite(self) -> Tensor:
        # No other buffers: an attention mask is minus infinity on purpose.
        running = [buffer for norm in self._norms for buffer in norm.buffers()]
        tensors = [*self.network.parameters(), *running]
        values = torch.cat([tensor.flatten() for tensor in tensors if tensor.is_floating_point()])
        return torch.stack(values.aminmax()).isfinite().all()[None]  # a NaN shows in both

    def replayable_state(self) -> None:
        return None  # torch.optim counts steps on the host

    def solver_evaluations(self) -> tuple[int, int] | None:
        return self._ode.evaluations if self._ode else None

    def probe(self, batch: Batch, moment: Moment) -> list[list[LayerRecord]]:
        spare = ReferenceLearner(self._pack)
        spare.network.load_state_dict(kept_state(self.network), strict=False)
        loss = partial(spare.loss, Batch(batch.x[0], batch.y[0]))
        with suppress(SolverError), solver_failures():
            return [probe(spare.network, self.activation_kinds, loss, moment)]
        return [[]]

    def loss(self, batch: Batch) -> Tensor:
        """Without the penalties."""
        return cross_entropy(self._tempered(self.logits(batch.x)), batch.y)

    @cached_property
    def activation_kinds(self) -> tuple[type[nn.Module], ...]:
        with seeded("probe"):  # a user's activation may draw as it is built
            return self.recipe.activation.kinds()

    def state(self) -> dict[str, Tensor]:
        return {name: value[None] for name, value in kept_state(self.network).items()}

    def _tempered(self, logits: Tensor) -> Tensor:
        return logits if self.recipe.temperature == 1 else logits / self.recipe.temperature


def _correct(logits: Tensor, batch: Batch) -> Tensor:
    return (logits.argmax(1) == batch.y).sum()[None]
