"""The user's own data: in files, in memory, or from a function."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from trainlab.components import user_code
from trainlab.components.catalog import UserLevel
from trainlab.data import images
from trainlab.data.arrays import Contents
from trainlab.data.datasets import DATASETS, Dataset
from trainlab.data.dividing import divided
from trainlab.data.examples import Examples, as_array, examples, refuse_leaks
from trainlab.data.splits import Data
from trainlab.data.streams import Streams
from trainlab.data.tables.contents import contents, with_labels
from trainlab.data.tables.options import LeakOptions, Name, TableOptions
from trainlab.data.tables.reading import read_table
from trainlab.data.tables.table import Dialect, Table
from trainlab.errors import TrainlabError, unknown
from trainlab.runtime.memory import must_fit
from trainlab.runtime.seeding import seeded
from trainlab.study.level_spec import is_torch_data
from trainlab.study.values import Count, Positive
from trainlab.tasks import Task
from trainlab.tasks.classification import Classification, evident_task

Shape = Annotated[tuple[Count, ...], Field(min_length=1)]

_TEST_SHARE = 0.2
_ARRAYS = ("x", "y", "x_test", "y_test")


class OwnData(Dataset, LeakOptions):
    default_scaling = "standard"

    def of_arrays(
        self,
        parts: Sequence[Sequence[Any]],
        share: float,
        shape: tuple[int, ...] | None,
        task: type[Task] | None,
        where: str,
    ) -> Contents:
        """`parts` are (x, y) to train on, and perhaps to test on."""
        (x, y), options = parts[0], self.model_dump(include=set(TableOptions.model_fields))
        if isinstance(x, pd.DataFrame) and not (task and task.per_token):
            return self._of_frames(parts, TableOptions(**options), share, shape, task, where)
        if unused := self.model_fields_set & options.keys() - LeakOptions.model_fields.keys():
            raise TrainlabError(f"{where}: {min(unused)} is for a DataFrame, and x is an array")
        task = task or evident_task(as_array(y, f"{where}: y"), where)
        train, *test = (
            examples(x, y, shape, task, title)
            for (x, y), title in zip(parts, (where, f"{where} (test)"), strict=False)
        )
        if train.x.ndim == 2 and not task.per_token:
            refuse_leaks(train.x, train.y, self.keep, where)
        return divided(
            train, next(iter(test), share), task, where, self.split_equal_rows
        ).contents()

    def _of_frames(
        self,
        parts: Sequence[Sequence[Any]],
        options: TableOptions,
        share: float,
        shape: tuple[int, ...] | None,
        task: type[Task] | None,
        where: str,
    ) -> Contents:
        frame, y = parts[0]
        if not isinstance(y, str) and (y := as_array(y, f"{where}: y")).size > len(y):
            task = task or evident_task(y, where)
        tables = [
            with_labels(
                x if isinstance(x, pd.DataFrame) else pd.DataFrame(x, columns=frame.columns),
                y,
                task,
                title,
                options.decimal,
            )
            for (x, y), title in zip(parts, (where, f"{where} (test)"), strict=False)
        ]
        # pandas has already told its gaps from the word NA.
        options = options.model_copy(update={"na": options.na or "class"})
        integers = all(dtype.kind in "iu" for dtype in frame.dtypes)
        return contents(tables, options, share, shape, task, integers=integers)


class SplitHere(OwnData):
    """Unless it comes with a test split, one is cut from it."""

    test_share: Annotated[Positive, Field(lt=1)] = _TEST_SHARE

    def share(self, tested: object, where: object) -> float:
        if tested and "test_share" in self.model_fields_set:
            raise TrainlabError(f"{where} comes with a test split, so it takes no test_share")
        return self.test_share

    def of_named(
        self,
        arrays: Mapping[str, Any],
        shape: tuple[int, ...] | None,
        task: type[Task] | None,
        where: str,
    ) -> Contents:
        tested = "x_test" in arrays or "y_test" in arrays
        if tested and isinstance(arrays.get("y"), str):
            arrays = {"y_test": arrays["y"], **arrays}
        for name in _ARRAYS if tested else _ARRAYS[:2]:
            if name not in arrays:
                raise TrainlabError(f"{where} has no array {name}, only {', '.join(arrays) or '–'}")
        parts = [(arrays[f"x{end}"], arrays[f"y{end}"]) for end in ("", "_test")[: 1 + tested]]
        return self.of_arrays(parts, self.share(tested, where), shape, task, where)


class FileData(SplitHere):
    reads_files: ClassVar[bool] = True
    path: Path

    @property
    def identity(self) -> tuple[object, ...]:
        return self.label, self._folder

    def located(self, path: Path) -> Path:
        return self._folder / path.expanduser()


class TableFile(FileData):
    """Its options come first in a label, whose order is a part of each stored combination's key."""

    label_column: Name = Field("label", alias="label")
    test: Path | None = None
    shape: Shape | None = None


@DATASETS.add("csv")
class Csv(TableOptions, TableFile):
    """A table whose rows are examples: CSV, perhaps compressed, or Parquet."""

    header: bool = True
    encoding: str = "utf-8"

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        remedies = {
            "; name it with label, or if the file has no header, set header = false": self.path,
            "; a test file needs labels, and one without is for `trainlab predict`": self.test,
        }
        tables = [self._table(path, remedy) for remedy, path in remedies.items() if path]
        return contents(tables, self, self.share(self.test, tables[0][0].where), self.shape, task)

    def _table(self, path: Path, remedy: str) -> tuple[Table, list[int]]:
        dialect = Dialect(self.encoding, self.decimal, header=self.header)
        as_written = [self.label_column, self.group or "", *self.categorical]
        table = read_table(self.located(path), [self.label_column], dialect, as_written)
        if self.header:
            return table, [table.find(self.label_column, remedy)]
        if "label_column" in self.model_fields_set:
            return table, [table.find(self.label_column, "; columns are counted from 1")]
        return table, table.others([])[-1:]


@DATASETS.add("parquet")
class Parquet(Csv):
    """The same as csv."""


@DATASETS.add("npz")
class Npz(FileData):
    """A NumPy archive with the arrays x and y, and perhaps x_test and y_test."""

    shape: Shape | None = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        path = self.located(self.path)
        return self.of_named(read_npz(path), self.shape, task, str(path))


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Names are matched in any case, and x_train is x."""
    try:
        with zipfile.ZipFile(path) as archive:
            must_fit(str(path), 3 * sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as stored:
            names = {name.lower().removesuffix("_train"): name for name in stored}
            if len(names) < len(stored):
                raise TrainlabError(f"{path} has two arrays for one role: {', '.join(stored)}")
            return {
                role: stored[name] if role in _ARRAYS else np.empty(0)
                for role, name in names.items()
            }
    except OSError as error:
        raise TrainlabError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        if "pickle" in str(error):
            raise TrainlabError(
                f"{path} holds Python objects, which trainlab never unpickles; save numbers and "
                "text, as with y.astype(str)"
            ) from None
        raise TrainlabError(f"{path} is not a whole NPZ archive: {error}") from None


@DATASETS.add("images")
class Images(FileData):
    """A folder with a subfolder of images for each class."""

    only_task = Classification
    test: Path | None = None
    size: tuple[Count, Count] | None = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        folders = [images.by_class(self.located(path)) for path in (self.path, self.test) if path]
        shape = images.common_shape([path for labels in folders for path in labels], self.size)
        train, *test = (
            Examples(
                images.read(list(labels), shape, bool(self.size)), np.array([*labels.values()])
            )
            for labels in folders
        )
        where = str(self.located(self.path))
        held = next(iter(test), self.share(test, where))
        return divided(train, held, Classification, where, self.split_equal_rows).contents()


@DATASETS.add("tensors")
class Tensors(TableOptions, SplitHere):
    """From Python only: tensors, arrays or DataFrames as x and y, and perhaps x_test and y_test."""

    title: str = ""  # to tell several apart
    shape: Shape | None = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        if not self._held:
            raise TrainlabError("the data set tensors needs x and y, given from Python")
        if unexpected := sorted(self._held.keys() - set(_ARRAYS)):
            raise TrainlabError(f"dataset tensors: {unknown('array', unexpected[0], _ARRAYS)}")
        return self.of_named(self._held, self.shape, task, self.label)


@DATASETS.add_user_level
class UserDataset(UserLevel, TableOptions, OwnData):
    yields_to_any_keyword = True

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Data:
        with seeded("data"), user_code.blamed(self.target):
            given = self()
            several = isinstance(given, tuple | list) and given and all(map(_is_set, given))
            parts = list(given) if several else [given]
            streamed = any(map(is_torch_data, parts))
            if not all(map(_is_set, parts)) or len(parts) > 2 + streamed:
                raise TrainlabError(
                    f"{self.target} must return (x, y), a torch Dataset or a DataLoader, or a pair "
                    "of those for training and test. Three Datasets are for training, validation "
                    "and test"
                )
            if streamed:
                return Streams(parts, task, _TEST_SHARE, self, self.target, survey)
            return self.of_arrays(parts, _TEST_SHARE, None, task, self.target)


def _is_set(given: object) -> bool:
    return (isinstance(given, tuple | list) and len(given) == 2) or is_torch_data(given)
