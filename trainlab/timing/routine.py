"""The one routine that times a combination, for `trainlab bench` and `pytest benchmarks` alike."""

import copy
import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from trainlab.components.catalog import UserLevel
from trainlab.components.models.odenet import solver_failures
from trainlab.data.feed import batch_sizes
from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.choice import engine_of, make_learner
from trainlab.engines.loop import Loop
from trainlab.engines.reference import ReferenceLearner
from trainlab.errors import FAULTS, reason
from trainlab.runtime.device import synchronize
from trainlab.runtime.seeding import seeded
from trainlab.runtime.switches import eagerly, flushes_denormals
from trainlab.store.records import PLAIN_ENGINE, Sample, Weights
from trainlab.timing.footprint import Footprint, clock
from trainlab.timing.yardstick import yardstick_ms

STACKED_MODELS = 16
OVERHEAD_BOUND_BELOW = 0.1  # of device load
# Python and a launch take less than this for one operator, so a slower step has uncounted work.
_MOST_OVERHEAD_SECONDS = 200e-6


class Effort(NamedTuple):
    """How often a case is timed."""

    passes: int
    warmup_rounds: int  # after the step that sizes the yardstick
    warms_itself_seconds: float  # a step that takes so long needs none of those
    rounds: int
    inference_warmup_rounds: int
    inference_rounds: int


# A machine's speed drifts, so the rounds of one pass share most of their error. Another pass
# removes more noise than more rounds do.
SHORT_PASSES = Effort(
    passes=5,
    warmup_rounds=1,
    warms_itself_seconds=0.03,
    rounds=4,
    inference_warmup_rounds=2,
    inference_rounds=3,
)
# For pytest, where one pass must stand alone: it is all that pytest-benchmark reports.
LONG_PASSES = Effort(
    passes=3,
    warmup_rounds=3,
    warms_itself_seconds=math.inf,
    rounds=15,
    inference_warmup_rounds=3,
    inference_rounds=7,
)


class Demands(NamedTuple):
    """A step's, on memory and the device. They are the same in every pass."""

    peak_bytes: int | None
    least_seconds: float
    operations: int

    def figures(self, seconds: float) -> dict[str, Any]:
        load = self.least_seconds / seconds
        could_be_overhead = seconds < self.operations * _MOST_OVERHEAD_SECONDS
        return {
            "peak_bytes": self.peak_bytes,
            "device_load": load,
            "overhead_bound": load < OVERHEAD_BOUND_BELOW and could_be_overhead,
        }


class Repeatable:
    """A training step that can be made again and again from the same state."""

    device: torch.device
    models = 1  # how many it updates
    graphed = False
    _saved: list[tuple[Tensor, Tensor]]

    @torch.no_grad()
    def restore(self) -> None:
        for live, saved in self._saved:
            live.copy_(saved)
        synchronize(self.device)

    def __call__(self) -> None:
        raise NotImplementedError


class PlainStep(Repeatable):
    """One step of plain PyTorch."""

    def __init__(
        self, cell: Cell, seed: int, weights: Weights | None, device: torch.device
    ) -> None:
        recipe = cell.recipe
        self._whole: dict[str, Any] | None = None
        self.device = device
        self.learner = ReferenceLearner(Pack((_trial(cell, seed),), device))
        self.batch = recipe.first_batch(cell.source, seed, device)
        network = self.learner.network
        if weights:
            network.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, False)

        self._saved = [
            (live, live.detach().clone()) for live in (*network.parameters(), *network.buffers())
        ]
        loss, _ = self.learner.update(self.batch)  # an optimizer makes its state on first use
        scaler, scale = self.learner.stepper.scaler, math.inf
        while scaler and loss.isfinite() and 1 <= scaler.get_scale() < scale:
            scale = scaler.get_scale()  # while it falls, the optimizer's step is being skipped
            self.restore()
            loss, _ = self.learner.update(self.batch)
        if not (loss.isfinite() and self.learner.finite()):
            raise FloatingPointError("the very first step is not finite")
        self._saved += [
            (live, live.clone())
            for state in self.learner.optimizer.state.values()
            for live in state.values()
            if isinstance(live, Tensor)
        ]
        # A user's optimizer may keep counts and lists too, and replace its tensors.
        is_users = isinstance(recipe.optimizer, UserLevel)
        self._whole = copy.deepcopy(self.learner.optimizer.state_dict()) if is_users else None

    def restore(self) -> None:
        if self._whole:
            self.learner.optimizer.load_state_dict(copy.deepcopy(self._whole))
        super().restore()

    def __call__(self) -> None:
        self.learner.update(self.batch)
        synchronize(self.device)

    def footprint(self) -> Footprint:
        self.restore()
        self.learner.optimizer.zero_grad()
        learner = self.learner
        held = self.batch, learner.network.state_dict(), [*learner.optimizer.state.values()]
        resident = (each for each in tree_leaves(held) if isinstance(each, Tensor))
        # A compiled step's operators cannot be watched, so the eager ones stand in.
        with (
            eagerly(),
            Footprint(self.device, resident) as footprint,
            patch.object(learner, "trained", learner.network),
        ):
            self()
        return footprint

    def peak_bytes(self, footprint: Footprint) -> int | None:
        """A compiled step keeps other tensors than the eager one that was watched."""
        modules = self.learner.network.modules()
        compiled = any(hasattr(m, "_orig_mod") or m._compiled_call_impl for m in modules)
        return None if compiled or self.learner.recipe.compile else footprint.peak_bytes

    def demands(self) -> Demands:
        recipe, footprint = self.learner.recipe, self.footprint()
        least = footprint.least_seconds(recipe.torch_dtype, recipe.precision)
        return Demands(self.peak_bytes(footprint), least, footprint.operations)

    @torch.no_grad()
    def inference_seconds(self, effort: Effort) -> float:
        self.restore()
        self.learner.network.eval()
        rounds = range(effort.inference_warmup_rounds + effort.inference_rounds)
        forward = partial(self.learner.outputs, self.batch.x, self.learner.trained)
        seconds = [clock(forward, self.device) for _ in rounds]
        self.learner.set_training_mode()
        return statistics.median(seconds[effort.inference_warmup_rounds :])


class StackStep(Repeatable):
    """One step of an engine that stacks, on a stack of copies of one model."""

    def __init__(self, cell: Cell, seed: int, device: torch.device) -> None:
        pack = Pack((_trial(cell, seed),) * min(cell.stack_size, STACKED_MODELS), device)
        feed = cell.recipe.feed(cell.source, device)
        self.device, self._size = device, feed.batch_sizes[0]
        self.models = engine_of(cell).models_trained(pack)
        self._loop = Loop(pack, make_learner(pack), feed)
        self._loop.start_epoch(1)
        self.graphed = self._loop.graphed
        self._saved = [(live, live.clone()) for live in self._loop.carried_state() or []]

    def __call__(self) -> None:
        self._loop.update(self._size)
        synchronize(self.device)


def _trial(cell: Cell, seed: int) -> Trial:
    return Trial(cell, "final", seed, cell.recipe.untuned)


Rounds = Callable[[Repeatable], list[float] | None]  # the seconds of each


def _compile_seconds(cell: Cell, seed: int, device: torch.device) -> float:
    """What a first step takes beyond a later one, with nothing cached."""
    from torch._inductor import config

    torch.compiler.reset()
    learner = ReferenceLearner(Pack((_trial(cell, seed),), device))
    batch = cell.recipe.first_batch(cell.source, seed, device)
    with config.patch(force_disable_caches=True):
        first, later = (clock(lambda: learner.update(batch), device) for _ in range(2))
    return first - later


class Routine:
    """Times passes, and watches each case's step only once.

    Each pass still gives every figure, so it does not matter which process made the others. It
    also builds its step anew: in a process that holds the grid's steps, they take 7% longer.
    """

    def __init__(self, device: torch.device, effort: Effort) -> None:
        self._device, self._effort = device, effort
        self._demands: dict[Hashable, Demands] = {}

    def measure(
        self,
        rounds: Rounds | None,
        cell: Cell,
        seed: int,
        weights: Weights | None,
        first_pass: bool = True,
    ) -> dict[str, Any] | None:
        """The figures of a `TimingRecord`, or None where pytest-benchmark is switched off.

        A step that diverges raises `FloatingPointError` or `SolverError`: it has no time to give.
        """
        recipe, device, key = cell.recipe, self._device, (cell.key, seed, weights is None)
        with recipe.switches(), seeded(seed, "timing", device=device), solver_failures():
            compiles = recipe.compile and first_pass and weights is None
            compile_seconds = _compile_seconds(cell, seed, device) if compiles else None
            step = PlainStep(cell, seed, weights, device)
            first = clock(step, device)
            before = yardstick_ms(beside=first)
            if not (times := rounds(step) if rounds else self._rounds(step, first)):
                return None
            median = statistics.median(times)
            yardstick = max(before, yardstick_ms(beside=median))
            sample = Sample(engine=PLAIN_ENGINE, step_ms=1000 * median, yardstick_ms=yardstick)
            demands = self._demanded(key, step, median)
            forward, backward = step.learner.solver_evaluations() or (None, None)
            inference = step.inference_seconds(self._effort)
            return {
                **_figures(cell, [1000 * seconds for seconds in times]),
                "inference_ms": 1000 * inference,
                "compile_seconds": compile_seconds,
                "step_nfe_forward": forward,
                "step_nfe_backward": backward,
                **demands,
                "samples": [sample],
            }

    def _rounds(self, step: Repeatable, first_seconds: float) -> list[float]:
        """As pytest-benchmark's `pedantic` makes them."""
        effort, seconds = self._effort, []
        warmups = effort.warmup_rounds if first_seconds < effort.warms_itself_seconds else 0
        for _ in range(warmups + effort.rounds):
            step.restore()
            seconds.append(clock(step, step.device))
        return seconds[warmups:]

    def _demanded(self, key: Hashable, step: PlainStep, seconds: float) -> dict[str, Any]:
        """If the step cannot be watched, it still has its time."""
        try:
            if key not in self._demands:
                self._demands[key] = step.demands()
        except FAULTS as error:
            return {"message": f"its memory and load could not be measured: {reason(error)}"}
        return self._demands[key].figures(seconds)


def sampled_figures(cell: Cell, samples: Sequence[Sample]) -> dict[str, Any]:
    """Those of a `TimingRecord`, from the gate's samples. Only the plain step is a step time."""
    plain = [sample.step_ms for sample in samples if sample.engine == PLAIN_ENGINE]
    return {**_figures(cell, plain), "samples": samples}


def _figures(cell: Cell, rounds_ms: Sequence[float]) -> dict[str, Any]:
    q1, median, q3 = np.quantile(rounds_ms, [0.25, 0.5, 0.75]).tolist()
    examples = batch_sizes(cell.source.train_size, cell.recipe.batch_size)[0]
    return {
        "step_ms": median,
        "step_ms_min": min(rounds_ms),
        "step_ms_q1": q1,
        "step_ms_q3": q3,
        "rounds": len(rounds_ms),
        "examples_per_second": 1000 * examples / median,
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "tf32": torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32,
        "flush_denormal": flushes_denormals(),
    }
