"""A user's examples in memory, divided into those to train on and those to test on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlab.data import kinship
from trainlab.data.arrays import Arrays, Contents
from trainlab.data.examples import Examples
from trainlab.data.kinship import Kinship
from trainlab.data.splits import with_test_rows
from trainlab.errors import TrainlabError
from trainlab.store.records import Columns, Legend
from trainlab.tasks import Task
from trainlab.tasks.language import tokens_in
from trainlab.wording import first_of, plural

_CLASSES_NAMED = 10


@dataclass
class Divided:
    """Its targets are encoded."""

    train: Examples
    test: Examples
    task: type[Task]
    classes: tuple[str, ...]
    kin: Kinship
    where: str
    notes: list[str] = field(default_factory=list)

    def contents(self, columns: Columns | None = None) -> Contents:
        train, test, where = self.train, self.test, self.where
        per_token = self.task.per_token
        tokens = max(tokens_in(p.x, p.y, where) for p in (train, test)) if per_token else 0
        return Contents(
            Arrays(train.x, train.y, test.x, test.y),
            Legend(classes=self.classes, columns=columns),
            self.task,
            integers=train.integers,
            tokens=tokens,
            kin=self.kin,
            notes=[what_was_read(self.classes, train.y, len(train.y), len(test.y)), *self.notes],
        )


def divided(
    train: Examples, test: Examples | float, task: type[Task], where: str, split_equal_rows: bool
) -> Divided:
    """`test` is the test split, or the share of `train` to cut it from."""
    classes, notes = task.classes(train.y, where), list[str]()
    given = [train, test] if isinstance(test, Examples) else [train]
    _refuse_unlike_shapes(given, where)
    given = [part._replace(y=task.encoded(part.y, classes, where)) for part in given]
    train, size = given[0], len(train.y)
    names = None if train.groups is None else np.concatenate([part.groups for part in given])
    each_part = (kinship.row_checksums(part.x) for part in given)
    checksums = None if split_equal_rows else np.concatenate(list(each_part))
    kin = kinship.among(checksums, train.x, names, notes)
    if names is None and not (split_equal_rows or kin.overlap):
        kinship.refuse_shuffled_windows(train.x, where)
    if isinstance(test, Examples):
        rows, test = kinship.apart_from(kin, size, where, notes), given[1]
    else:
        rows, tested = with_test_rows(task.strata(train.y), test, kin)
        test = train.taken(tested)
    train = train.taken(rows) if len(rows) < size else train
    return Divided(train, test, task, classes, kin.of(rows), where, notes)


def what_was_read(classes: tuple[str, ...], y: NDArray[Any] | None, train: int, test: int) -> str:
    rows = f"{plural(train + test, 'row')}, {test:,} of them to test on"
    if not classes or y is None:
        return rows
    counts = zip(classes, np.bincount(y, minlength=len(classes)), strict=True)
    named = first_of((f"'{name}' ({count:,})" for name, count in counts), _CLASSES_NAMED)
    return f"{rows}. The others have {len(classes):,} classes: {', '.join(named)}"


def _refuse_unlike_shapes(parts: list[Examples], where: str) -> None:
    for shapes in zip(*([list(p.x.shape[1:]), list(p.y.shape[1:])] for p in parts), strict=True):
        if shapes[0] != shapes[-1]:
            raise TrainlabError(
                f"{where}: training examples have the shape {shapes[0]}, and test examples "
                f"{shapes[-1]}"
            )
