"""One run of a results folder, as pandas tables."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trainlab.analysis import effects
from trainlab.analysis.cells import summarise
from trainlab.analysis.timings import by_combination, newest_series
from trainlab.errors import TrainlabError, unknown
from trainlab.records import (
    KEYS,
    TRIAL_KEYS,
    Rates,
    Sample,
    StudyRecord,
    TimingRecord,
    TrialRecord,
    Weights,
)
from trainlab.store import Store

TABLES = ("cells", "trials", "history", "layers", "timings", "samples", "effects")

_NESTED = ("history", "layers")
# Without these, pandas would turn whole numbers into floats wherever one is missing.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class Results:
    """Each table is read when first used, from the files that existed when this was opened."""

    def __init__(self, folder: str | Path, run: str | None = None) -> None:
        self._store = Store(folder)
        self.folder = self._store.folder
        self.runs = self._store.runs()
        self.run = self.runs[-1] if run is None else run
        manifest = self._store.manifest(self.run)
        self.studies = manifest.studies
        self.environment: dict[str, Any] = manifest.environment
        self._trial_parts = self._store.parts(TrialRecord)
        self._timing_parts = self._store.parts(TimingRecord)

    def __repr__(self) -> str:
        names = ", ".join(study.name for study in self.studies)
        return f"<Results of {names} on {self.device}, in {self.folder}>"

    @property
    def device(self) -> str:
        return f"{self.environment['device']}: {self.environment['device_name']}"

    def table(self, name: str) -> pd.DataFrame:
        if name not in TABLES:
            raise TrainlabError(unknown("table", name, TABLES))
        return getattr(self, name)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each training."""
        columns = [name for name in TrialRecord.model_fields if name not in _NESTED]
        stored = self._store.read(TrialRecord, columns, self._trial_parts)
        return self._own_trials(stored).drop(columns="row").astype({"diverged_step": "Int64"})

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each trial and epoch."""
        return self._nested("history")

    @cached_property
    def layers(self) -> pd.DataFrame:
        """A row for each final trial and layer, before and after training."""
        return self._nested("layers")

    @cached_property
    def timings(self) -> pd.DataFrame:
        """A row for each timed combination."""
        timed = by_combination(self._passes.drop(columns=["sitting", "samples"]))
        return _identifiers_last(self._settings.merge(timed, on=KEYS))

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row for each time that the gate judges: by combination, pass and engine."""
        passes = self._passes[["pass_number", "sitting", "weights", "samples", *KEYS]]
        own = self._settings.merge(passes, on=KEYS).explode("samples").dropna(subset="samples")
        samples = pd.DataFrame(list(own.pop("samples")), columns=list(Sample.model_fields))
        return _identifiers_last(own.reset_index(drop=True).join(samples))

    @cached_property
    def _passes(self) -> pd.DataFrame:
        stored = self._store.read(TimingRecord, list(TimingRecord.model_fields), self._timing_parts)
        return newest_series(stored.to_pandas(types_mapper=_NULLABLE.get))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each combination."""
        tables = [
            summarise(
                of_study(self._planned, study), study.seeds, trials, of_study(self.timings, study)
            )
            for study, trials in self._trials_by_study()
        ]
        return _identifiers_last(pd.concat(tables, ignore_index=True))

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each level of an axis, and for each pair of levels of two axes."""
        rows = [row for pair in self._trials_by_study() for row in effects.effects(*pair)]
        return pd.DataFrame(rows, columns=list(effects.COLUMNS))

    @property
    def errors(self) -> list[str]:
        """The traceback of each trial that raised."""
        return list(self.trials.message[self.trials.status == "error"])

    @property
    def timing_errors(self) -> list[str]:
        """The traceback of each timing that raised."""
        initial = self.timings.message[self.timings.status == "error"]
        return [*initial, *self.timings.trained_message[self.timings.trained_status == "error"]]

    @property
    def rates(self) -> Rates:
        """The learning rate of each combination that has one yet."""
        chosen = self.cells.dropna(subset="lr")
        return dict(zip(chosen.cell, chosen.lr, strict=True))

    def weights(self, cell: str, seed: int) -> Weights:
        """A final trial's `state_dict` as NumPy arrays, by its `cell` and `seed` in the tables."""
        for provenance in self._planned.provenance[self._planned.cell == cell]:
            if self._store.has_weights(cell, provenance, seed):
                return self._store.weights(cell, provenance, seed)
        raise TrainlabError(f"no weights were kept for cell {cell}, seed {seed}; set keep_weights")

    @cached_property
    def _planned(self) -> pd.DataFrame:
        rows = [
            {"study": study.name, **cell.settings, **cell.model_dump(exclude={"settings"})}
            for study in self.studies
            for cell in study.cells
        ]
        return (
            pd.DataFrame(rows)
            .astype({"lr": float})
            .drop(columns=["stack_size", "classes", "usual_lr"])
        )

    @cached_property
    def _settings(self) -> pd.DataFrame:
        return self._planned[["study", *self.studies[0].cells[0].settings, *KEYS]]

    def _trials_by_study(self) -> Iterator[tuple[StudyRecord, pd.DataFrame]]:
        for study in self.studies:
            yield study, of_study(self.trials, study)

    def _own_trials(self, stored: pa.Table) -> pd.DataFrame:
        """This run's trials in the study's order, each with its `row` in `stored`."""
        trials = stored.to_pandas().reset_index(names="row")
        newest = trials.drop_duplicates(TRIAL_KEYS, keep="last")  # an error gives way to its retry
        settings = self._settings.drop(columns="lr").reset_index(names="order")
        own = settings.merge(newest, on=KEYS)
        seeds = [(study.name, seed) for study in self.studies for seed in study.seeds]
        wanted = pd.MultiIndex.from_frame(own[["study", "seed"]]).isin(seeds)
        own = own[wanted | (own.phase == "tune")].sort_values(["order", "seed", "lr"])
        return _identifiers_last(own.drop(columns="order").reset_index(drop=True))

    def _nested(self, column: str) -> pd.DataFrame:
        stored = self._store.read(TrialRecord, [*TRIAL_KEYS, "status", column], self._trial_parts)
        trials = self._own_trials(stored.drop_columns(column))
        lists = stored[column].combine_chunks().take(trials.pop("row").to_numpy())
        owners = trials.iloc[pc.list_parent_indices(lists).to_numpy()].reset_index(drop=True)
        return _identifiers_last(owners.join(pa.table(lists.flatten()).to_pandas()))


def of_study(table: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    return table[table.study == study.name]


def _identifiers_last(table: pd.DataFrame) -> pd.DataFrame:
    return table[[*table.columns.difference(KEYS, sort=False), *KEYS]]


def load(folder: str | Path, run: str | None = None) -> Results:
    """Open a folder's newest run, or the one with this id. No code is run from the folder."""
    return Results(folder, run)
