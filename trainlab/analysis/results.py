"""One run of a results folder, as pandas tables."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trainlab.analysis import budgets, causes, effects, ranking, rates, tradeoffs, versus
from trainlab.analysis.cells import summarise
from trainlab.analysis.convergence import convergence
from trainlab.analysis.leads import leads
from trainlab.analysis.rescues import rescues
from trainlab.analysis.timings import by_combination, newest_series
from trainlab.errors import TrainlabError, unknown
from trainlab.store.folder import Store
from trainlab.store.records import (
    KEYS,
    TRIAL_KEYS,
    InputRecord,
    Metric,
    Preprocessing,
    ProbeRecord,
    Rates,
    RepeatRecord,
    Sample,
    StudyRecord,
    TimingRecord,
    TrialRecord,
    Weights,
)
from trainlab.store.schema import spread

TABLES = (
    *("cells", "trials", "history", "layers", "timings", "samples", "repeats", "inputs"),
    *("evaluations", "notes", "unwatched"),
    *("effects", "variance", "leaderboard", "tuning", "failures", "tradeoffs", "rivals"),
    *("leads", "convergence", "rescues"),
    *("curves", "flow", "histograms", "blocks", "filters"),
)

_NOT_SHOWN = {
    *("settings", "stack_size", "classes", "trivial", "usual_lr", "owner", "init_by_name"),
    *("portable", "ranges", "follows"),
}
_NESTED = ("history", "evaluations", "layers", "unwatched", "inputs")
# Without these, pandas would turn whole numbers into floats wherever one is missing.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class Results:
    """Each table is read when first used, from the files that existed when this was opened."""

    usual_table = "cells"

    def __init__(self, folder: str | Path, run: str | None = None) -> None:
        self._store = Store(folder)
        self.folder = self._store.folder
        self.runs = self._store.runs()
        self.run = self.runs[-1] if run is None else run
        manifest = self._store.manifest(self.run)
        self.studies = manifest.studies
        self.environment: dict[str, Any] = manifest.environment
        self._machine = manifest.machine
        self._trial_parts = self._store.parts(TrialRecord)
        self._timing_parts = self._store.parts(TimingRecord)
        self._probe_parts = self._store.parts(ProbeRecord)
        self._repeat_parts = self._store.parts(RepeatRecord)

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
        return self._trials_of("seeds")

    @cached_property
    def spare_trials(self) -> pd.DataFrame:
        """Those that a baseline holds ready, for a gate that needs more seeds."""
        return self._trials_of("spare_seeds").query("phase == 'final'")

    def _trials_of(self, seeds: str) -> pd.DataFrame:
        columns = [name for name in TrialRecord.model_fields if name not in _NESTED]
        stored = self._store.read(TrialRecord, columns, self._trial_parts)
        maps = {"scores": self._scores, "hyperparameters": self._tuned}
        own = self._own_trials(spread(stored, maps), seeds)
        own["search_luck"] = own.search_luck.map(lambda each: tuple(each.tolist()))
        return own.drop(columns="row").astype({"diverged_step": "Int64", "graphed": "boolean"})

    @cached_property
    def repeats(self) -> pd.DataFrame:
        """A row for each trial that the gate trained a second time."""
        stored = self._store.read(RepeatRecord, list(RepeatRecord.model_fields), self._repeat_parts)
        return _identifiers_last(self._settings.merge(stored.to_pandas(), on=KEYS))

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each trial and epoch."""
        return self._nested("history", self._epoch_scores)

    @cached_property
    def final_history(self) -> pd.DataFrame:
        """`history` without the tuning trials, which are most of it."""
        return self._nested("history", self._epoch_scores, phases=["final"])

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """A row for each trial and evaluation, in a study that asks for `evaluations`."""
        return self._nested("evaluations", [n for n in self._scores if n.startswith("val_")])

    @cached_property
    def layers(self) -> pd.DataFrame:
        """A row for each final trial and layer, before and after training."""
        return self._nested("layers")

    @cached_property
    def unwatched(self) -> pd.DataFrame:
        """A row for each layer that `layers` lacks, with the reason."""
        return self._nested("unwatched")

    @cached_property
    def notes(self) -> pd.DataFrame:
        """A row for each thing that was read, left out or replaced in your data or your code."""
        rows = [(s.name, of, note) for s in self.studies for of in s.notes for note in s.notes[of]]
        return pd.DataFrame(rows, columns=["study", "level", "note"])

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """A row for each file, library and variable that a combination's own code read."""
        each_trial = self._nested("inputs")[[*self._settings, *InputRecord.model_fields]]
        return _identifiers_last(each_trial.drop(columns="lr").drop_duplicates(ignore_index=True))

    @cached_property
    def timings(self) -> pd.DataFrame:
        """A row for each timed combination."""
        timed = by_combination(self._passes.drop(columns=["sitting", "samples"]), self.studies)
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
        columns = [name for name in TimingRecord.model_fields if name != "machine"]
        stored = self._store.timings(self._machine, columns, self._timing_parts)
        return newest_series(stored.to_pandas(types_mapper=_NULLABLE.get))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each combination."""
        return self._each_study(
            lambda study: summarise(
                study, *(of_study(t, study) for t in (self._planned, self.trials, self.timings))
            )
        )

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each level of an axis, and for each pair of levels of two axes."""
        return self._derived(effects.effects, self.trials)

    @cached_property
    def variance(self) -> pd.DataFrame:
        """A row for each axis and pair of axes, for the higher orders, and for seed noise."""
        return self._derived(effects.variance, self.trials)

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each combination whose every seed survived, best on validation first."""
        intervals = [f"{m.test}_{end}" for m in self._metrics for end in ("low", "high")]
        board = self._derived(ranking.leaderboard, self.trials)
        return self._narrowed(board, "lr", *self._headline, *intervals)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """A row for each combination whose rate was tuned."""
        return self._narrowed(self._derived(rates.tuning, self.trials), "lr", "lr_on_edge")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each combination that fails, with the cause."""
        table = self._derived(causes.failures, self.trials, self.layers)
        return self._narrowed(table, "lr", "diverged", *(metric.val for metric in self._metrics))

    @cached_property
    def rescues(self) -> pd.DataFrame:
        """A row for each broken level, with the company in which it does best."""
        return self._across_budgets(rescues, self.trials)

    @cached_property
    def leads(self) -> pd.DataFrame:
        """A row for each two levels of an axis, in a study of several budgets."""
        return self._across_budgets(leads, self.trials)

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """A row for each budget and data set: whether its leaders are still improving."""
        return self._across_budgets(convergence, self.final_history)

    @cached_property
    def tradeoffs(self) -> pd.DataFrame:
        """`time_to` each study's target, or else to one near its best score."""
        return self.time_to(None)

    def time_to(self, target: float | None) -> pd.DataFrame:
        """Each combination's time to train, and to reach this validation score."""
        table = self._across_budgets(
            partial(tradeoffs.tradeoffs, target=target), self.final_history, self.evaluations
        )
        return self._narrowed(table, "lr", "updates", *self._headline)

    @cached_property
    def rivals(self) -> pd.DataFrame:
        """`versus` for each of the user's own levels, against the other levels of its axis."""
        return self._versus([(s, *pair) for s in self.studies for pair in versus.rivalries(s)])

    def versus(self, level: object, against: object) -> pd.DataFrame:
        """The paired difference of two levels of an axis: over all, and within each other level."""
        return self._versus(versus.named(self.studies, level, against))

    def _versus(self, wanted: list[tuple[StudyRecord, str, str, str]]) -> pd.DataFrame:
        tables = [versus.versus(s, of_study(self.trials, s), *pair) for s, *pair in wanted]
        filled = [table for table in tables if len(table)]
        return pd.concat(filled or [pd.DataFrame(columns=versus.COLUMNS)], ignore_index=True)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each probed trial and update."""
        return self._probed("curves")

    @cached_property
    def flow(self) -> pd.DataFrame:
        """A row for each probed trial and layer, at intervals through training."""
        return self._probed("flow")

    @cached_property
    def histograms(self) -> pd.DataFrame:
        """A row for each probed layer's activations, and gradients, before and after training."""
        return self._probed("histograms")

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """A row for each probed residual block, before and after training."""
        return self._probed("blocks")

    @cached_property
    def filters(self) -> pd.DataFrame:
        """A row for each unit of a probed first layer, before and after training."""
        return self._probed("filters")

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
        """The learning rate of each combination that has one yet, with whatever else was tuned."""
        tuned = {cell.cell: cell.ranges for study in self.studies for cell in study.cells}
        columns = {name: self.cells[name].tolist() for name in ("lr", *self._tuned)}
        found: dict[str, Any] = {}
        for row, cell in enumerate(self.cells.cell):
            own = {name: columns[name][row] for name in ("lr", *tuned[cell])}
            if not any(map(math.isnan, own.values())):
                found[cell] = own if tuned[cell] else own["lr"]
        return found

    def weights(self, cell: str, seed: int) -> Weights:
        """A final trial's `state_dict` as NumPy arrays, by its `cell` and `seed` in the tables."""
        return self._store.weights(cell, self._kept(cell, seed), seed)

    def preprocessing(self, cell: str, seed: int) -> Preprocessing:
        """The columns, scaling and class names that go with a trial's `weights`."""
        return self._store.preprocessing(cell, self._kept(cell, seed), seed)

    def _kept(self, cell: str, seed: int) -> str:
        """The provenance under which a trial's weights are."""
        for provenance in self._planned.provenance[self._planned.cell == cell]:
            if self._store.has_weights(cell, provenance, seed):
                return str(provenance)
        raise TrainlabError(
            f"no weights were kept for cell {cell}, seed {seed}; set keep_weights = true in the "
            "study, and run it again"
        )

    @cached_property
    def _planned(self) -> pd.DataFrame:
        rows = [
            {"study": study.name, **cell.settings, **cell.model_dump(exclude=_NOT_SHOWN)}
            | {
                "metric": study.metric.name,
                "val_trivial": cell.trivial.get(study.metric.val, math.nan),
            }
            | {"test_trivial": cell.trivial[study.metric.test]}
            for study in self.studies
            for cell in study.cells
        ]
        planned = pd.DataFrame(rows)
        budgets = dict.fromkeys(planned.columns.intersection(["epochs", "steps"]), "Int64")
        return planned.astype({"lr": float, **budgets})

    @cached_property
    def _scores(self) -> list[str]:
        return list(dict.fromkeys(name for study in self.studies for name in study.scores))

    @cached_property
    def _tuned(self) -> list[str]:
        """The columns of what searches choose beside the rate."""
        return list(dict.fromkeys(name for study in self.studies for name in study.tuned))

    @property
    def _epoch_scores(self) -> list[str]:
        return [name for name in self._scores if not name.startswith("test_")]

    @property
    def _metrics(self) -> list[Metric]:
        """Those that its studies are ranked by, or that their tasks track."""
        return [metric for study in self.studies for metric in (study.metric, study.tracked)]

    @property
    def _headline(self) -> list[str]:
        return [column for metric in self._metrics for column in (metric.val, metric.test)]

    @cached_property
    def _settings(self) -> pd.DataFrame:
        return self._planned[["study", *self.studies[0].cells[0].settings, *KEYS]]

    def _each_study(self, table_of: Callable[[StudyRecord], pd.DataFrame]) -> pd.DataFrame:
        return _identifiers_last(_stacked(map(table_of, self.studies)))

    def _derived(self, table_of: Callable[..., pd.DataFrame], *more: pd.DataFrame) -> pd.DataFrame:
        """As `_across_budgets`, from each budget alone and the longest first."""

        def at(budget: str | None, part: StudyRecord, *tables: pd.DataFrame) -> pd.DataFrame:
            table = table_of(part, *(budgets.within(each, part) for each in tables))
            return table if "cell" in table else table.assign(budget=budget)

        def at_each(study: StudyRecord, *tables: pd.DataFrame) -> pd.DataFrame:
            return _stacked(at(*each, *tables) for each in budgets.parts(study).items())

        return self._across_budgets(at_each, *more)

    def _across_budgets(
        self, table_of: Callable[..., pd.DataFrame], *more: pd.DataFrame
    ) -> pd.DataFrame:
        """From each study, its cells, and its rows of some more tables."""
        return self._each_study(
            lambda study: table_of(study, *(of_study(t, study) for t in (self.cells, *more)))
        )

    def _narrowed(self, table: pd.DataFrame, *kept: str) -> pd.DataFrame:
        """Without the figures that it took over from `cells`, but for those kept."""
        kept = *self._settings, *self._tuned, *kept
        return table.drop(columns=self.cells.columns.difference(kept))

    def _probed(self, column: str) -> pd.DataFrame:
        stored = self._store.read(ProbeRecord, [*KEYS, "seed", column], self._probe_parts)
        probes = stored.drop_columns(column).to_pandas().reset_index(names="row")
        final = self.trials[self.trials.phase == "final"]
        own = final[[*self._settings, "seed", "status"]].merge(probes, on=[*KEYS, "seed"])
        scores = dict.fromkeys(["loss", *(study.tracked.name for study in self.studies)])
        return _unnested(own, stored[column], scores)

    def _own_trials(self, stored: pa.Table, which: str = "seeds") -> pd.DataFrame:
        """This run's trials in the study's order, each with its `row` in `stored`."""
        # The rows are chosen and ordered on their keys alone, since a copy costs by the column.
        keys = stored.select(TRIAL_KEYS).to_pandas().reset_index(names="row")
        newest = keys.drop_duplicates(TRIAL_KEYS, keep="last")  # an error gives way to its retry
        own = self._settings[["study", *KEYS]].reset_index(names="order").merge(newest, on=KEYS)
        seeds = {(study.name, seed) for study in self.studies for seed in getattr(study, which)}
        final = (own.phase == "final").to_numpy()
        wanted = [pair in seeds for pair in zip(own.study.tolist(), own.seed.tolist(), strict=True)]
        ranked = np.lexsort([own.lr, own.seed, own.search_trial, final, own.order])
        ranked = ranked[(np.array(wanted, bool) | ~final)[ranked]]
        order, rows = (own[name].to_numpy()[ranked] for name in ("order", "row"))
        others = [name for name in stored.column_names if name not in KEYS]
        parts = [
            self._settings.drop(columns=["lr", *KEYS]).take(order).reset_index(drop=True),
            pd.DataFrame({"row": rows}),
            stored.select([*others, *KEYS]).take(rows).to_pandas(),
        ]
        return pd.concat(parts, axis=1)

    def _nested(
        self, column: str, scores: Iterable[str] = (), phases: Iterable[str] = ("tune", "final")
    ) -> pd.DataFrame:
        stored = self._store.read(TrialRecord, [*TRIAL_KEYS, "status", column], self._trial_parts)
        trials = self._own_trials(stored.drop_columns(column))
        return _unnested(trials[trials.phase.isin(phases)], stored[column], scores)


def _stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """An empty table would change the types of the others' columns."""
    every = list(tables)
    return pd.concat([table for table in every if len(table)] or every[:1], ignore_index=True)


def _unnested(trials: pd.DataFrame, stored: pa.ChunkedArray, scores: Iterable[str]) -> pd.DataFrame:
    """A row for each entry in the lists that the trials' `row` points to."""
    lists = stored.combine_chunks().take(trials.pop("row").to_numpy())
    owners = trials.iloc[pc.list_parent_indices(lists).to_numpy()].reset_index(drop=True)
    entries = spread(pa.table(lists.flatten()), {"scores": scores})
    # Unlike arrays, tuples compare, hash and print whole.
    tuples = {
        field.name: list(map(tuple, entries[field.name].to_pylist()))
        for field in entries.schema
        if pa.types.is_list(field.type)
    }
    # In `curves`, `loss` is a number, and so the setting is `loss_setting`.
    owners = owners.rename(columns={name: f"{name}_setting" for name in entries.column_names})
    return _identifiers_last(owners.join(entries.to_pandas().assign(**tuples)))


def of_study(table: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    return table[table.study == study.name]


def _identifiers_last(table: pd.DataFrame) -> pd.DataFrame:
    columns = table.columns.tolist()
    ordered = [*(c for c in columns if c not in KEYS), *(key for key in KEYS if key in columns)]
    return table if ordered == columns else table[ordered]
