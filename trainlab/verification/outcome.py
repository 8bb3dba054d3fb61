"""Whether trials that were trained again gave their stored bits, and if not, where they part."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.analysis.wording import plural
from trainlab.errors import TrainlabError, differences, last_line
from trainlab.store.records import TRIAL_KEYS, TrialRecord, deciding

SAMPLE = 20

_TESTED = ("test_accuracy", "test_loss")
_MOST_SHOWN = 5

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Difference:
    trial: str
    step: int  # the first recorded one that differs; 0 is before any update
    gap: str
    test_accuracy: tuple[float, float] | None  # stored and now


@dataclass(frozen=True)
class Verification:
    device: str
    trials: int
    stored_trials: int
    differences: list[Difference]
    environment: str  # what differs from the stored one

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
            if found.test_accuracy:
                yield "    test accuracy was {:.2%} and is {:.2%}".format(*found.test_accuracy)
        if len(self.differences) > _MOST_SHOWN:
            yield f"  and {len(self.differences) - _MOST_SHOWN:,} more"
        if self.environment:
            yield f"The environment differs, stored against now, in {self.environment}."
        elif not self.same:
            yield "The recorded environment is the same: look to your own code, or to a library."


def finished(results: Results) -> pd.DataFrame:
    trials = results.trials[results.trials.status != "error"].drop_duplicates(TRIAL_KEYS)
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
    found = []
    for row in wanted.to_dict("records"):
        key = tuple(row[column] for column in TRIAL_KEYS)
        record = again[key]
        if first := next(_gaps(row, history.get(key, []), layers.get(key, []), record), None):
            name = f"{row['study']}: {names[row['study'], row['cell']]}"
            accuracies = None
            if record.test_accuracy is not None and pd.notna(row["test_accuracy"]):
                accuracies = row["test_accuracy"], record.test_accuracy
            trial = f"{name}, seed {row['seed']}, lr {row['lr']:g}"
            found.append(Difference(trial, *first, accuracies))
    stored = deciding(results.environment)
    stored["data"] = {label: stored["data"].get(label) for label in now["data"]}
    device = f"{now['device']}: {now['device_name']}"
    found.sort(key=lambda difference: difference.step)
    return Verification(
        device, len(wanted), len(finished(results)), found, differences(stored, now)
    )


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
        for stored, epoch in zip(history, now.history, strict=False)
        for gap in _unequal(stored, epoch)
    ]
    tests = list(_unequal(trial, [(name, getattr(now, name)) for name in _TESTED]))
    if (fingerprint, was) == (now.fingerprint, now.diverged_step) and not (epochs or tests):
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
        was = stored[name]
        if isinstance(value, float) and value != was and not (pd.isna(was) and math.isnan(value)):
            yield f"{name} was {was:.9g} and is {value:.9g}, a gap of {abs(value - was):.2g}"
