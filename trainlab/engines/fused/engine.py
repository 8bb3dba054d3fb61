"""What the fused engine can train, and with what company."""

from collections.abc import Hashable

import torch

from trainlab.components.catalog import UserLevel
from trainlab.components.models.mlp import MLP
from trainlab.data.source import Source
from trainlab.engines.base import Cell, Engine, Pack, first_uncovered
from trainlab.engines.fused import packing
from trainlab.engines.fused.learner import FusedLearner
from trainlab.engines.fused.objectives import stacked_objective
from trainlab.engines.recipe import Recipe
from trainlab.store.records import stack_signature

# A larger model fills the device by itself, so stacking would only add its padding.
_LARGEST_WORTH_STACKING = 250_000


class FusedEngine(Engine):
    name = "fused"

    def learner(self, pack: Pack) -> FusedLearner:
        return FusedLearner(pack)

    def obstacle(self, recipe: Recipe, source: Source, device: torch.device) -> str | None:
        stackable = {
            "model": isinstance(recipe.model, MLP),
            "activation": recipe.activation.stackable,
            "norm": not isinstance(recipe.norm, UserLevel),
            "optimizer": recipe.optimizer.stackable,
            "loss": stacked_objective(recipe),
        }
        return first_uncovered(recipe, stackable)

    def is_worthwhile(self, parameters: int) -> bool:
        return parameters <= _LARGEST_WORTH_STACKING

    def stack_size(
        self, recipe: Recipe, source: Source, device: torch.device, parameters: int
    ) -> int:
        return packing.stack_size(recipe, source, device)

    def family(self, cell: Cell) -> Hashable:
        recipe = cell.recipe
        code = tuple(
            level.identity for level in (recipe.activation, recipe.schedule, recipe.metric)
        )
        return stack_signature(recipe.settings), cell.source, code, recipe.deterministic

    def mixes_seeds(self, source: Source) -> bool:
        # Each seed of a stream would have a loader of its own, with all its workers.
        return packing.mixes_seeds(source) and not source.streamed

    def models_trained(self, pack: Pack) -> int:
        return packing.models_in_stack(pack)
