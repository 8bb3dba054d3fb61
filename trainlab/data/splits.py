"""A data set as tensors on a device, with a validation split cut from its training rows."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainlab.components.catalog import UserLevel
from trainlab.data.datasets import BuiltIn, Contents, Dataset
from trainlab.data.download import data_root
from trainlab.data.examples import stratified_order
from trainlab.errors import TrainlabError
from trainlab.runtime.observation import loading_data
from trainlab.runtime.seeding import generator
from trainlab.store.records import Legend


@dataclass(frozen=True)
class Source:
    """What planning knows of a data set, and all that a worker needs to load it."""

    dataset: Dataset = field(compare=False)
    legend: Legend = field(compare=False)
    checksum: str
    shape: tuple[int, ...]
    rows: int  # for training and validation together
    train_size: int
    pixels: bool
    commonest_share: float | None

    @property
    def classes(self) -> int:
        return len(self.legend.classes)

    def holding_out(self, share: float) -> "Source":
        """With this share of its rows as the validation split."""
        held_out = round(self.rows * share)
        if (share and not held_out) or self.rows - held_out < self.classes:
            lacking = "too few to train on" if held_out else "none to validate on"
            raise TrainlabError(
                f"validation = {share:g} of the {self.rows:,} training rows of "
                f"{self.dataset.label} leaves {lacking}"
            )
        return replace(self, train_size=self.rows - held_out)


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

        def average(of: Callable[[Tensor], Tensor]) -> Tensor:
            sums = [of(chunk.double()).sum(others, keepdim=True)[0] for chunk in x.split(1024)]
            return torch.stack(sums).sum(0) / x[:, 0].numel()

        # In two passes, or a column of timestamps would lose its spread to rounding.
        mean = average(lambda values: values)
        std = average(lambda values: (values - mean).square()).sqrt()
        varies = (x.amax(others, keepdim=True) > x.amin(others, keepdim=True))[0]
        return mean, std.where(varies, 1)


def open_source(dataset: Dataset) -> Source:
    """Fetch and check a data set. This runs once, before any worker starts."""
    loaded = dataset.load(data_root())
    x, y = loaded.arrays.train_x, loaded.arrays.train_y
    return Source(
        dataset=dataset,
        legend=loaded.legend,
        checksum=_checksum(dataset, loaded),
        shape=x.shape[1:],
        rows=len(y),
        train_size=len(y),
        pixels=x.dtype == np.uint8,
        commonest_share=float(np.bincount(y).max() / len(y)) if dataset.stratified else None,
    )


def _checksum(dataset: Dataset, loaded: Contents) -> str:
    checksum = hashlib.sha256()
    for array in loaded.arrays:
        checksum.update(f"{array.dtype}{array.shape}".encode())
        checksum.update(np.ascontiguousarray(array).data)
    if not isinstance(dataset, BuiltIn):  # kept weights carry these names
        checksum.update(loaded.legend.model_dump_json().encode())
    return checksum.hexdigest()[:16]


@lru_cache(maxsize=2)
def load_splits(source: Source, device: torch.device) -> Splits:
    dataset = source.dataset
    with loading_data(by_the_user=isinstance(dataset, UserLevel)):
        loaded = dataset.load(data_root())  # on a cluster, each machine has its own
    if _checksum(dataset, loaded) != source.checksum:
        where = f" in {data_root()}" if isinstance(dataset, BuiltIn) else ""
        raise TrainlabError(f"{dataset.label}{where} is not the data that the run started with")
    x, y, test_x, test_y = (
        torch.from_numpy(np.require(array, None, ["C", "W"])) for array in loaded.arrays
    )
    # The cut is the same for every seed, so no seed trains on rows that chose its rate.
    if dataset.stratified:
        order = torch.from_numpy(stratified_order(loaded.arrays.train_y, "validation"))
    else:
        order = torch.randperm(len(y), generator=generator("validation"))
    train, validation = order[: source.train_size], order[source.train_size :]
    parts = (x[train], y[train]), (x[validation], y[validation]), (test_x, test_y)
    return Splits(*(Split(x.to(device), y.to(device, torch.int64)) for x, y in parts))
