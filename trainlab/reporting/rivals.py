"""A `versus` table in words."""

from collections.abc import Callable, Iterator

import pandas as pd

from trainlab.analysis.versus import OVER_ALL
from trainlab.analysis.wording import listed, plural, points

_MOST_NAMED = 6
_VERBS = {"wins": "beats", "loses": "loses to", "undecided": "cannot be told from"}
CAUTION = (
    "Differences are in points of test accuracy, paired by seed, with 95% intervals. A diverged "
    "trial scores chance. Where nothing differs, one row in twenty still wins or loses."
)


def each(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (rows for _, rows in table.groupby(["study", "axis", "level", "against"], sort=False))


def sentence(rows: pd.DataFrame, name: Callable[[object], str] = str) -> str:
    whole, parts = rows.iloc[0], rows[rows.factor != OVER_ALL]
    text = (
        f"{name(whole.level)} {_VERBS[whole.outcome]} {name(whole.against)}: "
        f"{points(whole.difference, whole.low, whole.high)} points over "
        f"{plural(whole.combinations, 'combination')}."
    )
    for outcome in ("wins", "loses"):
        own = parts[parts.outcome == outcome]
        places = [f"{row.factor} {name(row.within)}" for row in own.itertuples()]
        if places:
            more = [f"{len(places) - _MOST_NAMED} more"] if len(places) > _MOST_NAMED else []
            text += f" It {outcome} with {listed([*places[:_MOST_NAMED], *more])}."
    return text


def as_text(rows: pd.DataFrame, name: Callable[[object], str] = str) -> pd.DataFrame:
    columns = {
        "within": [
            OVER_ALL if row.factor == OVER_ALL else f"{row.factor} {name(row.within)}"
            for row in rows.itertuples()
        ],
        "difference": list(map(points, rows.difference, rows.low, rows.high)),
        "outcome": list(rows.outcome),
    }
    if rows.diverged.any() or rows.diverged_against.any():
        columns["diverged"] = list(map("{} to {}".format, rows.diverged, rows.diverged_against))
    return pd.DataFrame(columns)
