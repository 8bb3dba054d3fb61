"""An ODE block under the solver of Chen et al. (2018): SciPy's `odeint`, an Adams method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from scipy.integrate import odeint
from torch import Tensor, nn

from trainlab.components.models.odenet import SolverError

_MOST_STEPS = 5000


class Solved(NamedTuple):
    end: Tensor
    evaluations: int


def solve(
    slope: Callable[[Tensor, Tensor], Tensor],
    start: Tensor,
    tolerance: float,
    span: tuple[float, float] = (0, 1),
) -> Solved:
    def of_numbers(state: Any, t: float) -> Any:
        found = slope(start.new_tensor(t), torch.from_numpy(state).to(start).view_as(start))
        return found.detach().flatten().double().cpu().numpy()

    path, report = odeint(
        of_numbers,
        start.detach().flatten().cpu().numpy(),
        span,
        rtol=tolerance,
        atol=tolerance,
        mxstep=_MOST_STEPS,
        ml=0,  # or it would set gigabytes aside for a Jacobian, which Adams's method never uses
        mu=0,
        full_output=True,
    )
    if report["message"] != "Integration successful.":
        raise SolverError(f"SciPy's solver stopped: {report['message']}")
    if report["nje"][-1]:
        raise SolverError("SciPy's solver found the equation stiff, and left Adams's method")
    return Solved(torch.from_numpy(path[-1]).to(start).view_as(start), int(report["nfe"][-1]))


def solve_adjoint(dynamics: nn.Module, end: Tensor, at_end: Tensor, tolerance: float) -> Solved:
    """Back to the start. Its state is h, the gradient at h, and those of the weights."""
    weights, size = list(dynamics.parameters()), end.numel()

    @torch.enable_grad()
    def slope(t: Tensor, state: Tensor) -> Tensor:
        h, at_h = state[: 2 * size].view(2, *end.shape)
        found = dynamics(t, h := h.detach().requires_grad_())
        parts = found, *torch.autograd.grad(found, [h, *weights], -at_h)
        return torch.cat([part.flatten() for part in parts])

    start = [end, at_end, *map(torch.zeros_like, weights)]
    return solve(slope, torch.cat([part.flatten() for part in start]), tolerance, span=(1, 0))
