"""The `timings` table: each case's passes, reduced to one row for each combination."""

from collections.abc import Sequence
from functools import cache

import pandas as pd

from trainlab.analysis.budgets import without_budget
from trainlab.store.records import KEYS, StudyRecord

Key = tuple[str, str]  # a cell and its provenance

_CASE = [*KEYS, "weights"]
_TIMED_TWICE = (
    *("status", "seed", "step_ms", "step_ms_min", "step_ms_q1", "step_ms_q3", "step_ms_slowest"),
    *("inference_ms", "examples_per_second", "peak_bytes", "step_nfe_forward", "step_nfe_backward"),
    "message",
)


def timed_as(studies: Sequence[StudyRecord]) -> dict[Key, Key]:
    """A first step is the same at any budget, so the shortest one's timing serves them all."""
    firsts: dict[object, Key] = {}
    found = {}
    every = [(study, cell) for study in studies for cell in study.cells]
    for study, cell in sorted(every, key=lambda pair: pair[1].updates):
        own = cell.cell, cell.provenance
        # Across studies, only the provenance shows that equal names mean equal things.
        kin = [(without_budget(cell), scope) for scope in (study.name, cell.provenance)]
        found[own] = next((firsts[each] for each in kin if each in firsts), own)
        for each in kin:
            firsts.setdefault(each, found[own])
    return found


def by_combination(records: pd.DataFrame, studies: Sequence[StudyRecord]) -> pd.DataFrame:
    """From each case's passes. Figures on trained weights get `trained_` columns."""
    if records.empty:
        return _untimed(tuple(records.dtypes.items())).copy()
    return _reduced(records, studies)


@cache
def _untimed(columns: tuple[tuple[str, object], ...]) -> pd.DataFrame:
    """pandas takes as long over no rows as over a thousand, and many runs are not timed."""
    return _reduced(pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in columns}), [])


def _reduced(records: pd.DataFrame, studies: Sequence[StudyRecord]) -> pd.DataFrame:
    cases = _fastest_passes(records)
    measured = cases[cases.weights == "initial"].drop(columns="weights").set_index(KEYS)
    known = set(measured.index)
    sources = {own: own if own in known else other for own, other in timed_as(studies).items()}
    columns = [*KEYS, "timed_as", "timed_under"]
    initial = pd.DataFrame(
        [(*own, *other) for own, other in sources.items()], columns=columns, dtype=str
    )
    initial = initial.merge(measured.rename_axis(columns[2:]).reset_index(), on=columns[2:])
    initial = initial.drop(columns="timed_under")
    trained = cases[cases.weights == "trained"].set_index(KEYS)[list(_TIMED_TWICE)]
    return initial.merge(trained.add_prefix("trained_").reset_index(), "outer", on=KEYS)


def newest_series(records: pd.DataFrame) -> pd.DataFrame:
    """Of timing records, oldest first, those since each case's last first pass."""
    if records.empty:
        return records
    starts = records[_CASE].assign(series=(records.pass_number == 1).astype(int))
    starts["series"] = starts.groupby(_CASE).series.cumsum()
    return records[starts.series == starts.groupby(_CASE).series.transform("max")]


def _fastest_passes(newest: pd.DataFrame) -> pd.DataFrame:
    """A busy machine only ever adds time, so a case's fastest pass counts."""
    passes = newest.groupby(_CASE)
    reduced = newest.assign(
        step_ms_slowest=passes.step_ms.transform("max"),
        inference_ms=passes.inference_ms.transform("min"),
        compile_seconds=passes.compile_seconds.transform("max"),
        peak_bytes=passes.peak_bytes.transform("max"),  # these two may be of one pass only
        passes=passes.step_ms.transform("count"),
    )
    failures_first = reduced.sort_values("step_ms", na_position="first", kind="stable")
    return failures_first.drop_duplicates(_CASE).drop(columns="pass_number")
