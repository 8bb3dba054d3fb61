"""A trained ODE-net at other tolerances, under its own solver and under the paper's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainlab.analysis.loading import load
from trainlab.claims.measurements import adams
from trainlab.claims.measurements.setup import Setup, readings
from trainlab.claims.measurements.solvers import odenet
from trainlab.store.records import Reading
from trainlab.timing.footprint import clock

_BATCH = 128  # the paper's
_TRUTH_TOLERANCE = 1e-7
_TIMING_ROUNDS = 3

Solver = Callable[[Tensor], adams.Solved]


@torch.no_grad()
def sweep(setup: Setup, study: str, tolerances: Sequence[float]) -> Iterator[Reading]:
    """Its error, evaluations and time on one batch, and its accuracy on the test split."""
    results = load(setup.folder)
    trials = results.trials.query(
        "study == @study and model == 'odenet' and phase == 'final' and seed == @setup.seed"
    )
    if trials.status.iloc[0] != "ok":
        return
    kept = results.weights(trials.cell.iloc[0], setup.seed)

    def trained(tolerance: float, dtype: str = "float32") -> tuple[Any, Tensor, Tensor]:
        """With the test split as the ODE block gets it."""
        learner, feed = odenet(setup, tolerance, dtype=dtype)
        network = learner.network
        network.load_state_dict({name: torch.tensor(each) for name, each in kept.items()})
        x, y = feed.splits.test
        return network, network.stem(feed.scaled(x)), y

    exact, starts, _ = trained(_TRUTH_TOLERANCE, "float64")
    truth = exact.ode(starts[:_BATCH])
    solves: dict[tuple[str, float], Callable[[], object]] = {}
    for tolerance in tolerances:
        network, starts, y = trained(tolerance)
        solvers: dict[str, Solver] = {
            "ODE-net": partial(_by_its_own, network.ode),
            "ODE-net, Adams": partial(adams.solve, network.ode.dynamics, tolerance=tolerance),
        }
        for series, solver in solvers.items():
            solves[series, tolerance] = partial(solver, starts[:_BATCH])
            end, evaluations = solver(starts[:_BATCH])
            yield from readings(
                series,
                tolerance,
                accuracy=(network.head(solver(starts).end).argmax(1) == y).double().mean(),
                error=(end - truth).norm() / truth.norm(),
                evaluations=evaluations,
            )
        yield from readings(series, tolerance, backward=_backward(network, end, y, tolerance))
    # Round by round, so that a slow spell of the machine falls on all tolerances.
    rounds = [
        [clock(each, setup.device) for each in solves.values()] for _ in range(_TIMING_ROUNDS)
    ]
    for (series, tolerance), seconds in zip(solves, zip(*rounds, strict=True), strict=True):
        yield from readings(series, tolerance, seconds=min(seconds))


def _by_its_own(block: Any, start: Tensor) -> adams.Solved:
    return adams.Solved(block(start), block.evaluations[0])


@torch.enable_grad()
def _backward(network: Any, end: Tensor, y: Tensor, tolerance: float) -> int:
    loss = cross_entropy(network.head(end.requires_grad_()), y[: len(end)])
    (at_end,) = torch.autograd.grad(loss, end)
    return adams.solve_adjoint(network.ode.dynamics, end.detach(), at_end, tolerance).evaluations
