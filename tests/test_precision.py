import pytest
import torch
from helpers import CLASSIFIERS, CPU, bench, cells, pack, python, study

from trainlab import TrainlabError
from trainlab.engines.reference import ReferenceLearner
from trainlab.execution.plan import make_plan
from trainlab.execution.provenance import Machine, this_machine
from trainlab.runtime.switches import pinned


@pytest.mark.parametrize("model", [*CLASSIFIERS, {"name": "odenet", "adjoint": True}], ids=str)
def test_bfloat16_reaches_every_layer_and_gives_nearly_the_same_gradients(model):
    gradients, seen = {}, {}
    for cell in cells("reference", model=model, precision=["full", "bfloat16"], batch_size=16):
        learner, precision = ReferenceLearner(pack([cell])), cell.recipe.precision
        dtypes = seen[precision] = set()
        for layer in learner.network.eval().modules():  # with no dropout
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d):
                layer.register_forward_hook(lambda *call, to=dtypes: to.add(call[2].dtype))
        learner.update(next(cell.recipe.feed(cell.source, CPU).training(0, 1)))
        gradients[precision] = torch.cat([w.grad.flatten() for w in learner.network.parameters()])
    assert seen == {"full": {torch.float32}, "bfloat16": {torch.bfloat16}}
    assert torch.cosine_similarity(*gradients.values(), dim=0) > 0.95


def test_precision_is_an_axis_that_is_trained_and_timed(tmp_path):
    results = bench(tmp_path, precision=["full", "BFloat16"], batch_size=512)
    assert list(results.cells.precision) == ["full", "bfloat16"]
    assert results.trials.fingerprint.nunique() == 2
    assert results.cells.val_loss[1] == pytest.approx(results.cells.val_loss[0], rel=0.02)
    assert results.cells.step_ms.notna().all()
    full, reduced = results.layers.query("moment == 'initial' and layer == 1").gradient_std
    assert 1e-5 < abs(reduced / full - 1) < 0.05


def test_tf32_is_on_only_while_it_is_asked_for():
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before = switches(), torch.get_float32_matmul_precision()
    with pinned("tf32"):
        assert switches() == (True, True)
        with pinned():
            assert switches() == (False, False)
        assert switches() == (True, True)
    assert (switches(), torch.get_float32_matmul_precision()) == before


def test_default_is_what_pytorch_starts_with():
    switches = (
        "torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, "
        "torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled(), "
        "torch.get_float32_matmul_precision(), (torch.tensor(1e-38) / 100).item()"
    )
    fresh = python("-c", f"import torch; print(({switches}))").stdout.strip()
    with pinned("default", deterministic=False):
        assert repr(eval(switches)) == fresh
    with pinned():
        assert repr(eval(switches)) != fresh


@pytest.mark.parametrize(
    ("settings", "machine", "message"),
    [
        ({"precision": "tf32"}, {}, "only on CUDA"),
        ({"precision": "half"}, {}, "'tf32', 'bfloat16' or 'float16'"),
        ({"precision": "bfloat16", "dtype": "float64"}, {}, "no effect on dtype float64"),
        ({"precision": "bfloat16"}, {"cuda_capability": [7, 5]}, "compute capability 8.0"),
        ({"precision": "bfloat16", "model": "lstm"}, {"cuda_capability": [9, 0]}, "in float16"),
        ({"precision": "tf32"}, {"cuda_capability": [9, 0], "NVIDIA_TF32_OVERRIDE": "0"}, "off"),
    ],
)
def test_a_precision_that_would_be_ignored_is_refused(settings, machine, message):
    device = torch.device("cuda" if machine else "cpu")
    environment = this_machine("cpu").environment | {"device": device.type} | machine
    with pytest.raises(TrainlabError, match=message):
        make_plan([study(**settings)], Machine(device, environment))
