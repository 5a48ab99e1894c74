"""Reading a table from any supported source."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from steadfit._data import limits
from steadfit._data.bytes import guess_encoding, may_be_workbook, read_lines, starts_with, unpack
from steadfit._data.cells import as_text, columns_called
from steadfit._data.delimited import split_cells
from steadfit._data.dialect import Dialect
from steadfit._data.grid import frames_from_rows
from steadfit._data.images import list_images
from steadfit._data.options import ReadOptions
from steadfit._data.records import read_json, read_parquet
from steadfit._data.workbook import read_workbook
from steadfit._errors import InputError

_JSON = re.compile(r'(\[\s*)?\{\s*["}]|\[\s*\]')
_ARFF = re.compile(r"(\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)


class Table(NamedTuple):
    """Rows of a file.

    Attributes:
        frame: The cells, indexed by the row numbers of the file. Text is left as text.
        notes: Each guess that was made, and each row that was skipped.
    """

    frame: pd.DataFrame
    notes: list[str]


def read_table(source: Path | str, options: ReadOptions | None = None, **names: Any) -> Table:
    """Read a whole table.

    Args:
        source: A file, "-" for standard input, or a folder of images or of Parquet parts.
        options: What is known about the file.
        **names: `verbatim`, the columns to give as written, where only an empty cell is missing;
            `loosely`, to find those under another case or spacing too; and `expected`, other
            names that the header should hold, such as a model's columns.
    """
    dialect, notes = Dialect(options or ReadOptions(), from_file=True), list[str]()
    with ExitStack() as stack:
        pieces = list(_pieces(Path(source), unpack(Path(source), stack), dialect, notes, **names))
    frame = pd.concat(pieces)
    for name in pieces[0].select_dtypes("category"):  # Pieces may differ in their categories.
        frame[name] = frame[name].astype("category")
    return Table(dialect.attach(frame), notes + dialect.notes())


def stream_table(
    source: Path | str, options: ReadOptions | None = None, **names: Any
) -> Iterator[Table]:
    """Read a table in pieces of bounded size, the first of which has the notes. See `read_table`.

    The file is read through first, so that all its pieces have the same dialect and columns.
    """
    dialect, notes = Dialect(options or ReadOptions(), from_file=True), list[str]()
    with ExitStack() as stack:
        read = partial(_pieces, Path(source), unpack(Path(source), stack), dialect, **names)
        columns = list({name: None for piece in read(notes=notes) for name in piece})
        notes += dialect.notes()
        for piece in read(notes=[]):
            yield Table(dialect.attach(piece.reindex(columns=columns)), notes)
            notes = []


def _pieces(
    source: Path,
    path: Path,
    dialect: Dialect,
    notes: list[str],
    verbatim: Collection[str] = (),
    loosely: bool = False,
    expected: Collection[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield the rows of a source, unpacked at `path`, and let the dialect learn from them."""
    names: set[str] = set()
    dialect.folder = source.absolute() if path.is_dir() else source.absolute().parent
    if path.is_dir():
        frames = _read_folder(path, notes)
    elif starts_with(path, b"PAR1\x15"):
        frames = read_parquet(path)
    elif may_be_workbook(path):
        frames = read_workbook(path, dialect.options, [*verbatim, *expected], notes)
    else:
        frames = _read_text(source, path, dialect, [*verbatim, *expected], notes)
    for frame in (frame for frame in frames if not frame.empty):
        names.update(frame.columns)
        limits.check_columns(len(names))
        if loosely:
            found = columns_called(verbatim, frame.columns).items()
            frame = frame.rename(columns={own[0]: name for name, own in found if len(own) == 1})
        for name in frame.columns.intersection(list(verbatim)):
            frame[name] = as_text(frame[name]).str.normalize("NFC")
        dialect.learn(frame, verbatim)
        yield frame
    if not names:
        name = "Standard input" if str(source) == "-" else source
        raise InputError(f"{name} has no rows of data. Give a header and one row for each example.")


def _read_folder(folder: Path, notes: list[str]) -> Iterator[pd.DataFrame]:
    if not (images := list_images(folder, notes)).empty:
        most = limits.CHUNK_ROWS
        return (images.iloc[start : start + most].copy() for start in range(0, len(images), most))
    if not any(folder.rglob("*.parquet")):
        raise InputError(
            f"{folder} is a folder with no images and no .parquet files. Name a table file, or a "
            "folder with a subfolder of images for each class."
        )
    return read_parquet(folder)


def _read_text(
    source: Path, path: Path, dialect: Dialect, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    options = dialect.options
    encoding = options.encoding or guess_encoding(path, notes)
    named = {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in source.suffixes[-2:]}
    try:
        with path.open(encoding=encoding) as text:
            top = text.read(2**16).removeprefix("\ufeff").lstrip()
            text.seek(0)
            if _ARFF.match(top):
                raise InputError(
                    f"{source} is in Weka's ARFF format, which steadfit does not read. Save it as "
                    "CSV, for example with Weka's ArffViewer or scipy.io.arff.loadarff and pandas."
                )
            if options.separator or not (named or _JSON.match(top)):
                dialect.separator, rows = split_cells(read_lines(text), options.delimiter, notes)
                yield from frames_from_rows(rows, options, expected, notes)
            else:
                limits.WHOLE.check(path.stat().st_size if top[:1] == "[" else 0, "The JSON array")
                yield from read_json(text, array=top.startswith("["))
    except UnicodeError as error:
        raise InputError(
            f"The file is not {encoding} text ({error}). Name its encoding with --encoding, "
            "or if it is not a table of text, save it as CSV."
        ) from None
    except RecursionError:
        raise InputError("The JSON is nested too deeply to be a table. Flatten it.") from None
