"""The names of classes, as people spell them."""

import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import NDArray

INTEGER = r"-?\d+"


def plain(name: str) -> str:
    """A name, whatever its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def label_names(words: NDArray[np.str_]) -> NDArray[np.str_]:
    """NA is missing. Among whole numbers so are null and ?, and 3.0 is the class 3."""
    given = pd.Series(words).str.strip().str.normalize("NFC")
    given = given.mask(given.isin(["NA", "NaN", "nan", "N/A", "#N/A", "<NA>"]), "")
    numbers = given.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    numbers = numbers.mask(numbers.str.lower().isin(["na", "n/a", "null", "none", "?"]), "")
    are_numbers = numbers.str.fullmatch(f"({INTEGER})?").all() and (numbers != "").any()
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
