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

    def by_name(self, names: Sequence[str | int], where: str) -> list[Tensor]:
        """Several inputs in the order of training, whatever that of a dictionary's keys."""
        if len(names) == len(self.inputs) == 1:
            return list(self.inputs.values())
        if self.inputs.keys() != set(names):
            raise TrainlabError(
                f"{where}: a row has the inputs {list(self.inputs)}, and the training rows "
                f"{list(names)}"
            )
        return [self.inputs[name] for name in names]


class Rows:
    def __init__(self, given: Any, where: str, inputs: int | None = None) -> None:
        """From a Dataset, a DataLoader, or the arrays (x, y). With the number of a row's `inputs`,
        it needs no target."""
        self.where, self.workers, self._inputs = where, 0, inputs
        self._start_worker: Callable[[int], None] | None = None
        self.batch_size: int | None = None
        self.replaced: list[str] = []  # a DataLoader's settings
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

    @property
    def collates_itself(self) -> bool:
        return self._collate is not None

    @property
    def names_its_classes(self) -> bool:
        """As torchvision's do, also behind a Subset."""
        inner = self._dataset
        while isinstance(inner, data.Subset):
            inner = inner.dataset
        return hasattr(inner, "classes")

    def _of_loader(self, loader: Any) -> Any:
        dataset, sampler = loader.dataset, loader.sampler
        unlike = {
            "shuffle=False": type(sampler) is data.SequentialSampler,
            "drop_last": loader.drop_last,
        }
        self.replaced = [setting for setting, is_set in unlike.items() if is_set]
        if loader.batch_size is None:
            raise TrainlabError(
                f"{self.where}: trainlab makes the batches, so a DataLoader needs a batch_size, "
                "and no batch_sampler"
            )
        self.batch_size, self.workers = loader.batch_size, loader.num_workers
        self._start_worker, self._loaders_dataset = loader.worker_init_fn, dataset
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
        return self._loaded(lambda index: self._fetched(groups[index], draw), len(groups))

    def with_one_draw(self, places: NDArray[np.int64]) -> Iterator[Raw]:
        """A batch for each row. They are all alike if the Dataset ignores a row's number."""

        def fetched(index: int) -> Raw:
            with _apart():
                return self._collated([self._dataset[int(places[index])]])

        return self._loaded(fetched, len(places))

    def _loaded(self, batch: Callable[[int], Raw], count: int) -> Iterator[Raw]:
        """With workers, never here: they would share a file that the first row opens."""
        if not self.workers:
            return map(batch, range(count))

        def start(worker: int) -> None:
            object.__setattr__(data.get_worker_info(), "dataset", self._loaders_dataset)
            if self._start_worker:
                with _apart():
                    self._start_worker(worker)

        # Each worker is a copy of this process, so no code has to be sent to it.
        loader: Any = data.DataLoader(
            _Batches(batch, count),
            batch_size=None,
            collate_fn=lambda batch: batch,
            num_workers=min(self.workers, count),
            worker_init_fn=start,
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
            batch, were_tensors = self._collate(rows), True
        else:
            arrays = [_as_arrays(row, whole=True) for row in rows]
            batch, parts = data.default_collate(arrays), _top_parts(arrays[0])
            were_tensors = not (parts and isinstance(parts[0], np.ndarray))
        if self._inputs:
            batch = _with_any_target(batch, self._inputs)
        return Raw(*_parts(batch, self.where), were_tensors)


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
        apart = whole or isinstance(part, tuple)
        if apart or not all(isinstance(each, numbers.Number | list) for each in part):
            return tuple(map(_as_arrays, part))
        return np.array(part)
    return np.array(part) if isinstance(part, Image) else part


def _top_parts(row: Any) -> list[Any]:
    """In their order, but for a dictionary's target."""
    if isinstance(row, Mapping):
        return [value for key, value in row.items() if not _is_label(key)]
    return list(row) if isinstance(row, tuple) else [row]


def _is_label(key: object) -> bool:
    return str(key).lower() in _LABELS


def _with_any_target(batch: Any, inputs: int) -> Any:
    """For predictions, which do not look at it."""
    if isinstance(batch, Mapping):
        return batch if any(map(_is_label, batch)) else {**batch, _LABELS[0]: [0]}
    parts = batch if isinstance(batch, tuple | list) else [batch]
    is_all_input = len(parts) == inputs and all(isinstance(each, Tensor) for each in parts)
    return (parts, [0]) if is_all_input else batch


def _parts(batch: Any, where: str) -> tuple[dict[str | int, Tensor], NDArray[Any]]:
    """The inputs and the targets."""
    x: Any
    if isinstance(batch, Mapping):
        if len(labels := [key for key in batch if _is_label(key)]) != 1:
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
