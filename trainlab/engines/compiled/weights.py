"""A pack's weights and running statistics: a row of vectors for each trial."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from trainlab.components.inits import Init
from trainlab.engines.base import Trial, kept_state
from trainlab.engines.compiled import inits  # noqa: F401 (its forms)
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.kernels import Array, Each
from trainlab.engines.compiled.matrices import in_vectors, panels, vectors
from trainlab.engines.compiled.vectors import LANES
from trainlab.runtime.seeding import generator

_MOST_REMEMBERED = 2**12  # weights in a layer; drawing more costs little beside training them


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
        return {name: self._unpacked(name) for name in self._shapes}

    def _unpacked(self, name: str) -> Array:
        values = self[name].array
        by_output = values.swapaxes(2, -1).reshape(len(values), -1, *values.shape[2:-1])
        return by_output[:, *map(slice, self._shapes[name])].copy()

    def _initialise(self, trials: Sequence[Trial]) -> None:
        for name, shape in self._shapes.items():
            if len(shape) == 1 and name.endswith(("weight", "running_var")):
                self.all[:, self._places[name][0]] = in_vectors(np.ones(shape))
        firsts: dict[tuple[int, str], int] = {}
        for index, trial in enumerate(trials):
            init = trial.cell.recipe.init
            if (first := firsts.setdefault((trial.seed, init.label), index)) == index:
                self._draw(self.all[index], init, trial.seed)
            else:
                self.all[index] = self.all[first]

    def _draw(self, row: Array, init: Init, seed: int) -> None:
        for name, shape in self._shapes.items():
            if len(shape) == 2:
                layer = name.removesuffix(".weight")
                draw = _remembered if math.prod(shape) <= _MOST_REMEMBERED else _drawn
                row[self._places[name][0]], bias = draw(init, seed, layer, *shape)
                if f"{layer}.bias" in self:
                    row[self._places[f"{layer}.bias"][0]] = bias


def _drawn(init: Init, seed: int, layer: str, outputs: int, inputs: int) -> tuple[Array, Array]:
    """A linear layer's weight and bias, in vectors."""
    stream = generator(seed, "init", layer)

    def draw(*shape: int) -> Array:
        return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1, generator=stream).numpy()

    weight, bias = FORMS[type(init)](init, draw, outputs, inputs)
    padded = np.zeros((panels(outputs), LANES, panels(inputs) * LANES))
    padded.reshape(-1, padded.shape[2])[:outputs, :inputs] = weight
    return padded.swapaxes(1, 2).reshape(-1, LANES), in_vectors(np.zeros(outputs) + bias)


_remembered = lru_cache(maxsize=1024)(_drawn)  # each pack of a study asks for the same few
