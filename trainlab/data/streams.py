"""Data that are read as they are needed: a torch Dataset, an IterableDataset or a DataLoader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainlab.components.models.calling import as_inputs
from trainlab.data import examples
from trainlab.data.dividing import what_was_read
from trainlab.data.rows import Draw, Raw, Rows
from trainlab.data.splits import (
    EVALUATION_BATCH,
    Batch,
    Cut,
    Data,
    Splits,
    held_out,
    rows_to_train_on,
    with_test_rows,
)
from trainlab.data.survey import FIXED, SURVEY_BATCH, Survey, hashed, surveyed
from trainlab.data.tables.options import LeakOptions, TableOptions
from trainlab.errors import TrainlabError
from trainlab.store.records import Legend, TensorSpec, digest
from trainlab.tasks import Task

_ORDERS_TRIED = 16  # two shuffled shards come in the same order every other time
_VARIED = 0.2  # of neighbouring rows

Places = NDArray[np.int64]


@dataclass(frozen=True)
class StreamedSplit:
    rows: Rows
    places: Places
    prepared: Callable[[Raw], Batch]

    @property
    def size(self) -> int:
        return len(self.places)

    def batches(self, size: int) -> Iterator[Batch]:
        return self._read(np.split(self.places, range(size, self.size, size)), FIXED)

    def epoch(
        self, order: Places, sizes: Sequence[int], skipped: int, draw: Draw
    ) -> Iterator[Batch]:
        """An iterable keeps its own order."""
        places = self.places if self.rows.iterable else self.places[order]
        return self._read(np.split(places, np.cumsum(sizes)[:-1])[skipped:], draw)

    def _read(self, groups: Sequence[Places], draw: Draw) -> Iterator[Batch]:
        if self.size:
            yield from map(self.prepared, self.rows.batches(groups, draw))


class Streams(Data):
    """One part is cut in three, and of two the second is the test split."""

    survey: Survey

    def __init__(
        self,
        given: Sequence[Any],
        task: type[Task] | None,
        test_share: float,
        options: TableOptions,
        where: str,
        survey: Survey | None,
    ) -> None:
        if (
            unused := options.model_fields_set
            & TableOptions.model_fields.keys() - LeakOptions.model_fields.keys()
        ):
            raise TrainlabError(f"{where}: {min(unused)} is for a DataFrame, and not a Dataset")
        self._parts = [Rows(part, where) for part in given]
        self._test_share, self._where = test_share, where
        starts = [self._start(part, FIXED) for part in self._parts]
        self._first, self._glance = starts[0], digest(list(map(hashed, starts)))
        for start in starts:
            start.by_name(list(self._first.inputs), where)
        if not survey and hashed(self._start(self._parts[0], FIXED)) != hashed(self._first):
            raise TrainlabError(
                f"{where} gives other rows each time, even when PyTorch, NumPy and `random` are "
                "seeded. Let it draw from one of those, and not from a generator of its own"
            )
        self.survey = survey or surveyed(
            self._parts, self._first, self._is_random, task, options, self._glance, where
        )
        self.task, self.outputs = self.survey.task, self.survey.outputs
        self.legend = Legend(classes=self.survey.classes)
        self.labels = self.survey.targets[0] if self.survey.targets else None
        (first, *others), sizes = self._first.inputs.values(), self.survey.sizes
        self.pixels = first.dtype == torch.uint8 and not (others or self.task.per_token)
        self.has_floats = first.is_floating_point()
        share = round(sizes[1] / (sizes[0] + sizes[1]), 4) if len(sizes) == 3 else None
        own = {"batch_size": self._parts[0].batch_size, "validation": share}
        self.comes_with = {name: value for name, value in own.items() if value}
        self._codes: dict[object, int] = {}

    @cached_property
    def _is_random(self) -> bool:
        return hashed(self._start(self._parts[0], ("other",))) != hashed(self._first)

    @cached_property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        sizes, part = self.survey.sizes, self._parts[0]
        train, _, (_, test) = self._places(Cut(self.comes_with.get("validation", 0)))
        y = None if self.labels is None else self.labels[train[1]]
        notes = [
            what_was_read(self.legend.classes, y, len(train[1]), len(test)),
            *self.survey.notes,
        ]
        if part.replaced:
            replaced = " and ".join(part.replaced)
            notes.append(f"In place of the DataLoader's {replaced}, each epoch shuffles all rows")
        if len(sizes) < 3 and self._is_random:
            held = "validation" if len(sizes) == 2 else "validation and test"
            notes.append(
                f"The {held} rows keep the random training transforms, drawn once. To spare them, "
                "return three Datasets"
            )
        return notes

    @property
    def checksum(self) -> str:
        return self.survey.checksum if self._glance == self.survey.glance else self._glance

    @property
    def pairing_checksum(self) -> str:
        """Of the targets alone, so that the gate can judge a change to a transform."""
        return self.survey.pairing_checksum

    def inputs(self, cut: Cut) -> tuple[TensorSpec, ...]:
        tensors, several = self._tensors(cut, self._first), len(self._first.inputs) > 1
        if not (self.survey.finite or self._as_given(cut)):
            raise TrainlabError(f"{self._where}: a row has an input that is not finite")
        pixels = self.pixels and not self._as_given(cut)
        return tuple(
            TensorSpec.model_validate(
                {
                    "shape": x.shape[1:],
                    "dtype": "float" if x.is_floating_point() or pixels else str(x.dtype)[6:],
                    "keyword": name if several and isinstance(name, str) else None,
                }
            )
            for name, x in zip(self._first.inputs, tensors, strict=True)
        )

    def train_size(self, cut: Cut) -> int:
        places = self._places(cut)
        if len(places[0][1]) < len(self.survey.usable) and not self._numbers_mean_rows:
            raise TrainlabError(
                f"{self._where} draws its rows at random, or gives them in another order each "
                "time, so none can be held out. Return three: for training, validation and test"
            )
        return len(places[0][1])

    def splits(self, cut: Cut, device: torch.device) -> Splits:
        prepared = partial(self._prepared, cut, self.inputs(cut), device)
        train, validation, test = (
            StreamedSplit(self._parts[part], places, prepared) for part, places in self._places(cut)
        )
        return Splits(train, validation, test)

    def targets(self, cut: Cut) -> list[Iterable[Tensor]]:
        if (kept := self.survey.targets) is None:
            return super().targets(cut)
        parts = (torch.from_numpy(kept[part][places]) for part, places in self._places(cut))
        return [y.split(EVALUATION_BATCH) if len(y) else () for y in parts]

    def _places(self, cut: Cut) -> list[tuple[int, Places]]:
        """For each split, its part and its rows there. They are those that arrays would get."""
        sizes, targets = self.survey.sizes, self.survey.targets
        whole = [(part, np.arange(size)) for part, size in enumerate(sizes)]
        whole[0], kin = (0, self.survey.usable), self.survey.kin
        if len(sizes) == 3:
            if cut.validation != self.comes_with.get("validation"):
                raise TrainlabError(f"{self._where} has a validation split, so it takes no share")
            return whole
        strata = self.task.strata(targets[0]) if targets else np.zeros(sizes[0])
        rows, test = whole[0][1], whole[-1]
        if len(sizes) == 1:
            rows, tested = with_test_rows(strata, self._test_share, kin)
            test = 0, tested
        size = rows_to_train_on(len(rows), cut.validation, len(self.legend.classes))
        trained, validated = held_out(strata[rows], size, kin.of(rows), "validation")
        ordered = np.sort if self._parts[0].iterable else np.asarray
        return [(0, ordered(rows[trained])), (0, ordered(rows[validated])), test]

    def _tensors(self, cut: Cut, raw: Raw) -> list[Tensor]:
        tensors = raw.by_name(list(self._first.inputs), self._where)
        if self._as_given(cut):
            return tensors
        return [torch.from_numpy(examples.inputs(tensors[0], None, self._where))]

    def _as_given(self, cut: Cut) -> bool:
        x, *others = self._first.inputs.values()
        ready = self._first.were_tensors or not (x.is_floating_point() or self.pixels)
        return bool(others) or self.task.per_token or (ready and not cut.for_built_in)

    def _prepared(
        self, cut: Cut, specs: Sequence[TensorSpec], device: torch.device, raw: Raw
    ) -> Batch:
        x = as_inputs([each.to(device) for each in self._tensors(cut, raw)], specs)
        return Batch(x, torch.from_numpy(self._encoded(raw.y)).to(device))

    def _encoded(self, y: NDArray[Any]) -> NDArray[Any]:
        def encoded() -> NDArray[Any]:
            return self.task.encoded(
                self.task.read(y, self._where), self.legend.classes, self._where
            )

        if y.ndim > 1 or not self.legend.classes:
            return encoded()
        labels = y.tolist()
        if not self._codes.keys() >= set(labels):  # reading names takes longer than a step
            self._codes |= zip(labels, encoded().tolist(), strict=True)
        return np.array([self._codes[label] for label in labels])

    def _start(self, part: Rows, draw: Draw) -> Raw:
        if part.length == 0:
            raise TrainlabError(f"{self._where} has no rows")
        count = min(part.length or SURVEY_BATCH, SURVEY_BATCH)
        first = (
            part.batches([np.arange(count)], draw) if part.length else part.to_its_end(count, draw)
        )
        if (raw := next(first, None)) is None:
            raise TrainlabError(f"{self._where} has no rows, or can be read only once")
        return raw

    @cached_property
    def _numbers_mean_rows(self) -> bool:
        """Rows are held out by their numbers, which must not come to mean other rows."""
        part, y = self._parts[0], self._first.y
        if not part.iterable:
            spread = np.linspace(0, self.survey.sizes[0] - 1, _ORDERS_TRIED, dtype=np.int64)
            return len(set(map(hashed, part.with_one_draw(spread)))) > 1
        # Under a random transform only the targets show the order, if they vary enough.
        telling = (y[1:] != y[:-1]).reshape(len(y) - 1, -1).any(1).mean() > _VARIED
        others = (self._start(part, ("other", draw)) for draw in range(_ORDERS_TRIED))
        return all(
            np.array_equal(again.y, y) if telling else hashed(again) == hashed(self._first)
            for again in others
        )
