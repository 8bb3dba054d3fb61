"""The ODE block against closed forms, against itself at other tolerances, and in memory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.analysis.results import load
from trainlab.claims.measurements.setup import Setup, readings
from trainlab.components.models.odenet import ODEBlock, ODENet
from trainlab.components.models.residual import Residual
from trainlab.data.splits import Batch
from trainlab.engines.reference import ReferenceLearner
from trainlab.store.records import Reading
from trainlab.timing.footprint import clock
from trainlab.timing.routine import PlainStep

_UNLIMITED = 100_000  # evaluations
_TRUTH_TOLERANCE = 1e-7
_TIMING_ROUNDS = 5


def _odenet(setup: Setup, tolerance: float, adjoint: bool = False, **settings: Any) -> Any:
    """On MNIST-1D, with its feed."""
    model = {"name": "odenet", "rtol": tolerance, "atol": tolerance, "adjoint": adjoint}
    cell = setup.cell(dataset="mnist1d", model=model | {"max_evaluations": _UNLIMITED}, **settings)
    return ReferenceLearner(setup.pack(cell)), cell.recipe.feed(cell.source, setup.device)


class _AtTheStart(nn.Module):
    def __init__(self, dynamics: nn.Module) -> None:
        super().__init__()
        self.dynamics = dynamics

    def forward(self, h: Tensor) -> Tensor:
        return self.dynamics(h.new_zeros(()), h)


@torch.no_grad()
def euler_step(setup: Setup) -> Iterator[Reading]:
    model = {"name": "odenet", "solver": "euler"}
    cell = setup.cell(dataset="mnist1d", model=model, dtype="float64")
    network: Any = ReferenceLearner(setup.pack(cell)).network
    h = network.stem(next(cell.recipe.feed(cell.source, setup.device).training(setup.seed, 1)).x)
    block = Residual(_AtTheStart(network.ode.dynamics))
    yield from readings("euler", gap=(network.ode(h) - block(h)).abs().max())


class _Equation(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y / 5


def convergence(setup: Setup, solvers: Sequence[str]) -> Iterator[Reading]:
    equation: Any = _Equation()
    start = torch.tensor([-3.0], dtype=torch.float64, device=setup.device)
    exact = 22 * math.exp(1 / 5) - 5 - 25
    for solver in solvers:
        for steps in (1, 2, 4, 8, 16, 32):
            block = ODEBlock(equation, ODENet.model_validate({"solver": solver, "steps": steps}))
            yield from readings(solver, steps, error=abs(block(start).item() - exact))


def adjoint_gaps(setup: Setup, tolerances: Sequence[float]) -> Iterator[Reading]:
    def gradient(activation: str, tolerance: float, adjoint: bool) -> Tensor:
        settings = {"activation": activation, "dtype": "float64", "batch_size": 8}
        learner, feed = _odenet(setup, tolerance, adjoint, **settings)
        loss = learner.loss(next(feed.training(setup.seed, 1)))
        found = torch.autograd.grad(loss, list(learner.network.ode.parameters()))
        return torch.cat([each.flatten() for each in found])

    for activation in ("relu", "tanh"):
        for tolerance in tolerances:
            direct, adjoint = (gradient(activation, tolerance, way) for way in (False, True))
            yield from readings(
                activation, tolerance, gap=(adjoint - direct).norm() / direct.norm()
            )


def memory(setup: Setup, depths: Sequence[int]) -> Iterator[Reading]:
    """A fixed-step solver, so that the evaluations can be set. Memory is the same on any data."""
    for depth in depths:
        solver = {"name": "odenet", "solver": "rk4", "steps": depth}
        models = {
            "ResNet": {"name": "resnet", "blocks": depth},
            "direct": solver,
            "adjoint": solver | {"adjoint": True},
        }
        for series, model in models.items():
            cell = setup.cell(dataset={"name": "generated", "examples": 200}, model=model)
            step = PlainStep(cell, setup.seed, None, setup.device)
            yield from readings(series, depth, megabytes=step.footprint().peak_bytes / 1e6)
            if setup.device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
                step()
                yield from readings(
                    series, depth, allocated=torch.cuda.max_memory_allocated() / 1e6
                )


@torch.no_grad()
def tolerances(setup: Setup, study: str, tolerances: Sequence[float]) -> Iterator[Reading]:
    """A trained ODE-net's error and time on one batch, and its accuracy on the test split."""
    results = load(setup.folder)
    trials = results.trials.query("study == @study and model == 'odenet' and seed == @setup.seed")
    if trials.status.iloc[0] != "ok":
        return
    kept = results.weights(trials.cell.iloc[0], setup.seed)

    def trained(
        tolerance: float, dtype: str = "float32"
    ) -> tuple[ReferenceLearner, Any, list[Batch]]:
        learner, feed = _odenet(setup, tolerance, dtype=dtype)
        learner.network.load_state_dict({name: torch.tensor(each) for name, each in kept.items()})
        return learner, learner.network, list(feed.evaluation(feed.splits.test))

    _, network, (first, *_) = trained(_TRUTH_TOLERANCE, "float64")
    start = network.stem(first.x)
    truth, start = network.ode(start), start.float()
    solves = {}
    for tolerance in tolerances:
        learner, network, batches = trained(tolerance)
        correct = sum(learner.evaluate(batch).tally for batch in batches)
        solves[tolerance] = partial(network.ode, start)
        yield from readings(
            "ODE-net",
            tolerance,
            accuracy=correct / sum(len(batch.y) for batch in batches),
            error=(solves[tolerance]() - truth).norm() / truth.norm(),
            evaluations=network.ode.evaluations[0],
        )
    # Round by round, so that a slow spell of the machine falls on all tolerances.
    rounds = [
        [clock(each, setup.device) for each in solves.values()] for _ in range(_TIMING_ROUNDS)
    ]
    for tolerance, seconds in zip(solves, zip(*rounds, strict=True), strict=True):
        yield from readings("ODE-net", tolerance, seconds=min(seconds))
