"""CSV files as people save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlab import TrainlabError
from trainlab.data.own import Csv
from trainlab.data.tables.numbers import Numbers
from trainlab.data.tables.reading import parsed, read_table
from trainlab.data.tables.table import Dialect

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
    "a label in capitals": with_cell(3, "label", "OAK"),
    "a titled total": CLEAN + f",Total,{FRAME.mass.sum()}\n",
    "a total and a mean": CLEAN + f"{FRAME.length.sum():.1f},all,{FRAME.mass.sum()}\n3,Max:,9\n",
    "a mean": CLEAN + f"{FRAME.length.mean():.2f},Average,{FRAME.mass.mean():.0f}\n",
    "the header again": CLEAN.replace("\n5", "\nlength,label,mass\n5", 1),
    "a row without a label": CLEAN + "3.5,,1000\n",
    "a currency": FRAME.assign(mass=FRAME.mass.map("${:,}".format)).to_csv(index=False),
    "quotes after spaces": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "a note over two lines": FRAME.assign(note=[f"a,\n{n}b" for n in range(30)]).to_csv(),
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
        ("Title\n\n" + with_cell(3, "mass", "x"), "line 7, column 'mass': 'x' is not a number"),
        (with_cell(3, "label", "NA"), "line 5, column 'label': NA could be a class or a gap"),
        (with_cell(3, "label", "oAk"), "line 5, column 'label': 'oAk' differs from 'oak' only"),
        ("a,b,label\n" + '"57,695","1,2",x\n"1,300","1,3",y\n' * 2, "column 'a': .* set decimal"),
        ("a,b,label\n" + "950,0.5,x\n1.250,0.2,y\n" * 2, "line 3, column 'a': .* set decimal"),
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


def test_all_problems_come_in_one_message(load):
    content = FRAME.astype(object).assign(kind=FRAME.label.str.upper())
    content.loc[3, "mass"], content.loc[7, "length"] = "heavy", "5 m"
    with pytest.raises(TrainlabError, match=r"(?s)4 problems.*'hieght'.*'5 m'.*'heavy'.*'kind'"):
        load(content.to_csv(index=False), ignore="hieght")


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "parquet"])
def test_compressed_files_and_parquet_are_read_alike_and_damage_is_named(load, tmp_path, suffix):
    path = tmp_path / f"trees.{suffix}"
    (FRAME.to_parquet if suffix == "parquet" else FRAME.to_csv)(path, index=False)
    assert Csv(path=path).load(tmp_path).checksum == load(CLEAN).checksum
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(TrainlabError, match=f"cannot read .*{suffix}"):
        Csv(path=path).load(tmp_path)


def test_without_a_header_the_label_is_the_last_column_or_is_named_by_its_number(load):
    bare = FRAME.to_csv(index=False, header=False)
    with pytest.raises(TrainlabError, match="header = false"):
        load(bare)
    with pytest.raises(TrainlabError, match="counted from 1"):
        load(bare, header=False, label=0)
    last = FRAME[["length", "mass", "label"]].to_csv(index=False, header=False)
    assert rows(load(bare, header=False, label=2)) == rows(load(last, header=False))
    assert rows(load(last, header=False)) == rows(load(CLEAN))


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["EU", "NA", "AS"], {}, ("AS", "EU", "NA")),
        (["EU", "NA", "AS"], {"na": "missing"}, ("AS", "EU")),
        (["Europe", "NA", "Asia"], {"na": "class"}, ("Asia", "Europe", "NA")),
        (["male", "NA", "female"], {"missing": "drop"}, ("female", "male")),
        (["1", "NA", "2"], {}, ("1", "2")),
        (["no", "yes", "No", "no", "yes"], {}, ("no", "yes")),
        (["AA", "Aa", "aa"], {}, ("AA", "Aa", "aa")),
        (["Total", "None", "Partial"][::-1], {}, ("None", "Partial", "Total")),
    ],
)
def test_which_labels_are_classes(load, labels, options, classes):
    content = FRAME.assign(label=np.resize(labels, 30)).to_csv(index=False)
    assert load(content, **options).legend.classes == classes


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$12.50", "0", "($3.20)"], [[12.5], [0], [-3.2]]),
        (["45%", "0", "5 %"], [[45], [0], [5]]),
        (["1", "", "1"], [[1], [0], [1]]),
        (["3.1", "3.10", "beta"], np.eye(3)),
        (["Good"] * 29 + ["Average"], [[0, 1]] * 3),
    ],
)
def test_what_a_column_becomes(load, tmp_path, cells, values):
    frame = FRAME.assign(odd=np.resize(cells, 30))
    frame.assign(mass=7).to_csv(tmp_path / "test.csv")
    x = load(frame.to_csv(), test=tmp_path / "test.csv").arrays.train_x
    assert (len(x), x[:3, 2:].tolist()) == (30, np.array(values).tolist())


def test_a_test_files_labels_take_the_training_files_spelling(load, tmp_path):
    FRAME.assign(label=FRAME.label.str.upper(), mass=7).to_csv(tmp_path / "test.csv")
    arrays = load(CLEAN, test=tmp_path / "test.csv").arrays
    assert arrays.test_y.tolist() == arrays.train_y.tolist()


def test_parquets_types_index_and_text_numbers(tmp_path):
    frame = FRAME.assign(
        key=[bytes([200 + n]) for n in range(30)],
        size=pd.Categorical(["10", "20"] * 15),
        text=[f"{1 + n % 7},{n:03}" for n in range(30)],
    )
    frame.set_index(["length", "mass"]).to_parquet(path := tmp_path / "trees.parquet")
    with pytest.raises(TrainlabError, match="set decimal"):
        Csv(path=path).load(tmp_path)
    contents = Csv(path=path, decimal=",").load(tmp_path)
    assert contents.legend.columns.names == ("length", "mass", "size", "text")
    assert contents.legend.columns.categories == {"size": ("10", "20")}
    assert contents.arrays.train_x[:, -1].max() < 8


def test_for_predicting_a_row_of_gaps_is_a_row_but_an_empty_line_is_not():
    content = b"a,b\n1.5,u\n,\n\n2.5,v\n,\n"
    assert parsed(content, "text", ["a"], Dialect(keeps_gaps=True)).lines.tolist() == [2, 3, 5]


def test_na_is_a_gap_among_labels_where_it_is_one_among_numbers(load):
    frame = FRAME.assign(label=FRAME.label.mask(FRAME.index == 2), mass=FRAME.mass.shift())
    assert "Left out 1 row without a label: line 4" in load(frame.to_csv(na_rep="NA")).notes


def test_gaps_and_categories_are_learned_from_the_training_rows_alone(load, tmp_path):
    train = FRAME.assign(soil=["clay", "sand", "3+"] * 10, mass=FRAME.mass.mask(FRAME.index == 0))
    test = FRAME[:3].assign(soil=["peat", "", "Sand"], length=99.0, mass=[np.nan, 1e9, 1e9])
    test.to_csv(tmp_path / "test.csv", index=False)
    contents = load(train.to_csv(index=False), test=tmp_path / "test.csv")
    median = train.mass.median()
    assert contents.arrays.train_x[0].tolist() == [FRAME.length[0], median, 0, 1, 0]
    assert contents.arrays.test_x[:, 1:].tolist() == [
        [median, 0, 0, 0],
        [1e9, 0, 0, 0],
        [1e9, 0, 0, 1],
    ]
    assert contents.notes[1:] == [
        "3 columns, with categories in soil",
        f"Filled gaps with training medians: 2 in 'mass' with {median:g}",
        "Gaps that set no category: 1 row in 'soil'",
        "Categories unseen in training, which set none: 1 row in 'soil'",
    ]


def test_a_category_that_only_a_test_row_has_is_no_feature(load):
    tested = load(CLEAN).arrays.test_x[0, 1] == FRAME.mass
    contents = load(FRAME.assign(soil=np.where(tested, "ash", ["clay", "sand"] * 15)).to_csv())
    assert contents.legend.columns.categories == {"soil": ("clay", "sand")}
    assert contents.arrays.test_x[0, 2:].tolist() == [0, 0]
    assert (contents.arrays.train_x[:, 2:].sum(1) == 1).all()


@given(st.lists(st.lists(st.text('ab ,"\n', max_size=4), min_size=2, max_size=2), max_size=6))
def test_any_cells_come_back_with_their_lines(cells):
    frame = pd.DataFrame([["x", "y"], *cells], columns=["one", "two"]).assign(three=1)
    table = parsed(frame.to_csv(index=False).encode(), "text", ["one"], Dialect())
    assert table.columns[1].to_pylist() == list(frame.two.str.strip())
    spans = 1 + (frame.one + frame.two).str.count("\n")
    assert table.lines.tolist() == list(2 + spans.cumsum() - spans)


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
    arrays = load(CLEAN, test=tmp_path / "test.csv", split_equal_rows=True).arrays
    np.testing.assert_array_equal(arrays.test_x, arrays.train_x[::-1])
    np.testing.assert_array_equal(arrays.test_y, arrays.train_y[::-1])


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
)
def test_numbers_come_back_exactly(numbers, form):
    numbers = [*numbers, 0.5]  # which shows the decimal mark
    text = pd.DataFrame({"a": numbers, "b": 1}).to_csv(index=False, sep=form[0], decimal=form[1])
    assert (
        Numbers(parsed(text.encode(), "text", ["a"], Dialect()), [0]).read(0, "").tolist()
        == numbers
    )


def test_a_file_too_large_for_memory_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(TrainlabError, match="GB of memory"):
        read_table(tmp_path / "huge.csv", ["label"], Dialect())


def test_a_row_that_holds_the_labels_name_is_not_the_header(load):
    frame = FRAME.rename(columns={"label": "oak"})
    assert rows(load(frame.to_csv(), label="oak")) == rows(load(CLEAN))
    numbered = pd.DataFrame([[2, 0, 1], [0, 1, 2]]).to_csv()
    table = parsed(numbered.encode(), "text", ["0", "1", "2"], Dialect())
    assert Numbers(table, []).read(table.find("0"), "").tolist() == [2, 0]


def test_an_empty_category_is_missing(load):
    soils = FRAME.assign(soil=["clay", "sand", ""] * 10).to_csv(index=False)
    assert len(rows(load(soils, categorical="soil", missing="drop"))) == 20
    filled = rows(load(soils))
    assert (FRAME.length[2], FRAME.mass[2], 0, 0, "oak") in filled


@pytest.mark.parametrize("respelt", ["Clay", "clay.", "\uff43lay"])
def test_a_respelt_category_never_becomes_a_new_one(load, respelt):
    soils = FRAME.assign(soil=["clay", "sand"] * 15)
    odd = load(soils.assign(soil=[respelt, *soils.soil[1:]]).to_csv(index=False))
    assert odd.checksum == load(soils.to_csv(index=False)).checksum
    assert f"In 'soil', read '{respelt}' as 'clay'" in odd.notes


def test_a_label_keeps_the_order_that_stored_keys_were_made_with():
    options = {"encoding": "cp1252", "missing": 0, "ignore": "a", "label": "y", "test_share": 0.1}
    assert Csv(path="t.csv", **options).label == (
        'csv(test_share=0.1, path=t.csv, label=y, ignore=["a"], missing=0.0, encoding=cp1252)'
    )
