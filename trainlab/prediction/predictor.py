"""Labelling new examples with a trial's kept weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.data import columns, images
from trainlab.data.csv_reader import CsvTable, Dialect
from trainlab.data.examples import inputs
from trainlab.data.feed import EVALUATION_BATCH
from trainlab.data.own import read_npz
from trainlab.engines.kept import restored
from trainlab.engines.recipe import Recipe
from trainlab.engines.reference import logits
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import seeded
from trainlab.store.records import Columns, Preprocessing, Weights


@dataclass(frozen=True)
class Predictor:
    recipe: Recipe
    seed: int
    weights: Weights
    preprocessing: Preprocessing
    device: torch.device

    @property
    def channel_statistics(self) -> tuple[Tensor, Tensor]:
        about = self.preprocessing
        both = torch.tensor([about.mean, about.std], dtype=torch.float64, device=self.device)
        mean, std = both.view(2, -1, *[1] * (len(about.shape) - 1))
        return mean, std

    def table(self, given: Any, dialect: Dialect) -> pd.DataFrame:
        """`ImageId` counts the rows from 1, or for a folder of images is each one's path."""
        x, names = self._read(given, dialect)
        self._check_range(x)
        ids = np.arange(1, len(x) + 1) if names is None else names
        classes = np.array(self.preprocessing.classes)
        if pd.Series(classes).str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            classes = classes.astype(np.int64)
        return pd.DataFrame({"ImageId": ids, "Label": classes[self._classes(x)]})

    def _read(self, given: Any, dialect: Dialect) -> tuple[NDArray[Any], list[str] | None]:
        shape, table = self.preprocessing.shape, self.preprocessing.columns
        if isinstance(given, pd.DataFrame):
            return self._of_csv(CsvTable.of_frame(given)), None
        if not isinstance(given, str | Path):
            return inputs(given, shape, "predict"), None
        path = Path(given).expanduser()
        if path.is_dir():
            paths = images.images_in(path)
            if not paths or len(shape) != 3 or shape[0] not in (1, 3):
                problem = "this model does not take images" if paths else "it holds no image"
                raise TrainlabError(f"cannot label the folder {path}: {problem}")
            return images.read(paths, shape, True), [p.relative_to(path).as_posix() for p in paths]
        if path.suffix.lower() == ".npz":
            if "x" not in (arrays := read_npz(path)):
                raise TrainlabError(f"{path} has no array x, only {', '.join(arrays)}")
            return inputs(arrays["x"], shape, str(path)), None
        table = table or self._pixels()
        dialect = dialect._replace(doubts_points=table.decimal_comma)
        return self._of_csv(CsvTable.read(path, table.names, dialect)), None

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
        return Columns(names=columns.pixel_names(size[0] * size[1]))

    def _of_csv(self, csv_table: CsvTable) -> NDArray[Any]:
        table = self.preprocessing.columns or self._pixels()
        found = columns.values(csv_table, table, "the model was trained on numbers there")
        x = columns.features(csv_table, table, found, "fill it, or train with missing = a number")
        return x.reshape(-1, *self.preprocessing.shape)

    def _classes(self, x: NDArray[Any]) -> NDArray[np.int64]:
        recipe, found = self.recipe, []
        with recipe.switches(), seeded("predict", device=self.device), torch.no_grad():
            network = restored(self.preprocessing, recipe, self.seed, self.weights, self.device)
            for batch in torch.tensor(np.ascontiguousarray(x)).split(EVALUATION_BATCH):
                scaled = recipe.scaling.scaled(batch.to(self.device), self, recipe.torch_dtype)
                try:
                    with solver_failures():
                        found.append(logits(network, scaled, recipe.precision).cpu())
                except SolverError as error:
                    raise TrainlabError(f"cannot label these examples: {error}") from None
        scores = torch.cat(found)
        if not (finite := scores.isfinite().all(1)).all():
            raise TrainlabError(
                f"the model's output for example {finite.int().argmin() + 1} overflows"
            )
        return scores.argmax(1).numpy()
