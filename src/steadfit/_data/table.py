"""Reading a table from any supported source."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from steadfit._data.bytes import open_bytes, read_lines, seekable, whole_lines
from steadfit._data.cells import as_text, columns_called
from steadfit._data.delimited import split_lines
from steadfit._data.dialect import Dialect
from steadfit._data.grid import frames_from_rows
from steadfit._data.images import list_images
from steadfit._data.limits import CHUNK_ROWS
from steadfit._data.options import ReadOptions
from steadfit._data.records import read_json, read_parquet
from steadfit._data.workbook import read_workbook
from steadfit._errors import InputError

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]')


class Table(NamedTuple):
    """Rows of a file.

    Attributes:
        frame: The cells, indexed by the row numbers of the file. Text is left as text.
        notes: Each guess that was made, and each row that was skipped.
    """

    frame: pd.DataFrame
    notes: list[str]


def read_table(
    source: Path | str,
    options: ReadOptions | None = None,
    *,
    verbatim: Collection[str] = (),
    loosely: bool = False,
) -> Table:
    """Read a whole table.

    Args:
        source: A file, "-" for standard input, or a folder of images.
        options: What is known about the file.
        verbatim: Columns to give as text, as written, where only an empty cell is missing.
        loosely: Find those also under another case or spacing, and give them under these names.
    """
    dialect = Dialect(options or ReadOptions())
    notes: list[str] = []
    frame = pd.concat(_pieces(Path(source), dialect, verbatim, loosely, notes))
    return _finish(frame, dialect, verbatim, notes)


def stream_table(
    source: Path | str,
    options: ReadOptions | None = None,
    *,
    verbatim: Collection[str] = (),
    loosely: bool = False,
) -> Iterator[Table]:
    """Read a table in pieces of bounded size, giving each note once. See `read_table`."""
    dialect = Dialect(options or ReadOptions())
    notes: list[str] = []
    told: set[str] = set()
    for frame in _pieces(Path(source), dialect, verbatim, loosely, notes):
        table = _finish(frame, dialect, verbatim, notes)
        yield Table(table.frame, [note for note in table.notes if note not in told])
        told.update(table.notes)


def _finish(
    frame: pd.DataFrame, dialect: Dialect, verbatim: Collection[str], notes: list[str]
) -> Table:
    guesses = dialect.learn(frame.drop(columns=list(verbatim), errors="ignore"))
    dialect.attach(frame)
    return Table(frame, notes + guesses)


def _pieces(
    source: Path, dialect: Dialect, verbatim: Collection[str], loosely: bool, notes: list[str]
) -> Iterator[pd.DataFrame]:
    empty = True
    for frame in _read(source, dialect, verbatim, notes):
        if loosely:
            found = columns_called(verbatim, frame.columns).items()
            frame = frame.rename(columns={own[0]: name for name, own in found if len(own) == 1})
        for name in frame.columns.intersection(list(verbatim)):
            frame[name] = as_text(frame[name]).str.normalize("NFC")
        if not frame.empty:
            empty = False
            yield frame
    if empty:
        name = "Standard input" if str(source) == "-" else source
        raise InputError(f"{name} has no rows of data. Give a header and one row for each example.")


def _read(
    source: Path, dialect: Dialect, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Tell the format from the content where possible, since a pipe has no name."""
    options = dialect.options
    if str(source) != "-" and source.is_dir():
        dialect.folder = source.absolute()
        images = list_images(source, notes)
        yield from (images.iloc[k : k + CHUNK_ROWS] for k in range(0, len(images), CHUNK_ROWS))
        return
    dialect.folder = source.absolute().parent
    with open_bytes(source) as stream:
        head = stream.peek()
        if head.startswith(b"PAR1\x15"):
            yield from read_parquet(seekable(stream))
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            yield from read_workbook(seekable(stream), options, expected, notes)
        else:
            lines = read_lines(stream, options.encoding, notes)
            top = list(islice(lines, 3))
            lines = chain(top, lines)
            named = {".json", ".jsonl", ".ndjson"} & {
                suffix.lower() for suffix in source.suffixes[-2:]
            }
            if top and not options.separator and (named or _JSON_START.match("".join(top))):
                yield from read_json(lines)
            else:
                dialect.separator, rows = split_lines(whole_lines(lines), options.delimiter, notes)
                yield from frames_from_rows(rows, options, expected, notes)
