"""From a pack to its records. This is all that a worker does."""

import hashlib
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch

from trainlab.data.feed import Cursor, Feed
from trainlab.engines.base import Learner, Pack, Trial
from trainlab.engines.fused import FusedLearner
from trainlab.engines.kept import with_response
from trainlab.engines.loop import Course, Loop
from trainlab.engines.recipe import Recipe
from trainlab.engines.reference import ReferenceLearner
from trainlab.errors import FAULTS
from trainlab.runtime.device import is_out_of_memory
from trainlab.store.records import LayerRecord, Moment, Preprocessing, Status, TrialRecord, Weights


class Outcome(NamedTuple):
    record: TrialRecord
    weights: Weights | None = None
    preprocessing: Preprocessing | None = None


def make_learner(pack: Pack) -> Learner:
    return FusedLearner(pack) if pack.cell.engine == "fused" else ReferenceLearner(pack)


def execute(pack: Pack) -> list[Outcome]:
    """One outcome for each trial, whatever any of them raises."""
    try:
        with pack.cell.recipe.switches():
            return _train(pack)
    except FAULTS as error:
        if len(pack.trials) == 1 or is_out_of_memory(error):  # on CUDA, alone needs as much
            message = error_message(error, pack.cell.recipe, pack.cell.engine == "fused")
            return [failed(trial, message) for trial in pack.trials]
    # One trial's error must not fail its neighbours, and alone they get the same bits.
    return [outcome for trial in pack.trials for outcome in execute(replace(pack, trials=(trial,)))]


def failed(trial: Trial, message: str) -> Outcome:
    return Outcome(_record(trial, "error", message=message))


def error_message(error: BaseException, recipe: Recipe, stacked: bool = False) -> str:
    if "does not have a deterministic implementation" in str(error):
        operator = str(error).partition(" does not have")[0].rpartition("\n")[2]
        error.add_note(
            f"{operator} has no deterministic form. To train with it, set deterministic = false in "
            "the study; its trials then differ in their last bits from run to run"
        )
    if not is_out_of_memory(error):
        return "".join(traceback.format_exception(error))
    remedies = f"Lower batch_size (now {recipe.batch_size}), the model's size or --workers"
    if stacked:
        remedies += ", or train one model at a time with --engine reference"
    return (
        f"{recipe.model.label} on {recipe.dataset.label} ran out of memory. Finished trials are "
        f"kept. {remedies}.\n{type(error).__name__}: {error}"
    )


_dtype_name = cache(str)  # NumPy spells it out anew each time, at more cost than the hashing


def fingerprint(weights: Weights) -> str:
    checksum = hashlib.sha256()
    for name, array in sorted(weights.items()):
        checksum.update(
            f"{name} {_dtype_name(array.dtype)} {array.shape}".encode() + array.tobytes()
        )
    return checksum.hexdigest()[:32]


def _train(pack: Pack) -> list[Outcome]:
    cell = pack.cell
    feed = cell.recipe.feed(cell.source, pack.device)
    learner = make_learner(pack)
    initial, draws = _layers(pack, feed, learner, "initial"), _draws(pack, feed, learner)
    loop = Loop(pack, learner, feed)
    courses = loop.run()
    survivors = any(not course.diverged_step for course in courses)
    trained = _layers(pack, feed, learner, "trained") if survivors else []
    state = {name: value.cpu().numpy() for name, value in learner.state().items()}
    about = cell.recipe.preprocessing(cell.source, feed.splits) if pack.keep_weights else None

    outcomes = []
    for index, (trial, course) in enumerate(zip(pack.trials, courses, strict=True)):
        details = {"draws": draws[index], "graphed": loop.graphed}
        if course.diverged_step:
            outcomes.append(Outcome(_diverged(trial, course, layers=initial[index], **details)))
            continue
        weights = {name: values[index] for name, values in state.items()}
        layers = initial[index] + trained[index]
        record = _finished(trial, course, weights, layers=layers, **details)
        if about:
            checked = with_response(about, trial.cell.recipe, trial.seed, weights, pack.device)
            outcomes.append(Outcome(record, weights, checked))
        else:
            outcomes.append(Outcome(record))
    return outcomes


def _layers(pack: Pack, feed: Feed, learner: Learner, moment: Moment) -> list[list[LayerRecord]]:
    """Final trials are probed on their first batch."""
    if pack.trials[0].phase == "tune":
        return [[] for _ in pack.trials]
    cursor = Cursor(feed, pack.seeds)
    cursor.start(epoch=1)
    return learner.probe(cursor.take(feed.batch_sizes[0]), moment)


def _draws(pack: Pack, feed: Feed, learner: Learner) -> Sequence[str | None]:
    """What chance gave each final trial. Float32 hides the last bits in which machines differ."""
    if pack.trials[0].phase == "tune":
        return [None] * len(pack.trials)
    cursor = Cursor(feed, pack.seeds)
    cursor.start(epoch=1)
    state = [value.reshape(len(value), -1).float() for _, value in sorted(learner.state().items())]
    weights, epochs = torch.cat(state, 1).cpu().numpy(), cursor.drawn().cpu().numpy()
    return [
        fingerprint({"weights": row, "epoch": epochs[pack.seeds.index(trial.seed)]})[:16]
        for trial, row in zip(pack.trials, weights, strict=True)
    ]


def _diverged(trial: Trial, course: Course, **details: Any) -> TrialRecord:
    return _record(
        trial,
        "diverged",
        diverged_step=course.diverged_step,
        message=course.message or "the loss, weights or outputs stopped being finite",
        history=course.history,
        **details,
    )


def _finished(trial: Trial, course: Course, weights: Weights, **details: Any) -> TrialRecord:
    scores = course.history[-1].model_dump(exclude={"epoch", "step"})
    if course.test:
        scores["test_loss"], scores["test_accuracy"] = course.test
    checksum = fingerprint(weights)
    return _record(trial, "ok", fingerprint=checksum, history=course.history, **details, **scores)


def _record(trial: Trial, status: Status, **details: Any) -> TrialRecord:
    return TrialRecord(
        cell=trial.cell.recipe.key,
        provenance=trial.cell.provenance,
        phase=trial.phase,
        seed=trial.seed,
        lr=trial.lr,
        engine=trial.cell.engine,
        status=status,
        **details,
    )
