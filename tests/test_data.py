import numpy as np
import pytest
import torch
from helpers import CPU, bench, cells, run
from hypothesis import given
from hypothesis import strategies as st

import trainlab
from trainlab.data.datasets import DATASETS, Mnist1D
from trainlab.data.feed import batch_sizes
from trainlab.data.splits import Split, Splits
from trainlab.data.transforms import SCALINGS, Crop, Flip


def feed(**settings):
    (cell,) = cells(**settings)
    return cell.recipe.feed(cell.source, CPU)


def epoch_of(feed, seed=0, epoch=1):
    return torch.cat([batch.x for batch in feed.training(seed, epoch)])


def test_mnist1d_is_the_published_set(data_folder):
    arrays = Mnist1D().read(data_folder)
    assert (arrays.train_x.shape, arrays.test_x.shape) == ((4000, 1, 40), (1000, 1, 40))
    assert arrays.train_y[:10].tolist() == [2, 6, 4, 5, 6, 6, 6, 0, 3, 1]


def test_a_truncated_cache_is_generated_again_and_a_whole_one_is_not(tmp_path, data_folder):
    expected = Mnist1D().read(data_folder)
    cache = tmp_path / "MNIST1D" / "mnist1d.npz"
    cache.parent.mkdir()
    cache.write_bytes((data_folder / "MNIST1D" / "mnist1d.npz").read_bytes()[:100_000])
    assert np.array_equal(Mnist1D().read(tmp_path).train_x, expected.train_x)
    written = cache.stat().st_mtime_ns
    assert np.array_equal(Mnist1D().read(tmp_path).test_x, expected.test_x)
    assert cache.stat().st_mtime_ns == written


def test_the_splits_share_no_row_and_keep_their_labels(data_folder):
    def rows(x, y):
        return {(row.tobytes(), int(label)) for row, label in zip(x, y, strict=True)}

    arrays, splits = Mnist1D().read(data_folder), feed().splits
    train, validation, test = (
        rows(x.numpy(), y) for x, y in (splits.train, splits.validation, splits.test)
    )
    assert (len(train), len(validation)) == (3600, 400)
    assert train | validation == rows(arrays.train_x, arrays.train_y)
    assert test == rows(arrays.test_x, arrays.test_y)


@pytest.mark.parametrize("augment", ["none", "crop"])
def test_example_order_depends_on_the_seed_and_epoch_alone(augment):
    one, other = feed(augment=augment), feed(augment=augment, batch_size=37, optimizer="sgd")
    assert torch.equal(epoch_of(one), epoch_of(other))
    assert not torch.equal(epoch_of(one), epoch_of(one, seed=1))
    assert not torch.equal(epoch_of(one), epoch_of(one, epoch=2))


def test_an_epoch_shows_each_example_once():
    assert torch.equal(epoch_of(feed()).unique(dim=0), feed().splits.train.x.unique(dim=0))
    assert len(epoch_of(feed(batch_size=3599))) == 3600


@given(st.integers(2, 300), st.integers(2, 40))
def test_no_batch_holds_a_single_example(examples, batch_size):
    sizes = batch_sizes(examples, batch_size)
    assert sum(sizes) == examples
    assert set(sizes[:-1]) <= {batch_size}
    assert 2 <= sizes[-1] <= batch_size + 1


@pytest.mark.parametrize("shape", [(5, 1, 9), (5, 3, 6, 8)])
def test_a_crop_is_a_window_of_the_padded_example(shape):
    x = torch.arange(1, 1 + np.prod(shape)).view(shape)
    draws = Crop(padding=2).draw(5, x.ndim - 2, torch.Generator().manual_seed(0))
    padded = np.pad(x, [(0, 0)] * 2 + [(2, 2)] * (x.ndim - 2))
    for example, window, offsets in zip(
        padded, Crop(padding=2).apply(x, draws), draws, strict=True
    ):
        cuts = [slice(start, start + side) for start, side in zip(offsets, shape[2:], strict=True)]
        assert np.array_equal(window, example[:, *cuts])


def test_scalings():
    pixels = torch.randint(256, (3000, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    pixels[:, 1] //= 4
    elsewhere = Split(torch.zeros(9, 3, 4, 4), None)
    splits = Splits(Split(pixels.to(torch.uint8), torch.zeros(3000)), elsewhere, elsewhere)
    scaled = {name: SCALINGS[name]().apply(pixels.double(), splits) for name in SCALINGS}
    for name, limits in {"none": (0, 255), "unit": (0, 1), "symmetric": (-1, 1)}.items():
        assert (scaled[name].min(), scaled[name].max()) == limits
    assert scaled["standard"].mean((0, 2, 3)).tolist() == pytest.approx([0] * 3, abs=1e-9)
    assert scaled["standard"].std((0, 2, 3), correction=0).tolist() == pytest.approx([1] * 3)


def test_generated_images_are_balanced_and_can_be_learned(tmp_path):
    images = {"name": "generated", "examples": 1000}
    arrays = DATASETS["generated"](examples=1000).read(tmp_path)
    assert (arrays.train_x.shape, arrays.test_x.shape) == ((1000, 1, 28, 28), (200, 1, 28, 28))
    assert set(np.bincount(arrays.train_y)) == {100}
    results = run(tmp_path, dataset=images, model={"name": "mlp", "depth": 1}, epochs=5)
    assert results.cells.test_accuracy[0] > 0.9


def test_shuffled_mnist1d_has_the_same_rows_in_one_other_order(data_folder):
    plain, shuffled = (Mnist1D(shuffled=flag).read(data_folder) for flag in (False, True))
    distances = np.abs(shuffled.train_x[:, 0, :, None] - plain.train_x).max(0)
    order = distances.argmin(1)
    assert sorted(order) == list(range(40)) != list(order)
    np.testing.assert_allclose(shuffled.test_x, plain.test_x[..., order], atol=1e-6)


def test_a_flip_mirrors_about_half():
    x = torch.randn(400, 2, 3, 4, generator=torch.Generator().manual_seed(0))
    flipped = Flip().apply(x, Flip().draw(400, 2, torch.Generator().manual_seed(0)))
    mirrored, same = ((flipped == other).flatten(1).all(1) for other in (x.flip(3), x))
    assert (mirrored ^ same).all()
    assert 160 < mirrored.sum() < 240


@pytest.mark.parametrize("engine", ["compiled", "fused", "reference"])
def test_without_a_validation_split_all_rows_train_and_nothing_is_ranked(tmp_path, engine):
    results = run(tmp_path, engine, validation=0, batch_size=100, seeds=[0, 1], lr=[0.01, 0.003])
    assert list(results.cells.updates) == [40, 40]
    assert results.trials[["val_loss", "val_accuracy"]].isna().all(axis=None)
    assert results.trials.test_accuracy.gt(0.15).all()
    assert results.leaderboard.empty
    assert not results.cells.fails.any()


@pytest.mark.parametrize("validation", [0, [0, 0.5]])
def test_a_report_says_what_has_no_validation_split(tmp_path, validation):
    axes = {
        "activation": ["identity", "relu", "tanh"],
        "init": ["kaiming", "wide_normal", "xavier"],
    }
    results = bench(tmp_path, validation=validation, optimizer="sgd", seeds=[0, 1], **axes)
    trainlab.report(results, tmp_path / "report")
    text = (tmp_path / "report" / "report.md").read_text()
    assert "No validation split.** 9 of" in text
    assert "nan" not in text.lower().replace("provenance", "")
