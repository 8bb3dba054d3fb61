import pytest
import torch
from helpers import CLASSIFIERS, CPU, TINY, cells, pack, run
from torch import nn

from trainlab import TrainlabError
from trainlab.components.activations import ACTIVATIONS
from trainlab.components.models import MODELS, Blueprint
from trainlab.components.norms import NORMS
from trainlab.components.weights import weight_places
from trainlab.engines.execute import execute
from trainlab.store.records import TensorSpec

SEQUENCE, DIGIT, PHOTO = (1, 40), (1, 28, 28), (3, 32, 32)


def build(name, shape, norm=None, **options):
    model = MODELS[name](**options)
    norm = NORMS[norm or model.defaults()["norm"]]()
    activation = ACTIVATIONS[model.defaults()["activation"]]()
    return model.build(Blueprint((TensorSpec(shape=shape),), 10, False, activation, norm))


@pytest.mark.parametrize(
    ("name", "options", "shape", "published"),
    [
        ("resnet", {}, DIGIT, 576_778),
        ("resnet", {"blocks": 1}, DIGIT, 206_858),
        ("resnet", {"blocks": 0}, DIGIT, 132_874),
        ("odenet", {}, DIGIT, 208_266),
        ("odenet", {"solver": "rk4"}, DIGIT, 208_266),
        ("mlp", {"depth": 1}, SEQUENCE, 410),
        ("mlp", {}, PHOTO, 3073 * 16 + 8 * 17 * 16 + 17 * 10),
        ("resmlp", {}, SEQUENCE, 41 * 100 + 5 * 101 * 100 + 101 * 10),
        ("mnist1d_mlp", {}, SEQUENCE, 15_210),
        ("mnist1d_cnn", {}, SEQUENCE, 5_210),
        ("mnist1d_gru", {}, SEQUENCE, 5_134),
        ("lstm", {}, SEQUENCE, 4 * 32 * (35 + 2 * 66) + 330),
        ("resnet", {"skips": False}, DIGIT, 576_778),
        ("resnet", {"stem": "res", "blocks": 0}, DIGIT, 640 + 2 * (256 + 64 * 64 * 19) + 778),
        ("cnn", {}, DIGIT, 26 * 128 + 3201 * 224 + 3585 * 64 + 65 * 32 + 33 * 10),
    ],
)
def test_parameter_counts(name, options, shape, published):
    assert sum(p.numel() for p in build(name, shape, **options).parameters()) == published


@pytest.mark.parametrize("shape", [SEQUENCE, DIGIT, PHOTO])
@pytest.mark.parametrize(
    ("name", "norm"),
    [
        (name, norm)
        for name in CLASSIFIERS
        for norm in (["own"] if MODELS[name]().defaults()["norm"] == "own" else NORMS)
        if not (name == "odenet" and NORMS[norm]().uses_batch())
    ],
)
def test_every_parameter_learns_on_sequences_and_images(name, norm, shape):
    """Above all, no bias sits in front of a batch norm, where its gradient is rounding noise."""
    torch.manual_seed(0)
    narrow = {"cnn": {"channels": (8, 8)}, "resnet": {"channels": 8}, "odenet": {"channels": 8}}
    network = build(name, shape, norm, **narrow.get(name, {})).double()
    logits = network(torch.randn(6, *shape, dtype=torch.float64))
    assert logits.shape == (6, 10)
    nn.functional.cross_entropy(logits, torch.arange(6)).backward()
    idle = [name for name, p in network.named_parameters() if p.grad.abs().max() < 1e-12]
    assert idle == []


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_model_trains_on_mnist1d_with_its_own_defaults(tmp_path, name):
    small = {
        "cnn": {"channels": [16, 16], "dropout": False},
        "resnet": {"blocks": 1},
        "transformer": TINY,
    }
    model = {
        "name": name,
        **small.get(name, {}),
        **({"solver": "euler"} if name == "odenet" else {}),
    }
    lr = 0.001 if name == "lstm" else 0.01  # RMSprop's first steps are ten times its rate
    results = run(tmp_path, model=model, batch_size=None, epochs=3, lr=lr)
    assert results.cells.test_accuracy[0] > 0.2


@pytest.mark.parametrize(
    ("norm", "published"),
    [
        ("none", [1.98, 3.36, 5.76, 10.2, 18.3, 33.4]),
        ("batch", [1.98, 2.68, 3.36, 4.05, 4.75, 5.44]),
    ],
)
def test_variance_along_residual_blocks(norm, published):
    (cell,) = cells(model="resmlp", norm=norm, batch_size=None)
    variances = torch.zeros(50, 6)
    for seed in range(50):
        h = next(cell.recipe.feed(cell.source, CPU).training(seed, 1)).x[:, 0]
        for index, layer in enumerate(list(cell.recipe.network(cell.source, seed))[1:-1]):
            h = layer(h).detach()
            variances[seed, index] = h.var(0).mean()
    assert variances.mean(0).tolist() == pytest.approx(published, rel=0.06)


def test_resnet_and_odenet_start_from_the_same_stem_and_head():
    resnet, odenet = (c.recipe.network(c.source, 0) for c in cells(model=["resnet", "odenet"]))
    assert torch.equal(resnet.stem.conv3.weight, odenet.stem.conv3.weight)
    assert torch.equal(resnet.head.output.weight, odenet.head.output.weight)
    assert not torch.equal(resnet.block1.branch.conv1.weight, resnet.block2.branch.conv1.weight)


def test_logistic_regression_reaches_mnist1ds_published_accuracy():
    model = {"name": "mlp", "depth": 1}
    members = cells(model=model, init="torch", batch_size=100, epochs=30, schedule="cosine")
    assert execute(pack(members))[0].record.scores["test_accuracy"] == pytest.approx(0.32, abs=0.02)


def test_a_plain_network_is_the_residual_one_without_its_additions():
    models = [{"name": "resnet", "blocks": 2, "skips": skips} for skips in (True, False)]
    residual, plain = (cell.recipe.network(cell.source, 0) for cell in cells(model=models))
    x = torch.randn(3, *SEQUENCE, generator=torch.Generator().manual_seed(0))
    h = residual.block2.branch(residual.block1.branch(residual.stem(x)))
    assert torch.equal(plain(x), residual.head(h))
    assert not torch.allclose(plain(x), residual(x))


@pytest.mark.parametrize("norm", ["group", "batch"])
def test_the_res_stem_halves_twice_and_uses_its_shortcuts(norm):
    stem = build("resnet", DIGIT, norm, stem="res", channels=8).stem
    features = stem(torch.randn(2, *DIGIT))
    assert features.shape == (2, 8, 7, 7)
    features.square().sum().backward()
    assert stem.block2.shortcut.weight.grad.any()
    assert stem.block3.shortcut.weight.grad.any()


def test_the_labs_network_normalises_and_activates_its_logits():
    model = {"name": "mlp", "activate_logits": True}
    (cell,) = cells(model=model, norm="batch_plain", activation="tanh")
    logits = cell.recipe.network(cell.source, 0)(torch.randn(500, *SEQUENCE))
    assert logits.atanh().mean(0).abs().max() < 0.01
    assert logits.atanh().std(0).tolist() == pytest.approx([1] * 10, abs=0.02)


def test_an_lstm_reads_an_image_row_by_row():
    network, image = build("lstm", DIGIT), torch.randn(2, *DIGIT)
    _, (last, _) = network.reader.cells(image[:, 0])
    assert torch.equal(network(image), network.output(last[-1]))


def test_an_init_and_a_penalty_reach_recurrent_weights():
    (cell,) = cells(model="lstm", init="orthogonal")
    network = cell.recipe.network(cell.source, 0)
    for gate in network.reader.cells.weight_hh_l2.split(32):
        torch.testing.assert_close(gate @ gate.T, torch.eye(32))
    assert not network.reader.cells.bias_ih_l0.any()
    assert len(weight_places(network)) == 1 + 2 * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "lstm", "activation": "relu"}, "lstm takes no activation"),
        ({"model": "mnist1d_gru", "norm": "batch"}, "takes no norm"),
        ({"activation": "own"}, "no activation of its own"),
        ({"model": {"name": "resnet", "blocks": 0, "skips": False}}, "no skips to leave out"),
        ({"model": {"name": "mlp", "width": 10**7}}, "GB of memory"),
        ({"model": {"name": "mlp", "depth": 10**9}}, "less than or equal to 10000"),
        ({"validation": 0, "lr": "tune"}, "nothing to tune on"),
        ({"validation": 1e-5}, "none to validate on"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)
