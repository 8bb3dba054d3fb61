"""New examples, read as the training data were."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from trainlab.components.models.calling import Inputs, as_inputs
from trainlab.data import images
from trainlab.data.examples import as_array, inputs
from trainlab.data.own import read_npz
from trainlab.data.rows import Rows
from trainlab.data.splits import EVALUATION_BATCH
from trainlab.data.tables import features
from trainlab.data.tables.reading import read_table, read_text
from trainlab.data.tables.table import Dialect, Table
from trainlab.data.text import normal, token_ids
from trainlab.errors import TrainlabError
from trainlab.store.records import Columns, Preprocessing
from trainlab.study.level_spec import is_torch_data


@dataclass
class NewExamples:
    preprocessing: Preprocessing
    per_token: bool
    id_column: str | None = None
    ids: Sequence[object] | None = None  # these two are filled as the examples are read
    notes: list[str] = field(default_factory=list)

    def batches(self, given: Any, dialect: Dialect) -> Iterator[Inputs]:
        batches = self._batches(given, dialect)
        if self.id_column and self.ids is None:
            raise TrainlabError("an id is a column of a table, and these examples are none")
        return batches

    def _batches(self, given: Any, dialect: Dialect) -> Iterator[Inputs]:
        about = self.preprocessing
        if is_torch_data(given):
            roles = [spec.keyword or place for place, spec in enumerate(about.inputs)]
            raws = Rows(given, "predict", len(roles)).to_its_end(EVALUATION_BATCH, ("fixed",))
            return (self._fitted(raw.by_name(roles, "predict")) for raw in raws)
        if self.per_token and about.classes:
            return self._prompts(given, dialect)
        arrays = self._several(given) if len(about.inputs) > 1 else [self._read(given, dialect)]
        starts = range(0, len(arrays[0]), EVALUATION_BATCH)
        return (self._fitted([x[n : n + EVALUATION_BATCH] for x in arrays]) for n in starts)

    def _fitted(self, arrays: list[Any]) -> Inputs:
        specs, tensors = self.preprocessing.inputs, []
        if len(arrays) != len(specs):
            raise TrainlabError(f"the model takes {len(specs)} inputs, and was given {len(arrays)}")
        for x, spec in zip((as_array(each, "an input") for each in arrays), specs, strict=True):
            if spec.dtype != "float" and (x != x.astype(spec.dtype)).any():
                raise TrainlabError("the model was trained on whole numbers, and these are not")
            if len(specs) == 1 and spec.dtype == "float":
                # A length may differ from training's, as where each batch is padded to its own.
                laid_out = x.ndim == len(spec.shape) + 1 and (
                    x.ndim != 4 or len(x[0]) == spec.shape[0]
                )
                if self.preprocessing.pixels or not laid_out:
                    x = inputs(x, spec.shape, "predict")
                self._check_range(x)
            tensors.append(
                torch.tensor(
                    np.ascontiguousarray(x if spec.dtype == "float" else x.astype(spec.dtype))
                )
            )
        return as_inputs(tensors, specs)

    def _prompts(self, given: Any, dialect: Dialect) -> Iterator[Inputs]:
        """A file's lines, or a list of strings. Each is a batch, since their lengths differ."""
        if isinstance(given, str | Path):
            given = normal(read_text(Path(given).expanduser(), dialect.encoding)).split("\n")
            given = given[:-1] if not given[-1] else given
        if not len(given) or not all(isinstance(prompt, str) and prompt for prompt in given):
            raise TrainlabError("a language model needs lines of text, of which none is empty")
        (context,), vocabulary = self.preprocessing.shape, self.preprocessing.classes
        return (torch.tensor([token_ids(normal(p)[-context:], vocabulary)]) for p in given)

    def _several(self, given: Any) -> list[Any]:
        keywords = [spec.keyword for spec in self.preprocessing.inputs]
        if isinstance(given, Mapping) and given.keys() >= set(keywords):
            return [given[keyword] for keyword in keywords]
        if isinstance(given, tuple) and not keywords[0]:
            return list(given)
        form = f"a dictionary of {', '.join(map(str, keywords))}" if keywords[0] else "a tuple"
        raise TrainlabError(
            f"the model takes several inputs; from Python, give {form}, or a Dataset"
        )

    def _read(self, given: Any, dialect: Dialect) -> NDArray[Any]:
        shape, table = self.preprocessing.shape, self.preprocessing.columns
        dialect = dialect._replace(
            doubts_points=bool(table and table.decimal_comma), keeps_gaps=True
        )
        if isinstance(given, pd.DataFrame):
            table_of_frame = Table.of_frame(given, "the DataFrame", dialect)
            x = self._of_table(table_of_frame)
            if self.id_column:  # with the type that it has there
                self.ids = given.iloc[:, table_of_frame.find(self.id_column)].array
            return x
        if not isinstance(given, str | Path):
            return inputs(given, shape, "predict")
        path = Path(given).expanduser()
        if path.is_dir():
            paths = images.images_in(path)
            if not paths or len(shape) != 3 or shape[0] not in (1, 3):
                problem = "this model does not take images" if paths else "it holds no image"
                raise TrainlabError(f"cannot label the folder {path}: {problem}")
            self.ids = [each.relative_to(path).as_posix() for each in paths]
            return images.read(paths, shape, True)
        if path.suffix.lower() == ".npz":
            if "x" not in (arrays := read_npz(path)):
                raise TrainlabError(f"{path} has no array x, only {', '.join(arrays)}")
            return inputs(arrays["x"], shape, str(path))
        table = table or self._pixels()
        dialect = dialect._replace(header=not table.without_header)
        found = read_table(path, table.names, dialect, [self.id_column or "", *table.categories])
        if table.without_header:
            _number_as_in_training(found, *table.without_header)
        return self._of_table(found)

    def _check_range(self, x: NDArray[Any]) -> None:
        about = self.preprocessing
        if about.pixels and x.dtype != np.uint8 and (x != x.round()).any():
            raise TrainlabError(
                "the model was trained on bytes from 0 to 255, and these are fractions"
            )
        if not about.pixels and x.dtype == np.uint8 and len(about.shape) == 3:
            raise TrainlabError(
                "the model was trained on floats, and these are bytes; convert them as the "
                "training images were, and give them as an array"
            )

    def _pixels(self) -> Columns:
        channels, *size = self.preprocessing.shape
        if channels != 1 or len(size) != 2:
            raise TrainlabError(
                "this model was not trained on named columns; give an NPZ file with the array x"
            )
        return Columns(names=features.pixel_names(size[0] * size[1]))

    def _of_table(self, table: Table) -> NDArray[Any]:
        columns = self.preprocessing.columns or self._pixels()
        if self.id_column:
            distinct, codes = table.words(table.find(self.id_column))
            self.ids = distinct.array[codes]
        found = features.values(table, columns)
        x = features.features(columns, found, table.where)
        if np.isnan(x).any():
            raise TrainlabError(
                f"{table.where} has gaps, and nothing to fill them with was kept with these "
                "weights; fill them, or run the study again"
            )
        self.notes = features.gaps_and_unseen(columns, found)
        return x.reshape(-1, *self.preprocessing.shape)


def _number_as_in_training(table: Table, width: int, label: int) -> None:
    """A file without a header has the training file's columns, perhaps without its label."""
    if len(table.names) not in (width, width - 1):
        raise TrainlabError(
            f"{table.where} has {len(table.names)} columns and no header, and the training file "
            f"had {width} with its label"
        )
    numbers = (n for n in range(1, width + 1) if n != label or len(table.names) == width)
    table.names = list(map(str, numbers))
