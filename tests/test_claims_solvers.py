"""The solving that claims do for themselves, against closed forms and against torchdiffeq."""

import math

import pytest
import torch
import torchdiffeq
from helpers import CPU
from torch import nn

from trainlab.claims.measurements import adams, spirals
from trainlab.components.models.odenet import SolverError


class Dynamics(nn.Linear):
    calls = 0

    def forward(self, t, h):
        self.calls += 1
        return super().forward(h).tanh() + t


def test_adams_meets_a_closed_form_within_its_tolerance():
    start = torch.tensor([-3.0], dtype=torch.float64)
    for tolerance in (1e-3, 1e-8):
        end, _ = adams.solve(lambda x, y: x + y / 5, start, tolerance)
        assert end.item() == pytest.approx(22 * math.exp(1 / 5) - 30, abs=10 * tolerance)


def test_its_adjoint_gives_autograds_gradients_and_counts_its_evaluations():
    torch.manual_seed(0)
    dynamics, start = Dynamics(3, 3).double(), torch.randn(4, 3, dtype=torch.float64)
    span, tight = torch.tensor([0.0, 1]).double(), {"rtol": 1e-10, "atol": 1e-10}
    end = torchdiffeq.odeint(dynamics, start.requires_grad_(), span, **tight)[-1]
    expected = start, *torch.autograd.grad(end.square().sum(), [start, *dynamics.parameters()])
    dynamics.calls = 0
    found = adams.solve_adjoint(dynamics, end.detach(), 2 * end.detach(), 1e-9)
    torch.testing.assert_close(found.end, torch.cat([each.flatten() for each in expected]))
    assert found.evaluations == dynamics.calls


def test_a_solve_that_leaves_adamss_method_is_not_passed_off_as_one():
    with pytest.raises(SolverError, match="stiff"):
        adams.solve(lambda t, y: -1e5 * (y - t.cos()), torch.zeros(2, dtype=torch.float64), 1e-4)


def test_the_latent_ode_gives_the_positions_of_a_solve_at_every_tick():
    torch.manual_seed(0)
    model, data = spirals.LatentODE(1e-6, 1e-6), spirals.spirals(0, "test", CPU)
    with torch.no_grad():
        model.dynamics[-1].weight *= 10  # so that its paths bend
        times = spirals._TICK * torch.arange(2 * spirals.WINDOW)
        path = torchdiffeq.odeint(
            lambda _, z: model.dynamics(z), model._first_state(data)[0], times
        )
        expected = model.decoder(path[data.asked, torch.arange(spirals.SPIRALS)[:, None]])
        torch.testing.assert_close(model.forecast(data), expected, rtol=0, atol=1e-3)
