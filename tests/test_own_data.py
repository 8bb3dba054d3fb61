"""NPZ files, folders of images, tensors and functions, and `trainlab predict` on them."""

import html

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, cells, run, study
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import trainlab
from trainlab import TrainlabError
from trainlab.cli import app
from trainlab.data.splits import stratified_order

_draws = np.random.default_rng(0)
NAMES = np.array(["cat", "dog", "=eel"])
CLASSES = np.arange(300) % 3
X, Y = _draws.normal(size=(300, 4)) + 5 * np.eye(3, 4)[CLASSES], NAMES[CLASSES]
QUICK = {"batch_size": 16, "epochs": 3, "keep_weights": True}


def tensors(x=X, y=Y, **options):
    return {"name": "tensors", "x": x, "y": y, **options}


def splits(dataset, **settings):
    (cell,) = cells(dataset=dataset, **settings)
    return cell.recipe.feed(cell.source, CPU)


def as_pair():
    return torch.tensor(X), list(Y)


def as_datasets():
    parts = torch.tensor(X), torch.tensor(CLASSES)
    return [
        torch.utils.data.TensorDataset(*(p[rows] for p in parts))
        for rows in np.split(np.arange(300), [200])
    ]


def broken():
    return {}["missing"]


def test_every_form_of_the_same_data_trains_to_the_same_bits(tmp_path):
    np.savez(tmp_path / "pets.npz", X=X, y=Y)
    pd.DataFrame(X).assign(label=Y).to_csv(tmp_path / "pets.csv")
    forms = [
        *({"name": kind, "path": tmp_path / f"pets.{kind}"} for kind in ("csv", "npz")),
        tensors(),
        tensors(torch.tensor(X), pd.Series(Y), title="torch"),
        as_pair,
    ]
    results = run(tmp_path / "out", workers=2, dataset=forms, **QUICK)
    assert len(results.trials) == 5
    assert results.trials.fingerprint.nunique() == 1
    assert results.trials.test_accuracy[0] > 0.95


def test_a_function_may_give_its_own_test_split_and_its_fault_is_shown():
    assert splits(as_datasets).splits.test.size == 100
    with pytest.raises(
        TrainlabError, match=r'(?s)test_own_data.py", line \d+, in broken.*KeyError'
    ):
        cells(dataset=broken)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.05, 0.5))
def test_any_tail_is_stratified_and_leaves_each_class_an_example(sizes, share):
    y = np.repeat(np.arange(len(sizes)), sizes)
    order, held = stratified_order(y, "test"), min(round(share * len(y)), len(y) - len(sizes))
    assert sorted(order) == list(range(len(y)))
    counts = np.bincount(y[order[len(y) - held :]], minlength=len(sizes))
    assert (counts < sizes).all()
    assert np.abs(counts - held * np.array(sizes) / len(y)).max() <= 1 + len(sizes) / 2


def test_scaling_is_learned_from_the_training_rows_alone_and_survives_odd_columns():
    x = np.c_[X, np.full(300, 0.1), 1.7e9 + X[:, 0] / 10]  # a constant, and timestamps
    feed = splits(tensors(x, x_test=x + 1000, y_test=Y))
    scaled = feed.scaled(feed.splits.train.x)
    assert scaled.mean(0).tolist() == pytest.approx([0] * 6, abs=1e-4)
    assert scaled.std(0, correction=0).tolist() == pytest.approx([1, 1, 1, 1, 0, 1], abs=1e-4)
    assert np.bincount(feed.splits.validation.y).tolist() == [10, 10, 10]


def test_chance_is_the_commonest_class(tmp_path):
    rare = np.arange(1000) % 25 == 0
    noise = _draws.normal(size=(1000, 2))
    sets = [tensors(noise, rare, title="noise"), tensors(noise + 9 * rare[:, None], rare)]
    found = run(tmp_path, dataset=sets, **QUICK).cells
    assert found.val_accuracy.min() > 0.95
    assert list(found.fails) == [True, False]


@pytest.mark.parametrize(
    ("given_shape", "shape"),
    [((8, 8), (1, 8, 8)), ((8, 6, 3), (3, 8, 6)), ((3, 8, 6), (3, 8, 6)), ((2, 9), (2, 9))],
)
def test_channels_come_first(given_shape, shape):
    x = _draws.normal(size=(300, *given_shape))
    found = splits(tensors(-x, x_test=x, y_test=Y)).splits.test.x
    assert found.shape[1:] == shape
    assert found[0].flatten()[1] == x[0].flatten()[3 if given_shape[-1] == 3 else 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": tensors(np.c_[X, CLASSES])}, r"x\[:, 4\] is the label in other words"),
        ({"dataset": tensors(np.where(X[7, 2] == X, np.nan, X))}, r"x\[7, 2\] is not finite"),
        ({"dataset": tensors(np.c_[X, range(300)], sorted(Y))}, r"x\[:, 4\] gives the label away"),
        ({"dataset": tensors(group="a")}, "group is for a DataFrame"),
        ({"dataset": tensors(X.reshape(-1, 2, 2).repeat(2, 2), shape=[4, 2])}, r"and not \[4, 2\]"),
        ({"dataset": tensors(y=Y[1:])}, "x has 300 rows"),
        ({"dataset": tensors(y=np.where(CLASSES == 1, np.nan, CLASSES))}, r"y\[1\] is missing"),
        ({"dataset": tensors(x_test=X)}, "no array y_test"),
        ({"dataset": tensors(x_tset=X)}, "did you mean 'x_test'"),
        ({"dataset": tensors(x_test=X, y_test=CLASSES)}, "test label '0' is in no training"),
        ({"dataset": tensors(x_test=X, y_test=Y, test_share=0.5)}, "takes no test_share"),
        ({"dataset": (X, Y)}, "give arrays as"),
        ({"dataset": tensors(), "model": "cnn"}, "give the data set a shape"),
        ({"dataset": tensors(), "augment": "crop"}, "is a table"),
        ({"dataset": {"name": "csv", "path": "absent.csv"}}, "cannot read .*absent.csv"),
        ({"dataset": {"name": "csv", "path": "a.csv", "lable": "y"}}, "did you mean 'label'"),
    ],
)
def test_bad_data_is_refused_before_training(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "pets.npz", x=X, y=np.array([Trap(tmp_path / "sprung")] * 300))
    with pytest.raises(TrainlabError, match="never unpickles"):
        cells(dataset={"name": "npz", "path": tmp_path / "pets.npz"})
    assert not (tmp_path / "sprung").exists()


@pytest.fixture
def pictures(tmp_path):
    for index in range(60):
        kind = ["red", "green"][index % 2]
        pixels = _draws.integers(100, size=(6, 8, 3), dtype=np.uint8)
        pixels[..., index % 2] += 150
        (tmp_path / "pictures" / kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "pictures" / kind / f"{index}.PNG")
    for stray in ("red/.DS_Store", "red/._0.PNG", "red/Thumbs.db", "notes.txt"):
        (tmp_path / "pictures" / stray).write_text("not an image")
    (tmp_path / "pictures" / ".ipynb_checkpoints").mkdir()
    return tmp_path / "pictures"


def test_a_folder_of_images_trains_and_is_labelled(pictures, tmp_path):
    results = run(tmp_path / "out", dataset={"name": "images", "path": pictures}, **QUICK)
    table = trainlab.predict(results, pictures)
    assert len(table) == 60
    assert list(table.Label) == [name.partition("/")[0] for name in table.ImageId]


def test_images_of_another_size_need_the_option_and_a_damaged_one_is_named(pictures):
    dataset = {"name": "images", "path": pictures}
    Image.new("L", (20, 30)).save(pictures / "red" / "large.jpg")
    with pytest.raises(TrainlabError, match=r"large.jpg is 30 high and 20 wide.* set size"):
        cells(dataset=dataset)
    assert cells(dataset=dataset | {"size": [4, 5]})[0].source.shape == (3, 4, 5)
    (pictures / "red" / "large.jpg").write_bytes(b"half a download")
    with pytest.raises(TrainlabError, match=r"cannot read the image .*large.jpg"):
        cells(dataset=dataset)


@pytest.fixture
def trained(tmp_path):
    frame = pd.DataFrame(1000 + X, columns=["a", "b", "c", "Body Mass"])
    frame = frame.assign(coat=["long", "short"] * 150)
    frame.assign(label=Y).to_csv(tmp_path / "pets.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'dataset = { name = "csv", path = "pets.csv", categorical = "coat" }\n'
        'model = { name = "mlp", depth = 2 }\nnorm = "batch"\nlr = [1e-9, 0.03]\n'
        "batch_size = 16\nkeep_weights = true\n"
    )
    trainlab.run(tmp_path / "study.toml", tmp_path / "out", workers=0, progress=False)
    return frame


def test_predict_matches_columns_by_name_and_needs_no_training_data(trained, tmp_path):
    assert trainlab.verify(tmp_path / "out", workers=0, progress=False).same
    (tmp_path / "pets.csv").unlink()
    other = trained.iloc[:, ::-1].rename(columns={"Body Mass": "body_mass"}).assign(note="hello")
    other.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    arguments = ["predict", f"{tmp_path}/out", f"{tmp_path}/new.csv", f"--out={tmp_path}/s.csv"]
    assert "lr 0.03" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    written = pd.read_csv(tmp_path / "s.csv")
    assert list(written.ImageId) == list(range(1, 301))
    assert (written.Label == np.char.replace(Y, "=", "'=")).mean() > 0.97
    assert (trainlab.predict(tmp_path / "out", trained).Label == Y).mean() > 0.97
    assert CliRunner().invoke(app, arguments).exit_code == 0  # its own file it may replace


def test_predict_refuses_a_missing_column_and_to_replace_its_input(trained, tmp_path):
    with pytest.raises(TrainlabError, match="unknown column 'b'"):
        trainlab.predict(tmp_path / "out", trained.drop(columns="b"))
    before = (tmp_path / "pets.csv").read_bytes()
    arguments = ["predict", f"{tmp_path}/out", f"{tmp_path}/pets.csv", f"--out={tmp_path}/pets.csv"]
    assert "is in the way" in str(CliRunner().invoke(app, arguments).exception)
    assert (tmp_path / "pets.csv").read_bytes() == before


@pytest.mark.parametrize(
    "model", [{"name": "mlp", "depth": 3}, {"name": "cnn", "channels": [4, 4]}]
)
def test_predictions_have_exactly_the_stored_test_accuracy(tmp_path, model):
    settings = {"model": model, "norm": "batch", "scaling": "standard"}
    results = run(tmp_path, keep_weights=True, **settings)
    x, y = splits("mnist1d", **settings).splits.test
    assert (trainlab.predict(results, x).Label == y.numpy()).mean() == results.trials.test_accuracy[
        0
    ]


def test_predict_says_how_to_keep_weights(tmp_path):
    with pytest.raises(TrainlabError, match="keep_weights = true"):
        trainlab.predict(run(tmp_path), np.zeros((1, 40)))


def test_editing_a_data_file_trains_afresh(trained, tmp_path):
    before = trainlab.load(tmp_path / "out")
    text = (tmp_path / "pets.csv").read_text()
    (tmp_path / "pets.csv").write_text(text.replace("dog", "dingo"))
    after = trainlab.run(tmp_path / "study.toml", tmp_path / "out", workers=0, progress=False)
    assert after.run != before.run
    assert "dingo" in set(trainlab.predict(after, trained).Label)


def test_a_dataframe_loses_its_saved_index_and_is_predicted_as_it_trained(tmp_path):
    frame = pd.DataFrame({"Unnamed: 0": range(300), "first": CLASSES == 0, "noisy": X[:, 1]})
    results = run(tmp_path, dataset=tensors(frame), **QUICK)
    assert results.preprocessing(results.cells.cell[0], 0).columns.names == ("first", "noisy")
    assert (trainlab.predict(results, frame).Label == Y).mean() > 0.95


def test_numeric_categories_match_in_any_spelling(tmp_path):
    frame = pd.DataFrame({"dose": np.array([0.1, 1.0, 2.5, 3.0])[np.arange(300) % 4]})
    y = frame.dose > 2
    frame.assign(label=y).to_csv(tmp_path / "a.csv", sep=";", decimal=",", float_format="%.2f")
    dataset = {"name": "csv", "path": tmp_path / "a.csv", "categorical": "dose"}
    results = run(tmp_path / "out", dataset=dataset, **QUICK)
    assert list(trainlab.predict(results, frame).Label) == list(map(str, y))
    with pytest.raises(TrainlabError, match="none of the training rows' categories"):
        trainlab.predict(results, frame + 7)


def test_points_are_doubted_after_training_on_decimal_commas(tmp_path):
    thousands = [f"{1 + label}.{row % 7}00" for row, label in enumerate(CLASSES)]
    pd.DataFrame({"mass": thousands, "label": Y}).to_csv(tmp_path / "a.tsv", sep="\t")
    dataset = {"name": "csv", "path": tmp_path / "a.tsv", "decimal": ","}
    results = run(tmp_path / "out", dataset=dataset, **QUICK)
    with pytest.raises(TrainlabError, match="set decimal"):
        trainlab.predict(results, tmp_path / "a.tsv")
    assert (trainlab.predict(results, tmp_path / "a.tsv", decimal=",").Label == Y).mean() > 0.9


@pytest.mark.parametrize("as_bytes", [True, False])
def test_predict_refuses_images_in_the_other_range(tmp_path, as_bytes):
    pixels = _draws.integers(256, size=(300, 5, 5), dtype=np.uint8)
    trained_on, given = (pixels, pixels / 255)[:: 1 if as_bytes else -1]
    with pytest.raises(TrainlabError, match="the model was trained on"):
        trainlab.predict(run(tmp_path, dataset=tensors(trained_on), **QUICK), given)


def test_a_frame_with_text_and_gaps_trains_as_its_file_does_and_says_what_it_read(tmp_path, capsys):
    frame = pd.DataFrame(X).assign(coat=["long", "short", None, "<b>"] * 75, kind=Y)
    frame[0] = frame[0].mask(frame.index % 50 == 0)
    frame.insert(0, "name", [f"pet {n}" for n in range(300)])
    frame.to_csv(tmp_path / "pets.csv", index=False)
    forms = [
        {"name": "csv", "path": tmp_path / "pets.csv", "label": "kind"},
        tensors(frame, "kind"),
        lambda: (frame.drop(columns="kind"), frame.kind),
    ]
    results = trainlab.run(study(dataset=forms), tmp_path / "out", device="cpu", workers=0)
    assert results.trials.fingerprint.nunique() == 1
    page = trainlab.report(results, tmp_path / "report").read_text()
    for told in (capsys.readouterr().err, html.unescape(page)):
        for note in ("300 rows, 60 of them", "'cat' (80)", "column 'name'", "6 in '0' with"):
            assert note in " ".join(told.split())


def test_a_function_that_takes_any_keyword_gets_those_named_like_a_tables_options():
    def load(**options):
        return pd.DataFrame(X[:, : options["features"]]).astype(pd.SparseDtype(float)), Y

    assert cells(dataset={"name": load, "features": 2})[0].source.shape == (2,)


def test_a_small_table_gets_enough_updates_to_match_logistic_regression(tmp_path):
    from sklearn.linear_model import LogisticRegression

    draws = np.random.default_rng(1)
    x = draws.normal(size=(1150, 9))
    y = (x @ draws.normal(size=(9, 4)) + draws.gumbel(size=(len(x), 4))).argmax(1)
    dataset = tensors(x[:150], y[:150], x_test=x[150:], y_test=y[150:])
    settings = trainlab.Study(dataset=dataset, metric="accuracy")
    (cell,) = trainlab.run(settings, tmp_path, workers=0, progress=False).cells.itertuples()
    linear = LogisticRegression().fit(x[:135], y[:135]).score(x[150:], y[150:])
    assert cell.test_accuracy > linear - 0.03
    assert not cell.fails


def test_predict_carries_ids_fills_gaps_and_gives_probabilities(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=np.where(CLASSES, "+1", "-1"))
    frame.to_csv(tmp_path / "a.csv", index=False)
    dataset = {"name": "csv", "path": tmp_path / "a.csv"}
    results = run(tmp_path / "out", dataset=dataset, temperature=2, **QUICK)
    (cell,) = cells(dataset=dataset)
    x, y = cell.recipe.feed(cell.source, CPU).splits.test
    shares = trainlab.predict(results, x, probabilities=True)[["P(+1)", "P(-1)"]].to_numpy()
    assert -np.log(shares[range(len(y)), y]).mean() == pytest.approx(
        results.trials.test_loss[0], 1e-4
    )

    median = results.preprocessing(results.cells.cell[0], 0).columns.medians["a"]
    new = frame[:4].assign(
        a=[median, None, 5, 0], b=[0, 0, 0, 5], c=0, d=0, key=["007", "=1+1", "-3", ""]
    )
    new.to_csv(tmp_path / "new.csv", index=False)
    arguments = f"predict {tmp_path}/out {tmp_path}/new.csv --out {tmp_path}/p.csv --id key"
    assert "1 in 'a'" in CliRunner().invoke(app, [*arguments.split(), "--probabilities"]).stdout
    written = pd.read_csv(tmp_path / "p.csv", dtype=str, na_filter=False)
    assert list(written.key) == ["007", "'=1+1", "-3", ""]
    assert list(written.Label[2:]) == ["-1", "+1"]
    assert written["P(-1)"][0] == written["P(-1)"][1]
    with pytest.raises(TrainlabError, match="an id is a column of a table"):
        trainlab.predict(results, x, id="key")


def test_a_file_without_a_header_is_predicted_with_its_label_or_without(tmp_path):
    frame = pd.DataFrame(X)
    frame.to_csv(tmp_path / "new.csv", header=False, index=False)
    frame.insert(1, "label", Y)
    frame.to_csv(tmp_path / "a.csv", header=False, index=False)
    dataset = {"name": "csv", "path": tmp_path / "a.csv", "header": False, "label": 2}
    results = run(tmp_path / "out", dataset=dataset, **QUICK)
    for name in ("a.csv", "new.csv"):
        assert (trainlab.predict(results, tmp_path / name).Label == Y).mean() > 0.97


def test_images_are_found_through_links_and_subfolders(pictures, tmp_path):
    dataset = {"name": "images", "path": pictures}
    before = cells(dataset=dataset)[0].source.checksum
    (pictures / "red").rename(tmp_path / "elsewhere")
    (pictures / "red").mkdir()
    (pictures / "red" / "monday").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(pictures)
    assert cells(dataset=dataset)[0].source.checksum == before
    (pictures / "red").rename(pictures / "train")
    with pytest.raises(TrainlabError, match="the folder whose subfolders are the classes"):
        cells(dataset=dataset)
    (pictures / "green" / "gone").symlink_to(tmp_path / "nowhere")
    with pytest.raises(TrainlabError, match="leads nowhere"):
        cells(dataset=dataset)
