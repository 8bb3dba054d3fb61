"""The user's own data: in files, in memory, or from a function."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from trainlab.components import user_code
from trainlab.components.catalog import UserLevel
from trainlab.data import columns, images, leaks
from trainlab.data.arrays import Contents
from trainlab.data.csv_reader import CsvTable, Decimal, Dialect
from trainlab.data.datasets import DATASETS, Dataset
from trainlab.data.examples import Examples, as_array, contents, examples, inputs
from trainlab.data.splits import Data
from trainlab.data.streams import Streams
from trainlab.errors import TrainlabError, unknown
from trainlab.runtime.memory import must_fit
from trainlab.runtime.seeding import seeded
from trainlab.store.records import Columns
from trainlab.study.level_spec import is_torch_data
from trainlab.study.values import Count, Positive, as_tuple
from trainlab.tasks import Task
from trainlab.tasks.classification import Classification, evident_task

Names = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]
Shape = Annotated[tuple[Count, ...], Field(min_length=1)]

_TEST_SHARE = 0.2
_ARRAYS = ("x", "y", "x_test", "y_test")


class OwnData(Dataset):
    default_scaling = "standard"


class SplitHere(OwnData):
    """Unless it comes with a test split, one is cut from it."""

    test_share: Annotated[Positive, Field(lt=1)] = _TEST_SHARE

    def split(
        self,
        train: Examples,
        test: Examples | None,
        task: type[Task],
        where: str,
        table: Columns | None = None,
    ) -> Contents:
        if test and "test_share" in self.model_fields_set:
            raise TrainlabError(f"{where} comes with a test split, so it takes no test_share")
        return contents(train, test or self.test_share, task, where, table)

    def of_arrays(
        self,
        arrays: Mapping[str, Any],
        shape: tuple[int, ...] | None,
        task: type[Task] | None,
        where: str,
    ) -> Contents:
        tested = "x_test" in arrays or "y_test" in arrays
        for name in _ARRAYS if tested else _ARRAYS[:2]:
            if name not in arrays:
                raise TrainlabError(f"{where} has no array {name}, only {', '.join(arrays) or '–'}")
        x, table = arrays["x"], None
        x_test = arrays.get("x_test")
        if isinstance(x, pd.DataFrame):
            x = x.loc[:, [not leaks.names_the_rows(str(name), own) for name, own in x.items()]]
            table = Columns(names=tuple(map(str, x.columns)))
            if isinstance(x_test, pd.DataFrame):
                x_test = x_test.reindex(columns=x.columns)
        task = task or evident_task(as_array(arrays["y"], f"{where}: y"), where)
        test = (
            examples(x_test, arrays["y_test"], shape, task, f"{where} (test)") if tested else None
        )
        return self.split(examples(x, arrays["y"], shape, task, where), test, task, where, table)


class FileData(SplitHere):
    reads_files: ClassVar[bool] = True
    path: Path

    @property
    def identity(self) -> tuple[object, ...]:
        return self.label, self._folder

    def located(self, path: Path) -> Path:
        return self._folder / path.expanduser()


@DATASETS.add("csv")
class Csv(FileData):
    """A table with a header, whose rows are examples."""

    label_column: str = Field("label", alias="label")
    test: Path | None = None
    shape: Shape | None = None
    features: Names | None = Field(None, min_length=1)
    ignore: Names = ()
    categorical: Names = ()
    missing: Literal["drop"] | FiniteFloat | None = None
    decimal: Decimal | None = None
    encoding: str = "utf-8"

    @model_validator(mode="after")
    def _refuse_ignored_options(self) -> Self:
        if self.features and self.ignore:
            raise ValueError("give features or ignore, not both")
        return self

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        csv_table, label = self._csv_table(self.path, "; name it with label")
        task = task or evident_task(columns.labels(csv_table, label), csv_table.path)
        if task.per_token:
            raise TrainlabError("the task language needs the data set text, or rows of token ids")
        table = self._columns(csv_table, label)
        parts = [
            columns.labelled(
                csv_table, table, label, self.missing, bool(self.features), task.numeric
            )
        ]
        if self.test:
            remedy = "; a test file needs labels, and one without is for `trainlab predict`"
            other, label = self._csv_table(self.test, remedy)
            parts.append(columns.labelled(other, table, label, self.missing, True, task.numeric))
        shape = self.shape or (None if table.categories else columns.image_shape(table.names))
        xs = [inputs(x, shape, csv_table.path) for x, _ in parts]
        xs = columns.as_pixels(*xs) if xs[0].ndim == 4 else xs
        train, *test = (Examples(x, y) for x, (_, y) in zip(xs, parts, strict=True))
        return self.split(train, next(iter(test), None), task, csv_table.path, table)

    def _csv_table(self, path: Path, remedy: str) -> tuple[CsvTable, int]:
        dialect = Dialect(self.encoding, self.decimal)
        csv_table = CsvTable.read(self.located(path), [self.label_column], dialect)
        return csv_table, csv_table.find(self.label_column, remedy)

    def _columns(self, csv_table: CsvTable, label: int) -> Columns:
        if self.features:
            places = list(dict.fromkeys(map(csv_table.find, self.features)))
        else:
            places = list(columns.feature_places(csv_table, label, self.ignore))
        worded = list(map(csv_table.find, self.categorical))
        if label in places or label in worded:
            raise csv_table.problem(0, label, "it is the label, and cannot be a feature too")
        if unused := [place for place in worded if place not in places]:
            raise csv_table.problem(0, unused[0], "it is in categorical, but is not a feature")
        if not places:
            raise TrainlabError(f"{csv_table.path} has no feature beside its label")
        return Columns(
            names=tuple(csv_table.names[place] for place in places),
            categories={
                csv_table.names[place]: columns.categories(csv_table, place) for place in worded
            },
            fill=self.missing if isinstance(self.missing, float) else None,
            decimal_comma=self.decimal == ",",
        )


@DATASETS.add("npz")
class Npz(FileData):
    """A NumPy archive with the arrays x and y, and perhaps x_test and y_test."""

    shape: Shape | None = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        path = self.located(self.path)
        return self.of_arrays(read_npz(path), self.shape, task, str(path))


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
        return self.split(
            train, next(iter(test), None), Classification, str(self.located(self.path))
        )


@DATASETS.add("tensors")
class Tensors(SplitHere):
    """From Python only: tensors, arrays or DataFrames as x and y, and perhaps x_test and y_test."""

    title: str = ""  # to tell several apart
    shape: Shape | None = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        if not self._held:
            raise TrainlabError("the data set tensors needs x and y, given from Python")
        if unexpected := sorted(self._held.keys() - set(_ARRAYS)):
            raise TrainlabError(f"dataset tensors: {unknown('array', unexpected[0], _ARRAYS)}")
        return self.of_arrays(self._held, self.shape, task, self.label)


@DATASETS.add_user_level
class UserDataset(UserLevel, OwnData):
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
                return Streams(parts, task, _TEST_SHARE, self.target, survey)
            task = task or evident_task(as_array(parts[0][1], f"{self.target}: y"), self.target)
            train, *test = (examples(x, y, None, task, self.target) for x, y in parts)
        return contents(train, next(iter(test), _TEST_SHARE), task, self.target)


def _is_set(given: object) -> bool:
    return (isinstance(given, tuple | list) and len(given) == 2) or is_torch_data(given)
