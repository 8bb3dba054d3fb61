"""A `versus` table in words."""

from collections.abc import Callable, Iterator

import pandas as pd

from trainlab.analysis.scale import Scale
from trainlab.analysis.versus import OVER_ALL
from trainlab.wording import listed, plural

_MOST_NAMED = 6
_VERBS = {"wins": "beats", "loses": "loses to", "undecided": "cannot be told from"}


def caution(scale: Scale) -> str:
    unit = (
        f"points of test {scale.name}"
        if scale.metric.percent
        else f"test {scale.name}, where {scale.direction}"
    )
    return (
        f"Differences are in {unit}, paired by seed, with 95% intervals. {scale.floor_note} "
        "Where nothing differs, one row in twenty still wins or loses."
    )


def each(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    pairs = table.groupby(["study", "axis", "level", "against", "budget"], sort=False, dropna=False)
    return (rows for _, rows in pairs)


def at_budget(rows: pd.DataFrame) -> str:
    return "" if pd.isna(budget := rows.budget.iloc[0]) else f" at {budget}"


def sentence(rows: pd.DataFrame, scale: Scale, name: Callable[[object], str] = str) -> str:
    whole, parts = rows.iloc[0], rows[rows.factor != OVER_ALL]
    text = (
        f"{name(whole.level)} {_VERBS[whole.outcome]} {name(whole.against)}{at_budget(rows)}: "
        f"{scale.difference(whole.difference, whole.low, whole.high)} {scale.gap_unit} over "
        f"{plural(whole.combinations, 'combination')}."
    )
    for outcome in ("wins", "loses"):
        own = parts[parts.outcome == outcome]
        places = [f"{row.factor} {name(row.within)}" for row in own.itertuples()]
        if places:
            more = [f"{len(places) - _MOST_NAMED} more"] if len(places) > _MOST_NAMED else []
            text += f" It {outcome} with {listed([*places[:_MOST_NAMED], *more])}."
    return text


def as_text(rows: pd.DataFrame, scale: Scale, name: Callable[[object], str] = str) -> pd.DataFrame:
    columns = {
        "within": [
            OVER_ALL if row.factor == OVER_ALL else f"{row.factor} {name(row.within)}"
            for row in rows.itertuples()
        ],
        "difference": list(map(scale.difference, rows.difference, rows.low, rows.high)),
        "outcome": list(rows.outcome),
    }
    if rows.diverged.any() or rows.diverged_against.any():
        columns["diverged"] = list(map("{} to {}".format, rows.diverged, rows.diverged_against))
    return pd.DataFrame(columns)
