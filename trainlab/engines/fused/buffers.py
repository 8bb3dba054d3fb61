"""A stack's tensors in flat buffers, with a row for each model.

A trial's bits must not depend on its place in the stack. But a matrix product's rounding
depends on memory alignment, and functions such as sigmoid compute the ragged end of a tensor by
another route than the rest. So every feature axis is padded with zeros to a multiple of `LANES`,
and a stack has an even number of models. Each model's block then starts on a 64-byte boundary,
and no tensor has a ragged end, even for a loop that takes two 512-bit vectors at a time. The
even count also keeps `bmm` off its separate route for a stack of one.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

LANES = 16

Shapes = Mapping[str, tuple[int, ...]]


def padded(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


class FlatBuffer:
    def __init__(
        self, shapes: Shapes, models: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        sizes = [math.prod(shape) for shape in shapes.values()]
        row = padded(sum(sizes), 2 * LANES)
        self.flat = torch.zeros(models, row, dtype=dtype, device=device)
        self.used = self.flat[:, : sum(sizes)]
        blocks = self.used.split(sizes, dim=1) if sizes else ()
        self.views = {
            name: block.view(models, *shape)
            for (name, shape), block in zip(shapes.items(), blocks, strict=True)
        }


def unpadded(view: Tensor, shape: torch.Size) -> Tensor:
    """Every model's tensor, in the shape that `nn.Module` gives it."""
    return view[:, : shape[0], : shape[1]] if len(shape) == 2 else view[:, : shape[0], 0]
