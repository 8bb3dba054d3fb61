"""Batches, in an order that depends on the seed and the epoch alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trainlab.data.splits import Split, Splits
from trainlab.data.transforms import Augment, Scaling
from trainlab.runtime.seeding import generator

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

    @property
    def batch_sizes(self) -> list[int]:
        return batch_sizes(len(self.splits.train.y), self.batch_size)

    def training(self, seed: int, epoch: int) -> Iterator[Batch]:
        cursor = Cursor(self, [seed])
        cursor.start(epoch)
        for size in self.batch_sizes:
            x, y = cursor.take(size)
            yield Batch(x[0], y[0])

    def evaluation(self, split: Split) -> Iterator[Batch]:
        for x, y in zip(*(part.split(EVALUATION_BATCH) for part in split), strict=True):
            yield Batch(self.scaled(x), y)

    def scaled(self, x: Tensor) -> Tensor:
        return self.scaling.scaled(x, self.splits, self.dtype)


class Cursor:
    """Each seed's place in its epoch. It lives on the device, so that a CUDA graph can move it."""

    def __init__(self, feed: Feed, seeds: Sequence[int]) -> None:
        self._feed, self._seeds = feed, seeds
        self._x, self._y = feed.splits.train
        self._order = self._y.new_zeros(len(seeds), len(self._y))
        self._draws = torch.stack([self._draw(seed, 0) for seed in seeds]).to(self._y.device)
        self.window = self._y.new_zeros(max(feed.batch_sizes))  # the next places in the order

    def start(self, epoch: int) -> None:
        for row, seed in enumerate(self._seeds):
            shuffle = generator(seed, "order", epoch)
            self._order[row].copy_(torch.randperm(len(self._y), generator=shuffle))
            self._draws[row].copy_(self._draw(seed, epoch))
        torch.arange(len(self.window), out=self.window)

    def drawn(self) -> Tensor:
        """The epoch's order and augmentation, with a row for each seed."""
        return torch.cat([self._order, self._draws.flatten(1)], dim=1)

    def _draw(self, seed: int, epoch: int) -> Tensor:
        stream = generator(seed, "augment", epoch)
        return self._feed.augment.draw(len(self._y), self._x.ndim - 2, stream)

    def take(self, size: int) -> Batch:
        """The next batch of each seed, with the seed as the first axis."""
        places = self.window[:size]
        rows = self._order.index_select(1, places).view(-1)
        x = self._x.index_select(0, rows)
        if self._draws.numel():
            x = self._feed.augment.apply(x, self._draws.index_select(1, places).flatten(0, 1))
        self.window.add_(size)
        x, y = self._feed.scaled(x), self._y.index_select(0, rows)
        return Batch(x.view(-1, size, *x.shape[1:]), y.view(-1, size))
