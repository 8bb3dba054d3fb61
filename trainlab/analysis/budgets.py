"""A study with `epochs` or `steps` as an axis, as one study for each budget.

What wins a short training often loses a long one, so nothing is averaged over budgets.
"""

import pandas as pd

from trainlab.store.records import CellRecord, StudyRecord
from trainlab.wording import plural

BUDGETS = ("epochs", "steps")


def budget_axis(study: StudyRecord) -> str | None:
    return next((axis for axis in study.axes if axis in BUDGETS), None)


def each_budget(study: StudyRecord) -> dict[str | None, StudyRecord]:
    """By names such as "40 epochs", the longest first. A study's only budget has no name."""
    if not (axis := budget_axis(study)):
        return {None: study}
    others = [other for other in study.axes if other != axis]
    counts = sorted({int(str(cell.settings[axis])) for cell in study.cells}, reverse=True)
    return {
        plural(count, axis.removesuffix("s")): study.model_copy(
            update={"axes": others, "cells": [c for c in study.cells if c.settings[axis] == count]}
        )
        for count in counts
    }


def parts(study: StudyRecord) -> dict[str | None, StudyRecord]:
    """As `each_budget`, unless the budgets themselves are all that the study compares."""
    return each_budget(study) if len(study.axes) > 1 else {None: study}


def length(study: StudyRecord, part: StudyRecord) -> int:
    """That part's epochs or steps."""
    return int(str(part.cells[0].settings[str(budget_axis(study))]))


def longest(study: StudyRecord) -> StudyRecord:
    return next(iter(parts(study).values()))


def without_budget(cell: CellRecord) -> tuple[object, ...]:
    """Equal for combinations that differ in nothing else."""
    return tuple(item for item in cell.settings.items() if item[0] not in BUDGETS)


def within(table: pd.DataFrame, part: StudyRecord) -> pd.DataFrame:
    """The rows of its combinations."""
    return table[table.cell.isin([cell.cell for cell in part.cells])]
