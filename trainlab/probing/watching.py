"""`trainlab probe`: training trials again, and looking at copies of them along the way."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import compress, product

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from trainlab.components import user_code
from trainlab.components.models.odenet import solver_failures
from trainlab.components.models.residual import Residual
from trainlab.components.weights import weight_layers
from trainlab.data.feed import Feed
from trainlab.data.splits import Batch
from trainlab.engines import layer_statistics
from trainlab.engines.base import Learner, Pack, Trial
from trainlab.engines.choice import make_learner
from trainlab.engines.fingerprints import fingerprint
from trainlab.engines.loop import Loop
from trainlab.engines.recipe import Recipe
from trainlab.engines.reference import Trainee
from trainlab.engines.watch import Function, Watch
from trainlab.errors import FAULTS, TrainlabError, differences, unknown
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.plan import PlannedStudy
from trainlab.execution.runner import packed
from trainlab.progress import Progress
from trainlab.store.folder import Store
from trainlab.store.records import (
    MOST_PROBED,
    BlockRecord,
    FilterRecord,
    FlowRecord,
    HistogramRecord,
    Manifest,
    Moment,
    ProbeRecord,
    StepRecord,
    TrialRecord,
    deciding,
)
from trainlab.study.filters import matches
from trainlab.study.settings import Study

_BINS = 20
_LOOKS = 25
_EARLY_LOOKS = (1, 2, 4)  # most that diverge do so at once
_MOST_FILTERS = 32


def matching(study: Study, found: list[Recipe], where: Mapping[str, object]) -> list[Recipe]:
    """The combinations that have, for each setting in `where`, its level or one of its list."""
    for setting, wanted in where.items():
        if setting not in found[0].settings:
            raise TrainlabError(unknown("setting", setting, study.axes))
        levels = [recipe.settings[setting] for recipe in found]
        found = list(compress(found, matches(setting, levels, wanted)))
    if len(found) > MOST_PROBED:
        axis = max(study.axes, key=lambda axis: len({recipe.settings[axis] for recipe in found}))
        raise TrainlabError(
            f"{study.name} has {len(found):,} combinations to probe, and the limit is "
            f"{MOST_PROBED}; choose some, as with --where {axis}={found[0].settings[axis]}. "
            "`trainlab run` gives every combination a summary of its layers"
        )
    return found


def run_to_join(wanted: Manifest, store: Store) -> Manifest:
    """A probe of a few combinations must not take the place of a whole study's run."""
    own = wanted.model_copy(update={"environment": wanted.environment | {"measured_for": "probe"}})
    newest = store.newest() if store.exists() else own
    if newest.covers(wanted):
        return newest
    if newest.environment.get("measured_for") == "probe":
        return own
    unlike = differences(*(deciding(r.environment, wanted.portable) for r in (newest, wanted)))
    why = f"differs from this one in {unlike}" if unlike else "has other settings, seeds or rates"
    raise TrainlabError(
        f"the run in {store.folder} {why}, so the probe cannot join it; give the probe a folder "
        "of its own"
    )


def inspect(
    planned: PlannedStudy,
    device: torch.device,
    store: Store,
    progress: bool,
    every_seed: bool = False,
) -> None:
    """Store the detail of each combination's worst seed, which its cause is read from too."""
    completed, trials, seeds = CompletedTrials(store), [], planned.study.seeds
    known = store.read(ProbeRecord, ["cell", "provenance", "seed"]).to_pylist()
    for cell, among in product(planned.cells, [[s] for s in seeds] if every_seed else [seeds]):
        seed, point = completed.worst_seed(cell, among), completed.proposal(cell).chosen
        key = {"cell": cell.recipe.key, "provenance": cell.provenance, "seed": seed}
        if seed is not None and point and key not in known:
            trials.append(Trial(cell, "final", seed, point))
    columns = ["cell", "provenance", "seed", "fingerprint"]
    stored = {tuple(row.values()) for row in store.read(TrialRecord, columns).to_pylist()}
    with Progress("probe", len(trials), "trials", shown=progress) as bar:
        for pack in packed(trials, device, keeps_weights=lambda _: False):
            with pack.cell.recipe.switches(), user_code.blamed(pack.cell.recipe.model.label):
                records = _watch(pack)
            if any(tuple(getattr(r, name) for name in columns) not in stored for r in records):
                raise TrainlabError(
                    "a trial gave other bits when it trained again, so its detail would not be "
                    "that of the stored result; `trainlab verify` shows where they part"
                )
            store.add(records)
            bar.advance(len(records))


def _watch(pack: Pack) -> list[ProbeRecord]:
    feed, learner = pack.cell.recipe.feed(pack.cell.source, pack.device), make_learner(pack)
    diaries = [_Diary(replace(pack, trials=(trial,)), feed) for trial in pack.trials]
    loop = _WatchedLoop(pack, learner, feed, diaries)
    for diary, state in zip(diaries, _states(learner), strict=True):
        diary.look(state, step=0, moment="initial")
    courses, records = loop.run(), []
    for diary, course, state in zip(diaries, courses, _states(learner), strict=True):
        checksum = None
        if not course.diverged_step:
            diary.look(state, step=loop.made, moment="trained")
            checksum = fingerprint({name: value.cpu().numpy() for name, value in state.items()})
        records.append(diary.record(checksum, course.diverged_step))
    return records


def _states(learner: Learner) -> Iterator[dict[str, Tensor]]:
    state = learner.state()
    for values in zip(*state.values(), strict=True):
        yield dict(zip(state, values, strict=True))


class _Diary:
    """One trial's detail. Every look is a pass of a spare network over the trial's first batch."""

    def __init__(self, alone: Pack, feed: Feed) -> None:
        (self._trial,) = alone.trials
        self._spare = Trainee(alone)
        self._batch: Batch = next(feed.training(self._trial.seed, epoch=1))
        self.steps: list[StepRecord] = []
        self._flow: list[FlowRecord] = []
        self._histograms: list[HistogramRecord] = []
        self._blocks: list[BlockRecord] = []
        self._filters: list[FilterRecord] = []

    def look(self, state: dict[str, Tensor], step: int, moment: Moment | None = None) -> None:
        self._spare.network.load_state_dict(state, strict=False)
        with suppress(*FAULTS), solver_failures():  # the trial's `unwatched` has the reason
            activations, gradients, stream = self._pass()
            for layer, (name, values) in enumerate(activations.items(), start=1):
                self._flow.append(
                    FlowRecord(
                        step=step,
                        layer=layer,
                        name=name,
                        activation_mean=values.mean().item(),
                        activation_std=values.std(correction=0).item(),
                        gradient_mean_abs=gradients[name].abs().mean().item(),
                    )
                )
                for of, seen in {"activation": values, "gradient": gradients[name]}.items():
                    if moment and (bins := _histogram(seen)):
                        where = {"moment": moment, "layer": layer, "name": name, "of": of}
                        self._histograms.append(HistogramRecord.model_validate(where | bins))
            if moment:
                self._blocks += [
                    BlockRecord(moment=moment, block=block, variance=variance)
                    for block, variance in enumerate(stream)
                ]
                self._filters += self._first_weights(moment)

    def _pass(self) -> tuple[dict[str, Tensor], dict[str, Tensor], list[float]]:
        """Each layer's activations and gradients, and the variance before and after each block."""
        network = self._spare.network
        activations: dict[str, Tensor] = {}
        stream: list[float] = []

        def at_layer(name: str, _: Tensor, y: Tensor) -> None:
            activations[name] = _copy(y)

        def at_activation(name: str, activation: Function, x: Tensor) -> None:
            activations[name] = _copy(activation(x.clone()))

        def at_block(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            for signal in [output] if stream else [inputs[0], output]:
                stream.append(layer_statistics.of_spread(signal.flatten(1).T[None]).item())

        with ExitStack() as hooks:
            for block in (module for module in network.modules() if isinstance(module, Residual)):
                hooks.enter_context(block.register_forward_hook(at_block))
            watch = Watch(network, self._spare.activation_kinds, at_layer, at_activation)
            gradients = watch.gradients(lambda: self._spare.loss(self._batch))
        learning = {name: values for name, values in activations.items() if name in gradients}
        return learning, {name: _copy(values) for name, values in gradients.items()}, stream

    def _first_weights(self, moment: Moment) -> Iterator[FilterRecord]:
        example, layers = (
            tree_leaves(self._batch.x)[0][0],
            weight_layers(self._spare.network).values(),
        )
        first = next((layer.weight.real for layer in layers), ())
        for unit, weights in enumerate(first[:_MOST_FILTERS], start=1):
            shape = example.shape if weights.shape == (example.numel(),) else weights.shape
            values = weights.flatten().tolist()
            yield FilterRecord(moment=moment, unit=unit, shape=tuple(shape), weights=tuple(values))

    def record(self, checksum: str | None, diverged_step: int | None) -> ProbeRecord:
        end = diverged_step or math.inf  # its neighbours in a stack train on
        return ProbeRecord(
            cell=self._trial.cell.recipe.key,
            provenance=self._trial.cell.provenance,
            seed=self._trial.seed,
            fingerprint=checksum,
            curves=tuple(step for step in self.steps if step.step <= end),
            flow=tuple(look for look in self._flow if look.step < end),
            histograms=tuple(self._histograms),
            blocks=tuple(self._blocks),
            filters=tuple(self._filters),
        )


class _WatchedLoop(Loop):
    def __init__(self, pack: Pack, learner: Learner, feed: Feed, diaries: list[_Diary]) -> None:
        super().__init__(pack, learner, feed)
        self._diaries, self._at_a_time = diaries, 1
        evenly = np.linspace(0, self.updates, _LOOKS).round().tolist()
        self._looks = {*_EARLY_LOOKS, *evenly} - {self.updates}

    def update(self, *sizes: int) -> None:
        before = self._training.sums.clone()
        self._training.sums.zero_()  # a difference of totals would drown a step after a huge one
        super().update(*sizes)
        scores = self._training.scores()
        self._training.sums += before
        for diary, own in zip(self._diaries, scores, strict=True):
            diary.steps.append(StepRecord(step=self.made, scores=own))
        if self.made in self._looks:
            for diary, state in zip(self._diaries, _states(self._learner), strict=True):
                diary.look(state, self.made)


def _copy(values: Tensor) -> Tensor:
    return values.detach().to("cpu", torch.float64, copy=True)


def _histogram(values: Tensor) -> dict[str, object] | None:
    low, high = values.min().item(), values.max().item()
    if not math.isfinite(high - low):
        return None
    places = ((values.flatten() - low) / (high - low or 1) * _BINS).long().clamp_max(_BINS - 1)
    spread = {"mean": values.mean().item(), "std": values.std(correction=0).item()}
    return {"low": low, "high": high, "counts": places.bincount(minlength=_BINS).tolist(), **spread}
