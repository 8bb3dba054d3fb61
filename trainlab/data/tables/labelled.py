"""A table with labels as examples: which rows and columns count, and as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.data import leaks
from trainlab.data.examples import Examples
from trainlab.data.kinship import first_of_each, row_checksums
from trainlab.data.problems import Problems
from trainlab.data.tables import features
from trainlab.data.tables.categories import category_words, coded, label_words, respelt
from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.options import TableOptions
from trainlab.data.tables.table import Table, Words
from trainlab.data.tables.totals import total_rows
from trainlab.errors import TrainlabError
from trainlab.store.records import Columns
from trainlab.tasks import Task
from trainlab.tasks.classification import evident_task
from trainlab.wording import plural

_SAVED_INDEX = re.compile(r"|(Unnamed: ?\d+|\.{3}\d+)(\.\d+)?|level_0")  # as pandas and R name it
_MOST_CATEGORIES = 1000


@dataclass
class _Column:
    place: int
    values: features.Values
    categories: tuple[str, ...] | None = None
    left_out: str = ""  # why, if it is


@dataclass
class Labelled:
    """It reads the training table, which settles the task and the columns, and then a test one."""

    options: TableOptions
    task: type[Task] | None
    notes: list[str] = field(default_factory=list)
    columns: Columns = field(init=False)
    _classes: Sequence[str] = ()

    def training(self, table: Table, labels: Sequence[int]) -> Examples:
        problems = Problems()
        places, worded, kept = self._places(table, labels, problems)
        y = self._targets(table, labels, places, problems, self.notes)
        numbers, found = Numbers(table, [p for p in places if p not in worded]), []
        for place in places:
            with problems.gathering():
                found.append(self._column(table, place, numbers, place in worded, place in kept))
        groups = None
        with problems.gathering():
            groups = self._groups(table)
        if y is not None:
            self._judge(table, found, kept, y, groups, problems)
        problems.refuse()
        assert y is not None
        for why in dict.fromkeys(each.left_out for each in found if each.left_out):
            titles = [table.title(each.place) for each in found if each.left_out == why]
            self.notes.append(
                f"Left out the column{'s' * (len(titles) > 1)} {', '.join(titles)}: {why}"
            )
        if not (used := [each for each in found if not each.left_out]):
            raise TrainlabError(
                ". ".join([f"{table.where} has no feature beside its label", *self.notes])
            )
        self.columns = self._described(table, used)
        x = np.array([each.values for each in used]).T
        return self._whole(table, Examples(x, y, groups=groups), self.notes)

    def test(self, table: Table, labels: Sequence[int]) -> Examples:
        problems, notes = Problems(), list[str]()
        y = self._targets(table, labels, table.others(labels), problems, notes)
        with problems.gathering():
            x = features.values(table, self.columns)
        problems.refuse()
        assert y is not None
        found = self._whole(table, Examples(x, y, groups=self._groups(table)), notes)
        self.notes += [f"Test rows: {note}" for note in notes]
        return found

    def _places(
        self, table: Table, labels: Sequence[int], problems: Problems
    ) -> tuple[list[int], set[int], set[int]]:
        """Of the features, of those that are categories, and of those to keep in any case."""

        def named(names: Sequence[str] | None) -> list[int]:
            places = []
            for name in names or ():
                with problems.gathering():
                    places.append(table.find(name))
            return list(dict.fromkeys(places))

        options = self.options
        worded, kept, chosen = map(named, (options.categorical, options.keep, options.features))
        apart = {*named([options.group] if options.group else [])} - {*kept}
        places = chosen or table.others({*labels, *named(options.ignore), *apart})
        for place in {*places, *worded, *kept}:
            if place in labels:
                problems.add(table.problem(place, "it is the label, and cannot be a feature too"))
            elif place not in places:
                problems.add(table.problem(place, "it is named in an option, but is no feature"))
        return [p for p in places if p not in labels], {*worded, *table.worded}, {*kept}

    def _targets(
        self,
        table: Table,
        labels: Sequence[int],
        places: Sequence[int],
        problems: Problems,
        notes: list[str],
    ) -> NDArray[Any] | None:
        """The table loses the rows that are no examples."""
        notes += table.drop(table.rows_equal_to(table.names), "repeating the header")
        notes += table.drop(total_rows(table, [*places, *labels]), "summing up the others")
        with problems.gathering():
            y, gaps = self._read_targets(table, labels, places, notes)
            notes += table.drop(gaps, "without a label")
            return y[~gaps]
        return None

    def _read_targets(
        self, table: Table, labels: Sequence[int], places: Sequence[int], notes: list[str]
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        if self.task and self.task.per_token:
            raise TrainlabError("the task language needs the data set text, or rows of token ids")
        if self.task and self.task.numeric:
            numbers = Numbers(table, [*places, *labels])
            y = np.stack([numbers.read(place, "regression needs one") for place in labels], axis=1)
            return y, np.isnan(y.sum(axis=1))
        (label,), options = labels, self.options
        words = label_words(table, label, options.na, drops_gaps=options.missing == "drop")
        self.task = self.task or evident_task(words.distinct.to_numpy(str), table.where)
        distinct, codes = respelt(table, label, words, notes, self._classes)
        self._classes = self._classes or list(distinct)
        return pd.Categorical.from_codes(codes, distinct), (distinct == "").to_numpy()[codes]

    def _column(
        self, table: Table, place: int, numbers: Numbers, worded: bool, kept: bool
    ) -> _Column:
        left_out = partial(_Column, place, np.empty(0), None)
        is_index = all(map(_SAVED_INDEX.fullmatch, table.names[: place + 1]))
        if is_index and not (kept or self.options.features):
            return _Column(place, _codes(table.words(place)), (), "a saved index")
        if not table.names[place]:
            raise table.problem(place, "it has values but no name; name it or delete it")
        table.find(table.names[place])  # which refuses two of one name
        if not worded and (values := numbers.unless_text(place)) is not None:
            filled = values[~np.isnan(values)]
            if not len(filled):
                return left_out("empty")
            # A median would erase a flag that is 1 or blank.
            if len(filled) == len(values) or np.ptp(filled) or self.options.missing is not None:
                return _Column(place, values)
        words = table.words(place)
        count = len(words.distinct)
        most = min(_MOST_CATEGORIES, max(len(table) / 2, leaks.FEW_VALUES))
        if count > most and not (worded or kept):
            return _Column(place, _codes(words), (), "text with too many values to be categories")
        if count > _MOST_CATEGORIES:
            raise table.problem(
                place, f"{count:,} categories are more than {_MOST_CATEGORIES:,}; ignore it"
            )
        words = respelt(table, place, category_words(table, place), self.notes)
        known = tuple(sorted(filter(None, words.distinct)))
        return _Column(place, coded(words, known), known) if known else left_out("empty")

    def _groups(self, table: Table) -> NDArray[Any] | None:
        """Each row's, by its name. A row without one is alone."""
        if not self.options.group:
            return None
        distinct, codes = category_words(table, table.find(self.options.group))
        return distinct.mask(distinct == "").to_numpy(object)[codes]

    def _judge(
        self,
        table: Table,
        found: list[_Column],
        kept: set[int],
        y: NDArray[Any],
        groups: NDArray[Any] | None,
        problems: Problems,
    ) -> None:
        """Leave out what only numbers the rows, and refuse what gives their labels away."""
        # Whoever lists the features has chosen any counter among them.
        chosen = bool(self.options.features)
        for each in found if not chosen else ():
            others = (other for other in found if other is not each and not other.left_out)
            is_plain = each.categories is None and not each.left_out and each.place not in kept
            if is_plain and leaks.numbers_the_rows(each.values) and any(others):
                each.left_out = "row numbers; keep would make them a feature"
        if not (used := [each.values for each in found if not each.left_out]):
            return
        keys = row_checksums(np.array(used).T) if groups is None else groups
        # Free text is no feature, and may still show that rows belong together.
        judged = [
            c for c in found if c.place not in kept and (c.categories == () or not c.left_out)
        ]
        suspects = [leaks.Suspect(c.values, c.categories is not None) for c in judged]
        for index, leak in leaks.leaks(suspects, y, first_of_each(keys), alone=len(used) == 1):
            name = table.names[judged[index].place]
            if leak is leaks.REPEATS or not (
                judged[index].left_out or (chosen and leak is leaks.ORDER)
            ):
                remedy = f'set group = "{name}"' if name else "name it, and make it the group"
                remedy = remedy if leak is leaks.REPEATS else "list it in ignore"
                what = f"it {leak}; {remedy}, or if that is wrong, list it in keep"
                problems.add(table.problem(judged[index].place, what))

    def _described(self, table: Table, used: list[_Column]) -> Columns:
        worded = {table.names[each.place]: each.categories for each in used if each.categories}
        kinds = f", with categories in {', '.join(worded)}" if worded else " of numbers"
        self.notes.insert(0, plural(len(used), "column") + kinds)
        missing = self.options.missing
        return Columns(
            names=tuple(table.names[each.place] for each in used),
            categories=worded,
            fill=missing if isinstance(missing, float) else None,
            decimal_comma=table.dialect.decimal == ",",
        )

    def _whole(self, table: Table, found: Examples, notes: list[str]) -> Examples:
        if self.options.missing != "drop":
            return found
        gaps = np.isnan(found.x).any(axis=1)
        notes += table.drop(gaps, "with a gap")
        return found.taken(np.flatnonzero(~gaps))


def _codes(words: Words) -> features.Values:
    return np.where((words.distinct == "").to_numpy()[words.codes], np.nan, words.codes)
