"""Predicting with a trial's kept weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from trainlab.components import user_code
from trainlab.components.models.calling import Inputs, forward
from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.engines.kept import restored
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import seeded
from trainlab.store.records import Preprocessing, Weights
from trainlab.tasks.base import stored_task


@dataclass(frozen=True)
class Predictor:
    recipe: Recipe
    seed: int
    weights: Weights
    preprocessing: Preprocessing
    device: torch.device

    @property
    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        about = self.preprocessing
        both = torch.tensor([about.mean, about.std], dtype=torch.float64, device=self.device)
        mean, std = both.view(2, -1, *[1] * (len(about.shape) - 1))
        return mean, std

    def table(self, batches: Iterable[Inputs], probabilities: bool) -> pd.DataFrame:
        about, recipe = self.preprocessing, self.recipe
        task, found, shares = stored_task(about.task), list[Any](), list[Any]()
        if probabilities and (task.numeric or task.per_token):
            raise TrainlabError(f"probabilities are of classes, and the task is {task.name}")
        with recipe.switches(), seeded("predict", device=self.device), torch.no_grad():
            network = restored(about, recipe, self.seed, self.weights, self.device)
            for x in batches:
                output = self._output(network, x, task.outputs)
                if not (finite := output.isfinite().flatten(1).all(1)).all():
                    row = sum(map(len, found)) + int(finite.int().argmin()) + 1
                    raise TrainlabError(f"the model's output for example {row} overflows")
                found.append(task.predictions(output, about.classes))
                if probabilities:
                    shares.append((output.double() / recipe.temperature).softmax(1).numpy())
        values = np.concatenate(found).reshape(sum(map(len, found)), -1).T
        titles = ["Label"] if len(values) == 1 else [f"Label{n + 1}" for n in range(len(values))]
        columns = dict(zip(titles, values, strict=True))
        if probabilities:
            columns |= zip(
                map("P({})".format, about.classes), np.concatenate(shares).T, strict=True
            )
        return pd.DataFrame(columns)

    def _output(self, network: nn.Module, x: Inputs, outputs: int) -> Tensor:
        recipe, dtype = self.recipe, self.recipe.torch_dtype
        x = tree_map(lambda each: each.to(self.device), x)
        if isinstance(x, Tensor) and self.preprocessing.inputs[0].dtype == "float":
            x = recipe.scaling.scaled(x, self, dtype)
        x = tree_map(lambda each: each.to(dtype) if each.is_floating_point() else each, x)
        with user_code.blamed(recipe.model.label):
            try:
                with solver_failures():
                    return forward(network, x, outputs, recipe.precision, self.device).cpu()
            except SolverError as error:
                raise TrainlabError(f"cannot label these examples: {error}") from None
