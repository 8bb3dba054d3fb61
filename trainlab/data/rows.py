"""Reading a torch Dataset a batch at a time, with random streams of each row's own."""

import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from torch.utils import data

from trainlab.errors import TrainlabError
from trainlab.runtime.observation import loading_data
from trainlab.runtime.seeding import reseed, seeded

Draw = tuple[object, ...]  # what a row's random transforms are seeded from, beside its number

_LABELS = ("label", "labels", "target", "targets", "y")
_PLAIN_SAMPLERS = (data.SequentialSampler, data.RandomSampler)


class Raw(NamedTuple):
    """A batch as the user's code gives it."""

    inputs: dict[str | int, Tensor]  # by keyword, or by place
    y: NDArray[Any]
    were_tensors: bool  # and not arrays or images


class Rows:
    def __init__(self, given: Any, where: str) -> None:
        """From a Dataset, a DataLoader, or the arrays (x, y)."""
        self.where, self.workers = where, 0
        self.batch_size: int | None = None
        self._collate: Callable[[list[Any]], Any] | None = None
        if isinstance(given, data.DataLoader):
            given = self._of_loader(given)
        elif not isinstance(given, data.Dataset):
            arrays: Any = map(np.asarray, given)
            given = data.StackDataset(*arrays)
        self._dataset, self.iterable = given, isinstance(given, data.IterableDataset)
        self.length = len(given) if hasattr(given, "__len__") else None
        if self.length is None and not self.iterable:
            raise TrainlabError(f"{where}: a Dataset with __getitem__ needs __len__ too")

    def _of_loader(self, loader: Any) -> Any:
        dataset, sampler = loader.dataset, loader.sampler
        if loader.batch_size is None:
            raise TrainlabError(
                f"{self.where}: trainlab makes the batches, so a DataLoader needs a batch_size, "
                "and no batch_sampler"
            )
        self.batch_size, self.workers = loader.batch_size, loader.num_workers
        self._collate = None if loader.collate_fn is data.default_collate else loader.collate_fn
        if type(sampler) is data.SubsetRandomSampler:
            return data.Subset(dataset, [int(index) for index in sampler.indices])
        plain = type(sampler) in _PLAIN_SAMPLERS and not getattr(sampler, "replacement", False)
        if not (
            isinstance(dataset, data.IterableDataset) or (plain and len(sampler) == len(dataset))
        ):
            raise TrainlabError(
                f"{self.where}: trainlab draws each row once in an epoch, and would ignore this "
                f"{type(sampler).__name__}. Leave it out. For a part, use a Subset; for rare "
                'classes, loss = { name = "cross_entropy", weight = "balanced" }'
            )
        return dataset

    def batches(self, groups: Sequence[NDArray[np.int64]], draw: Draw) -> Iterator[Raw]:
        """Each of `groups` has the numbers of a batch's rows, which for an iterable only rise."""
        if self.iterable:
            return self._in_order(groups, draw)
        if not self.workers or len(groups) < 2:
            return (self._fetched(group, draw) for group in groups)
        # Each worker is a copy of this process, so no code has to be sent to it.
        loader: Any = data.DataLoader(
            _Batches(lambda index: self._fetched(groups[index], draw), len(groups)),
            batch_size=None,
            collate_fn=lambda batch: batch,
            num_workers=self.workers,
            multiprocessing_context="fork",
            generator=torch.Generator(),
        )
        return iter(loader)

    def to_its_end(self, size: int, draw: Draw) -> Iterator[Raw]:
        if self.length is not None:
            return self.batches(
                np.split(np.arange(self.length), range(size, self.length, size)), draw
            )
        return self._in_order(
            (np.arange(start, start + size) for start in itertools.count(0, size)), draw, ends=True
        )

    def _fetched(self, group: NDArray[np.int64], draw: Draw) -> Raw:
        with _apart():
            rows = []
            for index in group.tolist():
                reseed("row", *draw, index)
                rows.append(self._dataset[index])
            return self._collated(rows)

    def _in_order(self, groups: Any, draw: Draw, ends: bool = False) -> Iterator[Raw]:
        """In this process, since several would each give all rows, or share them as they like."""
        with _apart():
            reseed("rows", *draw)
            remaining, passed = iter(self._dataset), 0
        for group in groups:
            wanted, rows = set(group.tolist()), []
            with _apart():
                for index in range(passed, group[-1] + 1):
                    reseed("row", *draw, index)
                    if (row := next(remaining, None)) is None:
                        break
                    rows += [row] * (index in wanted)
                passed = group[-1] + 1
                if len(rows) < len(group) and not ends:
                    raise TrainlabError(
                        f"{self.where} ended early; it must give as many rows each time, and as "
                        "many as its __len__ says"
                    )
                batch = self._collated(rows) if rows else None
            if batch is None:
                return
            yield batch

    def _collated(self, rows: list[Any]) -> Raw:
        if self._collate:
            return Raw(*_parts(self._collate(rows), self.where), were_tensors=True)
        arrays = [_as_arrays(row, whole=True) for row in rows]
        inputs, y = _parts(data.default_collate(arrays), self.where)
        first = next(iter(arrays[0].values() if isinstance(arrays[0], dict) else arrays[0]))
        return Raw(inputs, y, not isinstance(first, np.ndarray))


class _Batches(data.Dataset[Raw]):
    def __init__(self, batch: Callable[[int], Raw], count: int) -> None:
        self._batch, self._count = batch, count

    def __getitem__(self, index: int) -> Raw:
        return self._batch(index)

    def __len__(self) -> int:
        return self._count


def _apart() -> AbstractContextManager[object]:
    """From the model's random streams, and from the list of the files that it reads."""
    both = ExitStack()
    both.enter_context(seeded("rows"))
    both.enter_context(loading_data())
    return both


def _as_arrays(part: Any, whole: bool = False) -> Any:
    """PyTorch cannot collate an image, and would take a list of numbers for several inputs."""
    if isinstance(part, Mapping):
        return {key: _as_arrays(value) for key, value in part.items()}
    if isinstance(part, tuple | list):
        if whole or not all(isinstance(each, numbers.Number | list) for each in part):
            return tuple(map(_as_arrays, part))
        return np.array(part)
    return np.array(part) if isinstance(part, Image) else part


def _parts(batch: Any, where: str) -> tuple[dict[str | int, Tensor], NDArray[Any]]:
    """The inputs and the targets."""
    x: Any
    if isinstance(batch, Mapping):
        if len(labels := [key for key in batch if str(key).lower() in _LABELS]) != 1:
            raise TrainlabError(
                f"{where}: a row has the keys {', '.join(map(str, batch))}; exactly one must be "
                f"its target, and be named {', '.join(_LABELS[:-1])} or {_LABELS[-1]}"
            )
        x, y = {key: value for key, value in batch.items() if key not in labels}, batch[labels[0]]
    elif isinstance(batch, tuple | list) and len(batch) > 1:
        *x, y = batch
        if len(x) > 1 and not (_is_single(y) and not any(map(_is_single, x))):
            raise TrainlabError(
                f"{where}: a row has {len(batch)} parts, and it is not plain which is its target. "
                "Give (input, target), ((input, other_input), target), or a dictionary"
            )
        x = x[0] if len(x) == 1 else x
    else:
        raise TrainlabError(f"{where}: a row must be (input, target), or a dictionary of those")
    listed = isinstance(x, tuple | list) and all(isinstance(each, Tensor) for each in x)
    inputs: dict[str | int, Any] = dict(
        x if isinstance(x, Mapping) else enumerate(x if listed else [x])
    )
    for name, value in inputs.items():
        if not isinstance(value, Tensor):
            raise TrainlabError(
                f"{where}: the input {name!r} of a row is no tensor, array or number; leave it "
                "out, or turn it into one"
            )
    if (
        not inputs
        or isinstance(y, Mapping)
        or (isinstance(y, tuple | list) and isinstance(y[0], Tensor))
    ):
        raise TrainlabError(f"{where}: a row needs an input, and one target")
    return inputs, y.detach().cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)


def _is_single(part: Any) -> bool:
    """Whether it has one value for each row, as a label has."""
    return not isinstance(part, Tensor) or part.numel() == len(part)
