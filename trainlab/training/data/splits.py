"""A data set as tensors on a device, with a validation split cut from its training rows."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.training.data.datasets import Arrays, Dataset
from trainlab.training.data.download import data_root
from trainlab.training.seeding import generator

VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Source:
    """What planning knows of a data set, and all that a worker needs to load it."""

    dataset: Dataset
    checksum: str
    shape: tuple[int, ...]
    classes: int
    train_size: int
    pixels: bool


class Split(NamedTuple):
    x: Tensor  # as stored: pixels stay bytes until a batch is drawn
    y: Tensor


@dataclass(frozen=True)
class Splits:
    train: Split
    validation: Split
    test: Split

    @cached_property
    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation over the training rows alone."""
        x = self.train.x
        others = [0, *range(2, x.ndim)]
        sums = torch.zeros(2, x.shape[1], dtype=torch.float64, device=x.device)
        for chunk in x.split(1024):
            values = chunk.double()
            sums += torch.stack([values.sum(others), values.square().sum(others)])
        mean, square = sums.view(2, -1, *[1] * (x.ndim - 2)) / x[:, 0].numel()
        return mean, (square - mean**2).sqrt()


def open_source(dataset: Dataset) -> Source:
    """Fetch and check a data set. This runs once, before any worker starts."""
    arrays = dataset.read(data_root())
    rows = len(arrays.train_y)
    return Source(
        dataset=dataset,
        checksum=_checksum(arrays),
        shape=arrays.train_x.shape[1:],
        classes=int(arrays.train_y.max()) + 1,
        train_size=rows - round(rows * VALIDATION_SHARE),
        pixels=arrays.train_x.dtype == np.uint8,
    )


def _checksum(arrays: Arrays) -> str:
    checksum = hashlib.sha256()
    for array in arrays:
        checksum.update(f"{array.dtype}{array.shape}".encode())
        checksum.update(np.ascontiguousarray(array).data)
    return checksum.hexdigest()[:16]


@lru_cache(maxsize=2)
def load_splits(source: Source, device: torch.device) -> Splits:
    arrays = source.dataset.read(data_root())  # on a cluster, each machine has its own
    if _checksum(arrays) != source.checksum:
        raise TrainlabError(
            f"{source.dataset.label} in {data_root()} is not the data that the run started with"
        )
    x, y, test_x, test_y = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    # The cut is the same for every seed, so no seed trains on rows that chose its rate.
    order = torch.randperm(len(y), generator=generator("validation"))
    train, validation = order[: source.train_size], order[source.train_size :]
    parts = (x[train], y[train]), (x[validation], y[validation]), (test_x, test_y)
    return Splits(*(Split(x.to(device), y.to(device, torch.int64)) for x, y in parts))
