"""Which trials can be stacked, with which others, and how many at a time."""

import math

import torch

from trainlab.components.catalog import UserLevel
from trainlab.components.models.mlp import MLP
from trainlab.components.optimizers import StackableOptimizer
from trainlab.data.splits import Source
from trainlab.engines.base import Cell, Pack
from trainlab.engines.fused.buffers import padded
from trainlab.engines.recipe import Recipe

_MOST_MODELS = 128
_MOST_INPUTS_TO_COPY = 128
# On the CPU, signals should stay in the cache, while weights stream well from memory.
_SIGNAL_BYTES = {"cpu": 24 * 2**20, "cuda": 2**29}
_WEIGHT_BYTES = {"cpu": 64 * 2**20, "cuda": 2**29}


def obstacle(recipe: Recipe) -> str | None:
    """What keeps this combination off the fused engine, if anything."""
    stackable = {
        "model": isinstance(recipe.model, MLP),
        "activation": recipe.activation.stackable,
        "norm": not isinstance(recipe.norm, UserLevel),
        "optimizer": isinstance(recipe.optimizer, StackableOptimizer),
        "precision": recipe.precision == "full",
    }
    obstacles = (f"{name} {recipe.settings[name]}" for name, ok in stackable.items() if not ok)
    return next(obstacles, None)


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


def nearly_free(cell: Cell, device: torch.device) -> int:
    """Up to this many trials cost about what one does: a small stack is all overhead or padding."""
    return cell.stack_size if device.type == "cuda" else cell.stack_size // 8
