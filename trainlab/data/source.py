"""A data set as a combination trains on it, and loading that in a worker."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch

from trainlab.components.catalog import UserLevel
from trainlab.data.datasets import Dataset
from trainlab.data.download import data_root
from trainlab.data.splits import Cut, Splits
from trainlab.errors import TrainlabError
from trainlab.runtime.observation import loading_data
from trainlab.store.records import Legend, TensorSpec
from trainlab.tasks import Task


@dataclass(frozen=True)
class Source:
    """What planning knows of a data set, and all that a worker needs to load it."""

    dataset: Dataset = field(compare=False)
    legend: Legend = field(compare=False)
    task: Task = field(compare=False)
    survey: Any = field(compare=False)
    checksum: str
    cut: Cut
    inputs: tuple[TensorSpec, ...]
    train_size: int
    pixels: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs[0].shape

    @property
    def streamed(self) -> bool:
        return self.survey is not None


@lru_cache(maxsize=2)
def load_splits(source: Source, device: torch.device) -> Splits:
    dataset, is_users = source.dataset, isinstance(source.dataset, UserLevel)
    with loading_data(by_the_user=is_users):
        # On a cluster, each machine has its own root.
        data = dataset.load(data_root(), type(source.task), source.survey)
    if data.checksum != source.checksum:
        where = "" if is_users or dataset.reads_files or dataset.in_memory else f" in {data_root()}"
        raise TrainlabError(f"{dataset.label}{where} is not the data that the run started with")
    return data.splits(source.cut, device)
