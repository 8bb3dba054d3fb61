"""The user's own models and activations, also those that no module holds."""

import importlib
import os
import random
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, bench, cells, run, study
from torch import nn

import trainlab
from trainlab import TrainlabError
from trainlab.components import live_code
from trainlab.components.models import MODELS
from trainlab.study.level_spec import LevelSpec


class Asking(nn.Sequential):
    def __init__(self, in_features, num_classes, activation, norm, width=16):
        first, last = nn.Linear(in_features, width), nn.Linear(width, num_classes)
        super().__init__(nn.Flatten(), first, norm(width), activation(), last)


class Attending(nn.Module):
    """It has all that a plain network lacks: a mask, and frozen, lazy and unused layers."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(5, 8).requires_grad_(False)
        nn.init.constant_(self.embed.bias, 0.25)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True, dropout=0.1)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(8))
        self.unused, self.output = nn.Linear(3, 3), nn.LazyLinear(10)
        self.scale = torch.rand(()).item() + random.random() + np.random.rand()  # noqa: NPY002

    def forward(self, x):
        h = self.scale * self.embed(x.view(-1, 8, 5))
        return self.output((h + self.attention(h, h, h, attn_mask=self.mask)[0]).flatten(1))


class Scrambling(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.randperm(40))
        self.mixing, self.gain = torch.randn(40, 40), nn.Parameter(torch.tensor(0.2))
        self.output = nn.Linear(40, 10)

    def forward(self, x):
        return self.output(self.gain * x[:, 0, self.order] @ self.mixing)


class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 1 // 0


def too_few_outputs():
    return nn.Sequential(nn.Flatten(), nn.Linear(40, 3))


def needs_depth(depth):
    return nn.Identity()


def test_a_model_is_given_what_it_asks_for():
    (cell,) = cells(model={"name": Asking, "width": 8}, activation="gelu", norm="layer")
    network = cell.recipe.network(cell.source, 0)
    assert [type(layer) for layer in network][2:4] == [nn.LayerNorm, nn.GELU]
    assert cell.parameters == 41 * 8 + 16 + 9 * 10
    assert cell.recipe.settings["model"] == "test_own_models:Asking(width=8)"


def test_any_network_trains_is_timed_probed_and_verified_with_its_own_init(tmp_path):
    settings = {"model": Attending, "keep_weights": True, "epochs": 3}
    results = bench(tmp_path, workers=1, **settings)
    (trial,) = results.trials.itertuples()
    assert (trial.status, trial.init, results.timings.status[0]) == ("ok", "own", "ok")
    assert trial.test_accuracy > 0.2
    assert (results.weights(trial.cell, 0)["embed.bias"] == 0.25).all()
    assert set(results.layers["name"]) == {"output"}
    probed = trainlab.probe(study(**settings), tmp_path, workers=1, progress=False)
    assert trainlab.report(probed, tmp_path / "report").is_file()
    assert trainlab.verify(results, study(**settings), workers=0, progress=False).same


def test_predict_runs_a_model_only_if_the_users_study_names_it(tmp_path):
    settings, x = {"model": Asking, "keep_weights": True}, np.zeros((2, 40))
    results = run(tmp_path, **settings)
    with pytest.raises(TrainlabError, match="never trusted"):
        trainlab.predict(results, x)
    assert len(trainlab.predict(results, x, study(**settings))) == 2


def test_a_fault_in_its_constructor_has_its_traceback_and_the_others_finish(tmp_path):
    results = run(tmp_path, model=[Faulty, "mlp"])
    assert list(results.trials.status) == ["error", "ok"]
    assert "self.width = 1 // 0" in results.errors[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Attending, "activation": "tanh"}, "takes no activation"),
        ({"model": too_few_outputs}, r"a logit for each class.* \[8, 10\].* gives \[8, 3\]"),
        ({"model": needs_depth}, "needs the argument depth"),
        ({"model": {"name": Asking, "width": 10**11}}, "GB of memory"),
        ({"model": too_few_outputs()}, "give the class, not an instance"),
        ({"activation": "torch.nn.functional:mish"}, "must be an nn.Module class"),
        ({"augment": "mine:Mixup"}, "takes only its built-in levels"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Root(nn.Module):
    def forward(self, x):
        return x.sign() * x.abs().sqrt()


@pytest.mark.parametrize(
    ("activation", "engine"),
    [
        (nn.Mish, "fused"),
        (Root, "fused"),
        (nn.PReLU, "reference"),
        (nn.RReLU, "reference"),
        ({"name": nn.Softmax, "dim": 1}, "reference"),
        (Centred, "reference"),
    ],
)
def test_only_a_fixed_function_of_each_value_is_stacked(tmp_path, activation, engine):
    trials = run(
        tmp_path, activation=activation, model={"name": "mlp", "depth": 2, "width": 7}
    ).trials
    assert trials[["engine", "status"]].to_numpy().tolist() == [[engine, "ok"]]


NOTEBOOK = """
import torch
GAIN = {gain}
def scaled(x):
    return GAIN * x
class Mine(torch.optim.SGD):
    @torch.no_grad()
    def step(self, closure=None):
        for weight in self.param_groups[0]["params"]:
            weight.grad = scaled(weight.grad)
        super().step()
"""


def defined(gain, above=""):
    namespace = {"__name__": "__main__"}
    exec(above + NOTEBOOK.format(gain=gain), namespace)
    return namespace["Mine"]


def test_a_notebooks_class_is_known_by_its_code_and_by_the_globals_that_it_reads():
    mine = defined(1)
    before = live_code.digest(mine)
    mine([torch.zeros(1)])  # PyTorch changes the class on its first use
    assert before == live_code.digest(mine) == live_code.digest(defined(1, above="x = 3\n\n"))
    assert before != live_code.digest(defined(2))


def test_a_notebooks_class_reaches_the_workers_and_an_edit_trains_afresh(tmp_path, monkeypatch):
    here = run(tmp_path / "a", optimizer=defined(1), seeds=[0, 1]).trials
    monkeypatch.setattr(sys.modules["__main__"], "Mine", defined(1), raising=False)
    sys.modules["__main__"].Mine([torch.zeros(1)])
    there = run(tmp_path / "b", workers=2, optimizer="__main__:Mine", seeds=[0, 1]).trials
    assert there.equals(here)
    edited = run(tmp_path / "a", optimizer=defined(2), seeds=[0, 1]).trials
    assert set(edited.fingerprint).isdisjoint(here.fingerprint)


def test_predict_rebuilds_what_the_constructor_drew(tmp_path):
    settings = {"model": Scrambling, "keep_weights": True, "seeds": [5]}
    results, (cell,) = run(tmp_path, **settings), cells(**settings)
    x, y = cell.recipe.feed(cell.source, CPU).splits.test
    labels = trainlab.predict(results, x, study(**settings)).Label
    assert (labels == y.numpy()).mean() == results.trials.test_accuracy[0] > 0.15


def test_predict_refuses_weights_of_other_code(tmp_path):
    def with_activation(kind):
        return {"model": lambda: nn.Sequential(nn.Flatten(), kind(), nn.Linear(40, 10))}

    results = run(tmp_path, keep_weights=True, **with_activation(nn.ReLU))
    assert len(trainlab.predict(results, np.zeros((1, 40)), study(**with_activation(nn.ReLU)))) == 1
    with pytest.raises(TrainlabError, match="has changed since"):
        trainlab.predict(results, np.zeros((1, 40)), study(**with_activation(nn.Tanh)))


def test_a_digest_tells_which_of_two_known_objects_is_used_again():
    def using(*kinds):
        return live_code.digest(lambda: kinds)

    assert using(nn.ReLU, nn.Tanh, nn.ReLU) != using(nn.ReLU, nn.Tanh, nn.Tanh)


def test_a_module_that_a_notebooks_code_imports_is_observed(tmp_path, monkeypatch):
    def init(weight):
        from gain_of_test import GAIN

        weight.fill_(GAIN * float(os.getenv("GAIN_OF_TEST", "1")))

    monkeypatch.syspath_prepend(tmp_path)
    fingerprints = set()
    for value in (1, 2):
        (tmp_path / "gain_of_test.py").write_text(f"GAIN = 0.{value}")
        importlib.invalidate_caches()
        results = run(tmp_path / "out", workers=1, init=init)
        assert any(name.endswith("gain_of_test.py") for name in results.inputs["name"])
        assert "GAIN_OF_TEST" in set(results.inputs["name"])
        fingerprints |= set(results.trials.fingerprint)
        sys.modules.pop("gain_of_test", None)
    assert len(fingerprints) == 2


def test_a_model_is_sized_on_the_device_that_it_will_train_on(monkeypatch):
    class OnlyThere(nn.Module):
        def forward(self, x):
            assert x.is_meta  # as a CUDA-only kernel would of CUDA
            self.weight = nn.Parameter(x.new_ones(10, x[0].numel()))
            return x.flatten(1) @ self.weight.T

    level = MODELS.resolve(LevelSpec.model_validate(OnlyThere))
    (cell,) = [replace(c, recipe=replace(c.recipe, model=level)) for c in cells(model=Scrambling)]
    monkeypatch.setattr(nn.Module, "cpu", lambda self: self)  # nothing can leave that device
    assert cell.recipe.network(cell.source, 0, torch.device("meta")).weight.shape == (10, 40)
    with pytest.raises(AssertionError):
        cell.recipe.network(cell.source, 0, CPU)


class Unpooling(nn.Linear):
    def __init__(self):
        super().__init__(40, 10)

    def forward(self, x):
        pooled = nn.functional.max_pool1d(x, 2, return_indices=True)
        return super().forward(torch.zeros_like(x).put_(pooled[1], pooled[0]).flatten(1))


def test_a_kernel_whose_failure_is_reported_late_refuses_no_study(monkeypatch):
    def fail(*_):
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    monkeypatch.setattr("trainlab.execution.sizing.tried", fail)
    (cell,) = cells(model=lambda in_features, num_classes: nn.Linear(in_features, num_classes))
    assert cell.parameters == 0  # as for any code that raises: its trials report the error


def test_an_operator_with_no_deterministic_form_names_the_setting(tmp_path):
    assert "set deterministic = false" in run(tmp_path, model=Unpooling).errors[0].splitlines()[-1]
    results = bench(tmp_path, model=Unpooling, deterministic=False)
    assert list(results.cells[["status", "deterministic"]].iloc[0]) == ["ok", False]
    assert not results.timings.deterministic[0]


def test_an_init_that_changes_nothing_is_an_error(tmp_path):
    assert "changed no weight" in run(tmp_path, init=lambda weight: None).errors[0]
