"""One level against another: the paired difference, over all and within each other level."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from trainlab.analysis import budgets
from trainlab.analysis.design import scores
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import mean_interval
from trainlab.errors import TrainlabError, unknown
from trainlab.store.records import StudyRecord
from trainlab.study.filters import meant

COLUMNS = (
    *("study", "axis", "level", "against", "factor", "within", "combinations"),
    *("difference", "low", "high", "outcome", "diverged", "diverged_against", "metric"),
    "budget",
)
OVER_ALL = "all"
_MOST_RIVALS = 4


def rivalries(study: StudyRecord) -> Iterator[tuple[str, str, str]]:
    """Each of the user's own levels with the other levels of its axis, Adam before the rest."""
    for axis in study.axes:
        labels = list(study.levels.get(axis, ())) if axis != "dataset" else []
        own = [label for label in labels if ":" in label.partition("(")[0]]
        others = sorted((label for label in labels if label not in own), key=lambda x: x != "adam")
        for place, label in enumerate(own):
            yield from ((axis, label, rival) for rival in [*others, *own[:place]][:_MOST_RIVALS])


def named(
    studies: Sequence[StudyRecord], level: object, against: object
) -> list[tuple[StudyRecord, str, str, str]]:
    """Wherever an axis has both levels. A name may leave out its module and its options."""
    axes = [
        (study, axis, study.levels.get(axis) or {str(c.settings[axis]): {} for c in study.cells})
        for study in studies
        for axis in study.axes
    ]
    found = [
        (study, axis, one, other)
        for study, axis, labels in axes
        if (one := meant(level, labels)) and (other := meant(against, labels)) and one != other
    ]
    if not found:
        known = [label for *_, labels in axes for label in labels]
        for name in (level, against):
            if not any(meant(name, labels) for *_, labels in axes):
                raise TrainlabError(unknown("level", str(name), dict.fromkeys(known)))
        raise TrainlabError(f"{level} and {against} are not two levels of one axis")
    return found


def versus(
    study: StudyRecord, trials: pd.DataFrame, axis: str, level: str, against: str
) -> pd.DataFrame:
    """At each budget, the longest first."""
    parts = {None: study} if axis in budgets.BUDGETS else budgets.parts(study)
    tables = (
        _at_one_budget(part, budgets.within(trials, part), axis, level, against).assign(budget=name)
        for name, part in parts.items()
    )
    return pd.concat(tables, ignore_index=True)[list(COLUMNS)]


def _at_one_budget(
    study: StudyRecord, trials: pd.DataFrame, axis: str, level: str, against: str
) -> pd.DataFrame:
    """In the test score, on the combinations that both levels have finished on every seed."""
    others = [other for other in study.axes if other != axis]
    final = trials[(trials.phase == "final") & (trials.status != "error")]
    final = final[final.groupby("cell").seed.transform("size") == len(study.seeds)]
    final = final.assign(
        score=scores(study, final),
        **{name: final[name].map(str) for name in study.axes},
    )
    final = with_luck(study, final)
    final["diverged"] = (final.status == "diverged") & (final.seed >= 0)
    one, other = (final[final[axis] == label] for label in (level, against))
    pairs = one.merge(other, on=[*others, "seed"], suffixes=("", "_against"))
    pairs = pairs.assign(difference=pairs.score - pairs.score_against, **{OVER_ALL: OVER_ALL})
    tables = []
    for factor in [OVER_ALL, *others]:
        groups = pairs.groupby(factor, sort=False)
        table = groups[["diverged", "diverged_against"]].sum()
        by_seed = pairs.groupby([factor, "seed"]).difference.mean().unstack()
        table = table.join(mean_interval(by_seed)).assign(combinations=groups.cell.nunique())
        tables.append(table.rename_axis("within").reset_index().assign(factor=factor))
    table = pd.concat(tables, ignore_index=True).rename(columns={"mean": "difference"})
    above, below = ["wins", "loses"][:: study.metric.sign]
    outcome = np.select([table.low > 0, table.high < 0], [above, below], "undecided")
    names = {"study": study.name, "axis": axis, "level": level, "against": against}
    return table.assign(outcome=outcome, metric=study.metric.name, **names)
