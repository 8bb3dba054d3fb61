"""Advice on the levels that mostly fail."""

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
    ends = (row.low, row.high) if row.lead >= 0 else (-row.high, -row.low)
    result = (
        f"with {company} it reaches {scale.level(row.score)}, {scale.amount(abs(row.lead))}"
        f"{scale.interval(*ends)} {'better' if row.lead >= 0 else 'worse'} than the mean of those "
        "that train well"
    )
    return {
        AVOID: f"{bold('Avoid')} {level}: {fail}. Even {result}.",
        OPEN: f"{bold('Risky:')} {level}. {fail}. Its best result is unsure: {result}.",
        RESCUED: f"{bold('Needs company:')} {level}. {fail}, but {result}.",
    }[row.verdict]
