"""Datasets that are read as they are needed. The reference is the same data in memory."""

import itertools
import random
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, bench, cells, run, study
from PIL import Image
from torch import nn
from torch.utils import data

import trainlab
from trainlab import Rules, TrainlabError
from trainlab.data.kinship import overlap_of

DRAWS = np.random.default_rng(0)
Y = DRAWS.integers(3, size=200)
X = (2 * DRAWS.normal(size=(3, 8))[Y] + DRAWS.normal(size=(200, 8))).astype("float32")
SMALL = {"model": {"name": "mlp", "depth": 2}, "batch_size": 32, "epochs": 2}
NAMES = np.array(["ash", "elm", "oak"])


class Rows(data.Dataset):
    def __init__(self, row=lambda x, y: (x, y), size=200):
        self.row, self.size = row, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.row(X[index % 200], Y[index % 200])


def noisy(x, y):
    return x + torch.randn(8).numpy() + np.random.rand() + random.random(), y  # noqa: NPY002


class InOrder(data.IterableDataset):
    def __init__(self, row=lambda x, y: (x, y), order=lambda: range(200)):
        self.row, self.order = row, order

    def __iter__(self):
        return (self.row(X[index], Y[index]) for index in self.order())


def shuffled():
    return InOrder(order=lambda: torch.randperm(200).tolist())


def one(tmp_path, dataset, **settings):
    results = run(tmp_path, **SMALL | {"dataset": dataset} | settings)
    assert results.errors == []
    return results


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_any_form_of_row_trains_to_the_bits_of_the_same_data_in_memory(tmp_path, engine):
    forms = [
        {"name": "tensors", "x": X, "y": Y},
        data.TensorDataset(torch.tensor(X), torch.tensor(Y)),
        Rows(lambda x, y: {"label": NAMES[y], "features": x.tolist()}),
        data.DataLoader(Rows(), batch_size=5, shuffle=True),
    ]
    trials = run(tmp_path, engine, dataset=forms, dtype="float64", seeds=[0, 1], **SMALL).trials
    assert (
        trials.groupby("seed")[["fingerprint", "test_loss", "draws"]].nunique().eq(1).all(axis=None)
    )


def test_images_are_laid_out_and_augmented_as_in_memory(tmp_path):
    pixels = DRAWS.integers(256, size=(60, 6, 5, 3), dtype=np.uint8)
    images = data.StackDataset(list(map(Image.fromarray, pixels)), Y[:60])
    forms = [{"name": "tensors", "x": pixels, "y": Y[:60]}, lambda: images]
    assert one(tmp_path, forms, augment="crop").trials.fingerprint.nunique() == 1


@pytest.mark.parametrize("kind", [Rows, InOrder])
def test_transforms_are_drawn_again_for_each_epoch_and_seed_but_not_batch_size(kind):
    small, large = cells(dataset=kind(noisy), scaling="none", batch_size=[16, 50])

    def drawn(cell, seed, epoch):
        batches = cell.recipe.feed(cell.source, CPU).training(seed, epoch)
        return sorted(torch.cat([batch.x[:, 0] for batch in batches]).tolist())

    before = torch.get_rng_state()
    assert drawn(small, 0, 1) == drawn(large, 0, 1)
    assert len({*drawn(small, 0, 1), *drawn(small, 0, 2), *drawn(small, 1, 1)}) == 3 * 144
    assert torch.equal(torch.get_rng_state(), before)


def with_dropout():
    return nn.Sequential(nn.Dropout(0.2), nn.Linear(8, 3))


def test_any_number_of_loader_workers_gives_the_same_bits(tmp_path):
    def loader(workers):
        return data.DataLoader(Rows(noisy), batch_size=20, num_workers=workers)

    forms = [{"name": loader, "workers": count} for count in (0, 2)]
    results = one(tmp_path, forms, workers=1, model=with_dropout, batch_size=None)
    assert results.trials.fingerprint.nunique() == 1
    assert results.cells[["batch_size", "scaling"]].drop_duplicates().to_numpy().tolist() == [
        [20, "none"]
    ]


class TwoInputs(nn.Module):
    def __init__(self, returning="tensor"):
        super().__init__()
        self.table, self.head, self.returning = nn.Embedding(3, 8), nn.Linear(8, 3), returning

    def forward(self, ids, features):
        hidden = self.table(ids).mean(1) + features
        logits = self.head(hidden)
        forms = {
            "tuple": (hidden, logits),
            "object": SimpleNamespace(logits=logits),
            "twice": (logits, -logits),
        }
        return forms.get(self.returning, logits)


def by_keyword():
    return Rows(lambda x, y: {"features": x, "labels": y, "ids": [y, 0]})


def test_several_inputs_keep_their_types_and_the_output_is_found(tmp_path):
    def nested():
        return Rows(lambda x, y: ((np.array([y, 0]), x), y))

    def flat():
        return Rows(lambda x, y: (np.array([y, 0]), x, y))

    models = [{"name": TwoInputs, "returning": form} for form in ("tensor", "tuple", "object")]
    results = one(tmp_path, [by_keyword, nested, flat], model=models)
    assert results.trials.fingerprint.nunique() == 1


def test_several_inputs_are_timed_probed_verified_and_predicted_from(tmp_path):
    settings = SMALL | {"dataset": by_keyword, "model": TwoInputs, "keep_weights": True, "lr": 0.1}
    assert bench(tmp_path, **settings).timings.step_ms[0] > 0
    own, options = study(**settings), {"workers": 0, "progress": False}
    assert len(trainlab.probe(own, tmp_path / "probe", device="cpu", **options).curves) == 10
    assert trainlab.verify(tmp_path, own, **options).same
    given = {"features": X, "ids": np.c_[Y, 0 * Y]}
    for examples in (given, by_keyword()):
        assert (trainlab.predict(tmp_path, examples, own).Label == Y).mean() > 0.95


def test_whole_numbers_become_floats_only_for_a_model_that_needs_them():
    def looking_up():
        return nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(16, 3))

    counts = np.abs(X).round().astype(int) % 9
    forms = [
        {"name": "tensors", "x": counts, "y": Y},
        data.TensorDataset(*map(torch.tensor, (counts, Y))),
    ]
    found = cells(dataset=forms, model=[looking_up, with_dropout, "mlp"])
    kinds = [(cell.recipe.scaling.label, cell.source.inputs[0].dtype) for cell in found]
    assert kinds == [("none", "int64"), ("standard", "float"), ("standard", "float")] * 2


def test_a_collate_function_may_pad_each_batch_to_its_own_length(tmp_path):
    def padded(rows):
        ids = nn.utils.rnn.pad_sequence(
            [torch.full((1 + (x[0] > 4),), 1 + y + 3 * (x[1] > 0)) for x, y in rows], True
        )
        return ids, torch.tensor([y for _, y in rows])

    loader = data.DataLoader(Rows(), batch_size=4, collate_fn=padded)
    results = one(tmp_path, loader, model=lambda: nn.EmbeddingBag(7, 3), lr=0.3, batch_size=None)
    assert results.cells.test_accuracy[0] == 1


def test_three_parts_are_the_three_splits(tmp_path):
    results = one(tmp_path, lambda: (shuffled(), Rows(noisy, 50), Rows(noisy, 7)))
    assert results.cells[["validation", "updates"]].to_numpy().tolist() == [[0.2, 14]]
    assert (7 * results.cells.test_accuracy[0]).is_integer()


def test_a_stream_is_regressed_too(tmp_path):
    forms = [{"name": "tensors", "x": X, "y": 9 * X[:, 0]}, Rows(lambda x, y: (x, 9 * x[0]))]
    assert one(tmp_path, forms, engine="fused", task="regression").trials.test_rmse.nunique() == 1


OWN_GENERATOR = np.random.default_rng(0)


def two_shards():
    return InOrder(order=lambda: np.roll(range(200), random.choice([0, 100])))


def any_row(x, y):
    index = random.randrange(200)
    return X[index], Y[index]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": Rows(lambda x, y: (x, y, 7))}, "not plain which is its target"),
        ({"dataset": Rows(lambda x, y: {"x": x, "kind": y})}, "exactly one must be its target"),
        (
            {"dataset": Rows(lambda x, y: {"x": x, "y": y, "path": "a.png"})},
            "'path' of a row is no",
        ),
        ({"dataset": Rows(lambda x, y: x)}, "a row must be"),
        ({"dataset": Rows(lambda x, y: (x, x[0]))}, 'Set task = "regression"'),
        ({"dataset": Rows(size=0)}, "has no rows"),
        ({"dataset": Rows(lambda x, y: (x + OWN_GENERATOR.normal(), y))}, "a generator of its own"),
        ({"dataset": shuffled}, "none can be held out"),
        ({"dataset": two_shards}, "none can be held out"),
        ({"dataset": Rows(any_row)}, "none can be held out"),
        ({"dataset": Rows(lambda x, y: (np.append(x, y), y))}, r"x\[:, 8\] is the label"),
        ({"dataset": Rows(lambda x, y: (x + np.inf if x[0] == X[-1, 0] else x, y))}, "not finite"),
        ({"dataset": data.StackDataset(np.ones(9).view(np.memmap), Y[:9])}, "memmap"),
        ({"dataset": (by_keyword(), Rows()), "model": TwoInputs}, "and the training rows"),
        (
            {"dataset": data.DataLoader(Rows(), sampler=data.WeightedRandomSampler(Y + 1, 200))},
            "would ignore this Weighted",
        ),
        ({"dataset": by_keyword}, "takes one input"),
        (
            {"dataset": by_keyword, "model": {"name": TwoInputs, "returning": "twice"}},
            "2 tensors that could be",
        ),
        ({"dataset": by_keyword, "model": TwoInputs, "scaling": "standard"}, "has several"),
    ],
)
def test_what_is_ambiguous_is_refused_in_words(settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**settings)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("shift", "backwards"), [(1, False), (3, True)])
def test_no_held_out_window_shares_a_value_with_a_training_window(streamed, shift, backwards):
    windows = np.lib.stride_tricks.sliding_window_view(DRAWS.normal(size=900), 9)[::shift]
    x, y = windows[:, :8][:, :: -1 if backwards else 1].copy(), windows[:, 8].copy()
    dataset = data.StackDataset(x, y) if streamed else {"name": "tensors", "x": x, "y": y}
    (cell,) = cells(dataset=dataset, task="regression")
    splits = cell.recipe.feed(cell.source, CPU).splits
    values = [
        {v for batch in split.batches(50) for part in batch for v in part.flatten().tolist()}
        for split in (splits.train, splits.validation, splits.test)
    ]
    assert all(values)
    assert all(one.isdisjoint(other) for one, other in itertools.combinations(values, 2))


def test_sparse_and_repeated_rows_are_not_taken_for_windows():
    draws = np.random.default_rng(0)
    for share in np.linspace(0, 0.5, 200):
        assert not overlap_of(draws.random((64, 30)) < share)
    assert not overlap_of(np.repeat(X, 3, axis=0))


class Lazy(data.Dataset):
    def __init__(self, path):
        self.path, self.file, self.started = path, None, False

    def __len__(self):
        return 200

    def __getitem__(self, index):
        assert self.started
        self.file = self.file or self.path.open("rb", buffering=0)
        self.file.seek(index * X[0].nbytes)
        return np.frombuffer(self.file.read(X[0].nbytes), "float32").copy(), Y[index]


def start_worker(_):
    data.get_worker_info().dataset.started = True


def test_only_a_loaders_own_started_workers_read_its_rows(tmp_path):
    X.tofile(path := tmp_path / "rows")

    def loader():
        return data.DataLoader(Lazy(path), num_workers=2, worker_init_fn=start_worker)

    assert one(tmp_path / "out", [loader, Rows()], lr=0.01).trials.fingerprint.nunique() == 1


def test_inputs_are_matched_by_name_and_a_prediction_needs_no_target(tmp_path):
    def reordered():
        return by_keyword(), Rows(lambda x, y: {"ids": [y, 0], "labels": y, "features": x + 0.01})

    settings = SMALL | {"dataset": reordered, "model": TwoInputs, "keep_weights": True, "lr": 0.1}
    assert run(tmp_path, **settings).cells.test_accuracy[0] > 0.95
    unlabelled = Rows(lambda x, y: {"ids": [y, 0], "features": x})
    assert (trainlab.predict(tmp_path, unlabelled, study(**settings)).Label == Y).mean() > 0.95


def test_predict_lays_rows_out_as_training_did(tmp_path):
    def flattening():
        return nn.Sequential(nn.Flatten(), nn.Linear(24, 3))

    def image(x):
        return np.stack([x, -x, 0 * x], axis=1).reshape(2, 4, 3)

    rows = Rows(lambda x, y: (image(x), y))
    settings = SMALL | {"dataset": rows, "model": flattening, "keep_weights": True, "lr": 0.1}
    run(tmp_path, **settings)
    found = trainlab.predict(tmp_path, Rows(lambda x, y: image(x)), study(**settings))
    assert (found.Label == Y).mean() > 0.95


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(3, 1), nn.Embedding(2, 1)

    def forward(self, user, item):
        return (self.users(user) + self.items(item)).squeeze()


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(1, 3, batch_first=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x[..., None], lengths, True, False)
        return self.recurrent(packed)[1][0]


def test_plain_numbers_in_a_tuple_are_inputs_of_their_own(tmp_path):
    rated = Rows(lambda x, y: ((int(y), int(x[0] > 0)), y + 2.0 * (x[0] > 0)))
    results = one(tmp_path / "a", rated, model=Ratings, task="regression", lr=0.1, epochs=40)
    assert results.cells.test_rmse[0] < 0.01
    one(tmp_path / "b", Rows(lambda x, y: ((x, 5), y)), model=Packed, lr=0.1)


def test_a_model_that_scales_its_own_bytes_gets_them_as_they_are():
    class Dividing(nn.Linear):
        def forward(self, x):
            return super().forward(x / 255)

    rows = data.TensorDataset(torch.tensor(np.abs(20 * X)).byte(), torch.tensor(Y))
    found = cells(dataset=rows, model=[lambda: Dividing(8, 3), with_dropout])
    kinds = [(cell.recipe.scaling.label, cell.source.inputs[0].dtype) for cell in found]
    assert kinds == [("none", "uint8"), ("standard", "float")]


def test_unshifted_labels_are_noticed_behind_a_mask():
    ids = torch.from_numpy(DRAWS.integers(9, size=(40, 6)))
    rows = data.StackDataset(attention_mask=torch.ones_like(ids), input_ids=ids, labels=ids)
    with pytest.raises(TrainlabError, match="does not shift them"):
        cells(dataset=rows, task="language")


def test_an_endless_iterable_needs_a_length(monkeypatch):
    def endless():
        return InOrder(order=lambda: itertools.cycle(range(200)))

    monkeypatch.setattr("trainlab.data.survey.MOST_UNCOUNTED", 500)
    with pytest.raises(TrainlabError, match="give it a __len__"):
        cells(dataset=endless)
    monkeypatch.setattr(InOrder, "__len__", lambda _: 100, raising=False)
    assert cells(dataset=endless)[0].source.train_size == 72


def test_memory_stays_flat_at_ten_times_the_data(tmp_path):
    def peak(size):
        wide = Rows(lambda x, y: (np.tile(x, 2000), y), size)
        tracemalloc.start()
        try:
            one(tmp_path / str(size), wide, model=lambda: nn.Linear(16000, 3), epochs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(20)  # for what is imported on first use
    small, large = peak(300), peak(3000)
    assert large - small < 0.1 * 2700 * X[0].nbytes * 2000


def test_the_gate_judges_a_change_to_a_transform_and_reuse_notices_it(tmp_path):
    def side(scale, out):
        rows = Rows(lambda x, y: (scale * x, y))
        return one(tmp_path / out, rows, model=with_dropout, seeds=range(4), workers=1)

    base, same, broken = side(1, "base"), side(1, "base"), side(0, "base")
    assert base.run == same.run != broken.run
    found = trainlab.compare(base, broken, Rules(only=("metric",)))
    assert (found.parts["cases"].verdict, found.verdict) == ("pass", "regression")
