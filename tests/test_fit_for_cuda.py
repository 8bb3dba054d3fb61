"""What can be known of CUDA without a GPU. The meta device has shapes and no values, so it raises
on any read by the host."""

import pytest
import torch
from helpers import CLASSIFIERS, CPU, LANGUAGE, REGRESSION, STACKABLE, TINY, cells, pack
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainlab.components.activations import ACTIVATIONS
from trainlab.components.models.odenet import ODEBlock
from trainlab.components.norms import NORMS
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.engines import graphs
from trainlab.engines.choice import make_learner
from trainlab.engines.execute import execute
from trainlab.engines.loop import Loop

META = torch.device("meta")
IMAGES = {"name": "generated", "examples": 100}

# From the documentation of torch.use_deterministic_algorithms, as ATen names them.
REFUSED_ON_CUDA = (
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "max_pool3d_with_indices_backward", "fractional_max_pool"),
    *("max_unpool", "upsample_", "reflection_pad", "nll_loss2d", "_ctc_loss_backward"),
    *("_embedding_bag", "put", "histc", "bincount", "kthvalue", "median", "grid_sampler"),
    *("cumsum", "scatter_reduce"),
)


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.with_cpu_tensors = set(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.names.add(func.overloadpacket.__name__)
        tensors = [x for x in tree_leaves([args, kwargs, result]) if isinstance(x, torch.Tensor)]
        if any(x.is_cpu for x in tensors):
            self.with_cpu_tensors.add(func.overloadpacket.__name__)
        return result

    @property
    def refused(self):
        return {name for name in self.names if name.startswith(REFUSED_ON_CUDA)}


def loop_on_meta(members):
    on_meta = pack(members, device=META)
    learner = make_learner(on_meta)
    return Loop(on_meta, learner, members[0].recipe.feed(members[0].source, META)), learner


def test_the_watch_sees_what_it_is_for():
    x = torch.ones(2, 3, 4, 4, requires_grad=True)
    with Watch() as watch:
        torch.nn.functional.adaptive_avg_pool2d(x, 3).sum().backward()
    assert watch.refused == {"_adaptive_avg_pool2d_backward"}
    with Watch() as watch:
        torch.ones(2, device=META) * torch.tensor(2.0)
    assert "mul" in watch.with_cpu_tensors


@pytest.mark.parametrize(
    "settings",
    [
        *({"norm": norm} for norm in NORMS),
        *({"activation": activation} for activation in ACTIVATIONS),
        {"l1": 0.1, "l2": 0.1, "augment": "crop", "scaling": "standard", "temperature": 2},
        {"dataset": IMAGES, "augment": "crop", "batch_size": 30},
        pytest.param(REGRESSION | {"loss": "huber", "clip": 1}, id="regression"),
    ],
    ids=str,
)
def test_the_step_that_is_captured_touches_only_its_device(settings, monkeypatch):
    watch = Watch()

    def watch_a_step(step, state, repeats):
        assert {tensor.device for tensor in state} == {META}
        with watch:
            step()

    monkeypatch.setattr(graphs, "replayable", watch_a_step)
    loop, _ = loop_on_meta(
        cells("fused", **{"optimizer": STACKABLE, "batch_size": 2000} | settings)
    )
    loop.start_epoch(1)
    loop.make_updates()
    assert {"index_select", "bmm", "addcmul_"} <= watch.names
    assert watch.with_cpu_tensors == watch.refused == set()


@pytest.mark.parametrize("dataset", ["mnist1d", IMAGES], ids=["sequences", "images"])
@pytest.mark.parametrize("model", CLASSIFIERS)
def test_an_epoch_of_each_model_never_waits_for_its_device(model, dataset):
    members = cells("reference", model=model, dataset=dataset, batch_size=2000, augment="crop")
    loop, learner = loop_on_meta(members)
    for block in learner.network.modules():
        if isinstance(block, ODEBlock):  # torchdiffeq reads its times on the host
            block._solve = lambda f, h, span, **options: [h + f(span[0], h)]
    loop.start_epoch(1)
    loop.make_updates()
    assert all(weight.grad.device == META for weight in learner.network.parameters())
    feed = members[0].recipe.feed(members[0].source, META)
    score = learner.evaluate(next(feed.evaluation(feed.splits.test)))
    assert score.loss.device == score.tally.device == META


@pytest.mark.parametrize("task", [REGRESSION, LANGUAGE], ids=["regression", "language"])
def test_nor_does_any_other_task(task):
    loop, learner = loop_on_meta(cells("reference", **task, clip=1))
    loop.start_epoch(1)
    with Watch() as watch:
        loop.make_updates()
    assert learner.finite().device == META
    assert watch.refused == set()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_nor_does_any_norm_or_optimizer_of_the_reference_engine(norm, optimizer):
    members = cells("reference", norm=norm, optimizer=optimizer, l1=0.1, l2=0.1, batch_size=4000)
    loop, learner = loop_on_meta(members)
    loop.start_epoch(1)
    loop.make_updates()
    assert learner.finite().device == META


@pytest.mark.parametrize(
    "model",
    [*CLASSIFIERS, {"name": "odenet", "adjoint": True}, {"name": "odenet", "solver": "rk4"}],
    ids=str,
)
def test_a_whole_trial_uses_nothing_that_deterministic_cuda_refuses(model):
    model = {"name": model} if isinstance(model, str) else model
    small = {
        "cnn": {"channels": [2, 2]},
        "resnet": {"channels": 4},
        "odenet": {"channels": 4},
        "transformer": TINY,
    }
    members = cells(model=model | small.get(model["name"], {}), dataset=IMAGES, augment="crop")
    with Watch() as watch:
        (outcome,) = execute(pack(members, device=CPU))
    assert outcome.record.status == "ok"
    assert len(watch.names) > 20
    assert watch.refused == set()
