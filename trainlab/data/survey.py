"""One pass over all the rows of a stream: for its labels, its checksum, and its equal rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trainlab.data import kinship
from trainlab.data.examples import as_array, refuse_leaks
from trainlab.data.kinship import Kinship
from trainlab.data.rows import Draw, Raw, Rows
from trainlab.data.tables.options import LeakOptions
from trainlab.errors import TrainlabError
from trainlab.store.records import digest
from trainlab.tasks import Task
from trainlab.tasks.classification import evident_task
from trainlab.tasks.language import tokens_in

MOST_UNCOUNTED = 1_000_000  # rows of an iterable that has no length
FIXED: Draw = ("fixed",)  # the transforms of all but training are drawn once
SURVEY_BATCH = 64

_MOST_COPIES = 10
_VALUES_KEPT = 2**20  # of the first rows, to look for leaks in


class Survey(NamedTuple):
    task: type[Task]
    classes: tuple[str, ...]
    outputs: int
    sizes: list[int]  # of each part
    targets: list[NDArray[Any]] | None  # encoded; not kept where they are as large as the inputs
    checksum: str
    pairing_checksum: str
    glance: str  # a checksum of the first rows
    finite: bool  # whether all inputs are
    kin: Kinship  # of all parts' rows
    usable: NDArray[np.int64]  # the first part's rows that repeat no row of a later part
    notes: list[str]


@dataclass
class _Tally:
    """What the batches so far have shown."""

    task: type[Task] | None
    where: str
    whole: Any = field(default_factory=hashlib.sha256)
    of_targets: Any = field(default_factory=hashlib.sha256)
    tokens: int = 0
    finite: bool = True
    checksums: list[NDArray[np.int64]] = field(default_factory=list)
    first_rows: list[NDArray[Any]] = field(default_factory=list)

    def read(self, part: Rows, is_first: bool) -> tuple[int, NDArray[Any] | None]:
        """Its size, and its targets if they are not tokens."""
        size, targets = 0, []
        for raw in part.to_its_end(SURVEY_BATCH, FIXED):
            size += len(raw.y)
            self._add(raw, is_first, size)
            if not (self.task and self.task.per_token):
                targets.append(raw.y.copy())  # a loader's worker holds the original open
            if part.length is None and size > MOST_UNCOUNTED:
                raise TrainlabError(
                    f"{self.where} has not ended after {MOST_UNCOUNTED:,} rows; give it a __len__, "
                    "which is then an epoch"
                )
        return size, np.concatenate(targets) if targets else None

    def _add(self, raw: Raw, is_first: bool, size: int) -> None:
        self.whole.update(hashed(raw).encode())
        self.of_targets.update(repr(raw.y.tolist()).encode())
        arrays = {name: as_array(x, "an input") for name, x in raw.inputs.items()}
        x = next(iter(arrays.values()))
        self.finite &= bool(np.isfinite(x).all())
        if self.task and self.task.per_token:
            y = self.task.read(raw.y, self.where)
            self.tokens = max(self.tokens, tokens_in(arrays.get("input_ids", x), y, self.where))
        self.checksums.append(kinship.row_checksums(x := _joined(raw)))
        fits = is_first and size * x[0].size <= _VALUES_KEPT
        if not self.first_rows or (fits and x.shape[1:] == self.first_rows[0].shape[1:]):
            self.first_rows.append(x.copy())


def surveyed(
    parts: Sequence[Rows],
    first: Raw,
    is_random: bool,
    task: type[Task] | None,
    options: LeakOptions,
    glance: str,
    where: str,
) -> Survey:
    if not task and first.y.size > len(first.y):
        task = evident_task(first.y, where)
    tally, notes = _Tally(task, where), list[str]()
    found = [tally.read(part, part is parts[0]) for part in parts]
    sizes, kept = [size for size, _ in found], [y for _, y in found if y is not None]
    task = task or evident_task(kept[0], where, named=parts[0].names_its_classes)
    read = [task.read(y, where) for y in kept]
    classes = task.classes(read[0], where) if read else ()
    table = np.concatenate(tally.first_rows)
    if read and table.ndim == 2 and len(first.inputs) == 1:
        refuse_leaks(table, read[0][: len(table)], options.keep, where)
    checksums = None if options.split_equal_rows else np.concatenate(tally.checksums)
    if checksums is not None and (is_random or any(part.collates_itself for part in parts)):
        each_part = zip(parts, np.split(checksums, np.cumsum(sizes)[:-1]), strict=True)
        checksums = np.concatenate([_undisguised(*each) for each in each_part])
    inputs = [as_array(x, "an input") for x in first.inputs.values()]
    kin = kinship.among(checksums, table, None, notes, windows=inputs)
    if len(parts) < 3 and checksums is not None and not kin.overlap:
        kinship.refuse_shuffled_windows(table, where)
    usable = kinship.apart_from(kin, sizes[0], where, notes) if sizes[1:] else np.arange(sizes[0])
    return Survey(
        task,
        classes,
        tally.tokens or len(classes),
        sizes,
        [task.encoded(y, classes, where) for y in read] or None,
        digest([tally.whole.hexdigest(), sizes]),
        digest([tally.of_targets.hexdigest(), sizes]),
        glance,
        tally.finite,
        kin,
        usable,
        notes,
    )


def _undisguised(part: Rows, checksums: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of each row alone and under one draw, since padding and random transforms hide equal ones."""
    if part.iterable:
        return checksums
    rows = part.with_one_draw(np.arange(len(checksums)))
    found = np.concatenate([kinship.row_checksums(_joined(raw)) for raw in rows])
    is_generated = _MOST_COPIES * len(np.unique(found)) < len(found)  # from the draw itself
    return checksums if is_generated or len(np.unique(found)) == 1 else found


def _joined(raw: Raw) -> NDArray[Any]:
    arrays = [as_array(raw.inputs[name], "an input") for name in sorted(raw.inputs, key=str)]
    return np.hstack([x.reshape(len(x), -1) for x in arrays]) if arrays[1:] else arrays[0]


def hashed(raw: Raw) -> str:
    checksum = hashlib.sha256(repr(raw.y.tolist()).encode())
    for name, x in raw.inputs.items():
        checksum.update(f"{name} {x.dtype} {x.shape}".encode())
        checksum.update(x.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()
