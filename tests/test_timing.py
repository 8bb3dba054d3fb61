import itertools
import json
import re
import time
from types import SimpleNamespace

import pytest
import torch
from helpers import CPU, bench, cells, plan, python, study
from torch.utils import flop_counter

import trainlab
from trainlab.engines.reference import ReferenceLearner
from trainlab.store.folder import Store
from trainlab.store.records import TimingRecord
from trainlab.timing.cases import cases
from trainlab.timing.footprint import Footprint
from trainlab.timing.routine import SHORT_PASSES, PlainStep, Routine

SMALL_ODENET = {"name": "odenet", "channels": 4, "rtol": 0.1, "atol": 0.1}


def test_every_combination_is_timed_even_if_its_training_diverges(benched):
    timings = benched.timings
    assert benched.cells.diverged.any()
    assert list(benched.cells.step_ms) == list(timings.step_ms)
    assert (timings.step_ms_q1 <= timings.step_ms).all()
    assert (timings.step_ms <= timings.step_ms_q3).all()
    assert list(timings.examples_per_second) == pytest.approx(list(256_000 / timings.step_ms))
    switches = timings[["rounds", "threads", "deterministic", "tf32"]].drop_duplicates()
    assert switches.to_numpy().tolist() == [[SHORT_PASSES.rounds, 1, True, False]]


def test_step_ms_is_one_update_and_leaves_out_restoring(tmp_path, monkeypatch):
    """On a made-up clock, where an update takes 4 ms and restoring the state takes 100."""
    now = [0.0]

    def taking(seconds, method):
        def slowed(*arguments):
            now[0] += seconds
            return method(*arguments)

        return slowed

    monkeypatch.setattr(
        "trainlab.timing.footprint.time", SimpleNamespace(perf_counter=lambda: now[0])
    )
    monkeypatch.setattr("trainlab.timing.footprint.device_rates", lambda *_: (1, 1))
    monkeypatch.setattr(ReferenceLearner, "update", taking(0.004, ReferenceLearner.update))
    monkeypatch.setattr(PlainStep, "restore", taking(0.1, PlainStep.restore))
    assert bench(tmp_path).timings.step_ms[0] == pytest.approx(4)


def test_every_round_starts_from_the_same_state():
    (cell,) = cells(norm="batch", optimizer="adam", lr=1.0)
    step, ends = PlainStep(cell, 0, None, CPU), []
    for _ in range(3):
        step.restore()
        assert torch.equal(
            step.learner.network.linear1.weight, cell.recipe.network(cell.source, 0).linear1.weight
        )
        step()
        ends.append(torch.cat([value.flatten() for value in step.learner.state().values()]))
    assert torch.equal(ends[0], ends[2])


def test_a_step_that_is_not_finite_gets_no_time(tmp_path):
    settings = {"model": {"name": "mlp", "depth": 40}, "init": "wide_normal"}
    results = bench(tmp_path, **settings)
    assert list(results.timings.status) == ["diverged"]
    assert results.cells.step_ms.isna().all()
    assert results.timing_errors == []


def test_an_error_while_timing_is_kept_and_tried_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PlainStep, "restore", lambda self: 1 / 0)
        assert "ZeroDivisionError" in bench(tmp_path).timing_errors[0]
    assert list(bench(tmp_path).timings.status) == ["ok"]


def test_a_step_that_cannot_be_watched_keeps_its_time(tmp_path, monkeypatch):
    monkeypatch.setattr(PlainStep, "footprint", lambda self: 1 / 0)
    (row,) = (results := bench(tmp_path)).timings.itertuples()
    assert (row.status, row.step_ms > 0, results.cells.peak_bytes.count()) == ("ok", True, 0)
    assert "ZeroDivisionError" in row.message
    assert trainlab.report(results, tmp_path / "report").is_file()


def test_the_fastest_of_five_passes_counts_until_it_is_retimed(tmp_path):
    for retime, stored in [(False, 5), (False, 5), (True, 10)]:
        (row,) = bench(tmp_path, retime=retime).timings.itertuples()
        passes = Store(tmp_path).read(TimingRecord, ["step_ms"])["step_ms"].to_pylist()
        assert len(passes) == stored
        assert (row.passes, row.step_ms, row.step_ms_slowest) == (
            5,
            min(passes[-5:]),
            max(passes[-5:]),
        )


def test_interrupted_timing_resumes_where_it_stopped(tmp_path, monkeypatch):
    seconds = iter([1.0, 1.0, 1.0, None])

    def interrupt_the_fourth(step, effort):
        if answer := next(seconds):
            return answer
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PlainStep, "inference_seconds", interrupt_the_fourth)
        with pytest.raises(KeyboardInterrupt):
            bench(tmp_path, norm=["none", "batch"])
    assert sorted(trainlab.load(tmp_path).timings.passes) == [1, 2]
    assert list(bench(tmp_path, norm=["none", "batch"]).timings.passes) == [5, 5]
    passes = Store(tmp_path).read(TimingRecord, ["cell", "step_ms", "peak_bytes", "device_load"])
    passes = passes.to_pandas()
    assert len(passes) == len(passes.dropna()) == 10
    # Each pass has its case's one footprint, over its own time.
    for _, case in passes.groupby("cell"):
        least_ms = list(case.device_load * case.step_ms)
        assert (case.peak_bytes.nunique(), least_ms) == (1, pytest.approx([least_ms[0]] * 5))


def calls(monkeypatch, owner, name):
    made, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: made.append(given[0]) or method(*given))
    return made


def test_a_case_is_built_for_every_pass_and_watched_once(tmp_path, monkeypatch):
    built, watched = (calls(monkeypatch, PlainStep, name) for name in ("__init__", "footprint"))
    bench(tmp_path, norm=["none", "batch"])
    assert (len(built), len(watched)) == (10, 2)


@pytest.mark.parametrize(("first", "median_ms"), [(0.001, 3500), (0.1, 2500)])
def test_only_a_short_step_gets_a_second_warm_up(monkeypatch, first, median_ms):
    seconds = itertools.chain([first], itertools.count(1))
    monkeypatch.setattr("trainlab.timing.routine.clock", lambda *_: next(seconds))
    monkeypatch.setattr("trainlab.timing.routine.yardstick_ms", lambda beside: 1.0)
    figures = Routine(CPU, SHORT_PASSES).measure(None, *cells(), 0, None)
    assert (figures["rounds"], figures["step_ms"]) == (4, median_ms)


def test_an_odenet_is_timed_on_its_trained_weights_too(tmp_path, monkeypatch):
    timed = []
    monkeypatch.setattr(PlainStep, "inference_seconds", lambda step, _: timed.append(step) or 1.0)
    results = bench(tmp_path, model=SMALL_ODENET, batch_size=None, seeds=[5])
    (row,) = results.timings.itertuples()
    assert min(row.step_ms, row.trained_step_ms, row.trained_step_nfe_forward) > 0
    trained = torch.tensor(results.weights(row.cell, 5)["ode.dynamics.conv1.weight"])
    for step in timed:
        step.restore()
    weights = [step.learner.network.ode.dynamics.conv1.weight for step in timed]
    assert sorted(torch.equal(weight, trained) for weight in weights) == [False] * 5 + [True] * 5


def test_the_footprint_of_a_known_computation():
    a = torch.ones(100, 100)
    with Footprint(CPU, resident=[a, a.T]) as footprint:
        b = a @ a
        c = b[:50] + 1  # a view is free, so a, b and half of that again are alive
        del b, c
        a.mul(2).add_(1)
    assert footprint.peak_bytes == 40_000 + 40_000 + 20_000
    assert footprint.flops == 2 * 100**3


@pytest.mark.parametrize(("optimizer", "copies"), [("sgd", 2), ("momentum", 3)])
def test_peak_bytes_of_a_wide_model_are_its_weights_gradients_and_state(optimizer, copies):
    model = {"name": "mlp", "depth": 4, "width": 512}
    (cell,) = cells(model=model, batch_size=2, optimizer=optimizer)
    peak = PlainStep(cell, 0, None, CPU).footprint().peak_bytes
    assert peak == pytest.approx(copies * 4 * cell.parameters, rel=0.01)


def test_adjoint_memory_stays_flat_while_direct_memory_grows():
    def peak(steps, adjoint):
        (cell,) = cells(
            model={"name": "odenet", "solver": "rk4", "steps": steps, "adjoint": adjoint}
        )
        return PlainStep(cell, 0, None, CPU).footprint().peak_bytes

    assert peak(8, adjoint=False) > 3 * peak(2, adjoint=False)
    assert peak(8, adjoint=True) == pytest.approx(peak(2, adjoint=True), rel=0.05)


def test_ids_name_their_study_where_they_would_collide():
    planned = plan(study(name="a"), study(name="b", lr=0.02), study(model="cnn"))
    assert sorted(case.id for case in cases(planned)) == ["a-mlp_depth_3", "b-mlp_depth_3", "cnn"]


def benchmarks(*arguments):
    return python("-m", "pytest", "benchmarks", "-q", "-p", "no:cacheprovider", *arguments)


@pytest.mark.usefixtures("warm_python")
def test_there_is_a_case_for_each_combination():
    listing = benchmarks("--collect-only", "--trainlab-device=cpu").stdout
    ids = re.findall(r"::test_step\[(.*)\]", listing)
    assert len(ids) == len(set(ids)) == 1500 + 6 + 3
    assert {"mlp-kaiming-relu-batch-adam-bs32", "odenet_adjoint_true-trained"} <= set(ids)
    assert sum("relu" in case and "adam" in case for case in ids) == 5 * 4 * 3


@pytest.mark.usefixtures("warm_python")
def test_cases_chosen_with_k_reach_both_the_json_and_the_tables(tmp_path):
    finished = benchmarks(
        *("-k", "relu and adam and xavier and bs64", "--trainlab-device=cpu"),
        *(f"--trainlab-out={tmp_path}", f"--benchmark-storage={tmp_path}/saved"),
        f"--benchmark-json={tmp_path}/cases.json",
    )
    assert finished.returncode == 0, finished.stdout
    saved = json.loads((tmp_path / "cases.json").read_text())
    assert saved["machine_info"]["trainlab"]["device"] == "cpu"
    assert "UNSERIALIZABLE" not in str(saved)
    medians = {b["params"]["norm"]: 1000 * b["stats"]["median"] for b in saved["benchmarks"]}
    timings = trainlab.load(tmp_path).timings
    assert len(medians) == 4
    assert set(timings.rounds) == {15}
    assert dict(zip(timings.norm, timings.step_ms, strict=True)) == medians


def arithmetic(module, x):
    with Footprint(torch.device("cpu")) as footprint:
        module(x.requires_grad_()).sum().backward()
    return footprint.flops


def test_a_recurrent_layer_counts_as_its_matrix_products_do():
    lstm = torch.nn.LSTM(6, 8, num_layers=2, bidirectional=True, batch_first=True)
    weights = sum(weight.numel() for weight in lstm.parameters() if weight.ndim == 2)
    # Forward, and back to the inputs and to the weights; two operations for each weight.
    assert arithmetic(lambda x: lstm(x)[0], torch.randn(3, 5, 6)) == 3 * 2 * 3 * 5 * weights


def test_attention_counts_on_the_cpu_as_pytorch_counts_it_on_cuda():
    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    shapes = [(2, 3, 16, 8)] * 4
    expected = flop_counter.sdpa_flop_count(*shapes[:3])
    expected += flop_counter.sdpa_backward_flop_count(*shapes)
    assert arithmetic(attend, torch.randn(shapes[0])) == expected


def test_a_long_step_of_work_that_is_not_counted_is_not_called_overhead(tmp_path):
    class Dawdles(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.05)
            return super().forward(x.flatten(1))

    timings = bench(tmp_path, model=lambda: Dawdles(40, 10), batch_size=2000).timings
    assert timings.device_load[0] < 0.1
    assert not timings.overhead_bound[0]
