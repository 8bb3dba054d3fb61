"""The `timings` table: each case's passes, reduced to one row for each combination."""

import pandas as pd

from trainlab.records import KEYS

_CASE = [*KEYS, "weights"]
_TIMED_TWICE = (
    *("status", "seed", "step_ms", "step_ms_min", "step_ms_q1", "step_ms_q3", "step_ms_slowest"),
    *("inference_ms", "examples_per_second", "peak_bytes", "step_nfe_forward", "step_nfe_backward"),
    "message",
)


def by_combination(records: pd.DataFrame) -> pd.DataFrame:
    """From timing records, oldest first. Figures on trained weights get `trained_` columns."""
    cases = _fastest_passes(records)
    initial = cases[cases.weights == "initial"].drop(columns="weights")
    trained = cases[cases.weights == "trained"].set_index(KEYS)[list(_TIMED_TWICE)]
    return initial.merge(trained.add_prefix("trained_").reset_index(), "outer", on=KEYS)


def _fastest_passes(records: pd.DataFrame) -> pd.DataFrame:
    """A busy machine only ever adds time, so of a case's newest series the fastest pass counts."""
    starts = records.assign(series=(records.pass_number == 1).astype(int))
    starts["series"] = starts.groupby(_CASE).series.cumsum()
    newest = records[starts.series == starts.groupby(_CASE).series.transform("max")]
    passes = newest.groupby(_CASE)
    reduced = newest.assign(
        step_ms_slowest=passes.step_ms.transform("max"),
        inference_ms=passes.inference_ms.transform("min"),
        passes=passes.step_ms.transform("count"),
    )
    failures_first = reduced.sort_values("step_ms", na_position="first", kind="stable")
    return failures_first.drop_duplicates(_CASE).drop(columns="pass_number")
