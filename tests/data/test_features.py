import datetime as dt
import pickle
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.linalg import norm

from steadfit import InputError
from steadfit._data.encoded import describe_problems
from steadfit._data.features import fit_features
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._data.target import label_notes, looks_continuous

nan = np.nan
SENTENCES = [f"the parcel number {n} came late" for n in range(30)]


def encode(cells, *, later=None, name="value"):
    features = fit_features(pd.DataFrame({name: cells}), encoder="none")
    return features.transform(pd.DataFrame({name: cells if later is None else later}))


def notes_on_labels(frame, labels):
    return label_notes(frame, labels, fit_features(frame).types)


def kinds(**columns):
    filler = np.random.default_rng(0).random(len(next(iter(columns.values()))))
    features = fit_features(pd.DataFrame({**columns, "filler": filler}), encoder="none")
    return {column.name: column.kind for column in features.types[:-1]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "?", "N/A", " ", "none", "2e3"], [1, nan, nan, nan, nan, 2000]),
        (["$1,200.50", "(3)", "\N{MINUS SIGN}4", "5-", "12%"], [1200.5, -3, -4, -5, 0.12]),
        (["1.234", "1.234,5", "1 000,25"], [1234, 1234.5, 1000.25]),
        ([f"{n},5 kg" for n in range(10)], np.arange(10) + 0.5),
        (["Yes", "no", None], [1, 0, nan]),
        (["1:30", "12:00:01 AM"], [5400, 1]),
        (pd.array([2**53, None, 1], "Int64"), [2**53, nan, 1]),
        (pd.array([True, None, False], "boolean"), [1, nan, 0]),
        (pd.array([1.5, None, 2], "float64[pyarrow]"), [1.5, nan, 2]),
        (pd.Series([1, "2.5", None, Decimal("3.5"), pd.NA]), [1, 2.5, nan, 3.5, nan]),
        ([1.0, np.inf, -np.inf, 2.0], [1, nan, nan, 2]),
        (pd.to_timedelta(["1min", None, "2s"]), [60, nan, 2]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(encode(cells).numbers[:, 0], expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-31 18:00:01", "2024-04-01"],
        ["2024-03-31T20:00:01+02:00", "2024/4/1"],
        ["31/03/2024 18:00:01", "01/04/2024"],
        ["3/31/24 6:00:01 PM", "4/1/24"],
        ["Sun, 31 Mar 2024 18:00:01 GMT", "April 1st, 2024"],
        [dt.datetime(2024, 3, 31, 18, 0, 1), dt.date(2024, 4, 1)],
        pd.to_datetime(["2024-03-31 20:00:01", "2024-04-01 02:00:00"]).tz_localize("Europe/Rome"),
    ],
)
def test_dates_become_seconds_month_weekday_and_hour(cells):
    expected = [[1711908001, 3, 6, 18 + 1 / 3600], [1711929600, 4, 0, 0]]
    np.testing.assert_allclose(encode(cells).numbers, expected, rtol=0, atol=1e-6)


def test_ambiguous_dates_need_the_flag_or_the_order_of_training(write):
    source = write("day,x\n02/01/1970,1\n03/01/1970,2\n")
    with pytest.raises(InputError, match=r"Row 2 .*'02/01/1970'.*--date-order"):
        fit_features(read_table(source).frame)
    features = fit_features(read_table(source, ReadOptions(date_order="dmy")).frame)
    encoded = features.transform(read_table(source).frame)
    assert encoded.numbers[:, 0].tolist() == [86400, 2 * 86400]
    assert "day first, as in training" in encoded.notes[0]
    american = read_table(write("day,x\n01/02/1970,1\n01/13/1970,2\n")).frame
    assert features.transform(american).numbers[:, 0].tolist() == [86400, 12 * 86400]


def test_an_ambiguous_number_needs_the_flag(write):
    source = write("x;y\n1,234;a\n950;b\n")
    with pytest.raises(InputError, match=r"Row 2 .*'1,234'.*--decimal"):
        fit_features(read_table(source).frame)
    for decimal, value in {"comma": 1.234, "point": 1234}.items():
        frame = read_table(source, ReadOptions(decimal=decimal)).frame
        assert fit_features(frame).transform(frame).numbers[:, 0].tolist() == [value, 950]


def test_cells_that_do_not_parse_are_counted_and_add_up():
    encoded = encode([1.0, 2.0], later=["3", "tall", "tall", "?", "short"])
    np.testing.assert_array_equal(encoded.numbers[:, 0], [3, nan, nan, nan, nan])
    assert encoded.notes == [
        "In 'value', 3 cells held no number and counted as missing: 'tall', 'short'."
    ]
    assert "6 cells" in describe_problems(encoded.problems + encoded.problems)[0]


def test_categories_survive_a_spreadsheet_but_unseen_ones_are_counted():
    later = [1, "02", "RED", "Aa", "aa", "AA", "green", None, "None"]
    encoded = encode(["01", "02", "Aa", "None", "aa", "red"], later=later)
    assert encoded.codes[:, 0].tolist() == [0, 1, 5, 2, 4, -1, -1, -1, 3]
    assert encoded.codes.dtype == np.int32
    assert "2 cells held a category not seen" in encoded.notes[0]


def test_rare_categories_share_one_code():
    cells = [f"c{n}" for n in range(400) for _ in range(5 if n < 254 else 2)]
    features = fit_features(pd.DataFrame({"c": cells}))
    encoded = features.transform(pd.DataFrame({"c": ["c0", "c300", "c399", "new"]}))
    assert features.cardinalities == [255]
    assert encoded.codes[:, 0].tolist() == [0, 254, 254, -1]


def test_a_category_of_thousands_of_levels_keeps_them_all():
    shops = [f"s{n}" for n in np.random.default_rng(0).integers(3000, size=4000)]
    (column,) = fit_features(pd.DataFrame({"shop_id": shops})).types
    assert sorted(column.levels + column.rare) == sorted(set(shops))


def test_categories_that_differ_only_by_case_are_pointed_out():
    (note,) = fit_features(pd.DataFrame({"town": ["Bonn", "bonn", "Ulm"] * 3})).notes
    assert re.search("'town'.*only by case.*'Bonn', 'bonn'\\.", note)


def test_ids_and_constants_are_left_out_but_measurements_stay():
    shuffled = np.random.default_rng(0).permutation(30)
    found = kinds(
        row=np.arange(30),
        counter=np.arange(1, 31),
        customerID=shuffled + 500,
        token=[f"t-{n}" for n in shuffled],
        same=["x"] * 30,
        blank=[None] * 30,
        paid=shuffled * 7,
        year=np.arange(1990, 2020),
        store_id=shuffled % 3,
        flag=["x", None] * 15,
        postcode=["01067", "80331"] * 15,
        rooms=["1", "2"] * 14 + ["3", "4+"],
        grade=pd.Categorical([1, 2] * 15),
        remark=SENTENCES,
        chinese=[f"这个包裹晚到了{n}天" for n in range(30)],
    )
    assert found == {
        **dict.fromkeys(["paid", "year", "store_id"], "number"),
        **dict.fromkeys(["flag", "postcode", "rooms", "grade"], "category"),
        **dict.fromkeys(["remark", "chinese"], "text"),
    }


def test_small_arrays_lose_only_constants():
    assert kinds(x0=np.arange(30), x1=np.ones(30), x2=list("abcdefghij") * 3) == {
        "x0": "number",
        "x2": "category",
    }


def test_what_is_left_out_is_named_and_nothing_left_is_an_error():
    frame = pd.DataFrame({"a": [1, 1], "b": [None, None], "c": [1, 2]})
    assert fit_features(frame).notes == [
        "Left out 'a': the same in every row.",
        "Left out 'b': empty.",
    ]
    with pytest.raises(InputError, match=r"No column is left.*'a'"):
        fit_features(frame[["a", "b"]])


def test_distinct_words_are_text_when_there_is_nothing_else():
    features = fit_features(pd.DataFrame({"host": [f"w{n}" for n in range(30)]}), encoder="none")
    assert features.text_columns == ["host"]


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"width": [1, 2], "height": [3, 5]})
    features = fit_features(frame)
    other = pd.DataFrame({"extra": 0, "Height ": [3, 5], "width": [1, 2]})
    assert features.transform(other).numbers.tolist() == [[1, 3], [2, 5]]
    with pytest.raises(InputError, match=r"'height'.*Did you mean 'heigth'"):
        features.transform(frame.rename(columns={"height": "heigth"}))
    with pytest.raises(InputError, match="More than one column is called 'width'"):
        features.transform(frame[["width", "width", "height"]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_frame_of_floats_is_not_copied(dtype):
    array = np.random.default_rng(0).random((50, 4)).astype(dtype)
    frame = pd.DataFrame(array, columns=list("abcd"), copy=False)
    assert np.shares_memory(fit_features(frame).transform(frame).numbers, array)


@pytest.mark.parametrize("dtypes", [("i8", "i8"), ("u1", "i2"), ("i8", "f4"), ("Int64", "u8")])
def test_whole_numbers_of_any_type_become_float64(dtypes):
    cells = np.random.default_rng(0).integers(200, size=(50, 2))
    frame = pd.DataFrame(cells, columns=["a", "b"]).astype(dict(zip("ab", dtypes, strict=True)))
    features = fit_features(frame)
    for rows in (frame, frame[["b", "a"]].assign(other="x")):
        np.testing.assert_array_equal(features.transform(rows).numbers, cells * 1.0, strict=True)


def test_ngrams_have_unit_rows_and_bring_like_texts_together():
    encoded = encode(SENTENCES, later=["late parcel", "Parcels, LATE", "green tea", None])
    assert encoded.ngrams.dtype == np.float32
    np.testing.assert_allclose(norm(encoded.ngrams, axis=1), [1, 1, 1, 0], atol=1e-6)
    similarity = (encoded.ngrams @ encoded.ngrams.T).toarray()
    assert similarity[0, 1] > 0.4 > 0.05 > similarity[0, 2]


@pytest.fixture
def mixed():
    frame = pd.DataFrame(
        {
            "size": np.linspace(3, 4, 30),
            "day": pd.date_range("2024-01-01", periods=30),
            "ok": [True, False] * 15,
            "colour": ["red", "blue", None] * 10,
            "remark": SENTENCES,
        }
    )
    return frame, fit_features(frame, encoder="none")


def test_features_describe_their_output(mixed):
    frame, features = mixed
    encoded = features.transform(frame)
    assert features.number_names == ["size", "day", "day (weekday)", "ok"]
    assert features.raw_numbers.tolist() == [True, False, False, False]
    assert encoded.ngrams.shape == (30, features.ngram_width)
    assert encoded.embeddings.shape == (30, 0)
    assert len(features.transform(frame.iloc[:0])) == 0


def test_a_row_encodes_the_same_alone_and_after_pickling(mixed):
    frame, features = mixed
    expected = features.transform(frame).take(np.array([7, 2]))
    restored = pickle.loads(pickle.dumps(features))
    assert restored == features
    encoded = restored.transform(frame.iloc[[7, 2]])
    np.testing.assert_array_equal(encoded.numbers, expected.numbers)
    np.testing.assert_array_equal(encoded.codes, expected.codes)
    assert (encoded.ngrams != expected.ngrams).nnz == 0


def test_near_identical_labels_are_pointed_out():
    (note,) = notes_on_labels(pd.DataFrame({"x": range(5)}), ["Cat", "cat ", "dog", None, "dog"])
    assert "'Cat', 'cat '" in note


def test_only_columns_that_give_the_label_away_are_named():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [200, 80, 20])
    columns = {
        "outcome": np.array(["x", "y", "z"])[labels],
        "score": (labels + rng.random(300) / 2).astype(str),
        "useful": labels + rng.normal(size=300) / 2,
        "coarse": rng.integers(2, size=300),
        "name": [f"n{n}" for n in range(300)],
        "row": np.arange(300),
    }
    (note,) = notes_on_labels(pd.DataFrame(columns), labels)
    assert "each of 'outcome', 'score' almost" in note


def test_a_continuous_target_is_recognised():
    prices = np.random.default_rng(0).random(100) * 1000
    assert looks_continuous(prices)
    assert looks_continuous(prices.round())
    assert looks_continuous([f"{price:.2f}".replace(".", ",") for price in prices])
    assert not looks_continuous(np.arange(1000) % 77)
    assert not looks_continuous(list("abcdef"))
