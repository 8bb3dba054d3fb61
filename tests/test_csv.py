"""CSV files as people save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlab import TrainlabError
from trainlab.data.csv_reader import CsvTable, Dialect
from trainlab.data.own import Csv

_draws = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "length": _draws.normal(5, 2, 30).round(2),
        "label": ["oak"] * 15 + ["Scots pine"] * 10 + ["érable"] * 5,
        "mass": _draws.integers(900, 5000, 30),
    }
)
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "trees.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Csv(path=path, **options).load(tmp_path)

    return load


def with_cell(row, column, word, **options):
    frame = FRAME.astype(object)
    frame.loc[row, column] = word
    return frame.to_csv(index=False, **options)


def rows(contents):
    arrays, names = contents.arrays, contents.legend.classes
    x, y = (np.concatenate(parts) for parts in (arrays[::2], arrays[1::2]))
    return sorted((*row, names[label]) for row, label in zip(x.tolist(), y, strict=True))


def test_the_clean_file_is_read_whole_and_split_by_class(load):
    contents = load(CLEAN)
    assert rows(contents) == sorted(FRAME[["length", "mass", "label"]].itertuples(index=False))
    assert contents.legend.classes == ("Scots pine", "oak", "érable")
    assert np.bincount(contents.arrays.test_y).tolist() == [2, 3, 1]


SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "semicolons and points": FRAME.to_csv(index=False, sep=";"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n", 3) + ",,\n \n",
    "a title": "Trees, by label\nlabel;kind\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "pandas' index": FRAME.to_csv(),
    "pandas' index twice": FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "a shuffled index": FRAME.set_axis(_draws.permutation(30)).to_csv(),
    "an id with a repeat": FRAME.set_axis([0, *range(29)]).rename_axis("tree_id").to_csv(),
    "an Id": FRAME.rename_axis("Id").to_csv(),
    "the label's spelling": CLEAN.replace("label", " LABEL "),
    "spaces": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "thousands": FRAME.assign(mass=FRAME.mass.map("{:,}".format)).to_csv(index=False),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 2),
}


@pytest.mark.parametrize("how", SAVED)
def test_the_same_result_as_the_clean_file(load, how):
    clean, saved = load(CLEAN), load(SAVED[how])
    assert saved.legend == clean.legend
    for one, other in zip(saved.arrays, clean.arrays, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(3, "mass", ""), "line 5, column 'mass': it has no value; set missing"),
        ("Title\n\n" + with_cell(3, "mass", "NA"), "line 7, column 'mass': it has no value"),
        (with_cell(3, "label", ""), "line 5, column 'label': it has no label.* set missing"),
        (with_cell(3, "label", "NA"), "line 5, column 'label': it has no label, or NA"),
        (with_cell(3, "label", "Oak"), "line 5, column 'label': 'Oak' may be the class 'oak'"),
        (with_cell(3, "mass", "heavy"), "line 5, column 'mass': 'heavy' is not .* categorical"),
        (with_cell(3, "mass", "inf"), "line 5, column 'mass': 'inf' is not a number"),
        (with_cell(3, "length", "4,5", sep=";"), "line 5, column 'length': '4,5' has another"),
        ("a;label\n" + "1,234;x\n2,500;y\n3;x\n" * 2, "line 2, column 'a': .* set decimal"),
        ("a;label\n" + "3;x\n1.234;x\n2.500;y\n" * 2, "line 3, column 'a': .* set decimal"),
        (CLEAN.encode("cp1252"), "line 27, character .* set encoding"),
        (CLEAN.encode("utf-16"), "line 1, character 1.* set encoding"),
        (CLEAN.replace("label", "labels"), "did you mean 'labels'.* name it with label"),
        (CLEAN + "1,oak\n", "line 32: it has 2 cells"),
        (CLEAN + "1,oak,2,3\n", "line 32: it has 4 cells"),
        (CLEAN + '1,2,"oak\n3,4,oak\n', "line 32: unexpected end"),
        (CLEAN.replace("mass", "length"), "both named 'length'"),
        ("", "is empty"),
        ("a,label\n", "no rows"),
        (FRAME.assign(label="oak").to_csv(index=False), "every example has the label 'oak'"),
        (FRAME.assign(label=_draws.random(30)).to_csv(index=False), 'Set task = "regression"'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_or_wrong_is_named(load, content, message):
    with pytest.raises(TrainlabError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ({"code": FRAME.label.map(len)}, {}, "'code': it is the label in other words"),
        ({"kind": FRAME.label}, {"categorical": "kind"}, "'kind': it is the label in other"),
        ({"label.1": _draws.random(30)}, {}, "named like the label"),
        ({"tree": range(1, 31)}, {}, "'tree': it counts the rows"),
        ({"tree": [*range(99, 90, -1), *range(89, 68, -1)]}, {}, "it counts the rows"),
        ({"tree": _draws.permutation(30).astype(float)}, {}, "it counts the rows"),
        ({"tree": [f"{10 * n:05}" for n in range(30)]}, {}, "it counts the rows"),
        (dict(pd.get_dummies(FRAME.label)), {}, "it is the label in other words"),
        ({"code": FRAME.label.map(len).mask(FRAME.index == 3)}, {"missing": 0}, "in other words"),
        ({}, {"features": ["mass", "Label"]}, "cannot be a feature too"),
    ],
)
def test_the_label_cannot_leak(load, extra, options, message):
    content = FRAME.assign(**extra).to_csv(index=False)
    with pytest.raises(TrainlabError, match=message):
        load(content, **options)
    assert rows(load(content, ignore=list(extra))) == rows(load(CLEAN))


def test_each_option_settles_its_case(load):
    clean = rows(load(CLEAN))
    assert rows(load(CLEAN.encode("cp1252"), encoding="cp1252")) == clean
    assert rows(load(CLEAN.replace("label", "Tree Kind"), label="tree_kind")) == clean
    assert len(rows(load(with_cell(3, "mass", ""), missing="drop"))) == 29
    assert (FRAME.length[3], -1, "oak") in rows(load(with_cell(3, "mass", ""), missing=-1))
    both_ways = "a;label\n" + "1,234;x\n2,500;y\n3;x\n" * 2
    assert rows(load(both_ways, decimal=","))[0][0] == 1.234
    assert rows(load(both_ways, decimal="."))[-1][0] == 2500
    soils = FRAME.assign(soil=["clay", "sand"] * 15).to_csv(index=False)
    assert (FRAME.length[1], FRAME.mass[1], 0, 1, "oak") in rows(load(soils, categorical="soil"))


def test_numeric_labels_sort_as_numbers_however_they_are_spelled(load):
    labels = ["10", "2", "2.0", "-1", "10.00"] * 6
    assert load(FRAME.assign(label=labels).to_csv(index=False)).legend.classes == ("-1", "2", "10")


def test_kaggles_pixel_columns_become_an_image_of_bytes_in_the_right_order(load):
    pixels = _draws.integers(256, size=(30, 9))
    frame = pd.DataFrame(pixels).add_prefix("pixel").assign(label=FRAME.label)
    x = load(frame.to_csv(index=False)).arrays.train_x
    assert (x.dtype, x.shape) == (np.uint8, (24, 1, 3, 3))
    assert x[0, 0].tolist() in pixels.reshape(-1, 3, 3).tolist()


def test_a_test_file_is_matched_by_name(load, tmp_path):
    FRAME[["mass", "label", "length"]][::-1].to_csv(tmp_path / "test.csv", sep=";")
    arrays = load(CLEAN, test=tmp_path / "test.csv").arrays
    np.testing.assert_array_equal(arrays.test_x, arrays.train_x[::-1])
    np.testing.assert_array_equal(arrays.test_y, arrays.train_y[::-1])


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
)
def test_numbers_come_back_exactly(numbers, form):
    numbers = [*numbers, 0.5]  # which shows the decimal mark
    text = pd.DataFrame({"a": numbers, "b": 1}).to_csv(index=False, sep=form[0], decimal=form[1])
    assert CsvTable(text, "text", ["a"], Dialect()).numbers([0], "")[:, 0].tolist() == numbers


def test_a_file_too_large_for_memory_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(TrainlabError, match="GB of memory"):
        CsvTable.read(tmp_path / "huge.csv", ["label"], Dialect())


def test_a_row_that_holds_the_labels_name_is_not_the_header(load):
    frame = FRAME.rename(columns={"label": "oak"})
    assert rows(load(frame.to_csv(), label="oak")) == rows(load(CLEAN))
    numbered = pd.DataFrame([[2, 0, 1], [0, 1, 2]]).to_csv()
    sheet = CsvTable(numbered, "text", ["0", "1", "2"], Dialect())
    assert sheet.numbers([sheet.find("0")], "").tolist() == [[2], [0]]


def test_an_empty_category_is_missing(load):
    soils = FRAME.assign(soil=["clay", "sand", ""] * 10).to_csv(index=False)
    with pytest.raises(TrainlabError, match="line 4, column 'soil': it has no value"):
        load(soils, categorical="soil")
    assert len(rows(load(soils, categorical="soil", missing="drop"))) == 20
    filled = rows(load(soils, categorical="soil", missing=0))
    assert (FRAME.length[2], FRAME.mass[2], 0, 0, "oak") in filled


@pytest.mark.parametrize("respelt", ["Clay", "clay.", "\uff43lay"])
def test_a_respelt_category_never_becomes_a_new_one(load, tmp_path, respelt):
    soils = FRAME.assign(soil=["clay", "sand"] * 15)
    odd = soils.assign(soil=[respelt, *soils.soil[1:]]).to_csv(index=False)
    with pytest.raises(TrainlabError, match=r"line 2, column 'soil': .* the category 'clay'"):
        load(odd, categorical="soil")

    (tmp_path / "odd.csv").write_text(odd)
    (tmp_path / "clean.csv").write_text(soils.to_csv(index=False))
    odd_test, clean_test = (
        load(soils.to_csv(index=False), categorical="soil", test=tmp_path / name).arrays.test_x
        for name in ("odd.csv", "clean.csv")
    )
    np.testing.assert_array_equal(odd_test, clean_test)
