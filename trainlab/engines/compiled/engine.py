"""What the compiled engine can train, and with what company."""

from collections.abc import Hashable

import numba
import torch

from trainlab.components.catalog import UserLevel
from trainlab.components.models.mlp import MLP
from trainlab.data.source import Source
from trainlab.data.splits import EVALUATION_BATCH
from trainlab.data.transforms import NoAugment
from trainlab.engines.base import Cell, Engine, Pack, first_uncovered
from trainlab.engines.compiled import machine_code
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.learner import CompiledLearner
from trainlab.engines.recipe import Recipe
from trainlab.store.records import stack_signature
from trainlab.tasks.classification import Classification
from trainlab.tasks.regression import Regression

_WITH_FORMS = ("init", "activation", "norm", "optimizer", "scaling", "loss")
_MOST_TRIALS = 256
# Weights times examples: a second or two. That pays for setting up, and shares work out well.
_WORK_OF_A_PACK = 2**34
_BYTES_OF_A_PACK = 2**27


class CompiledEngine(Engine):
    name = "compiled"
    portable = compiles = True

    def learner(self, pack: Pack) -> CompiledLearner:
        return CompiledLearner(pack)

    def obstacle(self, recipe: Recipe, source: Source, device: torch.device) -> str | None:
        if device.type != "cpu":
            return f"device {device.type}"
        if numba.config.DISABLE_JIT:
            return "variable NUMBA_DISABLE_JIT"
        levels, loss = recipe.levels, recipe.loss
        covered = {
            "model": isinstance(recipe.model, MLP),
            **{name: type(levels[name]) in FORMS for name in _WITH_FORMS},
            # The user's code could give other bits on another processor.
            **{name: not isinstance(levels[name], UserLevel) for name in ("schedule", "metric")},
            "dataset": not source.streamed,
            "augment": isinstance(recipe.augment, NoAugment),
        }
        covered["optimizer"] &= recipe.optimizer.stackable
        covered["loss"] &= recipe.task is Regression or (
            recipe.task is Classification and loss.label == "cross_entropy"
        )
        return first_uncovered(recipe, covered)

    def is_worthwhile(self, parameters: int) -> bool:
        return machine_code.has_fused_multiply_add()

    def stack_size(
        self, recipe: Recipe, source: Source, device: torch.device, parameters: int
    ) -> int:
        work = parameters * recipe.updates(source) * min(recipe.batch_size, source.train_size)
        # Its weights with two tensors of state, a batch's outputs in float64, and its order.
        size = 3 * parameters * recipe.torch_dtype.itemsize
        size += 8 * (3 * EVALUATION_BATCH * source.task.outputs + 2 * source.train_size)
        return max(1, min(_MOST_TRIALS, _WORK_OF_A_PACK // work, _BYTES_OF_A_PACK // size))

    def family(self, cell: Cell) -> Hashable:
        recipe = cell.recipe
        return self.name, stack_signature(recipe.settings), cell.source, recipe.metric.label

    def mixes_seeds(self, source: Source) -> bool:
        return True
