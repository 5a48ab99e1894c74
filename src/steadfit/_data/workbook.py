"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit._data import limits
from steadfit._data.bytes import refusing
from steadfit._data.cells import cell_text, essence
from steadfit._data.grid import frames_from_rows
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError, listing, suggest

Sheet = dict[int, list[Any]]  # Rows by their number.
_XLSX_CELL = re.compile(rb'[<:]c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>/]*>')  # One that is filled.
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?:\s[^>]*)?>")


def read_workbook(
    path: Path, options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield one sheet in pieces. Cells that the workbook holds as numbers stay numbers."""
    known = set(map(essence, expected))

    def merit(found: tuple[str, Sheet]) -> tuple[bool, int]:
        rows = list(found[1].values())
        return any(essence(cell) in known for row in rows[:20] for cell in row), sum(map(len, rows))

    damaged = refusing("The workbook is damaged or has a password", "Save it again without one.")
    with damaged, path.open("rb") as stream:
        sparse = zipfile.is_zipfile(path) and _check_extent(path)
        book = CalamineWorkbook.from_filelike(stream)
        names = _sheet_names(book, options.sheet)
        sheets = ((n, _scattered(stream, n) if sparse else _dense(book, n)) for n in names)
        name, rows = max(sheets, key=merit, default=("", {}))
    if len(names) > 1:
        notes.append(f"Read the sheet {name!r} of {listing(names)} (--sheet overrides this).")
    for number, row in rows.items():
        limits.CELL.check(max((len(c) for c in row if type(c) is str), default=0), f"Row {number}")
    records = ((number, list(map(cell_text, row))) for number, row in rows.items())
    for frame in frames_from_rows(records, options, expected, notes):
        columns = dict(frame.items())
        for name, cells in zip(frame, zip(*map(rows.get, frame.index), strict=True), strict=False):
            if not {int, float}.isdisjoint(map(type, cells)):
                columns[name] = pd.Series([None if c == "" else c for c in cells], frame.index)
        yield pd.DataFrame(columns)


def _sheet_names(book: CalamineWorkbook, wanted: str | None) -> list[str]:
    if wanted is None:
        usual = SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet
        return [sheet.name for sheet in book.sheets_metadata if (sheet.visible, sheet.typ) == usual]
    names = {str(n): name for n, name in enumerate(book.sheet_names, 1)}
    if (name := wanted if wanted in book.sheet_names else names.get(wanted)) is None:
        raise InputError(f"There is no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
    return [name]


def _dense(book: CalamineWorkbook, name: str) -> Sheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return dict(enumerate(sheet.to_python(skip_empty_area=False), 1))


def _scattered(stream: IO[bytes], name: str) -> Sheet:
    """Only the rows and columns in use. Calamine is quicker, but fills the whole rectangle."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        rows = {
            number: {column: cell for column, cell in enumerate(row) if cell is not None}
            for number, row in enumerate(sheet.values, 1)
            if row
        }
    used = sorted({column for row in rows.values() for column in row})
    return {number: [row.get(column, "") for column in used] for number, row in rows.items()}


def _check_extent(path: Path) -> bool:
    """Hold each sheet to the limit, and tell whether an Excel one is large and nearly empty."""
    with zipfile.ZipFile(path) as archive:
        if "content.xml" in (names := archive.namelist()):
            _check_ods(archive.read("content.xml"))
        return sum(_check_xlsx(archive.read(name)) for name in names if "worksheets/" in name) > 0


def _check_xlsx(sheet: bytes) -> bool:
    height, filled = 0, Counter[bytes]()
    for cell in _XLSX_CELL.finditer(sheet):
        height = max(height, int(cell[2]))
        filled[cell[1]] += 1
    last = max(filled, key=lambda letters: (len(letters), letters), default=b"")
    width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last)))
    limits.SHEET.check(height * width, f"A sheet of {height:,} rows and {width:,} columns")
    return height * width > max(limits.CHUNK_CELLS, 20 * filled.total())


def _check_ods(content: bytes) -> None:
    """OpenDocument gives no cell its place, which follows from the repeats of those before it."""
    expat.ParserCreate().Parse(content, True)  # Refuses XML that is cut short.
    row = column = width = 0
    for tag in _ODS_TAG.finditer(content):
        repeats = int(found[1]) if (found := re.search(rb"-repeated\W+([0-9]+)", tag[0])) else 1
        if not tag[1]:
            row = width = 0
        elif tag[1] == b"-row":
            row, column = row + repeats, 0
        else:
            column += repeats
            if b"office:" in tag[0]:  # A value or its type.
                width = max(width, column)
                limits.SHEET.check(row * width, f"A sheet of {row:,} rows and {width:,} columns")
