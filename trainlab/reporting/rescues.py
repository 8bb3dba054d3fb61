"""Advice on the levels that mostly fail."""

import math
from collections.abc import Iterator
from typing import Any

from trainlab.analysis.overview import Overview
from trainlab.analysis.rescues import AVOID, OPEN, RESCUED
from trainlab.reporting.document import bold, code
from trainlab.wording import listed, percent, plural

_MOST_ADVISED = 6


def advice(overview: Overview) -> Iterator[str]:
    table = overview.table("rescues")
    rows = table.head(_MOST_ADVISED).itertuples()
    for row in sorted(rows, key=lambda row: (AVOID, OPEN, RESCUED).index(row.verdict)):
        yield _advice(overview, row)
    if (more := len(table) - _MOST_ADVISED) > 0:
        yield f"The table {code('rescues')} has {plural(more, 'more broken level')}."


def _advice(overview: Overview, row: Any) -> str:
    def named(axis: str, level: str) -> str:
        return f"{axis} {code(overview.spelled(axis, level))}"

    level, scale = named(row.factor, row.level), overview.scale
    fail = f"{percent(row.failing, 0)}% of its combinations fail"
    if row.verdict == AVOID and row.failing == 1:
        return f"{bold('Avoid')} {level}: {fail}."
    company = listed([named(*each) for each in row.company] or ["no other broken level"])

    def gap(lead: float, low: float, high: float) -> str:
        ends, word = ((low, high), "better") if lead >= 0 else ((-high, -low), "worse")
        return f"{scale.amount(abs(lead))}{scale.interval(*ends)} {word}"

    reaches = f"with {company} it reaches {scale.level(row.score)}"
    result = f"{reaches}, {gap(row.lead, row.low, row.high)} than the mean of those that train well"
    if row.verdict == AVOID:
        return f"{bold('Avoid')} {level}: {fail}. Even {result}."
    if row.verdict == OPEN:
        return f"{bold('Risky:')} {level}. {fail}. Its best result is unsure: {result}."
    if not math.isnan(row.peers_lead):
        peers = gap(row.peers_lead, row.peers_low, row.peers_high)
        reaches += f". That is {peers} than the mean of the sound {row.factor} levels there"
    return f"{bold('Needs company:')} {level}. {fail}, but {reaches}."
