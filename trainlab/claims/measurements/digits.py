"""Digit Recognizer's files, written from MNIST, and the share of a submission that is right."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.analysis.loading import load
from trainlab.claims.measurements.setup import Setup, readings
from trainlab.data.datasets import Mnist
from trainlab.data.download import data_root
from trainlab.data.tables.features import pixel_names
from trainlab.data.tables.table import Dialect
from trainlab.own_files import OwnFiles
from trainlab.prediction.command import predict
from trainlab.reporting.export import as_csv
from trainlab.store.records import Reading

_LABELLED = 42_000  # of MNIST's 70,000; the others make test.csv
_WRITTEN = ".trainlab-files"


def _digits() -> tuple[pd.DataFrame, NDArray[Any]]:
    arrays = Mnist().read(data_root())
    pixels = np.concatenate([arrays.train_x, arrays.test_x]).reshape(-1, 28 * 28)
    table = pd.DataFrame(pixels, columns=pixel_names(28 * 28))
    return table, np.concatenate([arrays.train_y, arrays.test_y])


def write_files(folder: Path) -> None:
    own, names = OwnFiles(folder, _WRITTEN), ("train.csv", "test.csv")
    if all(map(own.wrote, names)):
        return
    pixels, labels = _digits()
    train = pd.concat([pd.Series(labels, name="label"), pixels], axis=1)[:_LABELLED]
    tables = zip(names, (train, pixels[_LABELLED:]), strict=True)
    own.write({name: table.to_csv(index=False).encode() for name, table in tables})


def submission(setup: Setup, study: str, folder: str) -> Iterator[Reading]:
    results = load(setup.folder)
    if not (results.trials.status[results.trials.study == study] == "ok").any():
        return
    files, device = setup.folder / folder, setup.device.type
    table = predict(results, files / "test.csv", [], {"study": study}, device, Dialect())
    content = as_csv(table).encode()
    OwnFiles(files, _WRITTEN).write({"submission.csv": content})
    written = pd.read_csv(files / "submission.csv")
    truth = _digits()[1][_LABELLED:]
    yield from readings("submission", accuracy=(truth[written.ImageId - 1] == written.Label).mean())
