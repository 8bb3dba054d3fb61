"""Data that fit in memory, as arrays."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainlab.data.kinship import Kinship
from trainlab.data.splits import (
    EVALUATION_BATCH,
    Cut,
    Data,
    Split,
    Splits,
    held_out,
    rows_to_train_on,
)
from trainlab.runtime.seeding import generator
from trainlab.store.records import Legend, TensorSpec
from trainlab.tasks import Task
from trainlab.tasks.classification import Classification

_ALONE = Kinship()


class Arrays(NamedTuple):
    train_x: NDArray[Any]
    train_y: NDArray[Any]
    test_x: NDArray[Any]
    test_y: NDArray[Any]


class Contents(Data):
    def __init__(
        self,
        arrays: Arrays,
        legend: Legend,
        task: type[Task] = Classification,
        *,
        public: bool = False,
        integers: bool = False,
        tokens: int = 0,
        kin: Kinship = _ALONE,
        notes: Sequence[str] = (),
    ) -> None:
        """`integers` is whether x was given as such. A `public` set has even classes."""
        self.arrays, self.legend, self.task = arrays, legend, task
        self.outputs, self.labels = tokens or len(legend.classes), arrays.train_y
        self.pixels = arrays.train_x.dtype == np.uint8 and not task.per_token
        self._public, self._integers = public, integers or task.per_token
        self._kin, self.notes = kin, notes
        self.is_own_table = arrays.train_x.ndim == 2 and not (public or task.per_token)

    @cached_property
    def checksum(self) -> str:
        checksum = hashlib.sha256()
        for array in self.arrays:
            checksum.update(f"{array.dtype}{array.shape}".encode())
            checksum.update(np.ascontiguousarray(array).data)
        if not self._public:  # kept weights carry these names
            derived = {"columns": {"medians", "without_header"}}
            checksum.update(self.legend.model_dump_json(exclude=derived).encode())
        if self._kin.groups is not None:
            checksum.update(self._kin.groups.astype(np.int64).data)
        return checksum.hexdigest()[:16]

    def inputs(self, cut: Cut) -> tuple[TensorSpec, ...]:
        shape = self.arrays.train_x.shape[1:]
        return (TensorSpec(shape=shape, dtype="int64" if self._integers else "float"),)

    def train_size(self, cut: Cut) -> int:
        return len(self._rows(cut)[0])

    def splits(self, cut: Cut, device: torch.device) -> Splits:
        x, test_x = _tensor(self.arrays.train_x), _tensor(self.arrays.test_x)
        inputs = [*(x[rows] for rows in self._rows(cut)), test_x]
        parts = zip(inputs, self._targets(cut), strict=True)
        train, validation, test = (Split(x.to(device), y.to(device)) for x, y in parts)
        return Splits(train, validation, test)

    def targets(self, cut: Cut) -> list[Iterable[Tensor]]:
        return [y.split(EVALUATION_BATCH) if len(y) else () for y in self._targets(cut)]

    def _targets(self, cut: Cut) -> list[Tensor]:
        both = map(_tensor, (self.arrays.train_y, self.arrays.test_y))
        y, test_y = (each if each.is_floating_point() else each.long() for each in both)
        return [*(y[rows] for rows in self._rows(cut)), test_y]

    def _rows(self, cut: Cut) -> Sequence[Tensor]:
        """The cut is the same for every seed, so no seed trains on rows that chose its rate."""
        y = self.arrays.train_y
        size = rows_to_train_on(len(y), cut.validation, len(self.legend.classes))
        if self._public:
            order = torch.randperm(len(y), generator=generator("validation"))
            return order[:size], order[size:]
        parts = held_out(self.task.strata(y), size, self._kin, "validation")
        return list(map(torch.from_numpy, parts))


def _tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(array, None, ["C", "W"]))
