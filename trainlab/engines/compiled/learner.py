"""Training a pack in compiled code, which returns to Python only between stretches of updates."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainlab.components.models import Blueprint, Model
from trainlab.components.optimizers import StackableOptimizer
from trainlab.data.feed import Cursor
from trainlab.data.splits import Batch, Split
from trainlab.engines import layer_statistics
from trainlab.engines.base import Pack, Standing, Watched
from trainlab.engines.compiled import losses, running
from trainlab.engines.compiled.batches import Rows
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.kernels import Array, Call, Each, Program
from trainlab.engines.compiled.layers import Passage, Workspace
from trainlab.engines.compiled.matrices import in_vectors, panels, vectors
from trainlab.engines.compiled.optimizers import Update
from trainlab.engines.compiled.running import EXAMPLES, START, UPDATE
from trainlab.engines.compiled.step import Found, Step
from trainlab.engines.compiled.weights import Weights
from trainlab.store.records import Moment, Scores
from trainlab.tasks.scoring import Score, split_scores

# Weights times examples between two returns: about a second, after which Ctrl-C is heard.
_WORK_AT_A_TIME = 2**33


class CompiledLearner:
    def __init__(self, pack: Pack) -> None:
        self._pack, self._trials = pack, len(pack.trials)
        self._recipe, source = pack.cell.recipe, pack.cell.source
        self._feed, dtype = self._recipe.feed(source, pack.device), self._recipe.dtype
        template = _template(
            self._recipe.model, self._recipe.blueprint(source.inputs, source.task.outputs)
        )
        self.weights = Weights(template, pack.trials, dtype)
        rules = [cast(StackableOptimizer, trial.optimizer) for trial in pack.trials]
        self._runs = [(rule, len(list(alike))) for rule, alike in itertools.groupby(rules)]
        slots = max(1, *(rule.slots for rule, _ in self._runs))
        self._slots = vectors(dtype, self._trials, slots, len(self.weights.gradients))
        self._clock, self._rate = np.zeros(3, np.int64), np.zeros(1)
        self._made = np.zeros(2, np.int64)  # updates: in all, and in this epoch
        self._sums = np.zeros((self._trials, 3))
        self._rates = np.array([trial.lr for trial in pack.trials], np.float64)
        self._objective = self._recipe.objective(source)
        self._gradients: dict[Cursor, Program] = {}
        largest = max(self._feed.batch_sizes)
        shared = self.weights, dtype, self._clock[EXAMPLES, ...]
        network = partial(Step, template, self._recipe, self._feed)
        self._step = network(Workspace(*shared, largest))
        self._evaluator = network(Passage(*shared, self._feed.evaluation_size))
        self.updates_at_a_time = max(1, _WORK_AT_A_TIME // (self.weights.all.size * largest))

    def start_epoch(self, lr_factors: Sequence[float]) -> None:
        self._factors, self._made[1] = np.array(lr_factors, np.float64), 0

    def train_again(self) -> None:
        pass

    def train(self, cursor: Cursor, sizes: Sequence[int], standing: Standing) -> None:
        if cursor not in self._gradients:
            calls = [*self._gather(cursor), *self._step.gradients(Each(self._sums))]
            self._gradients[cursor] = Program(calls)
        self._clock[START], self._clock[UPDATE] = cursor.window[0], self._made[0]
        stretch = np.array(sizes), self._factors[self._made[1] :]
        self._sums[:] = (sums := standing.totals.sums.numpy().T)
        for update, first, last in self._updates:
            running.train(
                *(self._gradients[cursor].table, update.table, first, last, *stretch),
                *(self._rates, self._rate, self._clock, self.weights.all, self._sums),
                *(standing.healthy.numpy(), standing.steps_begun.numpy()),
            ).perform()
        sums[:] = self._sums
        self._made += len(sizes)
        cursor.window.add_(sum(sizes))

    def _rows(self, orders: Array, order: Each | int) -> Rows:
        return Rows(orders, order, self._clock[START, ...], self._clock[EXAMPLES, ...])

    def _gather(self, cursor: Cursor) -> list[Call]:
        """Each trial's batch, in whatever order the cursor then holds for its seed."""
        (x, y), seeds = cast(Split, self._feed.splits.train), self._pack.seeds
        own = Each(np.array([seeds.index(trial.seed) for trial in self._pack.trials]))
        return self._step.gather(x.numpy(), y.numpy(), self._rows(cursor.order.numpy(), own))

    @cached_property
    def _updates(self) -> list[tuple[Program, int, int]]:
        """For each run of trials with one optimizer."""
        now = self._rate[0, ...], self._clock[UPDATE, ...]
        update = Update(self.weights.learned, self.weights.gradients, Each(self._slots), *now)
        ends = itertools.accumulate(count for _, count in self._runs)
        return [
            (Program([FORMS[type(rule)](rule, update)]), end - count, end)
            for (rule, count), end in zip(self._runs, ends, strict=True)
        ]

    def scores(self, batches: Iterable[Batch]) -> list[Scores]:
        return split_scores(self._objective, self._scored(batches), log_softmax=log_softmax)

    def _scored(self, batches: Iterable[Batch]) -> Iterator[tuple[Score, Tensor]]:
        program, sums, outputs = self._evaluation
        for x, y in batches:
            rows = self._rows(np.arange(len(y))[None], 0)
            self._clock[START], self._clock[EXAMPLES], sums[:] = 0, len(y), 0
            for call in self._evaluator.gather(x.numpy(), y.numpy(), rows):
                call.perform()
            running.for_each(program.table, self._trials).perform()
            loss, tally, _ = torch.from_numpy(sums.T)
            yield Score(loss, tally, len(y), None if outputs is None else outputs[:, : len(y)]), y

    @cached_property
    def _evaluation(self) -> tuple[Program, Array, Tensor | None]:
        """With the sums and the outputs that it fills."""
        last, sums = self._evaluator.last, np.zeros_like(self._sums)
        calls = list(self._evaluator.evaluation(Each(sums)))
        if not self._objective.needs_outputs:
            return Program(calls), sums, None
        kept = vectors(
            self._recipe.dtype, self._trials, self._feed.evaluation_size, panels(last.width)
        )
        temperature = float(self._recipe.temperature)
        keep = running.keep(last.y, Each(kept), self._clock[EXAMPLES, ...], temperature)
        outputs = torch.from_numpy(kept).flatten(2)[..., : last.width]
        return Program([*calls, keep]), sums, outputs

    def watch(self, cursor: Cursor, size: int, moment: Moment) -> list[Watched]:
        calls, found = self._probe
        self._clock[START], self._clock[EXAMPLES] = cursor.window[0], size
        program = Program([*self._gather(cursor), *calls])
        running.for_each(program.table, self._trials).perform()
        return list(map(Watched, layer_statistics.layer_records(found, moment)))

    @cached_property
    def _probe(self) -> tuple[list[Call], Found]:
        found: Found = {}
        return list(self._step.probe(self._trials, found)), found

    def replayable_state(self) -> list[Tensor]:
        return list(map(torch.from_numpy, (self.weights.all, self._slots, self._made)))

    def solver_evaluations(self) -> None:
        return None

    def state(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values) for name, values in self.weights.named().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self.replayable_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for live, saved in zip(self.replayable_state(), state["tensors"], strict=True):
            live.copy_(saved)


def log_softmax(outputs: Tensor) -> Tensor:
    losses.log_softmax(turned := in_vectors(outputs.numpy().T)).perform()
    return torch.from_numpy(turned).flatten(1)[:, : len(outputs)].T


@lru_cache(maxsize=64)
def _template(model: Model, blueprint: Blueprint) -> nn.Module:
    """For its layers' names and sizes."""
    with torch.device("meta"):
        return model.build(blueprint)
