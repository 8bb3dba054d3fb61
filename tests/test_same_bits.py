"""A trial's fingerprint depends on its settings and seed, not on its company."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import STACKABLE, cells, pack, run
from hypothesis import given
from hypothesis import strategies as st

from trainlab.components.activations import ACTIVATIONS
from trainlab.components.norms import NORMS
from trainlab.engines.execute import execute
from trainlab.engines.fused import entry

PACKING = ["compiled", "fused"]
SHAPES = [(16, 256), (7, 37)]
SEQUENCES = np.random.default_rng(0).normal(size=(800, 1, 40))


def records(members):
    return [outcome.record for outcome in execute(pack(members, phase="tune"))]


@pytest.mark.parametrize(("width", "batch_size"), SHAPES)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("engine", PACKING)
def test_alone_among_others_and_beside_a_diverging_trial(
    engine, activation, norm, width, batch_size
):
    shape = {"model": {"name": "mlp", "depth": 3, "width": width}, "batch_size": batch_size}
    shape |= {"activation": activation, "norm": norm, "validation": 0.7}  # for fewer updates
    (trial,) = cells(engine, **shape, optimizer="adam")
    others = cells(engine, **shape, optimizer=["adam", "momentum"], init=["xavier", "torch"])
    # Weight decay at this rate multiplies the weights by −10¹⁸ a step, whatever the gradient.
    (doomed,) = cells(engine, **shape, optimizer="adamw", lr=1e20)

    (alone,) = records([trial])
    crowd = records([*others[:3], trial, doomed, trial, others[3], doomed, trial])

    assert alone.status == "ok"
    assert crowd[4].status == crowd[7].status == "diverged"
    assert crowd[3] == crowd[5] == crowd[8] == alone  # the fingerprint, and every number too
    assert len({record.fingerprint for record in crowd}) == 6


@pytest.mark.parametrize("engine", PACKING)
@given(
    width=st.integers(2, 40),
    norm=st.sampled_from(list(NORMS)),
    extra=st.sampled_from([{"clip": 1}, {"l1": 0.1, "l2": 0.1}, {"clip": 1, "l2": 0.1}]),
    activate_logits=st.booleans(),
)
def test_after_a_neighbour_whose_gradients_are_nan(engine, width, norm, extra, activate_logits):
    model = {"name": "mlp", "depth": 3, "width": width, "activate_logits": activate_logits}
    inits = [{"name": "normal", "std": 1e30}, "xavier"]
    doomed, trial = cells(engine, model=model, norm=norm, init=inits, steps=3, **extra)
    crowd = records([doomed, trial])
    assert crowd[1].status == "ok"
    assert crowd[1:] == records([trial])
    assert crowd[0].diverged_step == 1 or norm != "none"


@pytest.mark.parametrize("engine", PACKING)
@given(
    width=st.integers(2, 40),
    batch_size=st.integers(100, 3700),
    activation=st.sampled_from(list(ACTIVATIONS)),
    norm=st.sampled_from(list(NORMS)),
    dtype=st.sampled_from(["float32", "float64"]),
    places=st.lists(st.integers(0, len(STACKABLE) - 1), min_size=2, max_size=12),
)
def test_any_shape_in_any_place(engine, width, places, **settings):
    model = {"name": "mlp", "depth": 3, "width": width}
    members = cells(engine, model=model, optimizer=STACKABLE, **settings)
    together = records([members[place] for place in places])
    for position in (0, -1):
        assert together[position].status == "ok"
        assert records([members[places[position]]]) == [together[position]]


@pytest.mark.parametrize(("width", "batch_size"), SHAPES)
@pytest.mark.parametrize("norm", ["none", "batch", "group"])
@pytest.mark.parametrize("augment", ["none", "crop"], ids=PACKING)
def test_seeds_that_share_a_stack(augment, norm, width, batch_size):
    model = {"name": "mlp", "depth": 3, "width": width}
    members = cells(
        model=model, batch_size=batch_size, norm=norm, augment=augment, optimizer=["sgd", "adam"]
    )
    alone = [pack([cell], seed) for cell in members for seed in (5, 0, 2)]
    together = replace(alone[0], trials=tuple(each.trials[0] for each in alone))
    expected = [execute(each)[0].record for each in alone]
    assert len({record.fingerprint for record in expected}) == 6
    assert [outcome.record for outcome in execute(together)] == expected


@pytest.mark.parametrize("dataset", ["mnist1d", {"name": "generated", "examples": 500}], ids=str)
@pytest.mark.parametrize("library", ["as installed", "sums large products backwards"])
def test_the_first_layers_one_product_changes_no_bits(dataset, library, monkeypatch):
    members = cells("fused", dataset=dataset, batch_size=100, lr=[0.001 * n for n in range(1, 12)])
    with monkeypatch.context() as patch:
        patch.setattr(entry, "_one_product_is_exact", lambda *shape: False)
        expected = records(members)
    if library != "as installed":
        mm = torch.mm
        monkeypatch.setattr(torch, "mm", lambda a, b, **out: mm(a.flip(1), b.flip(0), **out))
    monkeypatch.setattr(
        entry, "_one_product_is_exact", cache(entry._one_product_is_exact.__wrapped__)
    )
    assert records(members) == expected
    assert records(members[4:5]) == expected[4:5]
    assert expected[4].status == "ok"


def test_seeds_of_large_inputs_train_apart_and_alike(tmp_path):
    images = {"dataset": {"name": "generated", "examples": 300}}
    both, one = (run(tmp_path / str(s), "fused", seeds=s, **images).trials for s in ([0, 1], [1]))
    assert list(both.status) == ["ok", "ok"]
    assert both.fingerprint[0] != both.fingerprint[1] == one.fingerprint[0]


@pytest.mark.parametrize("batch_size", [1, 3598])
@pytest.mark.parametrize("engine", PACKING)
def test_batches_of_one_and_two(engine, batch_size):
    members = cells(
        engine, activation="softplus", norm="group", batch_size=batch_size, lr=[1e-4, 2e-4, 3e-4]
    )
    assert records(members)[2:] == records(members[2:])


@pytest.mark.parametrize(("width", "batch_size"), SHAPES)
def test_one_worker_or_two_and_a_larger_study(tmp_path, width, batch_size):
    mlp = {"name": "mlp", "depth": 3, "width": width}
    cnn = {"name": "cnn", "channels": [4, 4], "hidden": [8, 8]}  # its dropout draws at random
    shared = {"model": [mlp, cnn], "batch_size": batch_size, "activation": "sigmoid"}
    shared |= {"lr": "tune", "search_trials": 7}
    shared["dataset"] = {"name": "tensors", "x": SEQUENCES, "y": np.arange(len(SEQUENCES)) % 10}
    one = run(tmp_path / "one", workers=0, optimizer="adam", **shared).trials
    two = run(tmp_path / "two", workers=2, optimizer=["sgd", "adam"], seeds=[3, 0], **shared).trials

    both = one.merge(two, on=["cell", "seed", "lr"])
    assert len(both) == len(one)
    assert set(one.engine) == {"compiled", "reference"}
    assert both.fingerprint_x.nunique() == len(both)
    assert list(both.fingerprint_x) == list(both.fingerprint_y)
