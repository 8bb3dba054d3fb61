"""From a pack to its records. This is all that a worker does."""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.linalg import LinAlgError  # type: ignore[attr-defined]

from trainlab.data.feed import Feed
from trainlab.engines.base import Learner, Pack, Trial, Watched
from trainlab.engines.choice import make_learner
from trainlab.engines.fingerprints import named_fingerprint, of_pack
from trainlab.engines.kept import with_response
from trainlab.engines.loop import Course, Loop
from trainlab.engines.recipe import Recipe
from trainlab.engines.resuming import CannotResume, Resuming
from trainlab.errors import FAULTS
from trainlab.runtime.device import is_out_of_memory
from trainlab.store.recorder import Outcome
from trainlab.store.records import (
    PLAIN_ENGINE,
    Moment,
    Status,
    TrialRecord,
)


def execute(pack: Pack) -> list[Outcome]:
    """One outcome for each trial, whatever any of them raises."""
    try:
        with pack.cell.recipe.switches():
            with suppress(CannotResume):
                return _train(pack, resumes=True)
            return _train(pack, resumes=False)
    except FAULTS as error:
        if len(pack.trials) == 1 or is_out_of_memory(error):  # on CUDA, alone needs as much
            message = error_message(error, pack.cell.recipe, pack.cell.engine != PLAIN_ENGINE)
            if _is_beyond_its_rates(pack.trials[0], error):
                return [Outcome(_record(pack.trials[0], "diverged", message=message))]
            return [failed(trial, message) for trial in pack.trials]
    # One trial's error must not fail its neighbours, and alone they get the same bits.
    return [outcome for trial in pack.trials for outcome in execute(replace(pack, trials=(trial,)))]


def _is_beyond_its_rates(trial: Trial, error: BaseException) -> bool:
    """A search looks far above the usual rate, where code may refuse the rate or what it leads to.
    A bug would show at the usual rate too, and is an error there."""
    of_values = ValueError | ArithmeticError | AssertionError | LinAlgError
    searches = trial.phase == "tune" and isinstance(error, of_values)
    return searches and trial.lr > 1.01 * trial.cell.recipe.untuned.lr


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


def _train(pack: Pack, resumes: bool) -> list[Outcome]:
    cell = pack.cell
    feed = cell.recipe.feed(cell.source, pack.device)
    learner = make_learner(pack)
    initial, draws = _layers(pack, feed, learner, "initial"), _draws(pack, feed, learner)
    loop = Loop(pack, learner, feed)
    courses = _run(pack, loop, learner, resumes)
    survivors = any(not course.diverged_step for course in courses)
    trained = _layers(pack, feed, learner, "trained") if survivors else []
    state = {name: value.cpu().numpy() for name, value in learner.state().items()}
    about = cell.recipe.preprocessing(cell.source, feed.splits) if pack.keep_weights else None

    fingerprints = {"fingerprint": of_pack(state, len(pack.trials), named=False)}
    if not all(trial.search_trial for trial in pack.trials):  # format 1 has no numbered trial
        fingerprints["named_fingerprint"] = of_pack(state, len(pack.trials), named=True)

    outcomes = []
    for index, (trial, course) in enumerate(zip(pack.trials, courses, strict=True)):
        details = {"draws": draws[index], "graphed": loop.graphed}
        if course.diverged_step:
            outcomes.append(
                Outcome(_diverged(trial, course, **initial[index]._asdict(), **details))
            )
            continue
        before, after = initial[index], trained[index]
        both = Watched([*before.layers, *after.layers], [*before.unwatched, *after.unwatched])
        details |= {name: each[index] for name, each in fingerprints.items()}
        record = _finished(trial, course, **both._asdict(), **details)
        if about:
            weights = {name: values[index] for name, values in state.items()}
            checked = with_response(about, trial.cell.recipe, trial.seed, weights, pack.device)
            outcomes.append(Outcome(record, weights, checked))
        else:
            outcomes.append(Outcome(record))
    return outcomes


def _run(pack: Pack, loop: Loop, learner: Learner, resumes: bool) -> list[Course]:
    if not (pack.checkpoint and pack.checkpoint.is_reachable):
        return loop.run()
    resuming = Resuming(pack, pack.checkpoint, loop, learner)
    try:
        courses = loop.run(resuming.stored_state() if resumes else None, resuming.after_update)
    except FAULTS:
        if not resuming.owes_proof:
            raise
    if resuming.owes_proof:  # it raised or diverged, which the first run did not do there
        raise CannotResume
    return courses


def _layers(pack: Pack, feed: Feed, learner: Learner, moment: Moment) -> list[Watched]:
    """Final trials are probed on their first batch."""
    if pack.trials[0].phase == "tune":
        return [Watched() for _ in pack.trials]
    cursor = feed.cursor(pack.seeds)
    cursor.start(epoch=1)
    return learner.watch(cursor, feed.batch_sizes[0], moment)


def _draws(pack: Pack, feed: Feed, learner: Learner) -> Sequence[str | None]:
    """What chance gave each final trial. Float32 hides the last bits in which machines differ."""
    if pack.trials[0].phase == "tune":
        return [None] * len(pack.trials)
    cursor = feed.cursor(pack.seeds)
    cursor.start(epoch=1)
    state = [each.real[..., None].flatten(1).float() for _, each in sorted(learner.state().items())]
    weights, epochs = torch.cat(state, 1).cpu().numpy(), cursor.drawn().cpu().numpy()
    return [
        named_fingerprint({"weights": row, "epoch": epochs[pack.seeds.index(trial.seed)]})[:16]
        for trial, row in zip(pack.trials, weights, strict=True)
    ]


def _diverged(trial: Trial, course: Course, **details: Any) -> TrialRecord:
    return _record(
        trial,
        "diverged",
        diverged_step=course.diverged_step,
        message=course.message or "the loss, weights or outputs stopped being finite",
        history=course.history,
        evaluations=course.evaluations,
        **details,
    )


def _finished(trial: Trial, course: Course, **details: Any) -> TrialRecord:
    last = course.history[-1]
    return _record(
        trial,
        "ok",
        scores=last.scores | course.test,
        nfe_forward=last.nfe_forward,
        nfe_backward=last.nfe_backward,
        history=course.history,
        evaluations=course.evaluations,
        message=course.message,
        **details,
    )


def _record(trial: Trial, status: Status, **details: Any) -> TrialRecord:
    return TrialRecord(
        cell=trial.cell.recipe.key,
        provenance=trial.cell.provenance,
        phase=trial.phase,
        seed=trial.seed,
        lr=trial.lr,
        search_trial=trial.search_trial,
        hyperparameters=dict(trial.point.others),
        engine=trial.cell.engine,
        status=status,
        **details,
    )
