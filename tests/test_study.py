import numpy as np
import pytest
from helpers import cells, study

from trainlab import Study, TrainlabError
from trainlab.execution.resolving import recipes
from trainlab.study.settings import built_in_studies

FILE = """\
dataset = "mnist1d"
model = { name = "mlp", depth = 10, width = 16 }
init = ["xavier", "kaiming"]
activation = ["tanh", "relu", "torch.nn:Mish"]
norm = ["none", "batch"]
optimizer = ["sgd", { name = "momentum", momentum = 0.99 }, "adam"]
batch_size = [32, 256]
lr = 0.001
"""


def read(folder, content):
    path = folder / "mine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [recipe.settings for recipe in recipes(Study.read(path))]


def test_a_study_is_the_product_of_its_axes(tmp_path):
    settings = read(tmp_path, FILE)
    assert len({str(combination) for combination in settings}) == 2 * 3 * 2 * 3 * 2
    assert {s["optimizer"] for s in settings} == {"sgd", "momentum(momentum=0.99)", "adam"}
    assert {s["model"] for s in settings} == {"mlp"}


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + FILE,
        FILE.replace("\n", "\r\n"),
        FILE.replace('"relu"', '" ReLU "'),
        FILE.replace("0.001", '"1e-3"'),
        FILE.replace('"mnist1d"', '["mnist1d"]'),
        FILE.replace('{ name = "mlp", depth = 10, width = 16 }', '"mlp"'),
        FILE + "l2 = 0\ntemperature = 1\n",
    ],
    ids=["bom", "crlf", "case", "quoted number", "list of one", "default options", "defaults"],
)
def test_other_spellings_give_the_same_study(tmp_path, variant):
    assert str(read(tmp_path, variant)) == str(read(tmp_path, FILE))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE.encode("utf-16"), "not UTF-8"),
        ("dataset = mnist", "not valid TOML.*line 1"),
        ("", "dataset is required"),
        ('datset = "mnist1d"', "unknown setting 'datset'; did you mean 'dataset'"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(TrainlabError, match=f"mine.toml.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "rleu"}, "did you mean 'relu'"),
        ({"activation": []}, "activation.*empty"),
        ({"activation": ["relu", "ReLU"]}, "repeats"),
        ({"activation": 3}, "a level is a name"),
        ({"optimizer": ["momentum", {"name": "momentum", "momentum": 0.9}]}, "momentum twice"),
        ({"optimizer": {"name": "sgd", "betas": 0.9}}, "sgd: unknown option 'betas'"),
        ({"optimizer": {"name": "adam", "betas": [0.9, 1]}}, "betas.*less than 1"),
        ({"batch_size": 0}, "batch_size = 0"),
        ({"batch_size": 1.5}, "batch_size = 1.5"),
        ({"epochs": True}, "expected a number"),
        ({"lr": 0}, "greater than 0"),
        ({"lr": float("nan")}, "lr = nan"),
        ({"lr": ["tune", 0.1]}, "not both"),
        ({"lr": 0.1, "tune_on": "accuracy"}, "no effect"),
        ({"seeds": 3}, "write a list"),
        ({"seeds": [-1]}, "seeds = -1"),
        ({"dtype": "float16"}, "float32"),
        ({"seeds": range(2000), "batch_size": range(1, 2000)}, "limit is 1,000,000"),
        ({"norm": "batch", "batch_size": 1}, "at least 2"),
        ({"norm": {"name": "group", "groups": 16}}, "single value"),
        ({"norm": {"name": "group", "groups": 3}}, "do not divide 16"),
        ({"model": {"name": "mlp", "depth": 1}, "activation": "tanh"}, "no hidden layer"),
        ({"model": {"name": "mlp", "depth": 1, "width": 8}}, "no hidden layer"),
        ({"model": {"name": "resnet", "depth": 3}}, "unknown option 'depth'"),
        ({"model": "odenet", "norm": "batch"}, "every solver evaluation"),
        ({"model": {"name": "odenet", "solver": "rk4", "rtol": 0.1}}, "rk4 takes no rtol"),
        ({"model": {"name": "odenet", "steps": 4}}, "dopri5 takes no steps"),
        ({"scaling": "unit"}, "is for pixels"),
        ({"schedule": "step"}, "milestones is required"),
        ({"schedule": {"name": "step", "milestones": [5]}, "epochs": 5}, "never changes the rate"),
        ({"lr": 1e39}, "lr = 1e.39"),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_before_any_training(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)


def test_numpy_values_are_plain_values():
    (recipe, _) = recipes(study(lr=np.array([0.1, 0.01]), batch_size=np.int64(8)))
    assert recipe.key == next(recipes(study(lr=0.1, batch_size=8))).key


def test_defaults_follow_the_model():
    mlp, resnet = recipes(Study(dataset="mnist1d", model=["mlp", "resnet"]))
    assert (mlp.norm.label, resnet.norm.label) == ("none", "group")
    assert mlp.lr is None


@pytest.mark.usefixtures("made_up_public_sets")
def test_the_built_in_studies():
    sizes = {name: len(list(recipes(Study.read(name)))) for name in built_in_studies()}
    assert sizes == {
        "grid": 3000,
        "short-grid": 1500,
        "cifar10-grid": 1500,
        "cifar10-competition": 4,
        "resnet-vs-odenet": 6,
        "odenet-mnist": 6,
        "quick": 32,
        "gate": 60,
        "gate-networks": 4,
        "throughput": 6,
        "nanogpt": 1,
        "equal-updates": 96,
    }
