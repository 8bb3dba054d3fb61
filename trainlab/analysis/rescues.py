"""The `rescues` table: whether a level that mostly fails trains well in the right company."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trainlab.analysis import budgets, design
from trainlab.analysis.luck import with_luck
from trainlab.analysis.stats import mean_interval
from trainlab.store.records import StudyRecord

RESCUED, OPEN, AVOID = "rescued", "open", "avoid"
COLUMNS = (
    *("study", "factor", "level", "failing", "verdict", "company", "combinations"),
    *("score", "lead", "low", "high", "tolerance"),
    *("peers_score", "peers_lead", "peers_low", "peers_high"),
)

_TOLERANCE = 0.1  # of what those that train well gain over the trivial baseline
_MOST_NAMED = 3  # levels in a company, unless it is a whole combination

Level = tuple[str, str]
Company = tuple[Level, ...]


def rescues(study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """At the longest budget, against the mean of the combinations that train well."""
    study = budgets.longest(study)
    cells = budgets.within(cells, study)
    rows = []
    if cells.trains_well.any() and (broken := design.broken_levels(study, cells)):
        final, tolerance = _against_those_that_train_well(study, cells, trials)
        for axis, level in (each for each in broken if each[0] != "dataset"):
            others = [other for other in study.axes if other != axis]
            found = judged(final[final[axis] == level], others, broken, tolerance)
            rows.append(
                {"study": study.name, "factor": axis, "level": level, "tolerance": tolerance}
                | {"failing": cells.fails[cells[axis].map(str) == level].mean()}
                | found
                | _against_its_peers(final, (axis, level), found["company"], broken)
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def _against_those_that_train_well(
    study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame
) -> tuple[pd.DataFrame, float]:
    """Each trial's `lead` and `val_lead` within its seed and data set, and the tolerance."""
    final, sign = design.scored(study, budgets.within(trials, study)), study.metric.sign
    final = with_luck(study, final)
    well = final.cell.isin(cells.cell[cells.trains_well])
    gains = sign * (final.score - design.trivial(study, final, study.metric.test))
    gain = gains[well & (final.seed >= 0)].mean()

    def lead(scores: pd.Series) -> pd.Series:
        usual = scores.where(well).groupby([final.dataset, final.seed]).transform("mean")
        return sign * (scores - usual)

    survival = -gain * (final.status != "ok")  # if there is no validation split
    val_lead = lead(design.validation_scores(study, final)).fillna(survival)
    final = final.assign(lead=lead(final.score), val_lead=val_lead).dropna(subset="lead")
    return final, _TOLERANCE * gain


def _against_its_peers(
    final: pd.DataFrame, own: Level, company: Company, broken: Sequence[Level]
) -> dict[str, float]:
    """The sound levels of its axis in the same company, which may well help them too."""
    named = dict(company)
    kept = pd.Series(True, final.index)
    for axis, level in named.items():
        kept &= final[axis] == level
    for axis, level in set(broken) - {own}:
        kept &= axis in named or final[axis] != level
    rows, is_own = final[kept], final[own[0]][kept] == own[1]
    ours, peers = rows[is_own], rows[~is_own]
    leads = ours.groupby("seed").lead.mean() - peers.groupby("seed").lead.mean()
    lead, low, high = mean_interval(leads.to_frame().T).iloc[0]
    score = peers.score[peers.seed >= 0].mean()
    return {"peers_score": score, "peers_lead": lead, "peers_low": low, "peers_high": high}


def judged(
    own: pd.DataFrame, others: Sequence[str], broken: Sequence[Level], tolerance: float
) -> dict[str, Any]:
    """From one level's trials."""
    companies, members = zip(*_companies(own, others, broken), strict=True)
    seeds, seed_of = np.unique(own.seed, return_inverse=True)

    def by_seed(column: str) -> np.ndarray:
        values = own[column].to_numpy(float)
        return np.array([np.bincount(seed_of[m], values[m]) * len(seeds) / len(m) for m in members])

    real, leads = seeds >= 0, by_seed("lead")  # the others are redraws of the searches
    validation, test, count = by_seed("val_lead")[:, real], leads[:, real], real.sum()
    sizes = np.array(list(map(len, companies)))

    def chosen(on: np.ndarray) -> int:
        """The best of the simplest that suffice, or else the best."""
        means = on.mean(axis=1)
        simplicity = np.where(means >= -tolerance / 2, -sizes, -np.inf)
        return int(np.lexsort((-means, -simplicity))[0])

    best = chosen(validation)
    # A lucky training is lucky on both splits, so each seed also tests what the next few choose.
    # All the others would too often agree on a company that was lucky every time.
    following = np.arange(1, max(1, count // 2) + 1)
    held_out = [
        test[chosen(validation.take(seed + following, axis=1, mode="wrap")), seed]
        for seed in range(count)
    ]
    highest = validation.mean(axis=1).argmax()
    rows = [leads[best], [*leads[best, ~real], *held_out], leads[highest]]
    found = mean_interval(pd.DataFrame(rows, columns=seeds))
    lows, highs = (found[end].fillna(found["mean"]) for end in ("low", "high"))
    verdict = OPEN
    if lows.iloc[:2].min() > -tolerance:
        verdict = RESCUED
    elif highs.max() < -tolerance:
        verdict = AVOID
    trials = own.iloc[members[best]].query("seed >= 0")
    return {
        "verdict": verdict,
        "company": companies[best],
        "combinations": trials.cell.nunique(),
        "score": trials.score.mean(),
        **found.iloc[0].rename({"mean": "lead"}),
    }


def _companies(
    own: pd.DataFrame, others: Sequence[str], broken: Sequence[Level]
) -> Iterator[tuple[Company, np.ndarray]]:
    """Each with the places of its trials. An axis that it leaves open takes its sound levels."""
    sound = {
        axis: ~own[axis].isin([level for of, level in broken if of == axis]).to_numpy()
        for axis in others
    }
    for size in sorted({*range(min(len(others), _MOST_NAMED) + 1), len(others)}):
        for named in itertools.combinations(others, size):
            kept = np.ones(len(own), bool)
            for axis in set(others) - set(named):
                kept &= sound[axis]
            places: dict[Company, list[int]] = {}
            levels = own[list(named)].to_numpy()
            for place in np.flatnonzero(kept).tolist():
                places.setdefault(tuple(zip(named, levels[place], strict=True)), []).append(place)
            yield from ((company, np.array(found)) for company, found in places.items())
