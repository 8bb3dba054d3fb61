"""The ODE-net of Chen et al. (2018): one block that integrates dh/dt = f(t, h) from 0 to 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import torch
import torchdiffeq
from pydantic import model_validator
from torch import Tensor, nn

from trainlab.components.models.base import MODELS, Blueprint, chain
from trainlab.components.models.resnet import Trunk
from trainlab.errors import TrainlabError
from trainlab.study.values import Count, Positive

_FIXED_STEP_SOLVERS = ("euler", "midpoint", "rk4")
_TORCHDIFFEQ_FAILURES = ("underflow in dt", "non-finite values in state", "max_num_steps exceeded")


class SolverError(ArithmeticError):
    """The equation has become too stiff or too large to solve: a form of divergence."""


@contextmanager
def solver_failures() -> Iterator[None]:
    """Tell torchdiffeq's bare asserts from bugs. The adjoint raises them in `backward` too."""
    try:
        yield
    except AssertionError as error:
        for failure in _TORCHDIFFEQ_FAILURES:
            if str(error).startswith(failure):
                raise SolverError(f"the ODE solver stopped: {failure}") from error
        raise


@MODELS.add("odenet")
class ODENet(Trunk):
    """The ResNet's stem and head around one ODE block. With solver rk4 it is RK-Net."""

    timed_when_trained = True

    solver: Literal["dopri5", "bosh3", "adaptive_heun", "euler", "midpoint", "rk4"] = "dopri5"
    adjoint: bool = False
    rtol: Positive = 1e-3
    atol: Positive = 1e-3
    max_evaluations: Count = 1000
    steps: Count = 1

    @property
    def fixed_step(self) -> bool:
        return self.solver in _FIXED_STEP_SOLVERS

    @model_validator(mode="after")
    def _refuse_ignored_options(self) -> Self:
        ignored = {"rtol", "atol", "max_evaluations"} if self.fixed_step else {"steps"}
        if given := sorted(ignored & self.model_fields_set):
            raise ValueError(f"the solver {self.solver} takes no {given[0]}")
        return self

    def differs_only_in_solver(self, other: object) -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in Trunk.model_fields)

    def body(self, blueprint: Blueprint, channels: int) -> dict[str, nn.Module]:
        if blueprint.norm.uses_batch():
            raise TrainlabError(
                f"an odenet cannot take the norm {blueprint.norm.label}, whose running statistics "
                "would move at every solver evaluation; use group, layer or none"
            )
        limit = None if self.fixed_step else self.max_evaluations
        return {"ode": ODEBlock(Dynamics(blueprint, channels, limit), self)}


class Dynamics(nn.Module):
    """f(t, h), which counts its evaluations. Each convolution sees t as one more channel."""

    def __init__(self, blueprint: Blueprint, channels: int, limit: int | None) -> None:
        super().__init__()
        self.before1 = chain(blueprint.activate("", channels, blueprint.dimensions))
        self.conv1 = blueprint.conv(channels + 1, channels, 3, padding=1)
        self.before2 = chain(blueprint.activate("", channels, blueprint.dimensions))
        self.conv2 = blueprint.conv(channels + 1, channels, 3, padding=1)
        self.after = blueprint.norm.build(channels, blueprint.dimensions)
        self.limit = limit
        self.evaluations = 0
        self.autocast: torch.dtype | None = None

    def forward(self, t: Tensor, h: Tensor) -> Tensor:
        self.evaluations += 1
        if self.limit and self.evaluations > self.limit:
            raise SolverError(f"the ODE solver needed over {self.limit} evaluations in one solve")
        if self.autocast is None:
            return self._slope(t, h)
        with torch.autocast(h.device.type, self.autocast):
            return self._slope(t, h).float()

    def _slope(self, t: Tensor, h: Tensor) -> Tensor:
        time = t.expand_as(h[:, :1])
        h = self.conv1(torch.cat([time, self.before1(h)], dim=1))
        h = self.conv2(torch.cat([time, self.before2(h)], dim=1))
        return self.after(h)


class ODEBlock(nn.Module):
    """After a forward and a backward pass, `evaluations` says what each of them cost."""

    def __init__(self, dynamics: Dynamics, level: ODENet) -> None:
        super().__init__()
        self.dynamics = dynamics
        self._forward_evaluations = 0
        self._solve = torchdiffeq.odeint_adjoint if level.adjoint else torchdiffeq.odeint
        self._steps = level.steps
        self._arguments: dict[str, Any] = {"method": level.solver}
        if level.fixed_step:
            self._arguments["options"] = {"grid_constructor": self._grid}
        else:
            self._arguments |= {"rtol": level.rtol, "atol": level.atol}

    def forward(self, h: Tensor) -> Tensor:
        device = h.device.type
        if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
            self.dynamics.autocast = None
            return self._integrate(h)
        # bfloat16 is coarser than the solver's tolerance, so only f gets it. And f must turn it on
        # itself, because the adjoint calls f from the backward pass.
        self.dynamics.autocast = torch.get_autocast_dtype(device)
        with torch.autocast(device, enabled=False):
            return self._integrate(h.float())

    def _integrate(self, h: Tensor) -> Tensor:
        self.dynamics.evaluations = 0
        span = torch.arange(2, dtype=h.dtype, device=h.device)
        end = self._solve(self.dynamics, h, span, **self._arguments)[-1]
        # The adjoint calls the same function, and gets an allowance of its own.
        self._forward_evaluations, self.dynamics.evaluations = self.dynamics.evaluations, 0
        return end

    @property
    def evaluations(self) -> tuple[int, int]:
        return self._forward_evaluations, self.dynamics.evaluations

    def _grid(self, dynamics: object, h: Tensor, span: Tensor) -> Tensor:
        # A `step_size` of 1 / steps can round to one step too many.
        shares = torch.linspace(0, 1, self._steps + 1, dtype=span.dtype, device=span.device)
        return span[0] + (span[-1] - span[0]) * shares
