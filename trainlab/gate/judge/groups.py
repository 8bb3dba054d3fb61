"""The sets of cases that a change could have touched: all, a level, two levels, or one case."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

Levels = dict[str, str]

_FEWEST_IN_A_PAIR = 8  # a smaller one is hardly more than its single cases


class Kind(IntEnum):
    """From the simplest explanation to the most particular."""

    ALL = 0
    LEVEL = 1
    PAIR = 2
    CASE = 3


class Groups:
    def __init__(self, cases: pd.DataFrame, facets: Sequence[str]) -> None:
        """Of groups with the same members, only the simplest is kept."""
        found: dict[tuple[int, ...], tuple[Kind, Levels]] = {}
        for kind, levels, members in _candidates(cases, facets):
            found.setdefault(tuple(members), (kind, levels))
        self.kinds = np.array([kind for kind, _ in found.values()])
        self.levels = [levels for _, levels in found.values()]
        self.cells = cases.cell.to_numpy()
        self.of_one_combination = np.array([len(set(self.cells[list(m)])) == 1 for m in found])
        columns = [case for members in found for case in members]
        starts = np.cumsum([0, *map(len, found)])
        self.members = csr_array((np.ones(len(columns)), columns, starts), (len(found), len(cases)))


def _candidates(
    cases: pd.DataFrame, facets: Sequence[str]
) -> Iterator[tuple[Kind, Levels, list[int]]]:
    rows = [{**c.levels, "study": c.study, "engine": c.engine} for c in cases.itertuples()]
    varied = [facet for facet in facets if len({row.get(facet) for row in rows}) > 1]

    def split(*by: str) -> Iterator[tuple[Levels, list[int]]]:
        members = defaultdict(list)
        for number, row in enumerate(rows):
            members[tuple(row[facet] for facet in by)].append(number)
        return ((dict(zip(by, key, strict=True)), found) for key, found in members.items())

    yield Kind.ALL, {}, list(range(len(rows)))
    pairs = list(itertools.combinations(varied, 2))
    for by in [*((facet,) for facet in varied), *(pair for pair in pairs if "engine" in pair)]:
        yield from ((Kind.LEVEL, *group) for group in split(*by))
    for pair in pairs:
        yield from ((Kind.PAIR, *g) for g in split(*pair) if len(g[1]) >= _FEWEST_IN_A_PAIR)
    own = list(cases.own_levels)
    for members in cases.groupby("cell", sort=False).indices.values():
        yield Kind.CASE, own[members[0]], list(members)
        for case in members:
            yield Kind.CASE, {"engine": rows[case]["engine"], **own[case]}, [case]


def spelled(levels: Mapping[str, str]) -> str:
    return " ".join(f"{facet}={level}" for facet, level in levels.items())
