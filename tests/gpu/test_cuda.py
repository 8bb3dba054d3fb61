"""`make test-gpu`: what only a GPU can show. Without one these fail, and do not skip."""

from dataclasses import replace

import pytest
import torch
from helpers import (
    CLASSIFIERS,
    CPU,
    LANGUAGE,
    REGRESSION,
    STACKABLE,
    assert_same_tables,
    pack,
    plan,
    study,
)
from torch import nn

import trainlab
from trainlab.claims.measurements import adams
from trainlab.claims.sources.solvers import MEMORY
from trainlab.components.activations import ACTIVATIONS
from trainlab.components.norms import NORMS
from trainlab.engines import graphs
from trainlab.engines.choice import make_learner
from trainlab.engines.execute import execute
from trainlab.engines.loop import Loop
from trainlab.runtime.switches import pinned
from trainlab.timing.footprint import Footprint

pytestmark = pytest.mark.filterwarnings("error::trainlab.engines.graphs.UncapturedWarning")

CUDA = torch.device("cuda")
OPTIONS = {"device": CUDA.type, "progress": False}
IMAGES = {"name": "generated", "examples": 1200}
SETTINGS = [
    *({"norm": norm} for norm in NORMS),
    *({"activation": activation} for activation in ACTIVATIONS),
    {"model": {"name": "mlp", "depth": 3, "width": 7}, "batch_size": 37, "norm": "batch"},
    {"schedule": "cosine", "l2": 0.01, "temperature": 2, "augment": "crop"},
    {"activation": "torch.nn:Mish", "augment": "flip"},
    {"model": {"name": "mlp", "depth": 3, "width": 40, "activate_logits": True}, "norm": "batch"},
    {"batch_size": 130, "dtype": "float64"},
    {"dataset": IMAGES, "scaling": "standard"},
    pytest.param(REGRESSION | {"clip": 1}, id="regression"),
]


@pytest.fixture(scope="session", autouse=True)
def a_gpu():
    if not torch.cuda.is_available():
        pytest.exit(f"these tests need a GPU, and PyTorch {torch.__version__} finds none", 1)


def on_cuda(engine="auto", **settings):
    cells = plan(study(**settings), engine=engine, device=CUDA.type).studies[0].cells
    return pack(cells, device=CUDA)


def records(trials, graphed=None):
    found = [outcome.record for outcome in execute(trials)]
    assert [record.message for record in found if record.status == "error"] == []
    assert graphed is None or {record.graphed for record in found} == {graphed}
    return [record.model_copy(update={"graphed": None}) for record in found]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_graph_is_used_and_changes_no_bits(settings, monkeypatch):
    trials = on_cuda(optimizer=STACKABLE, lr=[0.01, 1e12], epochs=2, **settings)
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    captured = records(trials, graphed=True)
    assert len(replays) > graphs.CHECKED_STEPS
    monkeypatch.delitem(graphs.CAPTURES, "cuda")
    assert repr(captured) == repr(records(trials, graphed=False))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_fused_engine_agrees_with_plain_pytorch_on_the_cpu(settings):
    shared = {"init": "xavier", "activation": "tanh", "lr": 0.001, "dtype": "float64"}
    settings = shared | {"optimizer": ["sgd", "momentum"]} | settings
    plain = plan(study(**settings), engine="reference").studies[0].cells
    for outcome, cell in zip(execute(on_cuda("fused", **settings)), plain, strict=True):
        (expected,) = execute(pack([cell], device=CPU))
        assert outcome.record.scores["test_loss"] == pytest.approx(
            expected.record.scores["test_loss"], abs=1e-9
        )
        for name, value in expected.weights.items():
            assert outcome.weights[name] == pytest.approx(value, abs=1e-9), name


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_trial_has_the_same_bits_in_any_company(settings):
    crowd = on_cuda(optimizer=STACKABLE, lr=[0.01, 1e12, 0.003], **settings)
    if "dataset" not in settings:
        others = tuple(trial._replace(seed=1) for trial in crowd.trials)
        crowd = replace(crowd, trials=others + crowd.trials)
    assert records(crowd)[-1] == records(replace(crowd, trials=crowd.trials[-1:]))[0]


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_no_step_waits_for_the_gpu(engine):
    trials = on_cuda(engine, norm="batch", augment="crop", epochs=2)
    feed = trials.cell.recipe.feed(trials.cell.source, CUDA)
    with pinned():
        loop = Loop(trials, make_learner(trials), feed)
        loop.start_epoch(1)
        loop.make_updates()
        loop.start_epoch(2)
        assert bool(loop._replay) == (engine == "fused")
        torch.cuda.set_sync_debug_mode("error")
        try:
            loop.make_updates()
            with pytest.raises(RuntimeError, match="synchroniz"):
                torch.ones(1, device=CUDA).item()
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("dataset", ["mnist1d", IMAGES], ids=["sequences", "images"])
@pytest.mark.parametrize("model", [*CLASSIFIERS, {"name": "odenet", "adjoint": True}], ids=str)
def test_each_model_trains_to_the_same_bits_twice(model, dataset):
    trials = on_cuda(model=model, dataset=dataset, optimizer="adam", lr=0.001)
    first = records(trials)
    assert first[0].status == "ok"
    assert records(trials) == first


def streamed():
    x = torch.randn(300, 8)
    return torch.utils.data.TensorDataset(x, x[:, :3].argmax(1))


@pytest.mark.parametrize(
    "settings",
    [LANGUAGE, LANGUAGE | {"precision": "float16"}, {"dataset": streamed}, {"optimizer": "muon"}],
    ids=["language", "float16", "stream", "muon"],
)
def test_so_do_the_other_recipes(settings):
    trials = on_cuda(**settings, lr=0.001)
    first = records(trials)
    assert first[0].status == "ok"
    assert records(trials) == first


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_a_stopped_trial_goes_on_from_its_checkpoint(tmp_path, monkeypatch, model):
    often = study(model=model, norm="batch", epochs=2, batch_size=400, checkpoint_seconds=1e-9)
    whole = trainlab.run(often, tmp_path / "whole", workers=0, **OPTIONS)
    update, made = Loop.update, []

    def stopping(loop, *sizes):
        made.append(loop.made)
        if len(made) == 13:
            raise KeyboardInterrupt
        update(loop, *sizes)

    monkeypatch.setattr(Loop, "update", stopping)
    with pytest.raises(KeyboardInterrupt):
        trainlab.run(often, tmp_path / "out", workers=0, **OPTIONS)
    assert_same_tables(trainlab.run(often, tmp_path / "out", workers=0, **OPTIONS), whole)
    assert made[13] > 0


def test_compiling_changes_little_and_gives_the_same_bits_twice():
    eager, compiled = (on_cuda("reference", compile=each, lr=0.001) for each in (False, True))
    (first,), (expected,) = records(compiled), records(eager)
    assert first.scores["val_loss"] == pytest.approx(expected.scores["val_loss"], rel=1e-4)
    assert records(compiled) == [first]


def test_each_precision_changes_the_bits_and_not_much_else(tmp_path):
    wide = {"name": "mlp", "depth": 3, "width": 1024}
    three = study(model=wide, lr=0.001, precision=["full", "tf32", "bfloat16"])
    results = trainlab.bench(three, out=tmp_path, **OPTIONS)
    assert results.trials.fingerprint.nunique() == 3
    assert list(results.cells.val_loss) == pytest.approx([results.cells.val_loss[0]] * 3, rel=0.05)
    assert list(results.timings.tf32) == [False, True, False]


def test_vggs_pooling_trains_with_the_kernels_that_users_run(tmp_path):
    def model(num_classes):
        pooled = nn.Conv2d(1, 4, 3), nn.AdaptiveAvgPool2d(7), nn.Flatten()
        return nn.Sequential(*pooled, nn.Linear(4 * 7 * 7, num_classes))

    settings, options = {"model": model, "dataset": IMAGES}, {"workers": 0, **OPTIONS}
    assert "deterministic = false" in trainlab.run(study(**settings), tmp_path, **options).errors[0]
    usual = study(**settings, deterministic=False, precision="default")
    results = trainlab.bench(usual, out=tmp_path, **options)
    assert results.errors + results.timing_errors == []
    assert list(results.timings[["deterministic", "tf32"]].iloc[0]) == [False, True]


def test_a_model_with_kernels_for_cuda_alone_trains_and_a_failed_one_spoils_no_other(tmp_path):
    class OnlyOnCuda(nn.Linear):
        def __init__(self, in_features, num_classes, row):
            super().__init__(in_features, num_classes)
            self.row = row

        def forward(self, x):
            assert x.is_cuda
            rows = torch.full((len(x),), self.row * self.training, device=x.device)
            return super().forward(x.flatten(1)) + self.bias.expand(2, -1)[rows]

    models = [{"name": OnlyOnCuda, "row": row} for row in (0, 10**6, 1)]
    results = trainlab.bench(study(model=models), out=tmp_path, workers=1, **OPTIONS)
    assert list(results.cells.status) == list(results.timings.status) == ["ok", "error", "ok"]


def test_cudnns_recurrent_layers_are_counted():
    lstm, x = nn.LSTM(6, 8, num_layers=2).to(CUDA), torch.randn(5, 3, 6, device=CUDA)
    with Footprint(CUDA) as footprint:
        lstm(x)[0].sum().backward()
    weights = sum(weight.numel() for weight in lstm.parameters() if weight.ndim == 2)
    assert footprint.flops == 3 * 2 * 5 * 3 * weights


def test_a_probe_retraces_the_stored_trials(tmp_path):
    """It raises unless each ends at the stored fingerprint."""
    three = study(model=["mlp", "cnn", "resmlp"], epochs=2, lr=0.001)
    results = trainlab.probe(three, tmp_path, **OPTIONS)
    assert list(results.curves.groupby("cell").size()) == [30] * 3


def test_two_workers_give_the_tables_of_one(tmp_path):
    tuned = study(model=["mlp", "cnn"], lr="tune", seeds=[0, 1])
    one, two = (trainlab.run(tuned, tmp_path / str(n), workers=n, **OPTIONS) for n in (1, 2))
    assert one.errors == []
    assert_same_tables(one, two)


def test_running_out_of_memory_keeps_the_rest(tmp_path):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        two = study(dataset="generated", model="cnn", batch_size=[9000, 64, 128])
        results = trainlab.run(two, tmp_path, workers=0, **OPTIONS)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert list(results.cells.status) == ["error", "ok", "ok"]
    assert "Lower batch_size (now 9000)" in results.errors[0]


def test_the_throughput_study_trains_and_is_timed(tmp_path):
    results = trainlab.bench("throughput", out=tmp_path, **OPTIONS)
    assert results.errors + results.timing_errors == []
    assert results.cells.step_ms.notna().all()


def test_training_goes_on_after_a_broken_capture(monkeypatch):
    """It comes last, in case it does not."""
    stacked, with_dropout = on_cuda(), on_cuda(model="cnn")
    expected = records(stacked), records(with_dropout)
    monkeypatch.setitem(graphs.CAPTURES, "cuda", graphs.CAPTURES["cuda"])
    total = torch.zeros(1, device=CUDA)
    with pytest.warns(graphs.UncapturedWarning, match="could not be captured"):
        assert graphs.replayable(total.item, [total], repeats=10) is None
    assert (records(stacked), records(with_dropout)) == expected


def test_claims_are_measured_on_the_gpu(tmp_path):
    exact = ["toy-answers", "toy-gradients", "no-overflow", "euler-is-residual", "solver-orders"]
    found = trainlab.reproduce(*exact, "adjoint-memory", out=tmp_path, device="cuda")
    assert found.errors == []
    assert set(found.verdicts.set_index("claim").verdict[exact]) == {"reproduced"}
    peaks = found.evidence.table(MEMORY, series="direct").allocated
    assert peaks.iloc[-1] > 2 * peaks.iloc[0]


def test_scipys_solver_drives_a_network_on_the_gpu():
    linear = nn.Linear(3, 3, dtype=torch.float64, device=CUDA)
    start = torch.randn(4, 3, dtype=torch.float64, device=CUDA)
    linear.forward = lambda t, h: h @ linear.weight + 0 * linear.bias
    end = adams.solve(linear, start, 1e-10).end
    torch.testing.assert_close(end, start @ linear.weight.matrix_exp())
    back = adams.solve_adjoint(linear, end, end, 1e-10).end
    torch.testing.assert_close(back[: start.numel()].view_as(start), start)


def test_predictions_on_the_gpu_have_the_stored_test_accuracy(tmp_path):
    settings = {"model": "mnist1d_cnn", "scaling": "standard", "keep_weights": True}
    results = trainlab.run(study(**settings), tmp_path, device="cuda")
    cell = on_cuda(**settings).cell
    x, y = cell.recipe.feed(cell.source, CPU).splits.test
    labels = trainlab.predict(results, x, device="cuda").Label
    assert (labels == y.numpy()).mean() == results.trials.test_accuracy[0]
