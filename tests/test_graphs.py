"""The step as a graph, with no GPU: a tape stands in for CUDA's capture and replay."""

from dataclasses import replace

import pytest
import torch
from helpers import REGRESSION, STACKABLE, cells, pack
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainlab.components.activations import ACTIVATIONS
from trainlab.components.norms import NORMS
from trainlab.engines import graphs
from trainlab.engines.execute import execute


class Tape(TorchDispatchMode):
    """Like a CUDA graph it runs no Python again: only the same operations, on the same memory,
    with the numbers that the host passed the first time."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, recorded in self.calls:
            result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def tapes(monkeypatch):
    """Calling it turns capture on for the CPU, and returns the list of the tapes to come."""
    made = []

    def capture(step):
        with Tape() as tape:
            step()
        made.append(tape)
        return tape.replay

    def switch_on():
        monkeypatch.setitem(graphs.CAPTURES, "cpu", capture)
        return made

    return switch_on


def records(members, graphed=False):
    packs = [pack(members, seed) for seed in (0, 1)]
    both = replace(packs[0], trials=packs[0].trials + packs[1].trials)
    found = [outcome.record for outcome in execute(both)]
    assert {record.graphed for record in found} == {graphed}
    return [record.model_copy(update={"graphed": None}) for record in found]


@pytest.mark.filterwarnings("error::trainlab.engines.graphs.UncapturedWarning")
@pytest.mark.parametrize(
    "settings",
    [
        *({"norm": norm} for norm in NORMS),
        *({"activation": activation} for activation in ACTIVATIONS),
        {"augment": "crop", "scaling": "standard", "l1": 0.001, "l2": 0.01, "temperature": 2},
        {"model": {"name": "mlp", "depth": 3, "width": 7}, "norm": "batch", "dtype": "float64"},
        pytest.param(REGRESSION | {"clip": 1, "batch_size": 28}, id="regression"),
    ],
    ids=str,
)
def test_replayed_training_gives_the_same_records(tapes, settings):
    shared = {"optimizer": STACKABLE, "schedule": "cosine", "epochs": 2, "batch_size": 500}
    members = cells("fused", **shared | settings, lr=[0.01, 1e12])
    expected = records(members)
    assert {record.status for record in expected} == {"ok", "diverged"}
    made = tapes()
    # As text, since a layer's statistics may be NaN.
    assert repr(records(members, graphed=True)) == repr(expected)
    assert [tape.replays for tape in made] == [graphs.CHECKED_STEPS + 2 * 7]  # all but short ones


def test_the_reference_engine_and_very_short_epochs_are_not_captured(tapes):
    made = tapes()
    for members in (cells("reference"), cells("fused", batch_size=1700)):
        assert execute(pack(members))[0].record.status == "ok"
    assert made == []


def test_a_step_that_counts_on_the_host_is_caught_and_runs_without_its_graph(tapes):
    total, calls = torch.zeros(1), []

    def step():
        calls.append(None)
        total.add_(len(calls) % graphs.CHECKED_STEPS)

    tapes()
    with pytest.warns(graphs.UncapturedWarning, match="other bits"):
        replay = graphs.replayable(lambda: (step(), total.mul_(2)), [total], repeats=10)
    assert replay is None
    assert total == 0


def test_a_capture_that_fails_costs_speed_and_no_bits(monkeypatch):
    def capture(step):
        step()
        raise RuntimeError("operation not permitted when stream is capturing")

    members = cells("fused", optimizer=["adam", "momentum"], norm="batch")
    expected = records(members)
    monkeypatch.setitem(graphs.CAPTURES, "cpu", capture)
    with pytest.warns(graphs.UncapturedWarning, match="not permitted"):
        assert records(members) == expected
    assert "cpu" not in graphs.CAPTURES  # it is not tried again


def test_running_out_of_memory_in_one_capture_leaves_graphs_on(tapes, monkeypatch):
    tapes()
    capture, failures = graphs.CAPTURES["cpu"], [torch.OutOfMemoryError("CUDA out of memory")]

    def once_too_large(step):
        if failures:
            raise failures.pop()
        return capture(step)

    monkeypatch.setitem(graphs.CAPTURES, "cpu", once_too_large)
    with pytest.warns(graphs.UncapturedWarning, match="out of memory"):
        without = records(cells("fused"), graphed=False)
    assert records(cells("fused"), graphed=True) == without


def test_graphs_can_be_switched_off(tapes, monkeypatch):
    made = tapes()
    monkeypatch.setenv("TRAINLAB_CUDA_GRAPHS", "0")
    assert records(cells("fused"))[0].status == "ok"
    assert made == []
