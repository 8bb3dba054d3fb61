"""A stack's losses, with their gradients written out. Outputs are (model, output, batch)."""

from typing import Any

import torch
from torch import Tensor

from trainlab.engines.recipe import Recipe
from trainlab.runtime.device import row_sums
from trainlab.tasks.classification import Classification
from trainlab.tasks.losses import OfErrors
from trainlab.tasks.regression import Regression


class StackedObjective:
    """Targets have the seed as their first axis."""

    def __init__(self, recipe: Recipe, task: Any, lanes: Tensor) -> None:
        self._recipe, self._task, self._lanes = recipe, task, lanes

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Of the batch's mean loss, at the outputs before their temperature."""
        raise NotImplementedError

    def sums(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each model's loss and tally."""
        raise NotImplementedError

    def _for_each_model(self, by_seed: Tensor) -> Tensor:
        if by_seed.shape[0] == 1:
            return by_seed.expand(self._lanes.shape[0], -1, -1)
        return by_seed.index_select(0, self._lanes)


class OfClasses(StackedObjective):
    def __init__(self, recipe: Recipe, task: Any, lanes: Tensor) -> None:
        super().__init__(recipe, task, lanes)
        self._classes = torch.arange(task.outputs, device=lanes.device)[:, None]
        self._countdown = (task.outputs - self._classes).to(recipe.torch_dtype)

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        labels = self._for_each_model((self._classes == y[:, None]).to(outputs.dtype))
        return outputs.softmax(1).sub_(labels).div_(outputs.shape[2] * self._recipe.temperature)

    def sums(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = self._for_each_model(y[:, None])
        loss = row_sums(outputs.log_softmax(1).gather(1, y).squeeze(1)).neg_()
        # The first of the largest logits, as `argmax` would find it at ten times the cost.
        largest = torch.eq(outputs, outputs.amax(1, keepdim=True), out=torch.empty_like(outputs))
        first = largest.mul_(self._countdown).amax(1, keepdim=True)
        return loss, (first + y == len(self._classes)).sum((1, 2))


class OfNumbers(StackedObjective):
    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        loss: Any = self._recipe.loss
        return loss.slopes(self._errors(outputs, y)).div_(outputs[0].numel())

    def sums(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        loss: Any = self._recipe.loss
        shift, scale = (each[:, None] for each in self._task.units(y.device))
        misses = (outputs * scale).add_(shift).sub_(self._for_each_model(y.mT))
        each = loss.each(self._errors(outputs, y)), misses.mul_(misses)
        losses, squares = (row_sums(values.flatten(1)) / outputs.shape[1] for values in each)
        return losses, squares

    def _errors(self, outputs: Tensor, y: Tensor) -> Tensor:
        targets = self._task.standardised(y, outputs.dtype).mT.contiguous()
        return outputs - self._for_each_model(targets)


def stacked_objective(recipe: Recipe) -> type[StackedObjective] | None:
    if recipe.task is Classification and recipe.loss.label == "cross_entropy":
        return OfClasses
    return OfNumbers if recipe.task is Regression and isinstance(recipe.loss, OfErrors) else None
