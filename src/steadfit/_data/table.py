"""Reading a table from any supported source."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from steadfit._data import limits
from steadfit._data.bytes import PARQUET, WORKBOOKS, open_bytes, read_text, refusing, split_lines
from steadfit._data.cells import as_text, columns_called
from steadfit._data.delimited import split_cells
from steadfit._data.dialect import Dialect
from steadfit._data.grid import frames_from_rows
from steadfit._data.images import list_images
from steadfit._data.options import ReadOptions
from steadfit._data.records import read_json, read_parquet, read_parts
from steadfit._data.workbook import read_workbook
from steadfit._errors import InputError

_JSON = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]')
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
    pieces = list(_pieces(Path(source), dialect, notes, **names))
    frame = pd.concat(pieces)
    for name in pieces[0].select_dtypes("category"):  # Pieces may differ in their categories.
        frame[name] = frame[name].astype("category")
    return Table(dialect.attach(frame), notes + dialect.notes())


def stream_table(
    source: Path | str, options: ReadOptions | None = None, **names: Any
) -> Iterator[Table]:
    """Read a table in pieces of bounded size, giving each note once. See `read_table`.

    A long file is read through first, so that all its pieces have the same dialect and columns.
    A pipe cannot be, so its first two pieces speak for it.
    """
    source, notes = Path(source), list[str]()
    dialect = Dialect(options or ReadOptions(), from_file=True)
    pieces = _pieces(source, dialect, notes, **names)
    head = list(islice(pieces, 2))
    again = len(head) > 1 and str(source) != "-" and (source.is_file() or source.is_dir())
    columns = {name: None for piece in chain(head, pieces if again else ()) for name in piece}
    settled = replace(
        dialect, decimals=dict(dialect.decimals), date_orders=dict(dialect.date_orders)
    )
    notes += settled.notes()
    rest = islice(_pieces(source, dialect, [], **names), 2, None) if again else pieces
    # Reading one piece ahead lets the last carry the notes on the end of the file.
    for piece, _ in pairwise(chain(head, rest, [pd.DataFrame()])):
        piece = piece.reindex(columns=list(columns | dict.fromkeys(piece.columns)))
        yield Table(settled.attach(piece), notes.copy())
        notes.clear()


def _pieces(
    source: Path,
    dialect: Dialect,
    notes: list[str],
    verbatim: Collection[str] = (),
    loosely: bool = False,
    expected: Collection[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield the rows in pieces, and let the dialect learn from each."""
    piped, empty = str(source) == "-", True
    read = _read_folder if not piped and source.is_dir() else _read_file
    for frame in read(source, dialect, [*verbatim, *expected], notes):
        if loosely:
            found = columns_called(verbatim, frame.columns).items()
            frame = frame.rename(columns={own[0]: name for name, own in found if len(own) == 1})
        for name in frame.columns.intersection(list(verbatim)):
            frame[name] = as_text(frame[name]).str.normalize("NFC")
        if not frame.empty:
            empty = False
            dialect.learn(frame, verbatim)
            yield frame
    if empty and read is _read_folder:
        raise InputError(
            f"{source} is a folder with no images and no .parquet files. Name a table file, or a "
            "folder with a subfolder of images for each class."
        )
    if empty:
        name = "Standard input" if piped else source
        raise InputError(f"{name} has no rows of data. Give a header and one row for each example.")


def _read_folder(
    source: Path, dialect: Dialect, _: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    dialect.folder, images = source.absolute(), list_images(source, notes)
    if images.empty:
        yield from read_parts(source)
    for start in range(0, len(images), limits.CHUNK_ROWS):
        yield images.iloc[start : start + limits.CHUNK_ROWS].copy()


def _read_file(
    source: Path, dialect: Dialect, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Tell the format from the content where possible, since a pipe has no name."""
    options, dialect.folder = dialect.options, source.absolute().parent
    with ExitStack() as stack:
        with refusing(f"Cannot read {source}", "Check the path, and that the file is complete."):
            stream = open_bytes(source, stack)
        magic = stream.peek()[:5]
        if magic == PARQUET + b"\x15":
            yield from read_parquet(stream)
            return
        if magic[:4] in WORKBOOKS:
            yield from read_workbook(stream, options, expected, notes)
            return
        blocks = read_text(stream, options.encoding, notes)
        blocks = chain([top := next(blocks)], blocks)
        named = {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in source.suffixes[-2:]}
        if _ARFF.match(top):
            raise InputError(
                f"{source} is in Weka's ARFF format, which steadfit does not read. Save it as CSV, "
                "for example with Weka's ArffViewer or with scipy.io.arff.loadarff and pandas."
            )
        if not options.separator and (named or _JSON.match(top)):
            yield from read_json(blocks, source.stat().st_size if source.is_file() else 0)
        else:
            dialect.separator, rows = split_cells(split_lines(blocks), options.delimiter, notes)
            yield from frames_from_rows(rows, options, expected, notes)
