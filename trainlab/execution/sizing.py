"""Building a model before any trial does: to count its weights, and to refuse what cannot work."""

import re
import weakref
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from trainlab.components import user_code
from trainlab.components.catalog import OWN, UserLevel
from trainlab.components.muon import Muon, hidden_matrices
from trainlab.components.weights import layers_with_matrices, learned, other_matrices, weight_places
from trainlab.data.source import Source
from trainlab.engines.recipe import Recipe
from trainlab.engines.tryout import check_types, tried
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.memory import must_fit
from trainlab.wording import first_of

_COPIES = 4  # the weights, their gradients, and an optimizer's state
_META = torch.device("meta")  # which takes no memory


class _Build(NamedTuple):
    parameters: int
    has_matrices: bool
    recurrent: bool
    has_hidden_matrices: bool = True
    notes: tuple[str, ...] = ()
    unreached: tuple[str, ...] = ()  # by an init and a penalty


class NoHiddenMatrix(TrainlabError):
    pass


class Sizer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._built: dict[object, _Build] = {}
        self._known_to_fit = 0  # bytes

    def parameters(self, recipe: Recipe, source: Source) -> int:
        """Zero if the user's code raises: its trials then do too, and the others finish."""
        count, has_matrices, recurrent, has_hidden_matrices, *_ = self._build(recipe, source)
        if not has_matrices and (recipe.init.label != OWN or recipe.l1 or recipe.l2):
            raise TrainlabError(
                f"{recipe.model.label} has no linear, convolution or recurrent layer that learns "
                "and is not scripted, so it takes no init, l1 or l2"
            )
        if isinstance(recipe.optimizer, Muon) and not has_hidden_matrices:
            raise NoHiddenMatrix(
                f"muon is for the matrices between the first layer and the last, and "
                f"{recipe.model.label} has none; use adamw"
            )
        if recurrent and recipe.precision == "bfloat16" and self._device.type == "cuda":
            raise TrainlabError(
                f"under the precision bfloat16, cuDNN would run the recurrent layers of "
                f"{recipe.model.label} in float16, with no loss scaling; use float16, tf32, "
                "default or full"
            )
        if (needed := _COPIES * count * recipe.torch_dtype.itemsize) > self._known_to_fit:
            must_fit(f"training {recipe.model.label}", needed)
            self._known_to_fit = needed
        return count

    def notes(self, recipe: Recipe, source: Source) -> tuple[str, ...]:
        """On the user's model."""
        build = self._build(recipe, source)
        if build.unreached and (recipe.init.label != OWN or recipe.l1 or recipe.l2):
            names = ", ".join(first_of(build.unreached))
            return (
                *build.notes,
                f"Frozen or of another kind, so no init or penalty: {names}",
            )
        return build.notes

    def _build(self, recipe: Recipe, source: Source) -> _Build:
        parts = recipe.model, recipe.activation, recipe.norm
        key = (
            source.inputs,
            source.task.outputs,
            recipe.task,
            recipe.dtype,
            *(p.identity for p in parts),
        )
        if key not in self._built:
            self._built[key] = self._measured(recipe, source)
        return self._built[key]

    def _measured(self, recipe: Recipe, source: Source) -> _Build:
        """A built-in model takes no memory. The user's code is run for real, since it may need
        values, or keep a tensor for its next call."""
        is_users = bool(recipe.network_code)
        try:
            with _stopping_at_the_limit(recipe) if is_users else _META:
                network = recipe.built(source.inputs, source.task.outputs, 0)
            notes, unreached = [], []
            if isinstance(recipe.model, UserLevel):
                check_types(recipe, network)
                network = recipe.sized(source, 0, self._device)
                notes = tried(recipe, source, network, self._device)
                layers = layers_with_matrices(network).items()
                unreached = [
                    *(n for n, each in layers if not learned(each)),
                    *other_matrices(network),
                ]
            return _Build(
                sum(each.numel() for each in network.parameters()),
                bool(weight_places(network)),
                any(isinstance(module, nn.RNNBase) for module in network.modules()),
                bool(hidden_matrices(network)),
                tuple(notes),
                tuple(unreached),
            )
        except TrainlabError:
            raise
        except FAULTS as error:
            if asked := re.search(r"tried to allocate (\d+) bytes", str(error)):
                must_fit(f"training {recipe.model.label}", _COPIES * int(asked[1]))
            # A GPU reports a kernel's failure later, from whatever code is running then.
            is_late = is_users and isinstance(error, torch.AcceleratorError)
            if is_late or user_code.users_frames(error):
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
            weakref.finalize(weight, sizes.pop, id(weight), None)
            # Two builds are alive at once, to see whether they share anything.
            must_fit(f"training {recipe.model.label}", _COPIES / 2 * sum(sizes.values()))

    return nn.modules.module.register_module_parameter_registration_hook(count)
