"""What every kind of data gives: splits for training, validation and test."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainlab.data.kinship import Kinship, first_of_each
from trainlab.errors import TrainlabError
from trainlab.runtime import portable
from trainlab.runtime.seeding import CPU, generator
from trainlab.store.records import Legend, TensorSpec
from trainlab.tasks import Task

# Fixed, because an adaptive solver's predictions depend on what else is in the batch.
EVALUATION_BATCH = 256

_CHUNK = 1024


class Batch(NamedTuple):
    x: Any  # a tensor, or for a model with several inputs a tuple or a dictionary of them
    y: Tensor


class AnySplit(Protocol):
    @property
    def size(self) -> int: ...

    def batches(self, size: int) -> Iterator[Batch]:
        """All of it, always alike."""


class Split(NamedTuple):
    """One in memory."""

    x: Tensor  # as stored: pixels stay bytes until a batch is drawn
    y: Tensor

    @property
    def size(self) -> int:
        return len(self.y)

    def batches(self, size: int) -> Iterator[Batch]:
        return map(Batch, self.x.split(size), self.y.split(size))


@dataclass(frozen=True)
class Splits:
    train: AnySplit
    validation: AnySplit
    test: AnySplit
    stride: int = 1  # an epoch takes one in so many training rows, which overlap

    @cached_property
    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation over the training rows alone."""

        def chunks() -> Iterator[Tensor]:
            return (batch.x for batch in self.train.batches(_CHUNK))

        def by_channel(x: Tensor) -> Tensor:
            places = portable.total(x).reshape(x.shape[1], -1)
            return portable.total(places.T).view(-1, *[1] * (x.ndim - 2))

        def first(x: Tensor) -> Tensor:
            sums, others = by_channel(x), [0, *range(2, x.ndim)]
            low, high = (f(others, keepdim=True)[0] for f in (x.amin, x.amax))
            return torch.stack([sums, low, high, torch.full_like(sums, x[:, 0].numel())])

        # In two passes, or a column of timestamps would lose its spread to rounding.
        sums, low, high, counts = torch.stack([first(x.double()) for x in chunks()]).unbind(1)
        count = portable.total(counts)
        mean = portable.total(sums) / count
        squares = [by_channel(x.to(mean, copy=True).sub_(mean).square_()) for x in chunks()]
        std = _root(portable.total(torch.stack(squares)) / count)
        return mean, std.where(high.amax(0) > low.amin(0), 1)


def _root(x: Tensor) -> Tensor:
    """On the CPU PyTorch takes MKL's, whose last bit depends on the processor."""
    return torch.from_numpy(np.sqrt(x.numpy())) if x.is_cpu else x.sqrt()


class Cut(NamedTuple):
    """What a combination decides about its data."""

    validation: float
    context: int | None = None  # the tokens that its model reads at a time
    for_built_in: bool = True  # such a model needs its examples with their channels first


class Data:
    """A data set that has been read and checked."""

    task: type[Task]
    legend: Legend
    outputs: int = 0  # if there are classes or tokens
    labels: NDArray[Any] | None = None  # of all training rows, where they are few enough to keep
    pixels = False
    has_floats = False  # known only of a stream
    comes_with: Mapping[str, Any] = {}  # settings, such as a DataLoader's batch size
    notes: Sequence[str] = ()  # what was read, left out or replaced
    is_own_table = False
    survey: Any = None  # what spares a worker from reading all of a stream again

    @property
    def checksum(self) -> str:
        raise NotImplementedError

    @property
    def pairing_checksum(self) -> str:
        """The gate compares two runs only where this is the same."""
        return self.checksum

    def inputs(self, cut: Cut) -> tuple[TensorSpec, ...]:
        raise NotImplementedError

    def train_size(self, cut: Cut) -> int:
        """The examples in an epoch."""
        raise NotImplementedError

    def splits(self, cut: Cut, device: torch.device) -> Splits:
        raise NotImplementedError

    def targets(self, cut: Cut) -> list[Iterable[Tensor]]:
        """Those of each split, in batches."""
        splits = self.splits(cut, CPU)
        parts = splits.train, splits.validation, splits.test
        return [(batch.y for batch in part.batches(EVALUATION_BATCH)) for part in parts]


def rows_to_train_on(rows: int, share: float, fewest: int) -> int:
    """Those that are left when this share is held out for validation."""
    held = round(rows * share)
    if (share and not held) or rows - held < max(fewest, 2):
        lacking = "too few to train on" if held or not share else "none to validate on"
        raise TrainlabError(
            f"validation = {share:g} of the {rows:,} training rows leaves {lacking}"
        )
    return rows - held


def stratified_order(y: NDArray[Any], purpose: str) -> NDArray[np.int64]:
    """A shuffle whose every tail has the classes in proportion, and takes none's last example."""
    shuffle = torch.randperm(len(y), generator=generator(purpose)).numpy()
    classes = pd.Series(y[shuffle]).groupby(y[shuffle])
    rank, size = classes.cumcount().to_numpy(), classes.transform("size").to_numpy()
    return shuffle[np.argsort(np.where(rank > 0, (rank + 0.5) / size, 0), kind="stable")]


def with_test_rows(strata: NDArray[Any], share: float, kin: Kinship) -> list[NDArray[np.int64]]:
    """The rows to train and validate on, and this share of them to test on."""
    cut = max(len(pd.unique(strata)), len(strata) - max(1, round(len(strata) * share)))
    return list(map(np.sort, held_out(strata, cut, kin, "test")))


def held_out(
    strata: NDArray[Any], kept: int, kin: Kinship, purpose: str
) -> list[NDArray[np.int64]]:
    """So many rows, as near as whole groups allow, and the others."""
    if kin.groups is not None and kept < len(strata):
        return _whole_groups(strata, kept, pd.factorize(kin.groups)[0], purpose)
    if not (overlap := kin.overlap):
        return np.split(stratified_order(strata, purpose), [kept])
    if kept < len(strata) <= kept + overlap:
        raise TrainlabError(
            f"each row overlaps the next {overlap:,}, so none of the {len(strata) - kept:,} in the "
            f"{purpose} split is apart from the training rows; hold out more, or slide further"
        )
    return [np.arange(kept), np.arange(kept + overlap, len(strata))]


def _whole_groups(
    strata: NDArray[Any], kept: int, groups: NDArray[np.int64], purpose: str
) -> list[NDArray[np.int64]]:
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise TrainlabError(f"the rows have too few groups to give the {purpose} split its own")
    order = stratified_order(strata[first_of_each(groups)], purpose)
    ends = np.cumsum(sizes[order])[:-1]
    rows = np.argsort(np.argsort(order)[groups], kind="stable")
    return np.split(rows, [ends[np.abs(ends - kept).argmin()]])
