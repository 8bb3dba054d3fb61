"""From a pack to its records. This is all that a worker does."""

import hashlib
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from trainlab.records import LayerRecord, Moment, Status, TrialRecord, Weights
from trainlab.training.data.feed import Feed
from trainlab.training.device import pinned
from trainlab.training.engines.base import Learner, Pack, Trial
from trainlab.training.engines.fused import FusedLearner
from trainlab.training.engines.loop import Course, Loop
from trainlab.training.engines.reference import ReferenceLearner
from trainlab.training.models.odenet import SolverError, solver_failures
from trainlab.training.probes import probe


class Outcome(NamedTuple):
    record: TrialRecord
    weights: Weights | None = None


def make_learner(pack: Pack) -> Learner:
    return FusedLearner(pack) if pack.cell.engine == "fused" else ReferenceLearner(pack)


def execute(pack: Pack) -> list[Outcome]:
    """One outcome for each trial, whatever any of them raises."""
    try:
        with pinned():
            return _train(pack)
    except Exception:
        if len(pack.trials) == 1:
            return [Outcome(_record(pack.trials[0], "error", message=traceback.format_exc()))]
    # One trial's error must not fail its neighbours, and alone they get the same bits.
    return [outcome for trial in pack.trials for outcome in execute(replace(pack, trials=(trial,)))]


def fingerprint(weights: Weights) -> str:
    checksum = hashlib.sha256()
    for name, array in sorted(weights.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return checksum.hexdigest()[:32]


def _train(pack: Pack) -> list[Outcome]:
    feed = pack.cell.recipe.feed(pack.cell.source, pack.device)
    learner = make_learner(pack)
    prober = _Prober(pack, feed, learner) if pack.trials[0].phase == "final" else None
    courses = Loop(pack, learner, feed).run()

    outcomes = []
    for index, (trial, course) in enumerate(zip(pack.trials, courses, strict=True)):
        state = None if course.diverged_step else learner.state(index)
        layers = prober.layers(trial, state) if prober else []
        outcomes.append(_outcome(trial, course, state, layers, pack.keep_weights))
    return outcomes


def _outcome(
    trial: Trial,
    course: Course,
    state: dict[str, Tensor] | None,
    layers: list[LayerRecord],
    keep_weights: bool,
) -> Outcome:
    details: dict[str, Any] = {"history": course.history, "layers": layers}
    if state is None:
        message = course.message or "the loss, weights or outputs stopped being finite"
        step = course.diverged_step
        return Outcome(_record(trial, "diverged", diverged_step=step, message=message, **details))
    weights = {name: value.cpu().numpy() for name, value in state.items()}
    details |= course.history[-1].model_dump(exclude={"epoch", "step"})
    if course.test:
        details["test_loss"], details["test_accuracy"] = course.test
    record = _record(trial, "ok", fingerprint=fingerprint(weights), **details)
    return Outcome(record, weights if keep_weights else None)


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


class _Prober:
    """Probes a pack's trials on their first batch, through a network that is never trained."""

    def __init__(self, pack: Pack, feed: Feed, untrained: Learner) -> None:
        self._recipe = pack.cell.recipe
        self._network = self._recipe.network(pack.cell.source, pack.seed).to(pack.device)
        self._batch = next(feed.training(pack.seed, epoch=1))
        by_init = {trial.cell.recipe.init.label: index for index, trial in enumerate(pack.trials)}
        self._initial = {
            init: self._probe(untrained.state(index), "initial") for init, index in by_init.items()
        }

    def layers(self, trial: Trial, trained: dict[str, Tensor] | None) -> list[LayerRecord]:
        initial = self._initial[trial.cell.recipe.init.label]
        return initial + (self._probe(trained, "trained") if trained else [])

    def _probe(self, state: dict[str, Tensor], moment: Moment) -> list[LayerRecord]:
        self._network.load_state_dict(state, strict=False)
        with suppress(SolverError), solver_failures():
            return probe(self._network, self._batch, self._recipe.temperature, moment)
        return []
