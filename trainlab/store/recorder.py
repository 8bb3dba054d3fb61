"""Writing what training and timing give into a results folder, whoever did the work."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from trainlab.store.folder import Store
from trainlab.store.records import (
    Preprocessing,
    ScriptRunRecord,
    TimingRecord,
    TrialRecord,
    Weights,
)

_SECONDS_BETWEEN_WRITES = 3


class Outcome(NamedTuple):
    record: TrialRecord
    weights: Weights | None = None
    preprocessing: Preprocessing | None = None


class Recorder:
    """For a folder that is held, as by `Store.recording`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._timings: list[TimingRecord] = []
        self._written_at = time.monotonic()

    def trials(self, outcomes: Sequence[Outcome]) -> None:
        for record, weights, preprocessing in outcomes:
            if weights and preprocessing:  # first, so that a stored trial always has them
                self._store.add_weights(record, weights, preprocessing)
        self._store.add([outcome.record for outcome in outcomes])

    def script_run(self, record: ScriptRunRecord) -> None:
        self._store.add([record])

    def timing(self, record: TimingRecord) -> None:
        """Timings come fast, so they wait for a few seconds' worth, or for `flush`."""
        self._timings.append(record)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._timings:
            self._store.add(self._timings)
        self._timings, self._written_at = [], time.monotonic()
