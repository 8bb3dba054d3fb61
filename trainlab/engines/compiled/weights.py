"""A pack's weights and running statistics: a row of vectors for each trial."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from trainlab.components.inits import Init
from trainlab.engines.base import Trial, kept_state
from trainlab.engines.compiled import inits  # noqa: F401 (its forms)
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.kernels import Array, Each
from trainlab.engines.compiled.matrices import panels, vectors
from trainlab.engines.compiled.vectors import LANES
from trainlab.runtime.seeding import generator


class Weights:
    """It takes the names and shapes from `template`. A matrix has a row for each input."""

    def __init__(self, template: nn.Module, trials: Sequence[Trial], dtype: str) -> None:
        self._shapes = {name: tuple(value.shape) for name, value in kept_state(template).items()}
        self._places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        self._size = 0
        learned = dict(template.named_parameters())
        matrices = self._lay_out(name for name in learned if learned[name].ndim == 2)
        all_learned = self._lay_out(name for name in learned if learned[name].ndim == 1)
        self._lay_out(name for name in self._shapes if name not in learned)
        self.all = vectors(dtype, len(trials), self._size)
        self.matrices, self.learned = Each(self.all[:, :matrices]), Each(self.all[:, :all_learned])
        self.gradients = vectors(dtype, all_learned)  # of the one trial that is training
        self._initialise(trials)

    def _lay_out(self, names: Iterable[str]) -> int:
        for name in names:
            outputs, *inputs = self._shapes[name]
            shape = panels(outputs), *(panels(each) * LANES for each in inputs)
            start, self._size = self._size, self._size + shape[0] * (shape[1] if inputs else 1)
            self._places[name] = slice(start, self._size), (*shape, LANES)
        return self._size

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Each:
        place, shape = self._places[name]
        return Each(self.all[:, place].reshape(-1, *shape))

    def get(self, name: str, otherwise: Array) -> Each | Array:
        return self[name] if name in self._places else otherwise

    def gradient(self, name: str) -> Array:
        place, shape = self._places[name]
        return self.gradients[place].reshape(shape)

    def named(self) -> dict[str, Array]:
        """Copies in PyTorch's shapes, with the trial as first axis."""
        return {name: self.unpacked(name, self[name].array) for name in self._shapes}

    def unpacked(self, name: str, values: Array) -> Array:
        by_output = values.swapaxes(2, -1).reshape(len(values), -1, *values.shape[2:-1])
        return by_output[:, *map(slice, self._shapes[name])].copy()

    def put(self, name: str, values: Array | float, trials: Sequence[int] | slice) -> None:
        """From PyTorch's shape."""
        place, (count, *rows, _) = self._places[name]
        padded = np.zeros((count * LANES, *rows))
        padded[*map(slice, self._shapes[name])] = values
        self.all[trials, place] = padded.reshape(count, LANES, -1).swapaxes(1, 2).reshape(-1, LANES)

    def _initialise(self, trials: Sequence[Trial]) -> None:
        layers = [name.removesuffix(".weight") for name, s in self._shapes.items() if len(s) == 2]
        for name in self._shapes:
            if name.endswith(("weight", "running_var")) and len(self._shapes[name]) == 1:
                self.put(name, 1, slice(None))
        alike: dict[tuple[int, str], list[int]] = {}
        for index, trial in enumerate(trials):
            alike.setdefault((trial.seed, trial.cell.recipe.init.label), []).append(index)
        for (seed, _), indices in alike.items():
            for layer in layers:
                self._draw(layer, trials[indices[0]].cell.recipe.init, seed, indices)

    def _draw(self, layer: str, init: Init, seed: int, trials: list[int]) -> None:
        stream = generator(seed, "init", layer)

        def draw(*shape: int) -> Array:
            return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1, generator=stream).numpy()

        weight, bias = FORMS[type(init)](init, draw, *self._shapes[f"{layer}.weight"])
        self.put(f"{layer}.weight", weight, trials)
        if np.ndim(bias) and f"{layer}.bias" in self:
            self.put(f"{layer}.bias", bias, trials)
