"""Whether trials that were trained again gave their stored bits, and if not, where they part."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError, differences, last_line
from trainlab.store.records import TRIAL_KEYS, Metric, TrialRecord, deciding
from trainlab.wording import plural

SAMPLE = 20

_MOST_SHOWN = 5

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Difference:
    trial: str
    step: int  # the first recorded one that differs; 0 is before any update
    gap: str
    metric: Metric
    test_scores: tuple[float, float] | None  # stored and now


@dataclass(frozen=True)
class Verification:
    device: str
    trials: int
    stored_trials: int
    differences: list[Difference]
    environment: str  # what differs from the stored one, and could change the trials in question

    @property
    def same(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        trials = f"{self.trials:,} of {plural(self.stored_trials, 'stored trial')}"
        yield f"Trained {trials} again on {self.device}"
        yield (
            "Same: bit for bit." if self.same else f"Different: {len(self.differences):,} of them."
        )
        for found in self.differences[:_MOST_SHOWN]:
            yield f"  {found.trial}\n    first at step {found.step}: {found.gap}"
            if found.test_scores:
                was, now = (
                    format(s, ".2%" if found.metric.percent else ".6g") for s in found.test_scores
                )
                yield f"    test {found.metric.name} was {was} and is {now}"
        if len(self.differences) > _MOST_SHOWN:
            yield f"  and {len(self.differences) - _MOST_SHOWN:,} more"
        if self.environment:
            yield f"The environment differs, stored against now, in {self.environment}."
        elif not self.same:
            yield "Nothing recorded explains it: look to your own code, or to a library."


def finished(results: Results) -> pd.DataFrame:
    """Not the stored baselines of a ranking, which are another machine's."""
    own = (results.trials.status != "error") & results.trials.trained_on.isna()
    trials = results.trials[own].drop_duplicates(TRIAL_KEYS)
    if trials.empty:
        raise TrainlabError(f"{results.folder} holds no finished trial to verify")
    return trials


def chosen(results: Results, size: int | None) -> pd.DataFrame:
    """Every finished trial, or a fixed sample of the final ones that favours unmet levels."""
    trials = finished(results)
    if size is None:
        return trials
    if size < 1:
        raise TrainlabError(f"a sample of {size} trials would verify nothing")
    if (trials.phase == "final").any():
        trials = trials[trials.phase == "final"]
    shuffled = trials.sample(frac=1, random_state=0)
    facets = {"study", "engine", "status", *(a for study in results.studies for a in study.axes)}
    adds_a_level = pd.concat([~shuffled[facet].duplicated() for facet in facets], axis=1).any(
        axis=1
    )
    order = adds_a_level.sort_values(ascending=False, kind="stable").index
    return shuffled.loc[order[:size]].sort_index()


def verification(
    results: Results, wanted: pd.DataFrame, records: Sequence[TrialRecord], now: dict[str, Any]
) -> Verification:
    again = {tuple(getattr(record, key) for key in TRIAL_KEYS): record for record in records}
    names = {
        (study.name, cell.cell): cell.name
        for study in results.studies
        for cell in Overview(results, study).cells[["cell", "name"]].itertuples()
    }
    history, layers = (_by_trial(results.table(name), wanted) for name in ("history", "layers"))
    found, metrics = [], {study.name: study.metric for study in results.studies}
    differing = set()
    for row in wanted.to_dict("records"):
        key = tuple(row[column] for column in TRIAL_KEYS)
        record = again[key]
        if first := next(_gaps(row, history.get(key, []), layers.get(key, []), record), None):
            name = f"{row['study']}: {names[row['study'], row['cell']]}"
            metric, scores = metrics[row["study"]], None
            if metric.test in record.scores and pd.notna(row[metric.test]):
                scores = row[metric.test], record.scores[metric.test]
            trial = f"{name}, seed {row['seed']}, lr {row['lr']:g}"
            found.append(Difference(trial, *first, metric, scores))
            differing.add(row["provenance"])
    # The machine is named only if it can change a trial that differs; if none does, any of them.
    in_question = differing or set(wanted.provenance)
    cells = (cell for study in results.studies for cell in study.cells)
    portable = all(cell.portable for cell in cells if cell.provenance in in_question)
    stored = deciding(results.environment, portable)
    stored["data"] = {label: stored["data"].get(label) for label in now["data"]}
    device = f"{now['device']}: {now['device_name']}"
    found.sort(key=lambda difference: difference.step)
    unlike = differences(stored, deciding(now, portable))
    return Verification(device, len(wanted), len(finished(results)), found, unlike)


def _by_trial(table: pd.DataFrame, wanted: pd.DataFrame) -> dict[Any, list[Row]]:
    rows: dict[Any, list[Row]] = {}
    for row in table.merge(wanted[["study", *TRIAL_KEYS]]).to_dict("records"):
        rows.setdefault(tuple(row[column] for column in TRIAL_KEYS), []).append(row)
    return rows


def _gaps(
    trial: Row, history: list[Row], layers: list[Row], now: TrialRecord
) -> Iterator[tuple[int, str]]:
    """From the earliest on; none if its weights and scores are the same."""
    if now.status == "error":
        yield 0, f"it now raises {last_line(now.message or '')}"
    was = None if pd.isna(trial["diverged_step"]) else int(trial["diverged_step"])
    fingerprint = None if pd.isna(trial["fingerprint"]) else trial["fingerprint"]
    epochs = [
        (epoch.step, gap)
        for stored in history
        for epoch in now.history[stored["epoch"] - 1 : stored["epoch"]]
        for gap in _unequal(stored, [*epoch.scores.items(), *epoch])
    ]
    tests = list(
        _unequal(trial, [item for item in reversed(now.scores.items()) if item[0][:5] == "test_"])
    )
    same_weights = fingerprint in (
        now.fingerprint,
        now.named_fingerprint,
    )  # format 1 has the second
    if same_weights and was == now.diverged_step and not (epochs or tests):
        return
    if pd.notna(trial["draws"]) and trial["draws"] != now.draws:
        yield 0, "the initial weights or the order of the examples differ"
    for stored, layer in zip(layers, now.layers, strict=False):
        if stored["moment"] == layer.moment == "initial":
            yield from ((0, f"{layer.name} {gap}") for gap in _unequal(stored, layer))
    yield from epochs
    if was != now.diverged_step:
        then, later = (f"at step {step}" if step else "never" for step in (was, now.diverged_step))
        yield min(filter(None, [was, now.diverged_step])), f"it diverged {then}, and now {later}"
    yield now.history[-1].step, next(iter(tests), "only the final weights differ")


def _unequal(stored: Row, now: Iterable[tuple[str, object]]) -> Iterator[str]:
    for name, value in now:
        was = stored.get(name, math.nan)
        if isinstance(value, float) and value != was and not (pd.isna(was) and math.isnan(value)):
            yield f"{name} was {was:.9g} and is {value:.9g}, a gap of {abs(value - was):.2g}"
