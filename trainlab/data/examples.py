"""A user's examples and labels, checked and split."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from trainlab.data import leaks
from trainlab.data.csv_reader import plain
from trainlab.data.datasets import Arrays, Contents
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import generator
from trainlab.store.records import Columns, Legend

_CHANNELS = (1, 3, 4)
_INTEGER = r"-?\d+"


class Examples(NamedTuple):
    x: NDArray[Any]
    y: NDArray[np.str_]


def examples(x: Any, y: Any, shape: tuple[int, ...] | None, where: str) -> Examples:
    """From arrays, tensors or pandas objects."""
    columns, x, y = getattr(x, "columns", None), inputs(x, shape, where), _array(y, f"{where}: y")
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)  # one-hot
    if y.shape not in ((len(x),), (len(x), 1)):
        raise TrainlabError(f"{where}: x has {len(x):,} rows, and y has the shape {list(y.shape)}")
    y = y.ravel()
    names = label_names(np.where(pd.isna(y), "", y.astype(str)))
    if (names == "").any():
        raise TrainlabError(f"{where}: y[{(names == '').argmax()}] is missing")
    if odd := respelt(names):
        raise TrainlabError(f"{where}: y[{odd[0]}]: {odd[1]}")
    if x.ndim == 2 or columns is not None:
        _refuse_leaks(x.reshape(len(x), -1), names, columns, where)
    return Examples(x, names)


def _refuse_leaks(x: NDArray[Any], y: NDArray[np.str_], columns: Any, where: str) -> None:
    faults = {
        "is the label in other words": leaks.copy_of_label(x, y),
        "counts the rows, which in sorted data gives the label away": leaks.counter(x),
    }
    for fault, index in faults.items():
        if index is not None:
            name = f"x[:, {index}]" if columns is None else f"the column '{columns[index]}'"
            raise TrainlabError(f"{where}: {name} {fault}; remove it")


def inputs(x: Any, shape: tuple[int, ...] | None, where: str) -> NDArray[Any]:
    """Finite numbers, with their channels first."""
    x = _array(x, f"{where}: x")
    if not (x.ndim and x.size):
        raise TrainlabError(f"{where}: x is empty")
    if x.dtype not in (np.uint8, np.float32):
        try:
            x = x.astype(np.float64, casting="unsafe" if x.dtype == object else "same_kind")
        except (TypeError, ValueError) as error:
            raise TrainlabError(f"{where}: x must hold real numbers ({error})") from None
    if x.dtype != np.uint8 and not (finite := np.isfinite(x)).all():
        raise TrainlabError(f"{where}: x{np.argwhere(~finite)[0].tolist()} is not finite")
    if x.ndim == 4 and x.shape[3] in _CHANNELS and x.shape[1] not in _CHANNELS:
        x = x if x.shape[1:] == shape else x.transpose(0, 3, 1, 2)
    if shape:
        given, wanted = ([side for side in sides if side > 1] for sides in (x.shape[1:], shape))
        # Any other change of shape would scramble the values.
        fits = given == wanted or (
            min(len(given), len(wanted)) == 1 and math.prod(shape) == x[0].size
        )
        if not fits:
            raise TrainlabError(
                f"{where}: an example has the shape {list(x.shape[1:])}, and not {list(shape)}"
            )
        return x.reshape(-1, *shape)
    is_grey_image = (
        x.ndim == 3 and x.shape[1] > 1 and (x.dtype == np.uint8 or x.shape[1] == x.shape[2])
    )
    return x[:, None] if x.ndim == 1 or is_grey_image else x


def _array(values: Any, what: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
        return values.numpy()
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise TrainlabError(f"{what} is not an array ({error})") from None


def label_names(words: NDArray[np.str_]) -> NDArray[np.str_]:
    """NA is missing. Among whole numbers so are null and ?, and 3.0 is the class 3."""
    given = pd.Series(words).str.strip().str.normalize("NFC")
    given = given.mask(given.isin(["NA", "NaN", "nan", "N/A", "#N/A", "<NA>"]), "")
    numbers = given.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    numbers = numbers.mask(numbers.str.lower().isin(["na", "n/a", "null", "none", "?"]), "")
    are_numbers = numbers.str.fullmatch(f"({_INTEGER})?").all() and (numbers != "").any()
    return (numbers if are_numbers else given).to_numpy(str)


def spelling_key(name: str) -> str:
    """Letters and pairs of them differ by their case, as in handwriting or genotypes."""
    return plain(name).rstrip(".") if len(name) > 2 else name


def respelt(y: NDArray[np.str_], kind: str = "class") -> tuple[int, str] | None:
    """The first row of a name that may be a commoner one in another spelling, and what to say."""
    seen: dict[str, str] = {}
    for name in pd.Series(y).value_counts().index:
        if (usual := seen.setdefault(spelling_key(name), name)) != name:
            return int((y == name).argmax()), (
                f"'{name}' may be the {kind} '{usual}'; spell them alike, or further apart"
            )
    return None


def stratified_order(y: NDArray[Any], purpose: str) -> NDArray[np.int64]:
    """A shuffle whose every tail has the classes in proportion, and takes none's last example."""
    shuffle = torch.randperm(len(y), generator=generator(purpose)).numpy()
    classes = pd.Series(y[shuffle]).groupby(y[shuffle])
    rank, size = classes.cumcount().to_numpy(), classes.transform("size").to_numpy()
    return shuffle[np.argsort(np.where(rank > 0, (rank + 0.5) / size, 0), kind="stable")]


def contents(
    train: Examples, test: Examples | float, where: str, columns: Columns | None = None
) -> Contents:
    """`test` is the test split, or the share of `train` to cut it from."""
    names = [str(name) for name in np.unique(train.y)]
    if len(names) < 2:
        raise TrainlabError(f"{where}: every example has the label '{names[0]}'")
    if len(names) > len(train.y) / 2:
        raise TrainlabError(
            f"{where}: {len(train.y):,} examples have {len(names):,} different labels. trainlab "
            "trains classifiers, and needs two examples a class on average"
        )
    if pd.Series(names).str.fullmatch(_INTEGER).all():
        names.sort(key=int)
    if not isinstance(test, Examples):
        order = stratified_order(train.y, "test")
        cut = max(len(names), len(order) - max(1, round(len(order) * test)))
        train, test = (
            Examples(train.x[rows], train.y[rows]) for rows in map(np.sort, np.split(order, [cut]))
        )
    if train.x.shape[1:] != test.x.shape[1:]:
        raise TrainlabError(
            f"{where}: training examples have the shape {list(train.x.shape[1:])}, and test "
            f"examples {list(test.x.shape[1:])}"
        )
    if unseen := sorted(set(test.y) - set(names)):
        raise TrainlabError(f"{where}: the test label '{unseen[0]}' is in no training example")
    train_y, test_y = (pd.Index(names).get_indexer(part.y) for part in (train, test))
    arrays = Arrays(train.x, train_y, test.x, test_y)
    return Contents(arrays, Legend(classes=tuple(names), columns=columns))
