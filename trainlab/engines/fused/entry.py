"""A stack's first layer, where the models meet their batches."""

from functools import cache

import torch
from torch import Tensor

from trainlab.engines.fused.buffers import LANES
from trainlab.engines.fused.layers import Parameter
from trainlab.runtime.seeding import generator


class Entry:
    """A product for each model defines the bits, since its shape is the same in any stack.

    One product for the whole stack is up to half as fast again. A maths library may sum a larger
    matrix in another order, so that route is taken only where it is seen to give the same bits.
    """

    def __init__(self, weight: Parameter, bias: Parameter | None, lanes: Tensor | None) -> None:
        """`lanes` holds each model's place among the seeds. With None they share one batch."""
        self._weight, self._bias, self._lanes = weight, bias, lanes
        self._matrix, self._matrix_gradient = (t.view(-1, t.shape[2]) for t in weight)

    def forward(self, x: Tensor) -> Tensor:
        """From (seed, batch, input) to (model, feature, batch)."""
        weight, (seeds, examples, _) = self._weight.value, x.shape
        self._whole = (
            seeds == 1
            and x.is_cpu
            and _one_product_is_exact(weight.shape, examples, x.dtype, self._lanes is not None)
        )
        if self._whole:
            self._x = x[0]
            y = torch.mm(self._matrix, self._x.T).view(len(weight), -1, examples)
        else:
            self._x = _for_each_model(x, len(weight), self._lanes)
            y = torch.bmm(weight, self._x)
        return y.add_(self._bias.value) if self._bias else y

    def backward(self, gradient: Tensor) -> None:
        if self._whole:
            torch.mm(gradient.flatten(0, 1), self._x, out=self._matrix_gradient)
        else:
            torch.bmm(gradient, self._x.mT, out=self._weight.gradient)
        if self._bias:
            torch.sum(gradient, 2, keepdim=True, out=self._bias.gradient)


def _for_each_model(x: Tensor, models: int, lanes: Tensor | None) -> Tensor:
    if lanes is None:
        return x.mT.expand(models, -1, -1)
    seeds, examples, inputs = x.shape
    rows = x.mT.reshape(seeds, -1)
    if ragged := -rows.shape[1] % LANES:  # so that each copy is aligned alike
        rows = torch.nn.functional.pad(rows, (0, ragged))
    copies = rows.index_select(0, lanes) if seeds > 1 else rows.repeat(models, 1)
    return copies[:, : inputs * examples].view(models, inputs, examples)


@cache
def _one_product_is_exact(
    shape: torch.Size, examples: int, dtype: torch.dtype, copied: bool
) -> bool:
    """The order of a sum does not depend on the values, so random ones settle it for all."""
    models, features, inputs = shape
    stream = generator("products")
    weight, x, gradient = (
        torch.empty(size, dtype=dtype).uniform_(-1, 1, generator=stream)
        for size in (shape, (1, examples, inputs), (models, features, examples))
    )
    each = _for_each_model(x, models, torch.zeros(models, dtype=torch.int64) if copied else None)
    return torch.equal(
        torch.bmm(weight, each).flatten(0, 1), torch.mm(weight.flatten(0, 1), x[0].T)
    ) and torch.equal(
        torch.bmm(gradient, each.mT).flatten(0, 1), torch.mm(gradient.flatten(0, 1), x[0])
    )
