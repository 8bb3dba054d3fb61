"""Cases whose answers are published or closed forms, through trainlab's layers and optimizers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.random import RandomState  # the published cases are defined by its streams
from torch import Tensor, nn

from trainlab.claims.measurements.setup import Setup, readings
from trainlab.components.activations import Sigmoid
from trainlab.components.optimizers import SGD
from trainlab.data.splits import Batch
from trainlab.engines.choice import make_learner
from trainlab.engines.fused import FusedLearner
from trainlab.engines.reference import ReferenceLearner
from trainlab.store.records import Reading

_ACTIVATIONS = ("sigmoid", "softplus")
_FINITE_STEP = 1e-5


class _Case:
    """A two-layer network in float64, and the one batch that it sees."""

    def __init__(self, setup: Setup, x: Any, y: Any, width: int, **settings: Any) -> None:
        self._setup = setup
        twice = {"x": np.tile(x, (2, 1)), "y": np.tile(y, 2)}  # a data set needs two of a class
        tested = {"x_test": twice["x"], "y_test": twice["y"]}
        self._settings = {
            "dataset": {"name": "tensors", **twice, **tested, "split_equal_rows": True},
            "model": {"name": "mlp", "depth": 2, "width": width},
            **{"validation": 0, "dtype": "float64", "optimizer": "sgd", **settings},
        }
        self.batch = Batch(*(torch.tensor(part, device=setup.device) for part in (x, y)))
        self.weights: dict[str, Any] = {}

    def learner(self, engine: str) -> Any:
        learner = make_learner(self._setup.pack(self._setup.cell(engine, **self._settings)))
        for name, values in self.weights.items():
            learner.state()[name][0].copy_(torch.tensor(values))
        return learner

    def update(self, learner: FusedLearner | ReferenceLearner, lr_factor: float = 1) -> float:
        """It returns the loss before, without penalties."""
        learner.start_epoch([lr_factor])
        score = learner.step(Batch(self.batch.x[None], self.batch.y[None]))
        return score.loss.item() / len(self.batch.y)


def _toy(setup: Setup, **settings: Any) -> _Case:
    case = _Case(setup, 10 * RandomState(1).randn(5, 4), [0, 1, 2, 2, 1], width=10, **settings)
    draws = RandomState(0)
    case.weights["linear1.weight"] = 0.1 * draws.randn(4, 10).T
    case.weights["output.weight"] = 0.1 * draws.randn(10, 3).T
    return case


def scores_and_losses(setup: Setup) -> Iterator[Reading]:
    for activation in _ACTIVATIONS:
        case = _toy(setup, activation=activation, l2=0.1)
        objective, _, logits = case.learner("reference").objective(case.batch)
        yield from readings(activation, loss=objective.detach())
        for place, score in enumerate(logits.detach()[[0, -1]].flatten()):
            yield from readings(activation, place, score=score)


def gradient_errors(setup: Setup) -> Iterator[Reading]:
    """The fused engine's written-out gradients, against differences of the reference's loss."""
    for activation in _ACTIVATIONS:
        for term, value in {"l2": 0.1, "l1": 0.1, "temperature": 2.5}.items():
            case = _toy(setup, activation=activation, **{term: value})
            fused: FusedLearner = case.learner("fused")
            case.update(fused)
            reference: ReferenceLearner = case.learner("reference")
            errors = []
            for name, weight in reference.network.named_parameters():
                numerical = _central_differences(reference, case.batch, weight)
                errors.append((fused.stack.gradient(name)[0] - numerical).norm() / numerical.norm())
            yield from readings(activation, 0, **{term: torch.stack(errors).max()})


@torch.no_grad()
def _central_differences(learner: ReferenceLearner, batch: Batch, weight: Tensor) -> Tensor:
    slopes = []
    for value in weight.view(-1):
        middle, sides = value.item(), []
        for step in (_FINITE_STEP, -_FINITE_STEP, 0):
            value.fill_(middle + step)
            sides.append(learner.objective(batch)[0])
        slopes.append((sides[0] - sides[1]) / (2 * _FINITE_STEP))
    return torch.stack(slopes).view_as(weight)


def large_inputs(setup: Setup) -> Iterator[Reading]:
    """With identity weights the logits are (1e4, 0) or (0, 1e4), and every label is the other."""
    large = 1e4
    x = large * np.array([[1.0, -1.0], [-1.0, 1.0], [1.0, -2.0], [-2.0, 1.0]])
    case = _Case(setup, x, [1, 0, 1, 0], width=2, activation="softplus")
    case.weights = dict.fromkeys(["linear1.weight", "output.weight"], np.eye(2))
    for engine in ("reference", "fused"):
        learner = case.learner(engine)
        error = abs(case.update(learner) / large - 1)
        yield from readings(engine, error=error if learner.finite() else np.nan)


def toy_training(setup: Setup) -> Iterator[Reading]:
    for activation, lr, epochs in [("sigmoid", 0.5, 100), ("softplus", 0.1, 50)]:
        case = _toy(setup, activation=activation, lr=lr, l2=1e-5, schedule="exponential")
        learner: ReferenceLearner = case.learner("reference")
        for epoch in range(epochs):
            loss = case.update(learner, learner.recipe.schedule.factor(epoch, epochs))
            gradient = learner.network.get_parameter("linear1.weight").grad
            yield from readings(activation, epoch + 1, loss=loss, gradient=torch.norm(gradient))


def xor(setup: Setup) -> Iterator[Reading]:
    x, updates = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]), 300
    for activation in ("tanh", "identity"):
        settings = {"activation": activation, "init": "xavier", "optimizer": "adam", "lr": 0.03}
        case = _Case(setup, x, [0, 1, 1, 0], width=8, **settings)
        learner = case.learner("reference")
        for update in range(updates):
            loss = case.update(learner)
            if update % 5 == 0:
                yield from readings(activation, update, loss=loss)
        yield from readings(activation, updates, accuracy=learner.evaluate(case.batch).tally / 4)


def sigmoid_unit(setup: Setup, updates: int) -> Iterator[Reading]:
    x = torch.tensor([[0, 1], [0, 1], [1, 0], [1, 0]], dtype=torch.float64)
    targets, linear = x[:, :1], nn.Linear(2, 1, bias=False, dtype=torch.float64)
    linear.weight.data = torch.tensor(2 * RandomState(1).random_sample((2, 1)).T - 1)
    unit, optimizer = nn.Sequential(linear, Sigmoid().build()), SGD().build([linear.weight], lr=1)
    for _ in range(updates):
        optimizer.zero_grad()
        outputs = unit(x)
        ((outputs - targets).square().sum() / 2).backward()
        optimizer.step()
    for target in (0, 1):  # the published outputs are those that the last step was made from
        yield from readings("unit", target, output=outputs.detach()[2 * target])
