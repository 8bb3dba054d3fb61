"""Building a model before any trial does: to count its weights, and to refuse what cannot work."""

from typing import NamedTuple

import torch
from torch import nn

from trainlab.errors import FAULTS, TrainlabError
from trainlab.training.components import user_code
from trainlab.training.components.catalog import OWN
from trainlab.training.components.inits import weight_matrices
from trainlab.training.data.splits import Source
from trainlab.training.memory import must_fit
from trainlab.training.models.user import UserModel
from trainlab.training.recipe import Recipe
from trainlab.training.seeding import CPU

_COPIES = 4  # the weights, their gradients, and an optimizer's state
_META = torch.device("meta")  # which takes no memory


class _Build(NamedTuple):
    parameters: int
    has_matrices: bool
    recurrent: bool


class Sizer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._built: dict[object, _Build] = {}

    def parameters(self, recipe: Recipe, source: Source) -> int:
        """Zero if the user's code raises: its trials then do too, and the others finish."""
        parts = recipe.model, recipe.activation, recipe.norm
        key = source.shape, source.classes, *(part.identity for part in parts)
        if key not in self._built:
            self._built[key] = self._measured(recipe, source)
        count, has_matrices, recurrent = self._built[key]
        if not has_matrices and (recipe.init.label != OWN or recipe.l1 or recipe.l2):
            raise TrainlabError(
                f"{recipe.model.label} has no linear, convolution or recurrent layer, so it takes "
                "no init, l1 or l2"
            )
        if recurrent and recipe.precision == "bfloat16" and self._device.type == "cuda":
            raise TrainlabError(
                f"under the precision bfloat16, cuDNN would run the recurrent layers of "
                f"{recipe.model.label} in float16, with no loss scaling; use tf32, default or full"
            )
        needed = _COPIES * count * recipe.torch_dtype.itemsize
        must_fit(f"training {recipe.model.label}", needed)
        return count

    def _measured(self, recipe: Recipe, source: Source) -> _Build:
        def attempt(built_on: torch.device, run_on: torch.device) -> _Build:
            with built_on:
                network = recipe.built(source.shape, source.classes, 0, run_on)
            return _Build(
                sum(each.numel() for each in network.parameters()),
                bool(weight_matrices(network)),
                any(isinstance(module, nn.RNNBase) for module in network.modules()),
            )

        try:
            try:
                return attempt(_META, _META)
            except Exception as error:
                if not (isinstance(recipe.model, UserModel) or user_code.users_frames(error)):
                    raise
            return attempt(CPU, self._device)  # the user's code may need to read values
        except TrainlabError:
            raise
        except FAULTS as error:
            if user_code.users_frames(error):
                return _Build(0, has_matrices=True, recurrent=False)
            raise TrainlabError(
                f"cannot build {recipe.model.label} with activation {recipe.activation.label} and "
                f"norm {recipe.norm.label} for examples of the shape {list(source.shape)}: "
                f"{user_code.described(error)}"
            ) from error
