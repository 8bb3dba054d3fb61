"""The baselines' trials that come with trainlab, and the check that they still hold."""

import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from trainlab.analysis.contest import SCOUTS
from trainlab.analysis.standings import Standings
from trainlab.engines.base import Cell, Trial
from trainlab.engines.choice import engine_of
from trainlab.errors import TrainlabError
from trainlab.execution.completed import CompletedTrials, stored_point
from trainlab.execution.plan import Plan
from trainlab.execution.retraining import retrained
from trainlab.execution.workers import Workers
from trainlab.store.folder import Store
from trainlab.store.records import KEYS, LOSS, Settings, TrialRecord, digest
from trainlab.store.schema import schema

FILE = Path(__file__).with_name("baselines.parquet")

# How far a trial that is trained again may lie from its stored losses. Another machine's rounding
# is tiny at first, and can grow to a seed's luck.
_SHARE_AT_FIRST, _DEVIATIONS_THROUGHOUT = 0.002, 1.5
_DIGITS = 4
_DROPPED = {"history", "layers", "unwatched", "inputs", "fingerprint", "named_fingerprint", "draws"}


def adopt(
    workload: str,
    cells: Sequence[Cell],
    wanted: Collection[Cell],
    device: torch.device,
    store: Store,
    workers: Workers,
    progress: bool,
) -> None:
    """Into the folder, for each optimizer whose stored trial comes out the same here.

    That trial is chosen among all of a workload's `cells`, so that shards decide alike.
    """
    completed, stored = CompletedTrials(store), {cell: _stored(cell) for cell in cells}
    kinds = defaultdict[str, list[Cell]](list)
    for cell in filter(stored.get, cells):
        kinds[cell.recipe.optimizer.label].append(cell)
    due = [c for c in wanted if stored[c] and completed.inputs(c) is None]
    samples = {
        label: max(
            ((cell, each) for cell in own for each in stored[cell] if each.phase == "final"),
            key=lambda pair: len(pair[1].evaluations),
        )
        for label, own in kinds.items()
        if any(cell in due for cell in own)
    }
    trials = [Trial(c, "final", t.seed, stored_point(dict(t))) for c, t in samples.values()]
    again = retrained(trials, device, workers, f"{workload}: spot checks", progress)
    for label, (cell, sample) in samples.items():
        now = next(each for each in again if each.cell == sample.cell)
        peers = [each for own in kinds[label] for each in stored[own] if each.phase == "final"]
        if _holds(cell, sample, now, peers):
            store.add([each for own in kinds[label] if own in due for each in stored[own]])
        elif progress:
            print(f"{workload}: the stored {label} does not hold, and trains", file=sys.stderr)


def require_none(plan: Plan, store: Store) -> None:
    keys = {cell.key for planned in plan.studies for cell in planned.cells}
    rows = store.rows(TrialRecord, [*KEYS, "trained_on"])
    if any(row["trained_on"] and (row["cell"], row["provenance"]) in keys for row in rows):
        raise TrainlabError(f"{store.folder} holds stored baselines; train them in another folder")


def _holds(cell: Cell, stored: TrialRecord, now: TrialRecord, peers: list[TrialRecord]) -> bool:
    """`peers` are the stored final trials of its optimizer and workload."""
    steps = [each.step for each in stored.evaluations]

    def losses(trial: TrialRecord) -> list[float]:
        is_whole = [each.step for each in trial.evaluations] == steps
        return [each.scores[LOSS.val] for each in trial.evaluations if is_whole]

    if now.status != stored.status or not (own := losses(now)):
        return False
    if engine_of(cell).portable and now.engine == stored.engine:
        return now.scores == stored.scores
    gaps = np.abs(np.subtract(own, losses(stored)))
    is_near = gaps <= _SHARE_AT_FIRST * np.abs(own)
    luck = _DEVIATIONS_THROUGHOUT * np.std(list(filter(None, map(losses, peers))), axis=0)
    return bool(is_near[0] and (is_near.all() or gaps.sum() <= luck.sum()))


def _stored(cell: Cell) -> list[TrialRecord]:
    """As this cell's, if its search would ask for just those trials, and choose as it did then."""
    recipe = cell.recipe
    meaning = _meaning(
        recipe.settings, {name: each.options for name, each in recipe.levels.items()}
    )
    trials = [
        each.model_copy(update={"provenance": cell.provenance})
        for each in _by_cell(FILE).get(recipe.key, [])
        if each.provenance == meaning
    ]
    replay = CompletedTrials(None)
    for each in trials:
        replay.add(each)
    chosen = {stored_point(dict(each)) for each in trials if each.phase == "final"}
    numbers = max((each.search_trial for each in trials), default=0)
    is_alike = chosen == {replay.proposal(cell).chosen} and numbers == cell.recipe.search_trials
    return trials if is_alike else []


def _meaning(settings: Settings, options: Mapping[str, object]) -> str:
    """It stands in the file for a provenance. A label leaves out defaults, which can change."""
    return digest({name: options.get(name) for name in settings})


@cache
def _by_cell(file: Path) -> dict[str, list[TrialRecord]]:
    found = defaultdict(list)
    table = Store(file.parent).read(TrialRecord, list(TrialRecord.model_fields), [file])
    for row in table.to_pylist(maps_as_pydicts="strict"):
        found[row["cell"]].append(TrialRecord(**row))
    return found


def write(standings: Standings, file: Path = FILE) -> None:
    """The baselines of a ranking that trained them all itself."""
    meanings = {
        (cell.cell, cell.provenance): _meaning(
            cell.settings,
            {k: own.get(str(cell.settings.get(k))) for k, own in study.levels.items()},
        )
        for study in standings.studies
        for cell in study.cells
        if cell.settings["optimizer"] not in standings.ranking.candidates
    }
    machine, rows = standings.environment["device_name"], []
    for row in Store(standings.folder).rows(TrialRecord, list(TrialRecord.model_fields)):
        if key := meanings.get((row["cell"], row["provenance"])):
            trial = lightened(TrialRecord(**row))
            rows.append(trial.model_dump() | {"provenance": key, "trained_on": machine})
    rows.sort(key=lambda row: (row["provenance"], row["cell"], row["search_trial"], row["seed"]))
    table = pa.Table.from_pylist(rows, schema(TrialRecord))
    pq.write_table(table, file, compression="zstd", compression_level=19)


def lightened(trial: TrialRecord) -> TrialRecord:
    """With only what a ranking reads. The scores stay exact, for the search to be replayed on."""
    curve = [
        {
            "step": each.step,
            "scores": {k: float(f"{v:.{_DIGITS}g}") for k, v in each.scores.items()},
        }
        for each in (trial.evaluations if trial.search_trial <= SCOUTS else ())
    ]
    return TrialRecord.model_validate(trial.model_dump(exclude=_DROPPED) | {"evaluations": curve})
