"""The `leads` table: whether one level's lead over another lasts from a short budget to a long."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from trainlab.analysis import budgets, design
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import pair_intervals
from trainlab.store.records import StudyRecord

HOLDS, REVERSES, ENDS_BETTER = "holds at both", "reverses", "ends better"
ENDS_LEVEL, LEARNS_FASTER = "learns faster, ends level", "learns faster, end open"
LEVEL, UNDECIDED = "level at both", "undecided"
TRAINING_WELL = "training well"

_ESTIMATES = ("short", "long", "change")
_ENDS = {"mean": "", "low": "_low", "high": "_high"}
COLUMNS = (
    *("study", "factor", "level", "against", "verdict", "short_budget", "long_budget"),
    *(name + end for name in _ESTIMATES for end in _ENDS.values()),
    *("margin", "scope", "best", "headline"),
)


def leads(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Between the shortest budget and the longest, on the same combinations and seeds."""
    tables = list(_of_each_axis(study, cells, trials))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    return table[list(COLUMNS)].astype({"headline": bool})


def _of_each_axis(
    study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    parts = budgets.parts(study)
    if len(parts) < 2 or not design.is_whole(study):
        return
    long, *_, short = parts
    everything = design.scored(study, trials)
    everything = everything.assign(validation=design.validation_scores(study, everything))
    well = everything[everything.cell.isin(cells.cell[cells.trains_well])]
    for axis in design.varied(everything, [a for a in parts[long].axes if a != "dataset"]):
        narrows = len(well) < len(everything) and well[axis].nunique() > 1
        final = well if narrows else everything
        sides = (budgets.within(final, parts[budget]) for budget in (short, long))
        yield compared(study, axis, *sides).assign(
            study=study.name,
            factor=axis,
            short_budget=short,
            long_budget=long,
            scope=TRAINING_WELL if narrows else "all",
        )


def compared(
    study: StudyRecord, axis: str, short: pd.DataFrame, long: pd.DataFrame
) -> pd.DataFrame:
    """Every two levels, from each budget's trials with their `score` and their `validation`."""
    sign = study.metric.sign  # from here on, higher is better
    means = (sign * side.groupby(axis, sort=False).validation.mean() for side in (short, long))
    orders = [list(each.sort_values(ascending=False, kind="stable").index) for each in means]
    early, late = (
        sign * with_luck(study, side).groupby([axis, "seed"]).score.mean().unstack()
        for side in (short, long)
    )
    one, other = zip(*itertools.combinations(orders[1], 2), strict=True)
    at_first, at_last = (_side(pair_intervals(each, one, other)) for each in (early, late))
    # `level` is the one that is ahead at the short budget, or else at the long one.
    turned = np.where(at_first, at_first, at_last) < 0
    level, against = np.where(turned, [other, one], [one, other]).tolist()
    columns = {"level": level, "against": against, "best": orders[1][0]}
    for name, by_seed in zip(_ESTIMATES, (early, late, late - early), strict=True):
        found = pair_intervals(by_seed, level, against)
        columns |= {name + suffix: found[end] for end, suffix in _ENDS.items()}
    table = pd.DataFrame(columns | {"margin": design.margin(study.metric, long.score.mean())})
    table["verdict"] = _verdicts(table)
    return table.assign(headline=table.index.isin(_headlines(table, *orders)))


def _side(intervals: pd.DataFrame) -> np.ndarray:
    """Of zero."""
    return np.select([intervals.low > 0, intervals.high < 0], [1, -1])


def _verdicts(table: pd.DataFrame) -> np.ndarray:
    starts_ahead, ends_ahead = table.short_low > 0, table.long_low > 0
    starts_level, ends_level = (
        (table[f"{side}_low"] >= -table.margin) & (table[f"{side}_high"] <= table.margin)
        for side in ("short", "long")
    )
    cases = {
        ENDS_LEVEL: starts_ahead & ends_level & (~ends_ahead | (table.change_high < 0)),
        HOLDS: starts_ahead & ends_ahead,
        REVERSES: starts_ahead & (table.long_high < 0),
        LEARNS_FASTER: starts_ahead,
        ENDS_BETTER: ends_ahead,
        LEVEL: starts_level & ends_level,
    }
    return np.select(list(cases.values()), list(cases), UNDECIDED)


def _headlines(table: pd.DataFrame, short: list[str], long: list[str]) -> list[int]:
    """The rows that a finding tells: one pair, and a second if the budget matters to that.

    The levels come best first, on validation.
    """
    rows = {
        frozenset(pair): n for n, pair in enumerate(zip(table.level, table.against, strict=True))
    }
    pairs = [(long[0], long[-1]), (short[0], long[0]), (short[0], short[-1])]
    wanted = list(dict.fromkeys(rows[frozenset(pair)] for pair in pairs if pair[0] != pair[1]))
    shown = [row for row in wanted if table.verdict[row] not in (LEVEL, UNDECIDED)] or wanted[:1]
    news = [row for row in shown[1:] if table.verdict[row] not in (HOLDS, table.verdict[shown[0]])]
    return shown[:1] + news[:1]
