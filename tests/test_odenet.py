import math

import pytest
import torch
from helpers import cells, python, run
from torch import nn

from trainlab.components.models.odenet import ODEBlock, ODENet, SolverError, solver_failures


def block(**options):
    (cell,) = cells(model={"name": "odenet", "channels": 8, **options}, dtype="float64")
    return cell.recipe.network(cell.source, 0).ode


def start():
    return torch.randn(4, 8, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_one_euler_step_is_a_residual_block():
    ode, h = block(solver="euler"), start()
    torch.testing.assert_close(ode(h), h + ode.dynamics(torch.tensor(0.0).double(), h))


def test_the_dynamics_depend_on_time():
    early, late = (block().dynamics(t, start()) for t in torch.tensor([0.0, 1.0]).double())
    assert (early - late).abs().max() > 0.01


class Equation(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.forward = slope


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_order_of_convergence(solver, order):
    def error(steps):
        ode = ODEBlock(Equation(lambda x, y: x + y / 5), ODENet(solver=solver, steps=steps))
        return abs(ode(torch.tensor([-3.0]).double()).item() - (22 * math.exp(1 / 5) - 30))

    assert math.log2(error(8) / error(16)) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("steps", [1, 3, 7, 49])
@pytest.mark.parametrize("adjoint", [False, True])
def test_fixed_steps_cost_exactly_their_evaluations(steps, adjoint):
    ode = block(solver="rk4", steps=steps, adjoint=adjoint)
    ode(start()).sum().backward()
    assert ode.evaluations == (4 * steps, 4 * steps * adjoint)


def test_adaptive_evaluations_are_counted_apart_forward_and_backward():
    ode, calls = block(adjoint=True), []
    ode.dynamics.conv1.register_forward_hook(lambda *_: calls.append(None))
    end = ode(start())
    forward = len(calls)
    end.square().sum().backward()
    assert ode.evaluations == (forward, len(calls) - forward)
    assert min(ode.evaluations) > 7


def test_each_solve_has_its_own_allowance_of_evaluations():
    def solve(limit):
        ode = block(adjoint=True, max_evaluations=limit)
        ode(start()).square().sum().backward()
        return ode.evaluations

    forward, backward = solve(1000)
    assert solve(backward) == (forward, backward)
    with pytest.raises(SolverError, match=f"over {backward - 1} evaluations"):
        solve(backward - 1)


def test_adjoint_gradients_approach_direct_ones_as_the_tolerance_shrinks():
    def gradient(**options):
        (cell,) = cells(
            model={"name": "odenet", "channels": 8, "max_evaluations": 10_000, **options},
            activation="tanh",
            dtype="float64",
        )
        ode = cell.recipe.network(cell.source, 0).ode
        ode(start()).square().sum().backward()
        return ode.dynamics.conv1.weight.grad

    def gap(tolerance):
        direct = gradient(rtol=tolerance, atol=tolerance)
        return (
            gradient(rtol=tolerance, atol=tolerance, adjoint=True) - direct
        ).norm() / direct.norm()

    assert gap(1e-8) < 1e-5 < gap(1e-2)


def test_a_solution_that_blows_up_is_a_solver_failure_and_other_asserts_are_not():
    ode = ODEBlock(Equation(lambda t, y: y * torch.nan), ODENet())
    with pytest.raises(SolverError), solver_failures():
        ode(torch.ones(1))
    with pytest.raises(AssertionError, match="a bug"), solver_failures():
        raise AssertionError("a bug")


@pytest.mark.parametrize(
    ("options", "lr", "step"),
    [
        ({"max_evaluations": 5}, 0.1, 1),
        ({}, 1e30, 2),
        ({"solver": "rk4"}, 1e30, 2),
    ],
)
def test_a_failing_solver_ends_as_a_diverged_trial(tmp_path, options, lr, step):
    trials = run(tmp_path, model={"name": "odenet", "channels": 8, **options}, lr=lr).trials
    assert trials[["status", "diverged_step"]].to_numpy().tolist() == [["diverged", step]]


def test_it_runs_in_a_fresh_process_that_first_sized_it_on_the_meta_device():
    code = """
import sys, torch
sys.path.append("tests")
from helpers import cells
from helpers import python
(cell,) = cells(model={"name": "odenet", "channels": 4})
print(cell.recipe.network(cell.source, 0)(torch.ones(2, 1, 40)).isfinite().all().item())
"""
    finished = python("-c", code)
    assert finished.stdout.strip() == "True", finished.stderr
