"""A data set from a training table, and perhaps a test one."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from trainlab.data.arrays import Contents
from trainlab.data.dividing import divided
from trainlab.data.examples import as_array, inputs
from trainlab.data.tables import features
from trainlab.data.tables.labelled import Labelled
from trainlab.data.tables.options import TableOptions
from trainlab.data.tables.table import Decimal, Dialect, Table
from trainlab.errors import TrainlabError
from trainlab.tasks import Task

WithLabels = tuple[Table, list[int]]  # and the places of its targets


def contents(
    tables: Sequence[WithLabels],
    options: TableOptions,
    test_share: float,
    shape: tuple[int, ...] | None,
    task: type[Task] | None,
    *,
    integers: bool = False,
) -> Contents:
    """`integers` is whether all its columns have that type."""
    (table, labels), reader = tables[0], Labelled(options, task)
    train = reader.training(table, labels)
    test = reader.test(*tables[1]) if tables[1:] else test_share
    assert reader.task
    split = divided(train, test, reader.task, table.where, options.split_equal_rows)
    columns, parts = features.fitted(reader.columns, split.train.x, split.test.x)
    split.notes = [*reader.notes, *features.gaps_and_unseen(columns, *parts), *split.notes]
    shape = shape or (None if columns.categories else features.image_shape(columns.names))
    xs = [inputs(features.features(columns, x, table.where), shape, table.where) for x in parts]
    x, x_test = features.as_pixels(*xs) if xs[0].ndim == 4 else xs
    integers = integers and not columns.categories and x.ndim != 4
    split.train, split.test = (
        split.train._replace(x=x, integers=integers),
        split.test._replace(x=x_test),
    )
    if not table.dialect.header:
        columns = columns.model_copy(update={"without_header": (len(table.names), labels[0] + 1)})
    return split.contents(columns)


def with_labels(
    frame: pd.DataFrame, y: Any, task: type[Task] | None, where: str, decimal: Decimal | None
) -> WithLabels:
    """`y` is the name of one of its columns, or the targets."""
    table = Table.of_frame(frame, where, Dialect(decimal=decimal))
    if isinstance(y, str):
        return table, [table.find(y)]
    y = as_array(y, f"{where}: y")
    if y.shape[:1] != frame.shape[:1]:
        raise TrainlabError(
            f"{where}: x has {len(frame):,} rows, and y has the shape {list(y.shape)}"
        )
    y = task.read(y, where) if task and y.size > len(y) else y
    targets = Table.of_frame(pd.DataFrame(y.reshape(len(y), -1)), where, table.dialect).columns
    table.columns += targets
    table.names += ["(y)"] * len(targets)
    return table, list(range(len(frame.columns), len(table.names)))
