"""How many trials share a stack, and whether their seeds may differ."""

import math

import torch

from trainlab.components.models.mlp import MLP
from trainlab.data.source import Source
from trainlab.engines.base import Pack
from trainlab.engines.fused.buffers import padded
from trainlab.engines.recipe import Recipe

_MOST_MODELS = 128
_MOST_INPUTS_TO_COPY = 128
# On the CPU, signals should stay in the cache, while weights stream well from memory.
_SIGNAL_BYTES = {"cpu": 24 * 2**20, "cuda": 2**29}
_WEIGHT_BYTES = {"cpu": 64 * 2**20, "cuda": 2**29}


def mixes_seeds(source: Source) -> bool:
    """Seeds differ in their batches, so each model needs a copy: cheap only for small inputs."""
    return math.prod(source.shape) <= _MOST_INPUTS_TO_COPY


def stack_size(recipe: Recipe, source: Source, device: torch.device) -> int:
    """An even number that depends on the shape and the device alone."""
    assert isinstance(recipe.model, MLP)
    depth, width = recipe.model.depth, padded(recipe.model.width)
    weights = width * (math.prod(source.shape) + depth * width)
    signals = depth * width * min(recipe.batch_size, source.train_size)
    # Beside the weights lie their gradients and optimizer state; beside a signal, its norm.
    values = (
        _WEIGHT_BYTES[device.type] // (4 * weights),
        _SIGNAL_BYTES[device.type] // (2 * signals),
    )
    return max(2, min(_MOST_MODELS, min(values) // recipe.torch_dtype.itemsize // 2 * 2))


def models_in_stack(pack: Pack) -> int:
    """cuBLAS picks its kernel by the stack's size, so on CUDA that size never varies."""
    return pack.cell.stack_size if pack.device.type == "cuda" else padded(len(pack.trials), 2)
