"""The untrained ODE block against closed forms, against direct gradients, and in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.claims.measurements.setup import Setup, readings
from trainlab.components.models.odenet import ODEBlock, ODENet
from trainlab.components.models.residual import Residual
from trainlab.engines.reference import ReferenceLearner
from trainlab.store.records import Reading
from trainlab.timing.routine import PlainStep

_UNLIMITED = 100_000  # evaluations


def odenet(setup: Setup, tolerance: float, adjoint: bool = False, **settings: Any) -> Any:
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
        learner, feed = odenet(setup, tolerance, adjoint, **settings)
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
