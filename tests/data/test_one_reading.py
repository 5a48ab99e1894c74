"""A row's features depend on that row and the frozen model alone, whatever it comes in."""

import datetime as dt
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfit import InputError
from steadfit._data import limits
from steadfit._data.cells import TEXT
from steadfit._data.features import fit_features
from steadfit._data.table import read_table, stream_table

nan = np.nan
DAY = 86400


def encoded(features, frame):
    found = features.transform(frame)
    return np.hstack([found.numbers, found.codes])


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**16),
    separator=st.sampled_from(",;\t"),
    marks=st.sampled_from([",.", ".,"]),
    dates=st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y"]),
    rows=st.lists(st.integers(0, 23), min_size=1, max_size=3),
)
def test_a_file_its_frame_and_any_batch_of_either_encode_alike(
    tmp_path_factory, seed, separator, marks, dates, rows
):
    """Only the last row proves the decimal mark and the order of the dates."""
    rng, source = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "rows.csv"
    amounts, ratios = [*rng.integers(1000, 9999, 23), 1234567], [*rng.integers(1001, 9999, 23), 1]
    days = [dt.date(2024, *pair) for pair in [*rng.integers(1, 13, (23, 2)), (1, 31)]]
    swap = str.maketrans(",.", marks)
    table = pd.DataFrame(
        {
            "amount": [f"{amount:,}".translate(swap) for amount in amounts],
            "ratio": [f"{ratio / 1000:.3f}".translate(swap) for ratio in ratios],
            "day": [day.strftime(dates) for day in days],
            "code": rng.choice(["01", "A1", "7", "?"], 24),
        }
    )
    table.to_csv(source, sep=separator, index=False)
    file = read_table(source).frame
    features = fit_features(file)
    expected = encoded(features, file)
    stamps = [DAY * (day - dt.date(1970, 1, 1)).days for day in days]
    np.testing.assert_array_equal(expected[:, :3].T, [amounts, np.divide(ratios, 1000), stamps])

    table.iloc[rows].to_csv(source, sep=separator, index=False)
    frame = pd.read_csv(source, sep=separator, dtype=str)
    beside_others = pd.concat(
        [frame, frame[:1].assign(amount="1.5", ratio="1,5", day="01/13/2024")]
    )
    for batch in (read_table(source).frame, file.iloc[rows], frame, beside_others):
        np.testing.assert_array_equal(encoded(features, batch)[: len(rows)], expected[rows])
    np.testing.assert_array_equal(encoded(fit_features(table), table), expected)


def test_a_long_file_has_one_dialect_even_if_its_last_row_proves_it(write, monkeypatch):
    features = fit_features(read_table(write("x,day\n0.5,13/01/1970\n2,14/01/1970\n")).frame)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2)
    pieces = list(stream_table(write("x;day\n" + "1.234;01/02/1970\n" * 8 + "0,5;01/13/1970\n")))
    numbers = np.vstack([features.transform(piece.frame).numbers[:, :2] for piece in pieces])
    assert numbers.tolist() == [[1234, DAY]] * 8 + [[0.5, 12 * DAY]]
    assert all(flag in " ".join(pieces[0].notes) for flag in ("--decimal", "--date-order"))


def test_a_file_of_another_kind_with_nothing_to_go_by_is_refused(write):
    features = fit_features(read_table(write("x,z\n0.5,1\n2,3\n")).frame)
    with pytest.raises(InputError, match=r"'1\.234'.*--decimal"):
        features.transform(read_table(write("x;z\n1.234;1\n")).frame)


def test_a_key_that_comes_late_is_missing_from_the_first_rows(write, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", 1)
    pieces = stream_table(write('{"a": 1}\n' * 6 + '{"a": 2, "b": 3}\n'))
    assert {tuple(piece.frame) for piece in pieces} == {("a", "b")}


def test_a_wide_table_is_read_in_bulk_as_its_columns_are_one_by_one():
    odd = ["NA", None, "1e999", "007", "1,5", "+.5", "1_0", "tall", "1.e2", "nan"]
    frame = pd.DataFrame(
        {f"c{k}": ["1", "2.5", "-3", "4", odd[k % 10]] for k in range(120)}
    ).astype(TEXT)
    wide, narrow = fit_features(frame), fit_features(frame.iloc[:, :10])
    assert wide.types[:10] == narrow.types
    np.testing.assert_array_equal(encoded(wide, frame), np.tile(encoded(narrow, frame), 12))


TYPED = {
    "v": pa.array([[0.5, 1.0], None, [2.0, None]]),
    "fixed": pa.array([[1, 2], [3, 5], [4, 9]], pa.list_(pa.float32(), 2)),
    "box": pa.array([{"w": 1, "tag": "a"}, {"w": None, "tag": "b"}, None]),
    "tags": pa.array([["a"], ["b", "c"], ["a"]]),
    "word": pa.array([b"x", b"y", None]),
    "blob": pa.array([b"\xff\xd8\x01", b"\xff\xd8\x02", b"\xff\xd8\x03"]),
    "price": pa.array([Decimal("1.637"), Decimal("2.500"), None]),
    "written": pa.array(["1,5", "2,25", "3"]),
    "day": pa.array([dt.date(1970, 1, 2), None, dt.date(1970, 1, 9)]),
    "moment": pa.array([0, 7 * DAY, None], pa.timestamp("s", "Europe/Rome")),
    "took": pa.array([90, 2 * DAY, None], pa.duration("s")),
    "clock": pa.array([dt.time(0, 1), dt.time(1), None]),
    "grade": pa.array(["1", "2", "1"]).dictionary_encode(),
    "ok": pa.array([True, None, False]),
}
NUMBERS = {
    "v.0": [0.5, nan, 2],
    "v.1": [1, nan, nan],
    "fixed.0": [1, 3, 4],
    "fixed.1": [2, 5, 9],
    "box.w": [1, nan, nan],
    "price": [1.637, 2.5, nan],
    "written": [1.5, 2.25, 3],
    "day": [DAY, nan, 8 * DAY],
    "moment": [0, 7 * DAY, nan],
    "took": [90, 2 * DAY, nan],
    "clock": [60, 3600, nan],
    "ok": [1, nan, 0],
}


def test_typed_and_nested_columns_are_the_same_from_a_file_and_from_any_frame(tmp_path):
    pq.write_table(pa.table(TYPED), source := tmp_path / "typed.parquet")
    frames = [
        read_table(source).frame,
        pd.read_parquet(source),
        pd.read_parquet(source, dtype_backend="pyarrow"),
        pd.DataFrame({name: cells.to_pylist() for name, cells in TYPED.items()}).astype(
            {"grade": "category"}
        ),
    ]
    for features in map(fit_features, frames):
        assert features.number_names == list(NUMBERS)
        assert features.category_names == ["box.tag", "tags", "word", "grade"]
        assert "'blob': binary" in features.notes[0]
        expected = np.column_stack(
            [*NUMBERS.values(), [0, 1, -1], [0, 1, 0], [0, 1, -1], [0, 1, 0]]
        )
        for frame in frames:
            for rows in ([0, 1, 2], [1], [2]):
                np.testing.assert_array_equal(encoded(features, frame.iloc[rows]), expected[rows])


def test_a_column_of_arrays_becomes_a_column_for_each_number():
    vectors = np.random.default_rng(0).normal(size=(6, 3))
    frame = pd.DataFrame({"v": list(vectors)}, index=[0] * 6)
    np.testing.assert_array_equal(encoded(fit_features(frame), frame), vectors)


def test_sparks_far_dates_do_not_overflow(tmp_path):
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1970, 1, 2)]
    source = tmp_path / "spark.parquet"
    table = pa.table({"until": moments, "text": list(map(str, moments))})
    pq.write_table(table, source, use_deprecated_int96_timestamps=True, store_schema=False)
    frame = read_table(source).frame
    features = fit_features(frame)
    numbers = pd.DataFrame(features.transform(frame).numbers, columns=features.number_names)
    assert numbers["until"].tolist() == numbers["text"].tolist() == [253402214400, DAY]


def test_excels_long_durations_and_unformatted_dates_are_read(tmp_path):
    book, days = openpyxl.Workbook(), np.arange(1, 31) ** 2 * 3 / 32
    book.active.append(["elapsed", "clock", "day"])
    for row, value in enumerate(days, 2):
        book.active.cell(row, 1, value).number_format = "[h]:mm:ss"
        book.active.cell(row, 2, value).number_format = "h:mm:ss"
        book.active.cell(row, 3, 25569 + row).number_format = "yyyy-mm-dd" if row % 2 else "General"
    book.save(source := tmp_path / "times.xlsx")
    frame = read_table(source).frame
    features = fit_features(frame)
    expected = np.column_stack([days, days, np.arange(2, 32)]) * DAY
    np.testing.assert_array_equal(features.transform(frame).numbers[:, :3], expected)
    np.testing.assert_array_equal(
        features.transform(pd.read_excel(source, engine="openpyxl")).numbers[:, :3], expected
    )


def test_a_folder_of_parquet_parts_is_the_frame_that_pandas_reads(tmp_path):
    table = pd.DataFrame(
        {"x": [0.5, 2, 7, 9], "town": ["a/b", "c", "c", "a/b"], "year": [1, 1, 2, 2]}
    )
    table.to_parquet(tmp_path, partition_cols=["year", "town"])
    (tmp_path / "_SUCCESS").touch()
    frame, notes = read_table(tmp_path)
    features = fit_features(frame)
    assert (frame.index.tolist(), notes) == ([1, 2, 3, 4], [])
    assert features.types == fit_features(pd.read_parquet(tmp_path)).types
    assert encoded(features, frame).tolist() == [[0.5, 0, 0], [2, 0, 1], [9, 1, 0], [7, 1, 1]]
