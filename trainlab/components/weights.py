"""A network's weight matrices, also where a parametrization or a hook computes one."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import parametrize

from trainlab.errors import Unsuited

WeightLayer = nn.Linear | _ConvNd
# These keep the matrices of several gates, or of queries, keys and values, in one tensor.
GatedLayer = nn.RNNBase | nn.RNNCellBase | nn.MultiheadAttention

_HOOKED = ("orig", "raw", "g", "v")  # as pruning, weight dropout, spectral and weight norm store it


def weight_layers(model: nn.Module) -> dict[str, WeightLayer]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, WeightLayer)}


def layers_with_matrices(model: nn.Module) -> dict[str, nn.Module]:
    """Those that an init and a penalty are for."""
    named = model.named_modules()
    return {name: layer for name, layer in named if isinstance(layer, WeightLayer | GatedLayer)}


def learned(layer: nn.Module) -> list[str]:
    """The names of its weights and biases that are not frozen."""
    names = ["weight", "bias"]
    if isinstance(layer, nn.RNNBase):
        names = layer._flat_weights_names
    elif isinstance(layer, nn.RNNCellBase):
        names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
    elif isinstance(layer, nn.MultiheadAttention):
        names = [*(f"{part}_proj_weight" for part in ("in", "q", "k", "v")), "in_proj_bias"]
    return [name for name in names if any(each.requires_grad for each in stored(layer, name))]


def weight_places(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Each learned matrix as its layer and its name there, and a tied one once."""
    layers = sorted(layers_with_matrices(model).values(), key=lambda x: isinstance(x, GatedLayer))
    places = ((layer, name) for layer in layers for name in learned(layer) if "weight" in name)
    return list({id(stored(*place)[0]): place for place in places}.values())


def stored(layer: Any, name: str) -> list[nn.Parameter]:
    """The parameters that hold `layer.name`, or that it is computed from."""
    if parametrize.is_parametrized(layer, name):
        return list(layer.parametrizations[name].parameters(recurse=False))
    own = dict(layer.named_parameters(recurse=False))
    keys = [name] if name in own else [f"{name}_{end}" for end in _HOOKED]
    return [own[key] for key in keys if key in own]


def other_matrices(model: nn.Module) -> list[str]:
    """The names of the learned matrices that are in no such place, as an embedding's is not."""
    reached = {each for place in weight_places(model) for each in stored(*place)}
    learns = ((name, each) for name, each in model.named_parameters() if each.requires_grad)
    return [name for name, each in learns if each.squeeze().ndim > 1 and each not in reached]


@contextmanager
def as_plain(layer: nn.Module) -> Iterator[nn.Module]:
    """The layer with ordinary float64 weights. What they then hold goes back to the real ones."""
    names, own = learned(layer), layer._parameters
    present = {key: each for key, each in own.items() if each is not None}
    if present.keys() == set(names) and all(p.dtype == torch.float64 for p in present.values()):
        yield layer
        return
    plain: Any = object.__new__(parametrize.type_before_parametrizations(layer))
    vars(plain).update({key: value for key, value in vars(layer).items() if key not in names})
    plain._modules = {k: module for k, module in layer._modules.items() if k != "parametrizations"}
    hidden = {each for name in names for each in stored(layer, name)}
    plain._parameters = {
        k: copy.deepcopy(p) for k, p in own.items() if k in names or p not in hidden
    }
    for name in names:
        value = getattr(layer, name).detach()
        exact = torch.promote_types(value.dtype, torch.float64)
        plain._parameters[name] = nn.Parameter(value.to(exact, copy=True))
    yield plain
    for name in names:
        _put(layer, name, getattr(plain, name))


def _put(layer: Any, name: str, value: Tensor) -> None:
    parts = stored(layer, name)
    value = value.detach().to(parts[0].dtype)
    if parametrize.is_parametrized(layer, name) and all(
        hasattr(step, "right_inverse") for step in layer.parametrizations[name]
    ):
        setattr(layer, name, value)
        if value.isfinite().all() and not getattr(layer, name).isfinite().all():
            raise Unsuited(
                f"the parametrization of a {type(layer).__name__}'s {name} cannot take the init's "
                "values; leave init out"
            )
        return
    *magnitude, direction = parts
    direction.copy_(value)
    for each in magnitude:
        each.copy_(value.square().sum_to_size(each.shape).sqrt())
