"""Building a model before any trial does: to count its weights, and to refuse what cannot work."""

import re
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from trainlab.components import user_code
from trainlab.components.catalog import OWN
from trainlab.components.inits import weight_matrices
from trainlab.components.muon import Muon, hidden_matrices
from trainlab.data.source import Source
from trainlab.engines.recipe import Recipe
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.memory import must_fit
from trainlab.runtime.seeding import CPU

_COPIES = 4  # the weights, their gradients, and an optimizer's state
_META = torch.device("meta")  # which takes no memory


class _Build(NamedTuple):
    parameters: int
    has_matrices: bool
    recurrent: bool
    has_hidden_matrices: bool = True


class Sizer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._built: dict[object, _Build] = {}

    def parameters(self, recipe: Recipe, source: Source) -> int:
        """Zero if the user's code raises: its trials then do too, and the others finish."""
        parts = recipe.model, recipe.activation, recipe.norm
        key = source.inputs, source.task.outputs, recipe.task, *(part.identity for part in parts)
        if key not in self._built:
            self._built[key] = self._measured(recipe, source)
        count, has_matrices, recurrent, has_hidden_matrices = self._built[key]
        if not has_matrices and (recipe.init.label != OWN or recipe.l1 or recipe.l2):
            raise TrainlabError(
                f"{recipe.model.label} has no linear, convolution or recurrent layer, so it takes "
                "no init, l1 or l2"
            )
        if isinstance(recipe.optimizer, Muon) and not has_hidden_matrices:
            raise TrainlabError(
                f"muon is for the matrices between the first layer and the last, and "
                f"{recipe.model.label} has none; use adamw"
            )
        if recurrent and recipe.precision == "bfloat16" and self._device.type == "cuda":
            raise TrainlabError(
                f"under the precision bfloat16, cuDNN would run the recurrent layers of "
                f"{recipe.model.label} in float16, with no loss scaling; use float16, tf32, "
                "default or full"
            )
        needed = _COPIES * count * recipe.torch_dtype.itemsize
        must_fit(f"training {recipe.model.label}", needed)
        return count

    def _measured(self, recipe: Recipe, source: Source) -> _Build:
        """A built-in model takes no memory. The user's code is run for real, since it may need
        values, or keep a tensor for its next call."""
        is_users = bool(recipe.network_code)
        built_on, run_on = (CPU, self._device) if is_users else (_META, _META)
        try:
            with built_on, _stopping_at_the_limit(recipe) if is_users else nullcontext():
                network = recipe.built(source.inputs, source.task.outputs, 0, run_on)
            return _Build(
                sum(each.numel() for each in network.parameters()),
                bool(weight_matrices(network)),
                any(isinstance(module, nn.RNNBase) for module in network.modules()),
                bool(hidden_matrices(network)),
            )
        except TrainlabError:
            raise
        except FAULTS as error:
            if asked := re.search(r"tried to allocate (\d+) bytes", str(error)):
                must_fit(f"training {recipe.model.label}", _COPIES * int(asked[1]))
            if user_code.users_frames(error):
                return _Build(0, has_matrices=True, recurrent=False)
            raise TrainlabError(
                f"cannot build {recipe.model.label} with activation {recipe.activation.label} and "
                f"norm {recipe.norm.label} for examples of the shape {list(source.shape)}: "
                f"{user_code.described(error)}"
            ) from error


def _stopping_at_the_limit(recipe: Recipe) -> RemovableHandle:
    """A layer registers its weights before it fills them, which is when they take memory."""
    sizes: dict[int, int] = {}

    def count(module: nn.Module, name: str, weight: nn.Parameter | None) -> None:
        if weight is not None and not nn.parameter.is_lazy(weight):
            sizes[id(weight)] = weight.numel() * recipe.torch_dtype.itemsize
            must_fit(f"training {recipe.model.label}", _COPIES * sum(sizes.values()))

    return nn.modules.module.register_module_parameter_registration_hook(count)
