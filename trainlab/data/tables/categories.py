"""A column of words as classes or categories, whatever the case and spacing of each."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.data.tables.table import Table, Words
from trainlab.tasks.labels import label_names, spelling_key
from trainlab.wording import first_of

NO_CATEGORY = -1

_NOT_CODES = {"YES", "NO", "TRUE", "FALSE"}


def category_words(table: Table, place: int, known: Sequence[str] = ()) -> Words:
    """Alike for 1, 1.0 and 1,00, and for true and TRUE. A gap is the empty string."""
    distinct, codes = table.words(place)
    words = distinct.str.normalize("NFC").str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    short = words.str.replace(r"^(-?\d+)[.,](\d*[1-9])0*$", r"\1.\2", regex=True)
    are_versions = words.groupby(short).transform("nunique") > 1  # as 3.1 is beside 3.10
    words = words.where(are_versions | words.isin(known), short)
    lowered = words.str.lower()
    words = words.mask(lowered.isin(["true", "false"]), lowered).mask(lowered == "nan", "")
    return _united(words, codes)


def label_words(
    table: Table, place: int, na: Literal["class", "missing"] | None, drops_gaps: bool
) -> Words:
    """A gap is the empty string. NA may be one, or North America."""
    distinct, codes = table.words(place)
    names = pd.Series(label_names(distinct.to_numpy(str)))
    if (is_na := names.isin(["NA", "N/A"])).any() and na != "class":
        others = names[~is_na & (names != "")]
        are_codes = others.str.fullmatch("[A-Z]{2,5}").all() and _NOT_CODES.isdisjoint(others)
        if na == "missing" or (not are_codes and (drops_gaps or _marks_gaps(table, place))):
            names = names.mask(is_na, "")
        elif not are_codes:
            raise table.problem(
                place,
                'NA could be a class or a gap; set na to "class" or "missing"',
                int(is_na.to_numpy()[codes].argmax()),
            )
    return _united(names, codes)


def _marks_gaps(table: Table, label: int) -> bool:
    """Whether NA stands among numbers elsewhere, as in a file that R wrote."""
    words = (table.words(place).distinct for place in table.others([label]))
    return any((w == "NA").any() and w.str.fullmatch(r"NA|[-\d.,]*").all() for w in words)


def respelt(
    table: Table, place: int, words: Words, notes: list[str], known: Sequence[str] = ()
) -> Words:
    """Each word in its `known` spelling, or else its commonest."""
    usual = {spelling_key(word): word for word in known}
    changed = {}
    for index in np.argsort(-words.counts, kind="stable"):
        word = words.distinct.iloc[index]
        if (common := usual.setdefault(spelling_key(word), word)) != word:
            if not all(map(_is_ordinary, (word, common))):
                raise table.problem(
                    place,
                    f"'{word}' differs from '{common}' only in case or spacing; spell them alike, "
                    "or further apart",
                    int((words.codes == index).argmax()),
                )
            changed[word] = common
    if changed:
        pairs = first_of((f"'{old}' as '{new}'" for old, new in changed.items()))
        notes.append(f"In {table.title(place)}, read {', '.join(pairs)}")
    return _united(words.distinct.map(lambda word: changed.get(word, word)), words.codes)


def _is_ordinary(word: str) -> bool:
    """In AaBb beside AABB, the case is what they say."""
    return word in (word.lower(), word.upper(), word.title(), word.capitalize())


def coded(words: Words, known: Sequence[str]) -> NDArray[np.float64]:
    """Each row's place among the known categories. A gap gives NaN."""
    by_word = {word: code for code, word in enumerate(known)}
    by_key = {spelling_key(word): code for word, code in by_word.items()}
    codes = [
        by_word.get(word, by_key.get(spelling_key(word), NO_CATEGORY)) if word else np.nan
        for word in words.distinct
    ]
    return np.array(codes, float)[words.codes]


def _united(words: pd.Series, codes: NDArray[np.int32]) -> Words:
    new_codes, distinct = pd.factorize(words)
    return Words(pd.Series(distinct), new_codes[codes])
