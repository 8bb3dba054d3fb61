"""A network from its kept weights, and a check that the user's code still makes that network."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from trainlab.components import user_code
from trainlab.components.models.calling import forward, made_up
from trainlab.engines.base import kept_state
from trainlab.engines.recipe import Recipe
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.seeding import generator, seeded
from trainlab.runtime.switches import eagerly
from trainlab.store.records import Preprocessing, Weights

_EXAMPLES, _MOST_VALUES = 4, 100_000
_TOLERANCES = {
    "bfloat16": 0.05,
    "float16": 0.01,
}  # of the largest logit; another device rounds otherwise
_TOLERANCE = 0.005


def with_response(
    about: Preprocessing, recipe: Recipe, seed: int, weights: Weights, device: torch.device
) -> Preprocessing:
    """Weights alone do not fix a network whose code reads a setting from somewhere."""
    with suppress(*FAULTS):  # it may take only inputs like the real ones
        if about.code:
            network = restored(about, recipe, seed, weights, device)
            one, other = (_response(network, about, recipe, device, draw) for draw in (0, 1))
            if torch.equal(one, other):
                return about.model_copy(update={"response": tuple(one.tolist())})
    return about


def restored(
    about: Preprocessing, recipe: Recipe, seed: int, weights: Weights, device: torch.device
) -> nn.Module:
    """Ready to evaluate."""
    changed = TrainlabError(
        f"the code of {' or '.join(recipe.network_code) or recipe.model.label}, or something that "
        "it reads, has changed since these weights were kept; run the study again, or restore it"
    )
    if not recipe.network_code.items() <= about.code.items():
        raise changed
    with user_code.blamed(recipe.model.label):
        # With the trial's seed, for whatever the constructor draws and does not store.
        build = partial(recipe.built, about.inputs, about.task["outputs"], seed)
        network = build()
        if not _fits(network, weights):  # it may have layers that take their size from a batch
            floats = partial(torch.rand, generator=generator("sizes"), dtype=recipe.torch_dtype)
            network = build(made_up(about.inputs, floats, device, _EXAMPLES), device)
        if not _fits(network, weights):
            raise changed
        recipe.placed(network, device).eval()
        network.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, strict=False)
        if about.response:
            kept = torch.tensor(about.response)
            gap = (_response(network, about, recipe, device, 0) - kept).abs().max()
            if gap > _TOLERANCES.get(recipe.precision, _TOLERANCE) * kept.abs().max():
                raise changed
    return network


def _fits(network: nn.Module, weights: Weights) -> bool:
    if any(map(nn.parameter.is_lazy, [*network.parameters(), *network.buffers()])):
        return False
    shapes = {name: tuple(value.shape) for name, value in kept_state(network).items()}
    return shapes == {name: array.shape for name, array in weights.items()}


@torch.no_grad()
def _response(
    network: nn.Module, about: Preprocessing, recipe: Recipe, device: torch.device, draw: int
) -> Tensor:
    # From 0 to 1, which also suits a model that takes a logarithm, or looks its inputs up.
    stream = generator("response")

    def floats(*shape: int) -> Tensor:
        return torch.rand(shape, generator=stream).to(recipe.torch_dtype)

    x = made_up(about.inputs, floats, device, _EXAMPLES)
    with seeded("response", draw, device=device), eagerly():
        found = forward(network, x, about.task["outputs"], recipe.precision, device)
    return found.flatten()[:_MOST_VALUES].float().nan_to_num().cpu()
