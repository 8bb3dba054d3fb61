"""What the experiments found, in the forms that claims ask for."""

import operator
from functools import cached_property, reduce
from typing import Any

import pandas as pd

from trainlab.analysis import design
from trainlab.analysis.luck import with_luck
from trainlab.analysis.overview import Overview
from trainlab.analysis.results import Results
from trainlab.claims.experiments import Experiment, Measurement, Training
from trainlab.errors import last_line
from trainlab.store.folder import Store
from trainlab.store.records import MeasurementRecord, ReproductionRecord

_ONE_SEED = "one seed chose each rate, and the intervals leave out the luck of that choice"


class Evidence:
    def __init__(self, store: Store, record: ReproductionRecord) -> None:
        self._store, self.record = store, record
        self.results = Results(store.folder, record.run) if record.trains else None
        self._tables: dict[Measurement, pd.DataFrame] = {}

    @cached_property
    def _overviews(self) -> dict[str, Overview]:
        results = self.results
        return {s.name: Overview(results, s) for s in results.studies} if results else {}

    @cached_property
    def _measured(self) -> dict[tuple[str, int], dict[str, Any]]:
        """This run's, by name and seed. An error gives way to its retry."""
        stored = self._store.read(MeasurementRecord, list(MeasurementRecord.model_fields))
        own = self.record.measurements.items()
        return {
            (row["name"], row["seed"]): row
            for row in stored.to_pylist()
            if (row["name"], row["provenance"]) in own
        }

    @property
    def errors(self) -> list[str]:
        """The traceback of each trial or measurement that raised."""
        measuring = [row["error"] for row in self._measured.values() if row["error"]]
        return [*(self.results.errors if self.results else []), *measuring]

    def seeds(self, measurement: Measurement) -> list[int]:
        """This run's. Another release may have given it others."""
        stored = sorted(seed for name, seed in self._measured if name == measurement.name)
        planned = (
            stored if stored and {*stored}.isdisjoint(measurement.seeds) else measurement.seeds
        )
        return self.record.seeds.get(measurement.name, list(planned))

    def lack(self, experiment: Experiment) -> str | None:
        """Why nothing can be read from this experiment, if that is so."""
        if reason := self.record.skipped.get(experiment.name):
            return reason
        if isinstance(experiment, Measurement):
            rows = [self._measured.get((experiment.name, seed)) for seed in self.seeds(experiment)]
            errors, finished = [row["error"] for row in rows if row and row["error"]], all(rows)
        elif self._name_of(experiment) in self._overviews:
            overview = self.overview(experiment)
            errors = list(overview.trials.message[overview.trials.status == "error"])
            finished = not (overview.cells.status == "unfinished").any() and (
                experiment.probed is None or not overview.probed.empty
            )
        else:
            errors, finished = [], False
        if errors:
            return f"{experiment.name} raised {last_line(errors[0])}"
        return None if finished else f"{experiment.name} is unfinished"

    def divergence(self, experiment: Experiment) -> str | None:
        """Of one that is finished. A measurement whose seed diverged has no readings."""
        if isinstance(experiment, Measurement):
            lost = [
                not self._measured[experiment.name, s]["readings"] for s in self.seeds(experiment)
            ]
        else:
            lost = list(self.rows(experiment, "trials").status == "diverged")
        return (
            f"{sum(lost)} of {len(lost)} runs of {experiment.name} diverged" if any(lost) else None
        )

    def overview(self, training: Training) -> Overview:
        return self._overviews[self._name_of(training)]

    def _name_of(self, training: Training) -> str:
        return training.name if training.name in self._overviews else training.once_part_of

    def rows(self, training: Training, table: str, **levels: object) -> pd.DataFrame:
        """Those of final trials, with these values in their columns."""
        rows = self.overview(training).table(table)
        return _having(rows, **levels, **({"phase": "final"} if "phase" in rows else {}))

    def trials(self, training: Training, **levels: object) -> pd.DataFrame:
        """One combination's, by seed."""
        trials = self.rows(training, "trials", **levels)
        if trials.cell.nunique() != 1:
            raise LookupError(f"{levels} is not one combination of {training.name}")
        return trials.set_index("seed")

    def accuracy(self, training: Training, **levels: object) -> pd.Series:
        """On the test split, by seed. A diverged trial scores the trivial baseline."""
        return design.scores(self.overview(training).study, self.trials(training, **levels))

    def lucky(self, training: Training, **levels: object) -> pd.Series:
        """`accuracy`, followed by the redraws of its search, as in `with_luck`."""
        final = self.trials(training, **levels).assign(score=self.accuracy(training, **levels))
        return with_luck(self.overview(training).study, final.reset_index()).set_index("seed").score

    def caution(self, experiment: Experiment) -> str | None:
        """Of one that an earlier release has tuned."""
        if isinstance(experiment, Training):
            tried = self.overview(experiment).trials.query("phase == 'tune'")
            if tried.seed.nunique() == 1:
                return _ONE_SEED
        return None

    def table(self, measurement: Measurement, **values: object) -> pd.DataFrame:
        """A row for each `seed`, `series` and `x`, and a column for each quantity."""
        if measurement not in self._tables:
            self._tables[measurement] = self._whole_table(measurement)
        return _having(self._tables[measurement], **values)

    def _whole_table(self, measurement: Measurement) -> pd.DataFrame:
        readings = [
            {"seed": seed, **reading}
            for seed in self.seeds(measurement)
            for reading in self._measured[measurement.name, seed]["readings"]
        ]
        wide = pd.DataFrame(readings).pivot(
            index=["seed", "series", "x"], columns="quantity", values="value"
        )
        order = {series: place for place, series in enumerate(r["series"] for r in readings)}
        return wide.reset_index().sort_values("series", key=lambda s: s.map(order), kind="stable")

    def reading(self, measurement: Measurement, quantity: str, **values: object) -> pd.Series:
        """One quantity by seed, where `values` leave one row for each."""
        by_seed = self.table(measurement, **values).set_index("seed")[quantity].dropna()
        if by_seed.index.has_duplicates:
            raise LookupError(f"{values} is not one row of {measurement.name}")
        return by_seed.reindex(self.seeds(measurement))


def _having(rows: pd.DataFrame, **values: object) -> pd.DataFrame:
    matches = [rows[column] == value for column, value in values.items()]
    return rows[reduce(operator.and_, matches)] if matches else rows.copy()
