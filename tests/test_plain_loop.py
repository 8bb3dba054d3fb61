"""What trains in a plain loop trains here, to the same weights."""

import functools
import warnings

import numpy as np
import pytest
import torch
from helpers import CPU, bench, cells, pack, run, study
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

import trainlab
from trainlab import TrainlabError
from trainlab.engines.base import kept_state
from trainlab.engines.execute import execute
from trainlab.runtime.seeding import seeded

pytestmark = [
    pytest.mark.usefixtures("pinned_switches"),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning"),
]

_draws = np.random.default_rng(0)
Y = np.arange(60) % 3
X = (_draws.normal(size=(60, 8)) + np.eye(3, 8)[Y]).astype("float32")
TABLE = {"dataset": {"name": "tensors", "x": X, "y": Y}, "batch_size": 16, "epochs": 2}
IMAGES = {"name": "tensors", "x": _draws.normal(size=(60, 3, 16, 16)), "y": Y}
TOKENS = {"name": "tensors", "x": _draws.integers(1, 30, size=(60, 6)), "y": Y}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 16), nn.Linear(16, 3)

    def forward(self, x):
        return self.b(torch.tanh(self.a(x)))


class ScalesItself(Base):
    gain = None

    def forward(self, x):
        self.gain = 1 / self.a(x).detach().std() if self.gain is None else self.gain
        return self.b((self.a(x) * self.gain).relu())


class Complex(Base):
    def __init__(self):
        super().__init__()
        self.mixing = nn.Linear(9, 9, dtype=torch.cfloat)

    def forward(self, x):
        return self.b(torch.fft.irfft(self.mixing(torch.fft.rfft(self.a(x)))))


class MixedTypes(Base):
    def __init__(self):
        super().__init__()
        self.a.bfloat16()
        self.register_buffer("exact", torch.rand(16, dtype=torch.float64))
        self.register_buffer("links", torch.eye(16).to_sparse())
        self.register_buffer("nothing", torch.empty(0))

    def forward(self, x):
        return self.b((self.links @ (self.a(x.bfloat16()) * self.exact).float().T).T)


class OnOneVector(Base):
    def __init__(self):
        super().__init__()
        self.style, self.code = nn.Linear(4, 16), nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.b((self.a(input=x) + self.style(self.code)).relu())


class Recomputing(Base):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.b, self.a(x), use_reentrant=True)


class Sparse(Base):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 16, sparse=True)

    def forward(self, x):
        return self.b(self.a(x) + self.table((x[:, 0] > 0).long()))


class FreezesItself(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3))

    def train(self, mode=True):
        super().train(mode)[1].eval()
        return self


with warnings.catch_warnings(action="ignore"):
    MEAN, NORMED = torch.ones(8), nn.utils.weight_norm(nn.Linear(3, 3)).requires_grad_(False)


class Closing(Base):
    """It shares a constant and a layer with its like, and calls its own through a closure."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", MEAN)
        self.last, self.block = NORMED, lambda x: self.a(x - self.mean).relu()

    def forward(self, x):
        return self.last(self.b(self.block(x)))


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


WRAPS = {
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "no inverse": lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()),
    "hooked weight norm": nn.utils.weight_norm,
    "hooked spectral norm": nn.utils.spectral_norm,
    "pruned": lambda layer: prune.identity(layer, "weight"),
}


def wrapped(how):
    return nn.Sequential(WRAPS[how](nn.Linear(8, 16)), nn.ReLU(), nn.Linear(16, 3))


def scripted():
    return torch.jit.script(Base())


def loaded_whole():
    return nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 3)).eval()


def resnet():
    from torchvision.models import resnet

    return resnet.ResNet(resnet.BasicBlock, [1] * 4, num_classes=3, width_per_group=64)


def from_timm(name):
    import timm

    options = {"img_size": 16, "patch_size": 8} if "vit" in name else {}
    return timm.create_model(name, num_classes=3, drop_path_rate=0.2, **options)


def bert():
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=30, intermediate_size=8, num_labels=3, **sizes)
    return transformers.BertForSequenceClassification(config).eval()  # as from_pretrained does


def plain_loop(cell, make, loss=functional.cross_entropy, train=nn.Module.train, extra=None):
    """With trainlab's draws and batches, and nothing else of it."""
    with seeded(0, "build"):
        network = make()
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    with seeded(0, "dropout"):
        for epoch in (1, 2):
            (type(network).train if train is nn.Module.train else train)(network)
            for x, y in cell.recipe.feed(cell.source, CPU).training(0, epoch):
                output = network(x)
                optimizer.zero_grad()
                value = loss(getattr(output, "logits", output), y)
                (value + extra(network) if extra else value).backward()
                optimizer.step()
    return kept_state(network)


def trained(model, **settings):
    (cell,) = cells(model=model, optimizer="sgd", **TABLE | settings)
    (outcome,) = execute(pack([cell]))
    assert outcome.record.status == "ok", outcome.record.message
    return cell, outcome


def assert_same(weights, expected, **tolerance):
    assert weights.keys() == expected.keys()
    for name, value in expected.items():
        found = torch.tensor(weights[name])
        torch.testing.assert_close(found, value, **{"rtol": 0, "atol": 0} | tolerance, msg=name)


ODD = [ScalesItself, Complex, MixedTypes, OnOneVector, Recomputing, Sparse, FreezesItself]
ZOO = {
    **{each.__name__: (each, {}) for each in (*ODD, Closing, scripted, loaded_whole)},
    **{how: (functools.partial(wrapped, how=how), {}) for how in WRAPS},
    "torchvision": (resnet, {"dataset": IMAGES}),
    "timm's vit": (lambda: from_timm("test_vit"), {"dataset": IMAGES}),
    "timm's efficientnet": (lambda: from_timm("test_efficientnet"), {"dataset": IMAGES}),
    "transformers": (bert, {"dataset": TOKENS}),
}


@pytest.mark.parametrize("name", ZOO)
def test_the_same_bits_as_a_plain_loop(name):
    make, settings = ZOO[name]
    cell, outcome = trained(make, **settings)
    assert_same(outcome.weights, plain_loop(cell, make))


def test_odd_models_are_timed_probed_and_predicted_from(tmp_path):
    settings = {"model": [*ODD, scripted], "optimizer": "sgd", "keep_weights": True, **TABLE}
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
        results = bench(tmp_path, **settings)
    assert (results.timings.status == "ok").all()
    assert results.timings.step_ms.gt(0).all()
    initial = results.unwatched.query("moment == 'initial'")
    reasons = {(row.model.split(":")[1], row.name): row.reason for row in initial.itertuples()}
    assert reasons.keys() == {
        *[("Complex", "mixing"), ("OnOneVector", "style"), ("Recomputing", ""), ("scripted", "")]
    }
    assert reasons["scripted", ""] == "it is scripted"
    assert set(results.layers["name"][results.layers.model.str.endswith("Vector")]) == {"a", "b"}
    where = {"model": "test_plain_loop:Complex"}
    assert len(trainlab.predict(results, X, study(**settings), where=where)) == len(X)


def test_a_functional_activation_is_seen_as_its_module_is(tmp_path):
    def modules():
        return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))

    settings = study(model=[Base, modules], init="wide_normal", **TABLE)
    results = trainlab.probe(settings, tmp_path, workers=0, progress=False)
    for table, column in [("layers", "saturated"), ("flow", "activation_std")]:
        first = results.table(table).query("layer == 1")
        one, other = (list(rows[column]) for _, rows in first.groupby("model"))
        assert one == other
        assert 0.8 < one[0] <= 1


BACKBONE = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16))
VECTORS = np.ones((3, 16), "float32")


def with_backbone():
    head = nn.Linear(16, 3)
    head.weight = nn.Parameter(torch.from_numpy(VECTORS))
    return nn.Sequential(BACKBONE, head)


def test_what_was_loaded_once_is_never_changed(tmp_path):
    before = {name: value.clone() for name, value in BACKBONE.state_dict().items()}
    alone, among = (
        run(tmp_path / str(len(seeds)), model=with_backbone, seeds=seeds, **TABLE).trials
        for seeds in ([1], [0, 1])
    )
    assert alone.fingerprint[0] == among.fingerprint[1]
    torch.testing.assert_close(BACKBONE.state_dict(), before, rtol=0, atol=0)
    assert (VECTORS == 1).all()


def frozen():
    backbone = nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Dropout())
    rest = nn.BatchNorm1d(9).eval(), nn.Dropout(), nn.Linear(9, 3)
    return nn.Sequential(backbone.requires_grad_(False).eval(), *rest)


def test_frozen_parts_stay_frozen_and_the_run_says_so(tmp_path):
    cell, outcome = trained(frozen)
    assert_same(outcome.weights, plain_loop(cell, frozen, train=lambda network: None))
    results = run(tmp_path, model=frozen, init="normal", keep_weights=True, **TABLE)
    kept = results.weights(results.cells.cell[0], 0)
    assert (kept["0.0.weight"] == outcome.weights["0.0.weight"]).all()
    assert [note.rpartition(": ")[2] for note in results.notes.note[-2:]] == ["0, 1", "0.0"]


@pytest.mark.parametrize("how", WRAPS)
def test_an_init_and_a_penalty_reach_a_computed_weight(how):
    model = {"name": wrapped, "how": how}
    plain, computed = cells(model=[Base, model], init="orthogonal", **TABLE)
    wanted, network = (
        plain.recipe.network(plain.source, 0).a.weight,
        computed.recipe.network(computed.source, 0),
    )
    for _ in range(3):  # a hook runs, and spectral norm settles
        network(torch.tensor(X))
    torch.testing.assert_close(network[0].weight, wanted * (2 if how == "no inverse" else 1))

    def penalty(network):
        return 0.25 * (network[0].weight.square().sum() + network[2].weight.square().sum())

    cell, outcome = trained(model, l2=0.5)
    assert_same(outcome.weights, plain_loop(cell, lambda: wrapped(how), extra=penalty), atol=1e-6)


def test_an_init_reaches_attention_cells_and_transposed_convolutions():
    class Mixed(Base):
        def __init__(self):
            super().__init__()
            self.c = nn.MultiheadAttention(8, 2), nn.GRUCell(8, 8), nn.ConvTranspose1d(8, 8, 3)
            self.c = nn.ModuleList(self.c)

    (cell,) = cells(model=Mixed, init="wide_normal", **TABLE)
    for name, weight in cell.recipe.network(cell.source, 0).named_parameters():
        assert weight.std() > 5 if "weight" in name else not weight.any(), name


@pytest.mark.parametrize("flat", [False, True])
def test_one_logit_trains_as_with_the_binary_cross_entropy(flat):
    def make():
        return nn.Sequential(nn.Linear(8, 1), nn.Flatten(0) if flat else nn.Identity())

    def loss(output, y):
        return functional.binary_cross_entropy_with_logits(output.flatten(), y.float())

    cell, outcome = trained(make, dataset={"name": "tensors", "x": X, "y": Y == 1})
    assert_same(outcome.weights, plain_loop(cell, make, loss), atol=1e-6)


class SoftWhenEvaluated(Base):
    def forward(self, x):
        return super().forward(x) if self.training else super().forward(x).log_softmax(1).exp()


class Capturing(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.run, self.head = BACKBONE, BACKBONE.forward, nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.run(x))


@pytest.mark.parametrize("last", [lambda z: z.sigmoid().clamp(0.01, 0.99), functional.logsigmoid])
def test_one_output_that_cannot_change_its_sign_is_no_logit(last):
    class Net(Base):
        def forward(self, x):
            return self.a(x), last(super().forward(x)[:, 0])

    with pytest.raises(TrainlabError, match="ends in a sigmoid"):
        cells(model=Net, dataset={"name": "tensors", "x": X, "y": Y == 1})


def test_pytorchs_init_leaves_a_frozen_bias():
    def make():
        layer = nn.Linear(8, 3)
        layer.bias.requires_grad_(False).fill_(7)
        return layer

    assert (trained(make, init="torch")[1].weights["bias"] == 7).all()


class Lightning(Base):
    def training_step(self, batch, index):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nn.Sequential(Base(), nn.Softmax(1)), "ends in a softmax"),
        (lambda: nn.Sequential(Base(), nn.Sigmoid(), nn.Flatten()), "ends in a sigmoid"),
        (SoftWhenEvaluated, "ends in a softmax"),
        (lambda: nn.Linear(8, 1), r"\[8, 3\] for 8 examples"),
        (Capturing, "made only once"),
        (Lightning, "its own training_step"),
        (lambda: Base().double(), 'set dtype = "float64"'),
    ],
)
def test_what_would_mislead_is_refused(model, message):
    with pytest.raises(TrainlabError, match=message):
        cells(model=model, **TABLE)


def test_a_compiled_model_compiles_alike_alone_and_among_many(tmp_path):
    calls = []

    def backend(graph, examples):
        dynamic = any(isinstance(each, torch.SymInt) for each in examples)
        return lambda *inputs: (
            calls.append(dynamic) if torch.is_grad_enabled() else 0,
            graph(*inputs),
        )[1]

    def make(width):
        return torch.compile(type("Wide", (Base,), {"width": width})(), backend=backend)

    make.__module__, make.__qualname__ = __name__, "compiled"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "compiled", make)  # so that `calls` is no part of its digest
        models = [{"name": make, "width": width} for width in range(5)]
        results = run(tmp_path, model=models, **TABLE | {"epochs": 1})
    assert (results.trials.status == "ok").all()
    # For its rehearsal and its trial: two whole batches, and a short one that turns it dynamic.
    assert calls[-30:] == [False, False, True] * 10
