"""A latent ODE and a recurrent network, each forecasting irregularly sampled spirals."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torchdiffeq
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from trainlab.claims.measurements.setup import Setup, readings
from trainlab.components.models.odenet import SolverError, solver_failures
from trainlab.components.optimizers import Adam
from trainlab.runtime.seeding import generator
from trainlab.store.records import Reading
from trainlab.timing.footprint import clock

SPIRALS, WINDOW, SAMPLED, NOISE = 1000, 100, 30, 0.3
_POINTS, _END = 1000, 6 * math.pi  # along a whole spiral, and its last angle
_TICK = _END / (_POINTS - 1)
_RECURRENT, _LATENT, _HIDDEN = 25, 4, 20
_STEP_LIMIT = {"max_num_steps": 500}  # in ten ticks; past it, training has diverged
_STRIDE = 10
_SHOWN, _TIMING_ROUNDS = 4, 15


class Spirals(NamedTuple):
    """30 of 100 ticks are observed, and 30 of the next 100 are asked for."""

    ticks: Tensor
    observed: Tensor
    asked: Tensor
    truth: Tensor  # at the ticks that are asked for, without noise


def spirals(seed: int, purpose: str, device: torch.device) -> Spirals:
    stream = generator(seed, "spirals", purpose)
    angle = torch.linspace(0, _END, _POINTS)
    backwards = _END + 1 - angle
    turns = [(15 / backwards, backwards, -5), (0.3 * angle, angle, 5)]  # clockwise, and not
    curves = torch.stack([torch.stack([r * a.cos() + x, r * a.sin()], 1) for r, a, x in turns])
    kind = torch.arange(SPIRALS)[:, None] % 2
    start = torch.randint(WINDOW, _POINTS - 2 * WINDOW, (SPIRALS, 1), generator=stream)

    def sample() -> Tensor:
        order = torch.rand(SPIRALS, WINDOW, generator=stream).argsort(1)
        return order[:, :SAMPLED].sort(1).values

    ticks, asked = sample(), WINDOW + sample()
    noise = NOISE * torch.randn(SPIRALS, SAMPLED, 2, generator=stream)
    parts = ticks, curves[kind, start + ticks] + noise, asked, curves[kind, start + asked]
    return Spirals(*(part.to(device) for part in parts))


def _gaps(ticks: Tensor) -> Tensor:
    """The time before each tick, in units of the usual gap."""
    return ticks.diff(prepend=torch.zeros_like(ticks[:, :1]))[..., None] * SAMPLED / WINDOW


def _misfit(predicted: Tensor, observed: Tensor) -> Tensor:
    """Each spiral's negative log-likelihood, but for a constant."""
    return (predicted - observed).square().sum((1, 2)) / (2 * NOISE**2)


class LatentODE(nn.Module):
    """It reads a spiral backwards to a first state, which a learned equation then carries on."""

    def __init__(self, rtol: float, atol: float) -> None:
        super().__init__()
        self._solve = partial(torchdiffeq.odeint, rtol=rtol, atol=atol, options=_STEP_LIMIT)
        self.encoder = nn.RNN(3, _RECURRENT, batch_first=True)
        self.posterior = nn.Linear(_RECURRENT, 2 * _LATENT)
        self.dynamics = nn.Sequential(
            *(nn.Linear(_LATENT, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ELU()),
            nn.Linear(_HIDDEN, _LATENT),
        )
        self.decoder = nn.Sequential(nn.Linear(_LATENT, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 2))

    def _first_state(self, data: Spirals) -> tuple[Tensor, ...]:
        _, last = self.encoder(torch.cat([data.observed, _gaps(data.ticks)], 2).flip(1))
        return self.posterior(last[0]).chunk(2, dim=1)

    def _positions(self, state: Tensor, ticks: Tensor, span: range) -> Tensor:
        """torchdiffeq spends far longer on giving out a hundred times than on solving. So it gives
        every tenth, and the cubic through their states and slopes gives those between."""
        knots = range(span.start, span.stop + _STRIDE, _STRIDE)
        times = _TICK * torch.tensor(sorted({0, *knots}), device=state.device)
        path = self._solve(lambda _, z: self.dynamics(z), state, times)[-len(knots) :]
        ends = torch.cat([path, self.dynamics(path) * (_STRIDE * _TICK)], 2).transpose(0, 1)
        place = (ticks - span.start)[..., None]
        knot, s = (place // _STRIDE).expand(-1, -1, 2 * _LATENT), place % _STRIDE / _STRIDE
        (a, slope_a), (b, slope_b) = (ends.gather(1, knot + n).chunk(2, 2) for n in (0, 1))
        bend = (1 - s) * (slope_a - (b - a)) - s * (slope_b - (b - a))
        return self.decoder(torch.lerp(a, b, s) + s * (1 - s) * bend)

    def loss(self, data: Spirals) -> Tensor:
        mean, log_variance = self._first_state(data)
        state = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        predicted = self._positions(state, data.ticks, range(WINDOW))
        return (_misfit(predicted, data.observed) + divergence).mean()

    def forecast(self, data: Spirals) -> Tensor:
        return self._positions(self._first_state(data)[0], data.asked, range(WINDOW, 2 * WINDOW))


class Recurrent(nn.Module):
    """From a point and the time until the next, to that next point."""

    def __init__(self) -> None:
        super().__init__()
        self.cells = nn.RNN(3, _RECURRENT, batch_first=True)
        self.output = nn.Linear(_RECURRENT, 2)

    def _read(self, data: Spirals) -> tuple[Tensor, Tensor]:
        return self.cells(torch.cat([data.observed[:, :-1], _gaps(data.ticks)[:, 1:]], 2))

    def loss(self, data: Spirals) -> Tensor:
        return _misfit(self.output(self._read(data)[0]), data.observed[:, 1:]).mean()

    def forecast(self, data: Spirals) -> Tensor:
        (_, state), points = self._read(data), [data.observed[:, -1:]]
        for gap in _gaps(torch.cat([data.ticks[:, -1:], data.asked], 1))[:, 1:].split(1, dim=1):
            hidden, state = self.cells(torch.cat([points[-1], gap], 2), state)
            points.append(self.output(hidden))
        return torch.cat(points[1:], 1)


Forecaster = LatentODE | Recurrent


def _models(device: torch.device, rtol: float, atol: float) -> dict[str, Forecaster]:
    return {"latent ODE": LatentODE(rtol, atol).to(device), "recurrent": Recurrent().to(device)}


def _update(model: Forecaster, optimizer: torch.optim.Optimizer, data: Spirals) -> None:
    optimizer.zero_grad()
    model.loss(data).backward()
    optimizer.step()


def trained(setup: Setup, updates: int, rtol: float, atol: float) -> Iterator[Reading]:
    training, test = (spirals(setup.seed, purpose, setup.device) for purpose in ("train", "test"))
    paths = {"observed": test.observed, "truth": test.truth}
    models = _models(setup.device, rtol, atol)
    try:
        with solver_failures():
            for name, model in models.items():
                optimizer = Adam().build(model.parameters(), lr=0.01)
                for _ in range(updates):
                    _update(model, optimizer, training)
                paths[name] = torch.no_grad()(model.forecast)(test)
    except SolverError:
        return
    for name, forecast in [*((n, paths[n]) for n in models), ("still", test.observed[:, -1:])]:
        squares = (forecast - test.truth).square().mean((1, 2))
        yield from readings(name, -1, error=squares.mean().sqrt(), median=squares.median().sqrt())
    for name, model in models.items():
        for place, weight in enumerate(parameters_to_vector(model.parameters()).tolist()):
            yield from readings(f"{name} weights", place, weight=weight)
    for name, points in paths.items():
        for place, (across, up) in enumerate(points[:_SHOWN].flatten(0, 1).tolist()):
            yield from readings(name, place, example=place // SAMPLED, across=across, up=up)


def timed(setup: Setup, trained_as: str, rtol: float, atol: float) -> Iterator[Reading]:
    """On trained weights, since those decide how much the solver has to do."""
    if not setup.earlier[trained_as]:
        return
    data = spirals(setup.seed, "test", setup.device)
    work: dict[tuple[str, str], Callable[[], object]] = {}
    for name, model in _models(setup.device, rtol, atol).items():
        weights = [r.value for r in setup.earlier[trained_as] if r.series == f"{name} weights"]
        vector_to_parameters(torch.tensor(weights, device=setup.device), model.parameters())
        standing = Adam().build(model.parameters(), lr=0)  # so that every round is the same
        work[name, "update"] = partial(_update, model, standing, data)
        work[name, "forecast"] = partial(torch.no_grad()(model.forecast), data)
    rounds = [[clock(each, setup.device) for each in work.values()] for _ in range(_TIMING_ROUNDS)]
    for (name, quantity), seconds in zip(work, zip(*rounds, strict=True), strict=True):
        yield from readings(name, 0, **{quantity: min(seconds)})
