"""Batches, in an order that depends on the seed and the epoch alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainlab.training.data.splits import Split, Splits
from trainlab.training.data.transforms import Augment, Scaling
from trainlab.training.seeding import generator

# Fixed, because an adaptive solver's predictions depend on what else is in the batch.
EVALUATION_BATCH = 256


class Batch(NamedTuple):
    x: Tensor
    y: Tensor


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """An epoch's batches. One leftover example joins the last batch: batch norm needs two."""
    full, leftover = divmod(examples, batch_size)
    if leftover == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [leftover] * (leftover > 0)


@dataclass(frozen=True)
class Feed:
    splits: Splits
    scaling: Scaling
    augment: Augment
    batch_size: int
    dtype: torch.dtype

    def training(self, seed: int, epoch: int) -> Iterator[Batch]:
        x, y = self.splits.train
        order = torch.randperm(len(y), generator=generator(seed, "order", epoch))
        draws = self.augment.draw(len(y), x.ndim - 2, generator(seed, "augment", epoch))
        sizes = batch_sizes(len(y), self.batch_size)
        for rows, drawn in zip(
            order.to(x.device).split(sizes), draws.to(x.device).split(sizes), strict=True
        ):
            inputs = self.augment.apply(x.index_select(0, rows), drawn)
            yield Batch(self._scaled(inputs), y.index_select(0, rows))

    def evaluation(self, split: Split) -> Iterator[Batch]:
        for x, y in zip(*(part.split(EVALUATION_BATCH) for part in split), strict=True):
            yield Batch(self._scaled(x), y)

    def _scaled(self, x: Tensor) -> Tensor:
        # A copy, so that a model that works in place cannot spoil the data set.
        return self.scaling.apply(x.to(self.dtype, copy=True), self.splits)
