"""What the baselines' work costs. In full it would take hours, so a little of it is timed."""

import gc
import itertools
import math
import random
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from benchmarks.speed.baselines import Baseline, Ensemble, LoaderLoop, PlainLoop, TunedLoop
from trainlab.components.weights import weight_layers
from trainlab.engines.base import Pack
from trainlab.engines.fused.packing import stack_size
from trainlab.engines.recipe import Recipe
from trainlab.runtime.switches import pinned
from trainlab.timing.footprint import clock

_LOOPS = {"plain": PlainLoop, "tuned": TunedLoop, "loader": LoaderLoop}
_WARM_UP_STEPS = 2
_STEPS_OF_A_LOOP, _STEPS_OF_AN_ENSEMBLE = 20, 5  # the second's are ten times as long


class Cost(NamedTuple):
    epoch: float  # with its validation
    test: float

    def of(self, epochs: int, tested: bool) -> float:
        return epochs * self.epoch + tested * self.test


def kind(recipe: Recipe, *ignored: str) -> Hashable:
    """Equal for combinations whose steps cost the same."""
    ignored = "init", "lr", *ignored
    return tuple(item for item in recipe.settings.items() if item[0] not in ignored)


class Sampler:
    """Times each `kind` of trial once, straight after one of the engine's packs that holds it."""

    def __init__(self, jax: bool) -> None:
        self.costs: dict[Hashable, dict[str, Cost]] = {}
        self.jax_seconds: list[dict[str, float]] = []  # each sample's compiling, wall and CPU time
        self._jax, self._draws = jax, random.Random(0)
        self._waiting: dict[Hashable, Pack] = {}
        self._compiled: dict[Hashable, Pack] = {}

    def after(self, pack: Pack, finite: Sequence[bool]) -> None:
        """A search's packs take one kind each, and the final pack the rest. So the samples are
        spread as the engine's work is, and a slow spell of the machine falls on all alike."""
        due: dict[Hashable, None] = {}
        for trial, is_finite in zip(pack.trials, finite, strict=True):
            key = kind(trial.cell.recipe)
            # NaNs slow some kernels, so a kind waits for a trial that stays finite.
            if key not in self.costs and (is_finite or key not in self._waiting):
                self._waiting[key] = replace(pack, trials=(trial,))
                if is_finite:
                    due[key] = None
        drawn = self._draws.sample(list(due), len(due))
        for key in drawn[: 1 if pack.trials[0].phase == "tune" else None]:
            self._sample(key)

    def finish(self) -> None:
        for key in list(self._waiting):
            self._sample(key)

    def _sample(self, key: Hashable) -> None:
        alone = self._waiting.pop(key)
        self.costs[key] = costs = {"flops": flops(alone)}
        with pinned():
            for name in self._draws.sample(list(_LOOPS), len(_LOOPS)):  # so none is always first
                costs[name] = _seconds(_LOOPS[name](alone), alone, _STEPS_OF_A_LOOP)
            if self._jax:
                costs["jax"] = self._in_jax(alone)

    def _in_jax(self, alone: Pack) -> Cost:
        """A trial's share of an epoch of a full ensemble, with one seed and one optimizer.

        The optimizer moves that by a few percent, and each would need a compilation. So the first
        that is drawn for a network and batch size is timed again in place of the others.
        """
        from benchmarks.speed.jax_ensemble import JaxEnsemble, best_size

        recipe, examples = alone.cell.recipe, alone.cell.source.train_size
        drawn = self._compiled.setdefault(kind(recipe, "optimizer"), alone)
        size = best_size(recipe)
        ensemble = JaxEnsemble(replace(drawn, trials=drawn.trials * size))

        def seconds() -> tuple[float, float]:
            training = clock(lambda: ensemble.epoch(leftover=False), alone.device)
            return training, clock(lambda: ensemble.evaluate("validation"), alone.device)

        first = sum(seconds())  # which compiles whatever is new, and warms the cache
        with _no_collection():
            start = time.process_time()
            training, validation = seconds()
            cpu, wall = time.process_time() - start, training + validation
        spent = {"jax_compiling": first - wall, "jax_wall": wall, "jax_cpu": cpu}
        self.jax_seconds.append(spent | {"batch_size": recipe.batch_size})
        training *= examples / (examples - examples % recipe.batch_size)
        return _cost(training / size, validation / size, alone)


def under_vmap(pack: Pack) -> Cost:
    """Of the whole pack. One that would overflow the cache is charged as several smaller ones."""
    most = stack_size(pack.cell.recipe, pack.cell.source, pack.device)
    part = replace(pack, trials=pack.trials[:: math.ceil(len(pack.trials) / most)])
    with pinned():
        cost = _seconds(Ensemble(part), part, _STEPS_OF_AN_ENSEMBLE)
    return Cost(*(each * len(pack.trials) / len(part.trials) for each in cost))


def _seconds(baseline: Baseline, pack: Pack, most_steps: int) -> Cost:
    """Training and evaluation alone: building models is not charged, nor is warming up."""
    recipe, source = pack.cell.recipe, pack.cell.source
    steps = recipe.steps_per_epoch(source)
    timed = min(most_steps, steps - _WARM_UP_STEPS)
    updates = baseline.epoch()
    list(itertools.islice(updates, _WARM_UP_STEPS))
    with _no_collection():
        step = clock(lambda: list(itertools.islice(updates, timed)), pack.device) / timed
        validate = partial(baseline.evaluate, "validation")
        validation = min(clock(validate, pack.device) for _ in range(2))
    # A short last batch that was not among those timed counts only for its examples.
    charged = steps if timed < most_steps else source.train_size / recipe.batch_size
    return _cost(charged * step, validation, pack)


def _cost(training: float, validation: float, pack: Pack) -> Cost:
    splits = pack.cell.recipe.feed(pack.cell.source, pack.device).splits
    return Cost(training + validation, validation * splits.test.size / splits.validation.size)


@contextmanager
def _no_collection() -> Iterator[None]:
    """A collection walks the whole run's records, and a sample would multiply that pause."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def flops(pack: Pack) -> Cost:
    """The operations in the matrix products of one trial."""
    recipe, source = pack.cell.recipe, pack.cell.source
    splits = recipe.feed(source, pack.device).splits
    with torch.device("meta") as meta:
        layers = weight_layers(recipe.network(source, 0, meta)).values()
    first, *others = (2 * layer.weight.numel() for layer in layers)
    forward = first + sum(others)
    training = 3 * forward - first  # the inputs need no gradient
    epoch = training * splits.train.size + forward * splits.validation.size
    return Cost(epoch, forward * splits.test.size)
