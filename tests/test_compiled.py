"""The compiled engine against the reference engine, in float64. Levels come from the catalogs."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import CPU, REGRESSION, STACKABLE, TOLERANCE, assert_agree, cells, pack, python
from hypothesis import given, settings
from hypothesis import strategies as st

from trainlab import TrainlabError
from trainlab.components.activations import ACTIVATIONS
from trainlab.components.inits import INITS
from trainlab.components.norms import NORMS
from trainlab.components.schedules import SCHEDULES
from trainlab.data.splits import Batch
from trainlab.data.transforms import SCALINGS
from trainlab.engines.choice import chosen_engine, make_learner
from trainlab.engines.compiled import learner as compiled_learner
from trainlab.engines.compiled import machine_code
from trainlab.engines.execute import execute
from trainlab.engines.loop import Loop
from trainlab.tasks.classification import Classification
from trainlab.tasks.regression import Regression

pytestmark = pytest.mark.usefixtures("pinned_switches")


near = partial(pytest.approx, rel=TOLERANCE, abs=TOLERANCE)


def table(inputs=40, classes=10, rows=150):
    draws = np.random.default_rng(0)
    x, y = draws.normal(3, 2, size=(rows, inputs)), np.arange(rows) % classes
    return {"name": "tensors", "x": x + y[:, None] / classes, "y": y}


def numbers(outputs):
    x = table(inputs=5)["x"]
    y = np.random.default_rng(1).normal(1000, 30, size=(len(x), outputs)) + 10 * x[:, :1]
    return {"task": "regression", "dataset": {"name": "tensors", "x": x, "y": y}}


def mlp(depth=3, width=16, **options):
    return {"name": "mlp", "depth": depth, "width": width, **options}


def assert_trials_agree(**changes):
    """Weights, running statistics, history, scores and layers, over a few updates of one pack."""
    shared = {"dataset": table(), "init": "torch", "activation": "tanh", "optimizer": "momentum"}
    shared |= {"batch_size": 37, "lr": 0.003, "epochs": 2, "dtype": "float64"}
    members = cells("compiled", **shared | changes)
    for outcome, cell in zip(execute(pack(members)), members, strict=True):
        (other,) = execute(pack([replace(cell, engine="reference")]))
        found, expected = outcome.record, other.record
        assert (found.engine, expected.engine) == ("compiled", "reference")
        assert found.status == expected.status == "ok", found.message
        assert found.draws == expected.draws
        assert list(outcome.weights) == list(other.weights)
        for name, value in other.weights.items():
            assert_agree(outcome.weights[name], value, name)
        epochs = zip(found.history, expected.history, strict=True)
        for ours, theirs in [(found, expected), *epochs]:
            assert ours.scores == near(theirs.scores)
        assert [epoch.step for epoch in found.history] == [e.step for e in expected.history]
        assert expected.layers
        for ours, theirs in zip(found.layers, expected.layers, strict=True):
            for name, value in theirs:
                assert getattr(ours, name) == (near(value) if isinstance(value, float) else value)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_with_every_norm(activation, norm):
    assert_trials_agree(activation=activation, norm=norm, model=mlp(width=20))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_far_from_zero(activation):
    assert_trials_agree(activation=activation, init="wide_normal", model=mlp(2), lr=1e-5)


@pytest.mark.parametrize("width", [7, 40, 70])  # fewer than the inputs, as many, and more
def test_every_init(width):
    assert_trials_agree(init=list(INITS), model=mlp(2, width), lr=1e-4)


def test_every_optimizer_and_its_options():
    options = [
        *STACKABLE,
        *({"name": name, "weight_decay": 0.5} for name in STACKABLE),
        {"name": "sgd", "momentum": 0.5},
        {"name": "momentum", "momentum": 1, "nesterov": True},
        {"name": "adagrad", "eps": 0.1},
        {"name": "rmsprop", "alpha": 0, "eps": 0.1},
        {"name": "adam", "betas": (0, 0.8), "eps": 0.1},
    ]
    assert_trials_agree(optimizer=options, norm="layer")


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_schedule(name):
    options = {"milestones": [1]} if name == "step" else {}
    assert_trials_agree(schedule={"name": name, "warmup": 0.2, **options}, optimizer="adamw")


@pytest.mark.parametrize("scaling", SCALINGS)
def test_every_scaling_of_pixels(scaling):
    pixels = np.random.default_rng(0).integers(256, size=(120, 3, 5, 7), dtype=np.uint8)
    dataset = {"name": "tensors", "x": pixels, "y": np.arange(120) % 3}
    assert_trials_agree(dataset=dataset, scaling=scaling, norm="batch")


@pytest.mark.parametrize("outputs", [1, 19])
@pytest.mark.parametrize("loss", [*Regression.losses, {"name": "huber", "delta": 0.3}], ids=str)
def test_every_loss_of_regression(loss, outputs):
    assert_trials_agree(**numbers(outputs), loss=loss, model=mlp(activate_logits=outputs > 1))


@pytest.mark.parametrize(
    ("metric", "task"),
    [
        *((metric, {"temperature": 2.5}) for metric in Classification.metrics),
        *((metric, numbers(2)) for metric in Regression.metrics),
    ],
)
def test_every_metric(metric, task):
    assert_trials_agree(metric=metric, **task)


@pytest.mark.parametrize(
    "changes",
    [
        {"l1": 0.01, "norm": "batch"},
        {"l2": 0.1, "norm": "group"},
        {
            "clip": 0.05,
            "l2": 0.1,
            "activation": "sigmoid",
            "model": mlp(3, 7, activate_logits=True),
        },
        {"clip": 1000},
        {"validation": 0},
        {"model": "mlp", "norm": "batch"},
        {"model": mlp(2), "dataset": "mnist1d", "batch_size": 600, "epochs": 1},
    ],
    ids=lambda changes: " ".join(changes),
)
def test_further_settings(changes):
    assert_trials_agree(**changes)


ODD_SHAPES = [
    {"model": {"name": "mlp", "depth": 1}, "activation": "identity", "dataset": table(1, 2)},
    {"model": mlp(2, 1), "dataset": table(17, 19, rows=300), "batch_size": 1000},
    {"model": mlp(3, 3), "norm": "layer", "batch_size": 1, "epochs": 1, "l1": 0.1, "clip": 0.1},
    {"model": mlp(3, 33), "norm": "batch", "batch_size": 107, "dataset": table(131, 3)},
    {"model": mlp(2, 18), "norm": {"name": "group", "groups": 6}, "metric": "auc"},
    {"model": mlp(2, 20), "norm": "group", "batch_size": 300, "dataset": table(3, 2, rows=500)},
    {"model": mlp(3, 5, activate_logits=True), "norm": "batch", "init": "orthogonal"},
    {"model": mlp(2, 17), **numbers(17), "optimizer": ["adam", "rmsprop"], "batch_size": 15},
]


@pytest.mark.parametrize("shape", ODD_SHAPES)
def test_odd_shapes(shape):
    assert_trials_agree(**shape)


CHECKED = """
import sys
sys.path.insert(0, "tests")
import test_compiled
from trainlab.engines.compiled.matrices import matrix
from trainlab.engines.compiled.activations import through_slopes

errors = []
sys.unraisablehook = lambda error: errors.append(error.exc_type.__name__)
try:
    for shape in test_compiled.ODD_SHAPES:
        test_compiled.assert_trials_agree(**shape)
finally:
    print(errors)
through_slopes(matrix("float64", 16, 16), matrix("float64", 16, 16), 18).perform()
print(errors)
"""


@pytest.mark.usefixtures("warm_python")
def test_odd_shapes_stay_within_bounds_where_one_row_too_many_does_not():
    unoptimized = {"NUMBA_OPT": "0"}  # each index is checked all the same, and compiling is quick
    done = python("-c", CHECKED, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"} | unoptimized)
    assert done.stdout.splitlines() == ["[]", "['IndexError']"], done.stderr


@settings(max_examples=15)
@given(
    sizes=st.tuples(st.integers(1, 70), st.integers(2, 20)),
    depth=st.integers(2, 4),
    width=st.integers(4, 50),
    batch_size=st.integers(8, 130),
    norm=st.sampled_from(list(NORMS)),
)
def test_any_shape(sizes, depth, width, batch_size, norm):
    model = mlp(depth, width)
    assert_trials_agree(dataset=table(*sizes), model=model, batch_size=batch_size, norm=norm)


def test_float32_is_as_near_to_float64_as_pytorchs_is():
    def weights(engine, dtype):
        (outcome,) = execute(pack(cells(engine, activation="tanh", optimizer="sgd", dtype=dtype)))
        return np.concatenate([values.ravel() for values in outcome.weights.values()])

    exact = weights("reference", "float64")
    ours, theirs = (abs(weights(e, "float32") - exact).max() for e in ("compiled", "reference"))
    assert 0 < ours < 2 * theirs < 1e-5


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "mlp", "init": "wide_normal", "activation": "identity", "optimizer": "sgd"},
        {"optimizer": "adamw", "lr": 1e5, "activation": "tanh", "batch_size": 1000, "epochs": 5},
        {"optimizer": "adamw", "lr": 1e5, "norm": "batch"},
        {**REGRESSION, "optimizer": "sgd", "lr": 30},
    ],
    ids=["loss", "later epoch", "running variance", "regression"],
)
def test_it_diverges_at_the_step_that_the_reference_does(changes):
    ours, theirs = (execute(pack(cells(e, **changes)))[0].record for e in ("compiled", "reference"))
    assert ours.diverged_step == theirs.diverged_step > 1
    assert len(ours.history) == len(theirs.history)


@pytest.mark.parametrize("name", ["linear1.weight", "output.bias", "norm2.running_var"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_value_that_is_not_finite_ends_only_its_own_trial(name, value):
    trials = pack(cells("compiled", norm="batch", activation="tanh", lr=[0.01, 0.02, 0.03]))
    learner = make_learner(trials)
    learner.weights[name].array[1].flat[0] = value
    courses = Loop(trials, learner, trials.cell.recipe.feed(trials.cell.source, CPU)).run()
    assert [course.diverged_step for course in courses] == [None, 1, None]


def test_ties_go_to_the_first_class_and_an_infinite_logit_leaves_no_score():
    learner = make_learner(pack(cells("compiled", model={"name": "mlp", "depth": 1}, lr=[1, 2])))
    learner.weights["output.weight"].array[:] = 0
    learner.weights["output.bias"].array[:, 0, [3, 7]] = 1
    learner.weights["output.bias"].array[1, 0, 9] = -np.inf
    tied, spoilt = learner.scores([Batch(torch.ones(5, 1, 40), torch.tensor([3, 3, 7, 7, 7]))])
    assert (tied["accuracy"], spoilt) == (0.4, {})


def test_how_often_it_returns_to_python_changes_no_bit(monkeypatch):
    trials = pack(cells("compiled", norm="batch", schedule="cosine", steps=20, lr=[0.01, 0.02]))
    whole = [outcome.record for outcome in execute(trials)]
    monkeypatch.setattr(compiled_learner, "_WORK_AT_A_TIME", 2**22)
    assert 1 < make_learner(trials).updates_at_a_time < 15
    assert [outcome.record for outcome in execute(trials)] == whole


@pytest.mark.parametrize(
    ("changes", "engine", "obstacle"),
    [
        ({"augment": "crop"}, "fused", "augment crop"),
        ({"activation": "torch.nn:Mish"}, "fused", "activation torch.nn:Mish"),
        ({"init": "torch.nn.init:eye_"}, "fused", "init torch.nn.init:eye_"),
        ({"optimizer": {"name": "adam", "amsgrad": True}}, "reference", "optimizer adam"),
        ({"loss": {"name": "cross_entropy", "label_smoothing": 0.1}}, "reference", "loss cross"),
        (
            {"metric": {"name": "torch.nn.functional:nll_loss", "better": "lower"}},
            "fused",
            "metric",
        ),
        ({"precision": "default"}, "reference", "precision default"),
        ({"model": "resmlp"}, "reference", "model resmlp"),
    ],
)
def test_what_it_does_not_cover_goes_to_another_engine(changes, engine, obstacle):
    assert cells(**changes)[0].engine == engine
    with pytest.raises(TrainlabError, match=f"the compiled engine cannot take the {obstacle}"):
        cells("compiled", **changes)


def test_auto_takes_it_on_a_cpu_where_it_is_faster(monkeypatch):
    (cell,) = cells()

    def chosen(device="cpu", parameters=cell.parameters):
        return chosen_engine(
            cell.recipe, cell.source, torch.device(device), parameters, "auto"
        ).name

    monkeypatch.setattr(machine_code, "_target", lambda: ("x86_64", "haswell", "+avx2,+fma,-fma4"))
    assert [chosen(), chosen("cuda"), chosen(parameters=10**8)] == ["compiled", "fused", "compiled"]
    monkeypatch.setattr(machine_code, "_target", lambda: ("x86_64", "nehalem", "-avx2,-fma"))
    assert chosen() == "fused"


def test_with_numba_switched_off_it_steps_aside(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    assert cells()[0].engine == "fused"
