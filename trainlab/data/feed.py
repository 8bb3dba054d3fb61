"""Batches, in an order that depends on the seed and the epoch alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from trainlab.data.source import Source
from trainlab.data.splits import EVALUATION_BATCH, AnySplit, Batch, Split, Splits
from trainlab.data.streams import StreamedSplit
from trainlab.data.transforms import Augment, Scaling
from trainlab.runtime.seeding import generator

_EVALUATED_VALUES, _EVALUATED_TOKENS = 2**22, 2**13  # at a time, where examples may be large


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """An epoch's batches. One leftover example joins the last batch: batch norm needs two."""
    full, leftover = divmod(examples, batch_size)
    if leftover == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [leftover] * (leftover > 0)


@dataclass(frozen=True)
class Feed:
    source: Source
    splits: Splits
    scaling: Scaling
    augment: Augment
    batch_size: int
    dtype: torch.dtype
    device: torch.device

    @property
    def batch_sizes(self) -> list[int]:
        return batch_sizes(self.source.train_size, self.batch_size)

    @property
    def evaluation_size(self) -> int:
        source, values = self.source, max(1, math.prod(self.source.shape))
        if not (source.streamed or source.task.per_token):
            return EVALUATION_BATCH
        most = _EVALUATED_TOKENS if source.task.per_token else _EVALUATED_VALUES
        return max(1, min(EVALUATION_BATCH, most // values))

    def cursor(self, seeds: Sequence[int]) -> "Cursor":
        return (StreamCursor if self.source.streamed else Cursor)(self, seeds)

    def training(self, seed: int, epoch: int) -> Iterator[Batch]:
        cursor = self.cursor([seed])
        cursor.start(epoch)
        return (of_one_seed(cursor.take(size)) for size in self.batch_sizes)

    def evaluation(self, split: AnySplit) -> Iterator[Batch]:
        return (Batch(self.scaled(x), y) for x, y in split.batches(self.evaluation_size))

    def scaled(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return tree_map(lambda t: t.to(self.dtype) if t.is_floating_point() else t, x)
        if (kind := self.source.inputs[0].dtype) != "float":
            return x.to(getattr(torch, kind), copy=True)
        return self.scaling.scaled(x, self.splits, self.dtype)


def of_one_seed(batch: Batch) -> Batch:
    x = batch.x[0] if isinstance(batch.x, Tensor) else tree_map(lambda each: each[0], batch.x)
    return Batch(x, batch.y[0])


class Cursor:
    """Each seed's place in its epoch. It lives on the device, so that a CUDA graph can move it."""

    replayable = True

    def __init__(self, feed: Feed, seeds: Sequence[int]) -> None:
        self._feed, self._seeds, self._size = feed, seeds, feed.source.train_size
        self.order = torch.zeros(len(seeds), self._size, dtype=torch.int64, device=feed.device)
        self._draws = torch.stack([self._draw(seed, 0) for seed in seeds]).to(feed.device)
        self.window = self.order.new_zeros(max(feed.batch_sizes))  # the next places in the order

    def start(self, epoch: int, skipped: int = 0) -> None:
        """`skipped` batches have been trained on already."""
        for row, seed in enumerate(self._seeds):
            shuffle = generator(seed, "order", epoch)
            order = torch.randperm(self._size, generator=shuffle)
            if (stride := self._feed.splits.stride) > 1:
                order = order * stride + torch.randint(stride, (), generator=shuffle)
            self.order[row].copy_(order)
            if self._draws.numel():
                self._draws[row].copy_(self._draw(seed, epoch))
        passed = sum(self._feed.batch_sizes[:skipped])
        torch.arange(passed, passed + len(self.window), out=self.window)

    def drawn(self) -> Tensor:
        """The epoch's order and augmentation, with a row for each seed."""
        return torch.cat([self.order, self._draws.flatten(1)], dim=1)

    def _draw(self, seed: int, epoch: int) -> Tensor:
        stream = generator(seed, "augment", epoch)
        return self._feed.augment.draw(self._size, len(self._feed.source.shape) - 1, stream)

    def take(self, size: int) -> Batch:
        """The next batch of each seed, with the seed as the first axis."""
        places = self.window[:size]
        x, y = self._rows(places)
        if self._draws.numel():
            x = self._feed.augment.apply(x, self._draws.index_select(1, places).flatten(0, 1))
        self.window.add_(size)

        def by_seed(each: Tensor) -> Tensor:
            return each.view(-1, size, *each.shape[1:])

        x = self._feed.scaled(x)
        return Batch(by_seed(x) if isinstance(x, Tensor) else tree_map(by_seed, x), by_seed(y))

    def _rows(self, places: Tensor) -> Batch:
        rows = self.order.index_select(1, places).view(-1)
        x, y = cast(Split, self._feed.splits.train)
        return Batch(x.index_select(0, rows), y.index_select(0, rows))


class StreamCursor(Cursor):
    replayable = False

    def start(self, epoch: int, skipped: int = 0) -> None:
        super().start(epoch, skipped)
        train, sizes = cast(StreamedSplit, self._feed.splits.train), self._feed.batch_sizes
        self._epochs = [
            train.epoch(order.cpu().numpy(), sizes, skipped, (seed, epoch))
            for seed, order in zip(self._seeds, self.order, strict=True)
        ]

    def _rows(self, places: Tensor) -> Batch:
        batches = [tuple(next(batches)) for batches in self._epochs]
        return Batch(*tree_map(lambda *parts: torch.cat(parts), *batches))
