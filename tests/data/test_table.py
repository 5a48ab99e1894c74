import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfit import InputError
from steadfit._data import limits
from steadfit._data.dialect import attached_dialect
from steadfit._data.features import fit_features
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table, stream_table

HEADER = "size,town,label\n"
ROWS = "1.5,Zürich,a\n2,Köln,b\n1300.25,Zürich,a\n4,Köln,b\n5,Köln,a\n"
CLEAN = HEADER + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace("1300", "1.300")
RECORDS = [
    {"size": float(size), "town": town, "label": label}
    for size, town, label in csv.reader(ROWS.splitlines())
]


def zipped(**files):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()


def workbook(**sheets):
    book, output = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(output)
    return output.getvalue()


FIXTURES = Path(__file__).with_name("fixtures")  # "workbook" below, saved by xlwt and by odfpy.
SHEET = [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]
SAME = {
    "clean": (CLEAN, None),
    "decimal comma": (GERMAN, "decimal mark"),
    "tabs": (CLEAN.replace(",", "\t"), "--separator"),
    "pipes": (CLEAN.replace(",", " | "), "--separator"),
    "separator hint": ("sep=;\n" + GERMAN, "decimal mark"),
    "thousands": (CLEAN.replace("1300.25", '"1,300.25"'), None),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), None),
    "utf-16": (GERMAN.encode("utf-16"), "UTF-16"),
    "utf-16 unmarked": (CLEAN.encode("utf-16-be"), "UTF-16"),
    "windows": (CLEAN.replace("\n", "\r\n").encode("cp1252"), "Windows-1252"),
    "old mac": (CLEAN.replace("\n", "\r"), None),
    "title": ("Sales\n\n" + CLEAN, "--header-row"),
    "padded title": ("Sales;;\n;;\n" + GERMAN, "--header-row"),
    "title with a comma": ("Sales, March\n" + CLEAN, "--header-row"),
    "units": (HEADER + "cm,,\n" + ROWS, "units"),
    "blank rows": (CLEAN.replace("a\n", "a\n\n,,\n", 1) + "\n\n", "2 blank"),
    "second header": (CLEAN.replace("b\n", "b\n\nPart two,,\n" + HEADER, 1), "repeat"),
    "total": (CLEAN + "Total,,\nSource: us\n", "2 row(s) holding"),
    "spaces": (CLEAN.replace(",", " , ").replace("\n", "\xa0\n"), None),
    "trailing separator": (HEADER + ROWS.replace("\n", ",\n"), None),
    "gzip": (gzip.compress(CLEAN.encode()), None),
    "bzip2": (bz2.compress(CLEAN.encode()), None),
    "xz": (lzma.compress(CLEAN.encode()), None),
    "zip": (zipped(table=CLEAN), None),
    "json lines": ("".join(json.dumps(record) + "\n\n" for record in RECORDS), None),
    "json array": (json.dumps(RECORDS, indent=2), None),
    "parquet": (pd.DataFrame(RECORDS, index=[9, 3, 4, 1, 0]).to_parquet(), None),
    "workbook": (workbook(about=[["Notes"]], data=[["Sales"], [], *SHEET]), "--sheet"),
    "old workbook": ((FIXTURES / "sales.xls").read_bytes(), "--sheet"),
    "opendocument": ((FIXTURES / "sales.ods").read_bytes(), "--sheet"),
}


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_table_and_tells_its_guess(form, piped, write, monkeypatch):
    content, guess = SAME[form]
    source = write(content)
    if piped:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes())))
    frame, notes = read_table("-" if piped else source, verbatim=["label"])
    features = fit_features(frame.drop(columns="label"))
    encoded = features.transform(frame)
    assert list(frame) == ["size", "town", "label"]
    assert frame["label"].tolist() == list("ababa")
    assert encoded.numbers[:, 0].tolist() == [1.5, 2, 1300.25, 4, 5]
    assert features.types[1].levels == ("Köln", "Zürich")
    assert encoded.codes[:, 0].tolist() == [1, 0, 1, 0, 0]
    assert guess in " ".join(notes) if guess else notes == []


def test_only_an_empty_label_is_missing(write):
    labels = ["NA", "None", "null", "01", "1.0", "?"]
    text = "x,label\n" + "".join(f"{x}, {label} \n" for x, label in enumerate([*labels, ""]))
    column = read_table(write(text), verbatim=["label", "absent"]).frame["label"]
    assert column.iloc[:-1].tolist() == labels
    assert pd.isna(column.iloc[-1])


def test_typed_labels_and_long_ids_become_their_text(write):
    lines = '{"id": 9007199254740993, "y": 1}\n{"id": null, "y": true}\n{"id": 2, "y": 2.0}\n'
    frame = read_table(write(lines), verbatim=["id", "y"]).frame
    assert frame.fillna("").to_numpy().tolist() == [
        ["9007199254740993", "1"],
        ["", "true"],
        ["2", "2"],
    ]


def test_rows_are_numbered_as_in_a_spreadsheet(write):
    frame = read_table(write('Title\n\na,b\n1,"x\ny"\n\n2,z\n')).frame
    assert frame["b"].to_dict() == {4: "x\ny", 6: "z"}


def test_a_missing_header_is_noticed_and_can_be_overruled(write):
    frame, notes = read_table(write(ROWS))
    assert (list(frame), len(frame)) == (["column 1", "column 2", "column 3"], 5)
    assert "--header" in notes[0]
    assert list(read_table(write(ROWS), ReadOptions(header=True)).frame) == ["1.5", "Zürich", "a"]
    assert len(read_table(write(CLEAN), ReadOptions(header=False)).frame) == 6


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,2\n5,3,8\n6,1,9\n", ["0", "1", "2"]),
        (",a\n0,x\n1,y\n", ["column 1", "a"]),
        ("a,b\nr1,1,2\nr2,3,4\n", ["row", "a", "b"]),
        ("a,a,b\n1,2,3\n4,5,6\n", ["a", "a (2)", "b"]),
        ("a  b\n 1.5   2\n3 4\n", ["a", "b"]),
        ('text\nhello there\n"well, hello"\n', ["text"]),
    ],
)
def test_unusual_headers(text, names, write):
    frame = read_table(write(text)).frame
    assert (list(frame), len(frame)) == (names, 2)


def test_options_overrule_the_guesses(write):
    source = write("x:y\n名前:b\n東京:1\n".encode("shift-jis"))
    options = ReadOptions(separator=":", encoding="shift-jis", header_row=2)
    assert read_table(source, options).frame.to_dict("list") == {"名前": ["東京"], "b": ["1"]}


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('a\tb\n"Hi" he said\tx\n"open\ty\n5"\tz\n', ['"Hi" he said', '"open', '5"']),
        ('a\tb\nfine\tx\n"open\ty\nmore\tz\n', ["fine", '"open', "more"]),
        ('a,b\n5" disk,x\nfine,y\n3" disk,z\n', ['5" disk', "fine", '3" disk']),
        ('a,b\n"one, \\"two\\"",x\nthree,y\n', ['one, "two"', "three"]),
        ('a,b\n"Hi" he said,x\n"well, no",y\n', ['"Hi" he said', "well, no"]),
        ('a,b\nfine,x\n"open,y\nmore,z\n', ["fine", '"open', "more"]),
        ('a,b\n"two\nlines",1\n"open,2\n"x",3\n', ["two\nlines", '"open', "x"]),
        ('a,b\n"one,\ntwo",1\n"Hi" he said,2\n"3,\n4",5\n', ["one,\ntwo", '"Hi" he said', "3,\n4"]),
        ('a,b\n"one,\n\\"two\\"",x\nthree,y\n', ['one,\n"two"', "three"]),
        ('b,a\n"Hi" he said,"x"\n"padded" , "y" \n', ["x", "y"]),
    ],
)
def test_quotes_that_break_the_rules_swallow_no_rows(text, cells, write):
    assert read_table(write(text)).frame["a"].tolist() == cells


def test_a_stray_quote_is_kept_and_named_however_late_it_comes(write):
    plain = f"{'x' * 50_000},1\n" * 50
    frame, notes = read_table(write(f'a,b\n{plain}"open,2\n{plain}"Hi" he said,3\n'))
    assert (len(frame), frame.loc[52, "a"], frame.loc[103, "a"]) == (102, '"open', '"Hi" he said')
    assert notes == ["Kept stray quotes as text in 2 row(s): row 52, 103."]


def test_stray_quotes_in_every_line_are_refused_before_long(write, monkeypatch):
    monkeypatch.setattr(limits, "CELL", limits.CELL._replace(most=1000))
    with pytest.raises(InputError, match="has a quote"):
        read_table(write("a,b\n" + "1,2\n" * 300 + 'x","y\n' * 500))


def test_stray_quotes_that_pair_up_are_pointed_out(write):
    notes = read_table(write('a,b\nfine,x\n"open,y\nmore,x\n5",y\n')).notes
    assert notes == ["1 row(s) span lines. If those are rows, mend the quotes: row 3."]
    assert read_table(write('a,b\nfine,x\n"two\nlines",y\n')).notes == []


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("shift-jis", ["はい", "いいえ"]),
        ("cp1250", ["żółty", "średni"]),
        ("cp1252", ["año", "£5"]),
        ("cp1252", ["così", "Niccolò"]),
        ("cp1254", ["İstanbul", "Muğla", "Eskişehir"]),
        ("utf-8", ["año", "猫"]),
    ],
)
def test_an_encoding_is_found_however_late_it_shows(encoding, labels, write, monkeypatch):
    monkeypatch.setattr("steadfit._data.bytes._BLOCK", 1000)
    cells = ["plain"] * 100 + labels * 100
    text = "age,income,label\n" + "".join(
        f"{k / 7:.3f},{k},{cell}\n" for k, cell in enumerate(cells)
    )
    frame, notes = read_table(write(text.encode(encoding)))
    assert frame["label"].tolist() == cells
    assert len([note for note in notes if "--encoding" in note]) == (encoding != "utf-8")


def test_letters_that_lie_far_apart_all_count_towards_the_encoding(write, monkeypatch):
    monkeypatch.setattr("steadfit._data.bytes._BLOCK", 1000)
    cells = ["café", *["plain"] * 500, "mañana", "crème"]
    source = write("\n".join(["word", *cells]).encode("cp1252"))
    assert read_table(source).frame["word"].tolist() == cells


def test_the_limit_on_csv_fields_is_left_as_it_was(write):
    before = csv.field_size_limit()
    pieces = stream_table(write("a,b\n1," + "x" * 200_000 + "\n"))
    assert len(next(pieces).frame.loc[2, "b"]) == 200_000
    assert csv.field_size_limit() == before < 200_000


SURVEY = "ID,Drinks?,,Rank,,y\n,Tea,Milk,Hall,Roof,Response\n" + "7,Tea,,1,2,a\n8,,Milk,2,1,b\n" * 3
SURVEY_NAMES = ["ID", "Tea", "Milk", "Hall", "Roof", "y"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (SURVEY, SURVEY_NAMES),
        (
            "ID,Drinks?,,y\n,Tea,Milk,Response\n" + "7,Tea,,a\n8,,Milk,b\n" * 3,
            ["ID", "Tea", "Milk", "y"],
        ),
        ("Who,,What,\nid,age,kg,y\n" + "1,30,70,a\n2,40,80,b\n" * 3, ["id", "age", "kg", "y"]),
        ("l,l,r,r,y\nx,z,x,z,\n" + "1,3,7,2,a\n2,4,8,5,b\n" * 3, ["l x", "l z", "r x", "r z", "y"]),
        ("Q1,Q2,y\nAge?,Pay?,Which?\n{q1},{q2},{q3}\n" + "3,7,a\n4,8,b\n" * 3, ["Q1", "Q2", "y"]),
    ],
)
def test_several_header_rows_are_one_header_whatever_names_are_expected(text, names, write):
    for expected in ([], ["y"], names[:-1]):
        frame = read_table(write(text), expected=expected).frame
        assert (list(frame), frame["y"].tolist()) == (names, list("ababab"))


def test_a_column_under_two_header_rows_answers_to_either_name(write):
    frame = read_table(write(SURVEY), expected=["Drinks?", "column 3", "Response"]).frame
    assert list(frame) == ["ID", "Drinks?", "column 3", "Hall", "Roof", "Response"]


def test_a_stray_cell_far_away_is_skipped(write):
    book, output = openpyxl.Workbook(), io.BytesIO()
    for row in SHEET:
        book.active.append(row)
    book.active["AW100000"] = 7
    book.save(output)
    frame, notes = read_table(write(output.getvalue()))
    assert frame.dropna(axis=1).to_dict("records") == RECORDS
    assert "row 100000" in notes[-1]


def test_a_short_row_is_kept_and_named(write):
    frame, notes = read_table(write(CLEAN + "6,Bonn\n"))
    assert frame.loc[7].fillna("").tolist() == ["6", "Bonn", ""]
    assert "too few cells" in notes[0]
    assert "row 7" in notes[0]


def test_a_row_called_total_is_data_when_more_follows(write):
    frame = read_table(write("brand,x,y\nEsso,1,a\nTotal,,b\nAral,3,c\n")).frame
    assert frame["brand"].tolist() == ["Esso", "Total", "Aral"]


@pytest.mark.parametrize(
    ("rows", "kept"),
    [("Total,4,6\n", 0), ("Total,,6\n", 0), ("Total,4,a\n", 1), ("Total,4,6\nTotal,1,1\n", 2)],
)
def test_a_closing_total_may_fill_its_row(rows, kept, write):
    frame, notes = read_table(write("brand,x,z\nEsso,1,2\nAral,3,4\n" + rows))
    assert (len(frame), len(notes)) == (2 + kept, not kept)


def test_a_remark_beside_the_first_row_does_not_make_it_a_header(write):
    rows = "".join(f"text {k},{'ab'[k % 2]},\n" for k in range(20))
    assert read_table(write("text,y,\nfirst,rare,see me\n" + rows)).frame.loc[2, "y"] == "rare"


def test_the_header_can_be_kept_to_one_row(write):
    source = write("a,b,c\nx,y,z\n" + "p,q,r\n" * 9)
    assert "--header keeps" in read_table(source).notes[0]
    assert len(read_table(source, ReadOptions(header=True)).frame) == 10


def test_workbook_numbers_ignore_the_decimal_mark(write):
    rows = [["x", "day"], [1.234, dt.date(1970, 1, 2)], ["1.234", dt.datetime(1970, 1, 1, 1)]]
    source = write(workbook(first=SHEET, second=rows))
    frame = read_table(source, ReadOptions(sheet="2", decimal="comma")).frame
    numbers = fit_features(frame).transform(frame).numbers
    assert numbers[:, :2].tolist() == [[1.234, 86400], [1234, 3600]]
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read_table(source, ReadOptions(sheet="secnd"))


def test_nested_values_become_columns(write):
    records = [{"box": {"w": 1}, "v": [0.5, 2.0]}, {"box": {"w": 3}, "v": [1.5, 4.0]}]
    for content in (json.dumps(records), pd.DataFrame(records).to_parquet()):
        frame = read_table(write(content)).frame
        assert frame.to_dict("list") == {"box.w": [1, 3], "v.0": [0.5, 1.5], "v.1": [2, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (zipped(**{"content.xml": "<a><b>"}), "damaged"),
        (HEADER, "no rows"),
        (CLEAN + "6,Bonn,a,b\n", "Row 7 has 4 cells"),
        (CLEAN + '6,"Bonn,a,b\n', "Row 7 has a quote"),
        ('{"a": 1}\n{"a": \n', "Line 2 is not valid JSON"),
        ('{"a": 1}\n[1]\n', "Record 2"),
        ('{"a":' * 150_000, "nested too deeply"),
        (gzip.compress(CLEAN.encode())[:-12], "complete"),
        (gzip.compress(CLEAN.encode())[:10] + b"\xff" * 40, "complete"),
        (SAME["parquet"][0][:-20], "Parquet file cannot be read"),
        (SAME["workbook"][0][:-50], "complete"),
        (zipped(a="1", b="2"), "holds 2 files"),
        ("% Iris\n\n@RELATION iris\n@attribute a numeric\n@data\n1\n", "ARFF"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "not a table"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_files_are_refused_with_the_cause(content, message, write):
    with pytest.raises(InputError, match=message):
        read_table(write(content))


def test_a_missing_file_and_bad_options_are_refused(write, tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not ascii text"):
        read_table(write(CLEAN), ReadOptions(encoding="ascii"))
    for flag, value in {"separator": "::", "encoding": "rot13", "header_row": 0}.items():
        with pytest.raises(InputError, match="--" + flag.replace("_", "-")):
            ReadOptions(**{flag: value})


@pytest.mark.parametrize("form", ["second header", "decimal comma", "json lines", "parquet"])
def test_a_stream_is_the_table_in_pieces_with_each_note_once(form, write, monkeypatch):
    source = write(SAME[form][0])
    whole = read_table(source)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2)
    pieces = list(stream_table(source))
    assert [len(piece.frame) for piece in pieces] == [2, 2, 1]
    assert pd.concat(piece.frame for piece in pieces).equals(whole.frame)
    assert sorted(note for piece in pieces for note in piece.notes) == sorted(whole.notes)


def test_a_packed_pipe_is_settled_by_its_last_row_and_leaves_no_copy(tmp_path, monkeypatch):
    content = gzip.compress(b"x;y\n" + b"1.234;a\n" * 8 + b"0,5;b\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first, *rest = stream_table("-")
    assert "comma as the decimal mark" in first.notes[-1]
    assert (len(rest), list(tmp_path.iterdir())) == (4, [])


def test_a_files_name_and_its_folders_do_not_mislead(write):
    assert list(read_table(write(CLEAN, "plain.csv.gz")).frame) == list(RECORDS[0])
    assert list(read_table(write(SAME["parquet"][0], "year=1/a.csv")).frame) == list(RECORDS[0])


def test_a_cell_encodes_the_same_in_every_piece_and_dialect(write, monkeypatch):
    training = read_table(write("code,x\n01,0.5\nA1,2\n1,3\n")).frame
    features = fit_features(training)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 1)
    pieces = stream_table(write("x;code\n0,5;01\n1.234;1\n1,234;01\n"))
    encoded = [features.transform(piece.frame) for piece in pieces]
    assert [(e.numbers.item(), e.codes.item()) for e in encoded] == [
        (0.5, 0),
        (1234, 1),
        (1.234, 0),
    ]


def test_the_options_import_nothing_heavy():
    code = "import sys, steadfit._data.options; print({'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


CELLS = st.text(st.sampled_from("ab1 ,;|\t\n\"'é€\\"), min_size=1, max_size=8).filter(str.strip)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=3),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_is_written_as_csv_is_read_back(
    tmp_path_factory, rows, separator, encoding, line_end
):
    source = tmp_path_factory.getbasetemp() / "written.csv"
    with source.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=line_end).writerows(["xyz", *rows])
    told = ReadOptions(encoding="cp1252" if encoding == "cp1252" else None)  # Too few letters.
    frame = read_table(source, told, verbatim=["x", "y", "z"]).frame
    assert frame.to_numpy().tolist() == [[cell.strip() for cell in row] for row in rows]


@given(
    values=st.lists(st.integers(-(10**10), 10**10), min_size=2, max_size=8, unique=True),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_amounts_are_read_back_in_any_convention(tmp_path_factory, values, marks):
    source = tmp_path_factory.getbasetemp() / "amounts.csv"
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    source.write_text("x;y\n" + "".join(f"{cell};a\n" for cell in cells))
    frame = read_table(source).frame
    numbers = fit_features(frame).transform(frame).numbers
    np.testing.assert_array_equal(numbers[:, 0], np.array(values) / 100)


@given(form=st.sampled_from(sorted(SAME)), place=st.floats(0, 1), junk=st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, form, place, junk):
    content = SAME[form][0]
    content = content.encode() if isinstance(content, str) else content
    cut = int(place * len(content))
    source = tmp_path_factory.getbasetemp() / "damaged"
    source.write_bytes(content[:cut] + junk + content[cut + 3 :])
    try:
        frame = read_table(source).frame
        encoded = fit_features(frame, encoder="none").transform(frame)
    except InputError:
        return
    assert len(encoded) == len(frame) > 0


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["12/25/2004 was a Saturday", "so it was"], None),
        (["12/25/2004", *(f"a note on {'abc' * n}" for n in range(30))], None),
        (["12/25/2004 10:30 pm", "unknown", "tbd"], "mdy"),
        (["25.12.04\u00a0", *(f"2004-12-{day}" for day in range(10, 31))], "dmy"),
    ],
)
def test_only_a_column_of_dates_settles_the_order_of_another(tmp_path, cells, order):
    pd.DataFrame({"first": cells, "second": "01/02/2020"}).to_csv(tmp_path / "t.csv", index=False)
    assert attached_dialect(read_table(tmp_path / "t.csv").frame).date_order("second") == order
