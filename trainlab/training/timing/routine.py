"""The one routine that times a combination, for `trainlab bench` and `pytest benchmarks` alike."""

import statistics
from typing import Any

import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from trainlab.records import Weights
from trainlab.training.device import flushes_denormals, pinned, synchronize
from trainlab.training.engines.base import Cell, Pack, Trial
from trainlab.training.engines.reference import ReferenceLearner
from trainlab.training.models.odenet import solver_failures
from trainlab.training.seeding import seeded
from trainlab.training.timing.footprint import Footprint, clock

ROUNDS = 15
WARMUP_ROUNDS = 3
INFERENCE_ROUNDS = 7
OVERHEAD_BOUND_BELOW = 0.1  # of device load


class Step:
    """One training step of plain PyTorch, which can be repeated from the same state."""

    def __init__(
        self, cell: Cell, seed: int, weights: Weights | None, device: torch.device
    ) -> None:
        recipe = cell.recipe
        trial = Trial(cell, "final", seed, recipe.lr or recipe.optimizer.usual_lr())
        self.device = device
        self.learner = ReferenceLearner(Pack((trial,), device))
        self.batch = next(recipe.feed(cell.source, device).training(seed, epoch=1))
        network = self.learner.network
        if weights:
            network.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, False)

        self._saved = [(live, live.clone()) for live in network.state_dict().values()]
        loss, _ = self.learner.update(self.batch)  # an optimizer makes its state on first use
        if not (loss.isfinite() and self.learner.finite()):
            raise FloatingPointError("the very first step is not finite")
        self._saved += [
            (live, live.clone())
            for state in self.learner.optimizer.state.values()
            for live in state.values()
            if isinstance(live, Tensor)
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for live, saved in self._saved:
            live.copy_(saved)
        synchronize(self.device)

    def __call__(self) -> None:
        self.learner.update(self.batch)
        synchronize(self.device)

    def footprint(self) -> Footprint:
        self.restore()
        self.learner.optimizer.zero_grad()
        with Footprint(self.device, [*self.batch, *(live for live, _ in self._saved)]) as footprint:
            self()
        return footprint

    @torch.no_grad()
    def inference_seconds(self) -> float:
        self.restore()
        network = self.learner.network.eval()
        rounds = range(WARMUP_ROUNDS + INFERENCE_ROUNDS)
        seconds = [clock(lambda: self.learner.logits(self.batch.x), self.device) for _ in rounds]
        network.train()
        return statistics.median(seconds[WARMUP_ROUNDS:])


def measure(
    benchmark: BenchmarkFixture,
    cell: Cell,
    seed: int,
    weights: Weights | None,
    device: torch.device,
) -> dict[str, Any] | None:
    """The figures of a `TimingRecord`, or None where pytest-benchmark is switched off.

    A step that diverges raises `FloatingPointError` or `SolverError`: it has no time to give.
    """
    recipe = cell.recipe
    with pinned(recipe.precision), seeded(seed, "timing", device=device), solver_failures():
        step = Step(cell, seed, weights, device)
        benchmark.pedantic(step, setup=step.restore, rounds=ROUNDS, warmup_rounds=WARMUP_ROUNDS)
        if benchmark.stats is None:
            return None
        stats = benchmark.stats.stats
        footprint = step.footprint()
        forward, backward = step.learner.solver_evaluations() or (None, None)
        load = footprint.least_seconds(recipe.torch_dtype, recipe.precision) / stats.median
        return {
            "step_ms": 1000 * stats.median,
            "step_ms_min": 1000 * stats.min,
            "step_ms_q1": 1000 * stats.q1,
            "step_ms_q3": 1000 * stats.q3,
            "rounds": stats.rounds,
            "inference_ms": 1000 * step.inference_seconds(),
            "examples_per_second": len(step.batch.y) / stats.median,
            "peak_bytes": footprint.peak_bytes,
            "step_nfe_forward": forward,
            "step_nfe_backward": backward,
            "device_load": load,
            "overhead_bound": load < OVERHEAD_BOUND_BELOW,
            "threads": torch.get_num_threads(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "tf32": torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32,
            "flush_denormal": flushes_denormals(),
        }
