"""What would give the labels away is kept out, and what only looks like it is kept."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, cells, plan, run, study
from hypothesis import given
from hypothesis import strategies as st

from trainlab import TrainlabError
from trainlab.data.kinship import Kinship
from trainlab.data.splits import held_out

ROWS = 600
_draws = np.random.default_rng(0)
Y = np.sort(_draws.integers(3, size=ROWS))  # noise, in a file that is sorted by class
NOISE = pd.DataFrame(_draws.normal(size=(ROWS, 12))).add_prefix("f").assign(label=Y)
MIXED = _draws.permutation(ROWS)
PATIENT = _draws.permutation(ROWS // 3).repeat(3)


def table(frame, **options):
    return {"name": "tensors", "x": frame, "y": "label", **options}


def source(frame, **options):
    return cells(dataset=table(frame, **options))[0].source


def split_rows(dataset):
    (cell,) = cells(dataset=dataset, scaling="none")
    splits = cell.recipe.feed(cell.source, CPU).splits
    parts = splits.train, splits.validation, splits.test
    return [torch.cat([batch.x for batch in part.batches(500)]) for part in parts]


LEAKS = {
    "a code": (10 * Y, "in other words"),
    "a name": (np.array(["a", "b", "c"])[Y], "in other words"),
    "a copy with typos and a gap": ([2, np.nan, *Y[2:-1], 0], "in other words"),
    "a copy whose rare class has typos": (np.where(np.arange(ROWS) < 9, 1, Y), "in other words"),
    "a repeated id": (np.arange(ROWS) // 2, "that is sorted by it"),
    "a rare id": (np.arange(ROWS) // 20, "that is sorted by it"),
    "a time": (1.7e9 + np.sort(_draws.random(ROWS)) * 1e6, "that is sorted by it"),
    "ranges of ids": (10**7 * Y + _draws.integers(10**7, size=ROWS), "that is sorted by it"),
    "a patient's number": (PATIENT, 'set group = "extra"'),
    "a patient's name": ([f"p{n}" for n in PATIENT], 'set group = "extra"'),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_column_that_gives_the_label_away_is_refused_unless_kept(kind):
    values, message = LEAKS[kind]
    frame = NOISE.assign(extra=values)
    with pytest.raises(TrainlabError, match=f"'extra': .*{message}.*list it in keep"):
        source(frame)
    assert "extra" in source(frame, keep="extra").legend.columns.names
    assert source(frame, ignore="extra").checksum == source(NOISE).checksum


def test_so_are_the_labels_indicators_and_a_copy_of_a_number():
    with pytest.raises(TrainlabError, match="3 problems"):
        source(NOISE.join(pd.get_dummies(Y)))
    with pytest.raises(TrainlabError, match="'f0': it is the label in other words"):
        cells(dataset=table(NOISE.assign(label=[7, *NOISE.f0[1:]])), task="regression")


def test_a_column_that_is_filled_in_for_one_class_alone_is_refused():
    reasons = np.where(Y == 0, _draws.choice(["price", "moved"], ROWS), "")
    with pytest.raises(TrainlabError, match="'reason': it is the label in other words"):
        source(NOISE.assign(label=Y == 0, reason=reasons))


@pytest.mark.parametrize("copy", [lambda y: 100 * y, np.round, lambda y: y / 1000])
def test_a_number_is_known_in_other_units_and_rounded(copy):
    price = 5000 + 900 * NOISE.f0.round(4)
    with pytest.raises(TrainlabError, match="'f0': it is the label in other words"):
        cells(dataset=table(NOISE.assign(label=price, f0=copy(price))), task="regression")


def test_choosing_the_features_or_saving_it_as_the_index_hides_no_patient():
    with pytest.raises(TrainlabError, match='set group = "f0"'):
        source(NOISE.assign(f0=PATIENT), features=["f0", "f1"])
    with pytest.raises(TrainlabError, match="share their label"):
        source(NOISE.set_axis(PATIENT).reset_index(names="Unnamed: 0"))


def test_a_measurement_with_a_noisy_boundary_is_no_identifier_even_if_sorted_by():
    salary = np.sort(_draws.integers(20_000, 200_000, ROWS))
    frame = NOISE.assign(salary=salary, label=salary + _draws.normal(0, 1e4, ROWS) > 1e5)
    assert "salary" in source(frame).legend.columns.names


def test_patients_that_are_numbered_by_class_are_found_in_a_shuffled_file():
    frame = NOISE.assign(patient=np.arange(ROWS) // 6, label=np.arange(ROWS) >= 300).iloc[MIXED]
    with pytest.raises(TrainlabError, match="'patient': it gives the label away"):
        source(frame)


def test_a_copy_of_the_label_is_found_in_the_middle_of_a_wide_array():
    x = _draws.normal(size=(ROWS, 400))
    x[:, 200] = Y
    with pytest.raises(TrainlabError, match=r"x\[:, 200\] is the label in other words"):
        cells(dataset={"name": "tensors", "x": x, "y": Y})


@pytest.mark.parametrize("stride", [1, 3])
def test_windows_that_were_shuffled_are_refused(stride):
    series = _draws.normal(size=stride * ROWS + 12).cumsum()
    x = np.lib.stride_tricks.sliding_window_view(series, 12)[::stride][:ROWS][MIXED]
    arrays = {"name": "tensors", "x": x, "y": Y}
    for dataset in (arrays, torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(Y))):
        with pytest.raises(TrainlabError, match="windows that have been shuffled"):
            cells(dataset=dataset)
    assert cells(dataset=arrays | {"split_equal_rows": True})[0].source.train_size == 432


class Twice(torch.utils.data.Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return 400

    def __getitem__(self, index):
        return self.row(index % 200), Y[MIXED[index % 200]]


def padded(rows):
    x = torch.nn.utils.rnn.pad_sequence([x for x, _ in rows], batch_first=True, padding_value=1)
    return x[:, None], torch.tensor([y for _, y in rows])


@pytest.mark.parametrize(
    ("dataset", "copies"),
    [
        (Twice(lambda n: torch.tensor(NOISE.iloc[n, :-1].to_numpy()) + torch.randn(12)), 200),
        (
            torch.utils.data.DataLoader(
                Twice(lambda n: torch.full([3 + n // 9], n / 7)), 8, collate_fn=padded
            ),
            200,
        ),
        (Twice(lambda n: torch.randn(12) + n % 3), 0),
    ],
    ids=["a random transform", "padding", "rows made by the draw"],
)
def test_equal_rows_are_found_behind(dataset, copies):
    (record,) = plan(study(dataset=dataset)).manifest.studies
    told = [note for notes in record.notes.values() for note in notes if "Equal" in note]
    assert told == [f"Equal to another row, and never in another split: {copies} rows"][:copies]


def test_many_copies_of_a_few_rows_are_no_chance():
    parts = split_rows(table(pd.concat([NOISE.iloc[::6, -3:]] * 30)))
    assert [len(part.unique(dim=0)) for part in parts] == [72, 8, 20]


HARMLESS = {
    "pipe_ID": (10 + 5 * Y + 1.3 * _draws.normal(size=ROWS)).round(3),
    "id": (100 + 50 * Y + 10 * _draws.normal(size=ROWS)).round(),
    "label.1": _draws.random(ROWS),
    "time": (1.7e9 + np.sort(_draws.random(ROWS)) * 1e6).round()[MIXED],
    "a strong symptom": (Y + (_draws.random(ROWS) < 0.1)) % 3,
    "a smell that settles it": 3 * Y + _draws.integers(3, size=ROWS),
}


def test_a_name_condemns_no_column_and_nor_does_being_useful():
    frame = NOISE.assign(**HARMLESS).sort_values("time")
    assert set(HARMLESS) <= set(source(frame).legend.columns.names)


@pytest.mark.parametrize(
    "numbers", [np.arange(ROWS), MIXED, np.sort(_draws.choice(999, ROWS, False))]
)
def test_row_numbers_are_left_out_whatever_their_name(numbers):
    assert source(NOISE.assign(height=numbers)).checksum == source(NOISE).checksum


def test_copies_of_noise_score_as_noise(tmp_path):
    copies = pd.concat([NOISE] * 3).assign(serial=range(3 * ROWS))
    settings = {"model": {"name": "mlp", "depth": 3, "width": 64}, "epochs": 40}
    sets = [table(copies, title=str(loose), split_equal_rows=loose) for loose in (False, True)]
    honest, leaky = run(tmp_path, dataset=sets, **settings).cells.itertuples()
    assert max(honest.test_accuracy, honest.val_accuracy) < 0.45 < 0.8 < leaky.test_accuracy


def test_arrays_and_streams_keep_the_same_equal_rows_together():
    x, y = torch.tensor(NOISE.to_numpy()[:, :-1]).repeat(2, 1), torch.tensor(Y).repeat(2)
    arrays = split_rows({"name": "tensors", "x": x, "y": y})
    assert all(map(torch.equal, arrays, split_rows(torch.utils.data.TensorDataset(x, y))))
    assert [len(part.unique(dim=0)) for part in arrays] == [432, 48, 120]
    assert sum(map(len, arrays)) == 2 * ROWS


def test_rows_that_are_equal_by_chance_are_not_copies():
    bits = _draws.integers(2, size=(ROWS, 3))
    parts = split_rows({"name": "tensors", "x": bits, "y": bits.sum(1) % 2})
    assert [len(part.unique(dim=0)) for part in parts] == [8, 8, 8]


def test_a_group_stays_in_one_split_and_is_no_feature():
    frame = NOISE.assign(patient=[f"p{n}" for n in PATIENT], f0=PATIENT)
    parts = split_rows(table(frame, group="patient"))
    assert [part.shape for part in parts] == [(432, 12), (48, 12), (120, 12)]
    assert sum(len(part[:, 0].unique()) for part in parts) == ROWS // 3


@given(st.lists(st.integers(0, 9), min_size=4, max_size=60).filter(np.ptp), st.floats(0.1, 0.9))
def test_no_cut_parts_a_group_or_loses_a_row(groups, share):
    groups = np.array(groups)
    kept, held = held_out(groups % 2, int(share * len(groups)), Kinship(groups), "test")
    assert sorted([*kept, *held]) == list(range(len(groups)))
    assert set(groups[kept]).isdisjoint(groups[held])
    assert min(len(kept), len(held)) > 0


def test_a_test_split_that_repeats_training_rows_is_refused_or_training_loses_those():
    mixed = NOISE.iloc[MIXED]
    with pytest.raises(TrainlabError, match="50% of the test rows repeat training rows"):
        source(mixed[:500], x_test=mixed[400:])
    train, validation, test = split_rows(table(mixed[:505], x_test=mixed[500:]))
    assert (len(train) + len(validation), len(test)) == (500, 100)
    rows = torch.utils.data.TensorDataset(torch.tensor(NOISE.to_numpy()[:, :-1]), torch.tensor(Y))
    with pytest.raises(TrainlabError, match="100% of the test rows"):
        cells(dataset=(rows, rows))
