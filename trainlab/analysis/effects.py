"""The `effects` and `variance` tables: what levels do to the test score, and how much each matters.

An effect is worked out within each seed and then averaged, so that what a seed does to all
combinations at once cancels, and the interval comes from how the seeds disagree.
"""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from trainlab.analysis.design import contrast, is_whole, scored, terms
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import f_test, mean_interval
from trainlab.search.base import REDRAWS
from trainlab.store.records import StudyRecord

_LABELS = ("factor", "level", "factor_2", "level_2")
EFFECT_COLUMNS = (
    *("study", *_LABELS, "score", "effect", "effect_low", "effect_high"),
    *("survivors_effect", "seeds", "diverged"),
    *("well_score", "well_effect", "well_effect_low", "well_effect_high", "updates"),
)
VARIANCE_COLUMNS = ("study", "term", "factor", "factor_2", "share", "p", "well_share", "well_p")
_SMALL = 0.01
HIGHER_ORDERS, SEED_NOISE = "higher orders", "seed noise"


def effects(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    final, well = _scopes(study, cells, trials)
    final = final.assign(
        diverged=final.status == "diverged", updates=final.cell.map(cells.set_index("cell").updates)
    )
    tables, within_well = [], list(terms(well, study.axes))
    lucky, lucky_well = (with_luck(study, each) for each in (final, well))
    for factors in terms(final, study.axes):
        groups = final.groupby(factors, sort=False)
        table = groups.agg(diverged=("diverged", "sum"), updates=("updates", "mean"))
        table = table.join(_estimates(lucky, factors))
        table["survivors_effect"] = _by_seed(final, factors, study.metric.test).mean(axis=1)
        if factors in within_well:
            table = table.join(_estimates(lucky_well, factors).add_prefix("well_"))
        names = dict(zip(_LABELS[::2], factors, strict=False))
        table = table.rename_axis(list(_LABELS[1::2][: len(factors)])).reset_index()
        tables.append(table.assign(study=study.name, seeds=final.seed.nunique(), **names))
    rows = [row for table in tables for row in table.to_dict("records")]
    return pd.DataFrame(rows, columns=list(EFFECT_COLUMNS))


def variance(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    final, well = _scopes(study, cells, trials)
    within_well = {row["term"]: row for row in _shares(with_luck(study, well), study.axes)}
    rows = [
        {"study": study.name, **row}
        | {f"well_{name}": within_well.get(row["term"], {}).get(name) for name in ("share", "p")}
        for row in _shares(with_luck(study, final), study.axes)
    ]
    table = pd.DataFrame(rows, columns=list(VARIANCE_COLUMNS))
    return table.astype(dict.fromkeys(VARIANCE_COLUMNS[4:], float))


def differences(final: pd.DataFrame, axis: str, level: str) -> pd.DataFrame:
    """This level's score less that of each level of its axis, with the interval."""
    by_seed = final.groupby([axis, "seed"], sort=False).score.mean().unstack(sort=False)
    return mean_interval(by_seed.loc[level] - by_seed)


def _scopes(
    study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scored trials of the whole study, and of the combinations that train well."""
    needed = ["cell", "phase", "seed", "status", "search_luck", study.metric.test, *study.axes]
    final = scored(study, (trials if is_whole(study) else trials[:0])[needed])
    return final, final[final.cell.isin(cells.cell[cells.trains_well])]


def _estimates(final: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    interval = mean_interval(_by_seed(final, factors, "score"))
    names = {"mean": "effect", "low": "effect_low", "high": "effect_high"}
    means = final[final.seed >= 0].groupby(factors).score.mean()
    return interval.rename(columns=names).assign(score=means)


def _by_seed(final: pd.DataFrame, factors: list[str], metric: str) -> pd.DataFrame:
    """A row for each level or pair, and a column for each seed."""
    keys = [final[column] for column in (*factors, "seed")]
    return contrast(final, factors, metric).groupby(keys).first().unstack()


def _shares(lucky: pd.DataFrame, axes: Sequence[str]) -> Iterator[dict[str, object]]:
    """Sums of squares over the total. Each term is tested against how the seeds disagree on it,
    and the redraws of the searches."""
    final, redraws = lucky[lucky.seed >= 0], lucky[lucky.seed < 0]
    if final.cell.nunique() < 2 or final.score.nunique() < 2:
        return
    if (size := final.score.abs().max()) < _SMALL:  # rounding is told from noise by its size
        final, redraws = (each.assign(score=each.score / size) for each in (final, redraws))
    seeds, total = final.seed.nunique(), _squares(final.score - final.score.mean())
    noise = _squares(final.score - final.groupby("cell").score.transform("mean"))
    rest, factor_count = total - noise, 0
    for factors in terms(final, axes):
        by_seed = contrast(final, factors)
        steady = by_seed.groupby([final[factor] for factor in factors]).transform("mean")
        freedom = math.prod(final[factor].nunique() - 1 for factor in factors)
        squares, within = _squares(steady), _squares(by_seed - steady)
        if len(redraws):  # one search serves all seeds, so its luck counts as often
            within += _squares(contrast(redraws, factors)) * seeds * (seeds - 1) / (REDRAWS - 1)
        yield {
            "term": " × ".join(factors),
            **dict(zip(_LABELS[::2], factors, strict=False)),
            "share": squares / total,
            "p": f_test(squares, within, freedom, freedom * (seeds - 1)),
        }
        rest -= squares
        factor_count += len(factors) == 1
    if factor_count > 2:
        yield {"term": HIGHER_ORDERS, "share": max(0, rest) / total}
    yield {"term": SEED_NOISE, "share": noise / total if seeds > 1 else None}


def _squares(values: pd.Series) -> float:
    return float((values**2).sum())
