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
    """NaN is missing. Among whole numbers so are NA, null and ?, and 3.0 is the class 3."""
    codes, distinct = pd.factorize(words)
    given = pd.Series(distinct, dtype=object).str.strip().str.normalize("NFC")
    given = given.mask(given.isin(["NaN", "nan", "#N/A", "<NA>"]), "")
    numbers = given.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    numbers = numbers.mask(numbers.str.lower().isin(["na", "n/a", "null", "none", "?"]), "")
    are_numbers = numbers.str.fullmatch(f"({INTEGER})?").all() and (numbers != "").any()
    return np.asarray((numbers if are_numbers else given).to_numpy(str)[codes])


def spelling_key(name: str) -> str:
    """A letter, or the same one twice, differs by its case, as in handwriting or a genotype."""
    is_one_letter = len(name) <= 2 and len(set(name.lower())) <= 1
    return name if is_one_letter else plain(name).rstrip(".")


def respelt(y: NDArray[np.str_]) -> tuple[int, str] | None:
    """The first row of a name that may be a commoner one in another spelling, and what to say."""
    seen: dict[str, str] = {}
    for name in pd.Series(y).value_counts().index:
        if (usual := seen.setdefault(spelling_key(name), name)) != name:
            return int((y == name).argmax()), (
                f"'{name}' differs from '{usual}' only in case or spacing; spell them alike, or "
                "further apart"
            )
    return None
