"""The fused engine against the reference engine, in float64. Levels come from the catalogs."""

import numpy as np
import pytest
import torch
from helpers import CPU, STACKABLE, TOLERANCE, assert_agree, cells, pack

from trainlab.components.activations import ACTIVATIONS
from trainlab.components.inits import INITS
from trainlab.components.norms import NORMS
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.data.arrays import Arrays
from trainlab.data.datasets import Generated
from trainlab.data.splits import Batch
from trainlab.engines.execute import execute
from trainlab.engines.fused.learner import FusedLearner
from trainlab.engines.fused.updates import Updates
from trainlab.engines.reference import ReferenceLearner

pytestmark = pytest.mark.usefixtures("pinned_switches")


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(torch.nan, torch.nan), (torch.inf, torch.inf), (0, torch.nan), (1, 1 + 3e-9)],
)
def test_what_does_not_count_as_agreement(actual, expected):
    with pytest.raises(AssertionError):
        assert_agree(actual, expected)


def assert_steps_agree(members, steps=3):
    """Before each step the stack takes the reference's state, so that chaos cannot build up."""
    fused = FusedLearner(pack(members))
    references = [ReferenceLearner(pack([cell])) for cell in members]
    batches = members[0].recipe.feed(members[0].source, CPU).training(0, 1)
    stacked = fused.state()
    for index, reference in enumerate(references):
        for name, (value,) in reference.state().items():
            assert torch.equal(stacked[name][index], value)

    fused.start_epoch([1.0] * steps)
    for _, batch in zip(range(steps), batches, strict=False):
        for index, reference in enumerate(references):
            for name, (value,) in reference.state().items():
                stacked[name][index] = value
        predictions = fused.stack.forward(batch.x[None], training=False)
        evaluation = fused.evaluate(batch)
        outputs = fused.stack.forward(batch.x[None], training=True)
        score = fused.step(Batch(batch.x[None], batch.y[None]))

        for index, reference in enumerate(references):
            assert_agree(evaluation.loss[index], reference.evaluate(batch).loss[0])
            assert_agree(predictions[index].T, reference.network(batch.x), "predictions")
            reference.network.train()
            loss, logits = reference.update(batch)
            assert_agree(outputs[index].T, logits, "outputs")
            assert_agree(score.loss[index] / len(batch.y), loss, "loss")
            assert score.tally[index] == (logits.argmax(1) == batch.y).sum()
            for name, weight in reference.network.named_parameters():
                assert_agree(fused.stack.gradient(name)[index], weight.grad, name)
            for name, (value,) in reference.state().items():
                if "running" in name:
                    assert_agree(stacked[name][index], value, name)


@pytest.mark.parametrize(("width", "batch_size"), [(16, 32), (7, 37), (20, 5)])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_outputs_gradients_and_running_statistics(activation, norm, width, batch_size):
    assert_steps_agree(
        cells(
            model={"name": "mlp", "depth": 3, "width": width},
            init=list(INITS),
            activation=activation,
            norm=norm,
            optimizer="adam",  # moves scales, shifts and biases away from their trivial start
            batch_size=batch_size,
            dtype="float64",
        )
    )


@pytest.mark.parametrize("norm", NORMS)
def test_the_grids_own_depth(norm):
    assert_steps_agree(cells(model="mlp", init=list(INITS), norm=norm, dtype="float64"))


@pytest.mark.parametrize("width", [7, 40])  # padded like the logits, and not
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_and_an_activation_on_the_logits(norm, width):
    model = {"name": "mlp", "depth": 3, "width": width, "activate_logits": True}
    settings = {"init": ["torch", "xavier"], "activation": "sigmoid", "dtype": "float64"}
    assert_steps_agree(cells(model=model, norm=norm, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "torch.nn:Mish", "model": {"name": "mlp", "depth": 3, "width": 7}},
        {"activation": {"name": "torch.nn:LeakyReLU", "inplace": True}},
        {"l1": 0.01},
        {"l2": 0.1, "norm": "batch"},
        {"temperature": 2.5},
        {"model": {"name": "mlp", "depth": 1}},
        {"norm": {"name": "group", "groups": 2}},
        {"batch_size": 1, "norm": "layer"},
    ],
    ids=str,
)
def test_further_settings(settings):
    assert_steps_agree(cells(init=["torch", "xavier"], dtype="float64", **settings))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in STACKABLE),
        ("momentum", {"momentum": 1.0}),
        ("adagrad", {"eps": 0.1}),
        ("rmsprop", {"alpha": 0.5, "eps": 0.1}),
        ("adam", {"betas": (0.3, 0.8), "eps": 0.1}),
        *((name, {"weight_decay": 0.5}) for name in STACKABLE),
        ("sgd", {"momentum": 0.5}),
        ("momentum", {"nesterov": True, "weight_decay": 0.1}),
    ],
)
def test_optimizers_on_identical_gradients(name, options):
    level, rates = OPTIMIZERS[name](**options), [1e-3, 0.05, 1.0]
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(3, 64, dtype=torch.float64, generator=generator)
    gradients = torch.zeros_like(weights)
    updates = Updates([level] * 3, rates, [weights], [gradients])
    plain = [torch.nn.Parameter(row.clone()) for row in weights]
    optimizers = [level.build([row], lr) for row, lr in zip(plain, rates, strict=True)]
    sizes = torch.logspace(-12, 2, 64)  # the small ones show where eps is added
    for step in range(50):
        if step % 10 == 0:
            updates.start_epoch([1.0] * 10)
        gradients.normal_(generator=generator).mul_(sizes)
        gradients[:, 0] = 0
        for row, gradient, optimizer in zip(plain, gradients, optimizers, strict=True):
            row.grad = gradient.clone()
            optimizer.step()
        updates.apply()
        for index, row in enumerate(plain):
            assert_agree(weights[index], row.detach())


@pytest.mark.parametrize(
    "settings",
    [
        *({"norm": norm} for norm in NORMS),
        *({"activation": activation, "optimizer": "momentum"} for activation in ACTIVATIONS),
        {"init": list(INITS), "optimizer": "sgd"},
        {"model": {"name": "mlp", "depth": 3, "width": 7}, "batch_size": 37, "norm": "batch"},
        {"schedule": "cosine", "l2": 0.01, "temperature": 2, "augment": "crop"},
        {"schedule": {"name": "linear", "warmup": 0.3, "final": 0.1}, "clip": 0.05, "l2": 0.01},
    ],
    ids=str,
)
def test_whole_runs_where_training_is_well_conditioned(settings):
    shared = {"init": "xavier", "activation": "tanh", "optimizer": STACKABLE, "lr": 0.003}
    settings = shared | {"epochs": 2, "dtype": "float64"} | settings
    stacked = execute(pack(cells("fused", **settings)))
    for outcome, cell in zip(stacked, cells("reference", **settings), strict=True):
        (expected,) = execute(pack([cell]))
        assert (outcome.record.engine, expected.record.engine) == ("fused", "reference")
        assert outcome.record.status == expected.record.status == "ok"
        assert outcome.weights.keys() == expected.weights.keys()
        for name, value in expected.weights.items():
            assert_agree(outcome.weights[name], value, name)
        for metric in ("train_loss", "train_accuracy", "val_loss", "test_loss", "test_accuracy"):
            assert_agree(outcome.record.scores[metric], expected.record.scores[metric], metric)
        assert len(expected.record.layers) == 6
        for found, layer in zip(outcome.record.layers, expected.record.layers, strict=True):
            assert found.model_dump() == pytest.approx(layer.model_dump(), abs=TOLERANCE)
        assert not np.allclose(expected.weights["output.bias"], 0)


def test_both_engines_diverge_at_the_same_step():
    settings = {"model": "mlp", "init": "wide_normal", "activation": "identity", "optimizer": "sgd"}
    fused, reference = (execute(pack(cells(e, **settings)))[0] for e in ("fused", "reference"))
    assert fused.record.diverged_step == reference.record.diverged_step == 2


@pytest.mark.parametrize("shape", [(1, 7), (3, 9, 9)], ids=["narrow", "wide"])
def test_an_odd_number_of_inputs(shape, monkeypatch):
    draws = np.random.default_rng(0)
    x, y = draws.normal(size=(200, *shape)), np.arange(200) % 3
    monkeypatch.setattr(Generated, "read", lambda self, root: Arrays(x, y, x, y))
    settings = {"scaling": "none", "batch_size": 37, "dtype": "float64", "l2": 0.1}
    assert_steps_agree(cells(dataset="generated", init=["xavier", "torch"], **settings))


def test_a_tie_between_logits_goes_to_the_first_class_as_in_argmax():
    (cell,) = cells(model={"name": "mlp", "depth": 1})
    learner = FusedLearner(pack([cell]))
    learner.state()["output.weight"].zero_()
    learner.state()["output.bias"][0, [3, 7]] = 1
    y = torch.tensor([3, 3, 7, 7, 7, 0])
    assert learner.evaluate(Batch(torch.ones(6, 1, 40), y)).tally.tolist() == [2]


@pytest.mark.parametrize("name", ["linear1.weight", "output.bias", "norm2.running_var"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_value_that_is_not_finite_is_seen_and_the_largest_finite_ones_are_not(name, value):
    learner = FusedLearner(pack(cells(norm="batch", lr=[0.1, 0.2, 0.3])))
    for values in learner.state().values():
        values[0] = torch.finfo(torch.float32).max
    learner.state()[name][1, -1] = value
    assert learner.finite().tolist() == [True, False, True]
