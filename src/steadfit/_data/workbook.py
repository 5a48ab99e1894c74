"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import IO, Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit._data import limits
from steadfit._data.cells import cell_text, essence
from steadfit._data.grid import frames_from_rows
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError, listing, suggest

Sheet = dict[int, list[Any]]  # Rows by their number.
_FILLED_CELL = re.compile(rb'[<:]c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>/]*>')
_DAMAGE = (
    CalamineError,
    ElementTree.ParseError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(
    stream: IO[bytes], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield one sheet in pieces. Cells that the workbook holds as numbers stay numbers."""
    known = set(map(essence, expected))

    def merit(found: tuple[str, Sheet]) -> tuple[bool, int]:
        rows = list(found[1].values())
        return any(essence(cell) in known for row in rows[:20] for cell in row), sum(map(len, rows))

    try:
        sparse = zipfile.is_zipfile(stream) and _check_extent(stream)
        stream.seek(0)
        with CalamineWorkbook.from_filelike(stream) as book:
            names = _sheet_names(book, options.sheet)
            sheets = ((n, _scattered(stream, n) if sparse else _dense(book, n)) for n in names)
            name, rows = max(sheets, key=merit, default=("", {}))
    except _DAMAGE as error:
        raise InputError(
            f"The workbook is damaged or has a password ({error}). Save it again without one."
        ) from None
    if len(names) > 1:
        notes.append(f"Read the sheet {name!r} of {listing(names)} (--sheet overrides this).")
    for number, row in rows.items():
        limits.check_cells(number, row)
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
    return dict(enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1))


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


def _check_extent(stream: IO[bytes]) -> bool:
    """Hold each sheet to the limit, and tell whether an Excel one is large and nearly empty."""
    sparse = False
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if name == "content.xml" or "worksheets/" in name:
                with archive.open(name) as part:
                    sparse |= (_check_ods if name == "content.xml" else _check_xlsx)(part)
    return sparse


def _check_xlsx(sheet: IO[bytes]) -> bool:
    height, last, filled, tail = 0, b"", 0, b""
    while block := sheet.read(2**20):
        places = _FILLED_CELL.findall(tail + block)
        height = max([height, *(int(row) for _, row in places)])
        last = max({last, *(column for column, _ in places)}, key=lambda c: (len(c), c))
        filled, tail = filled + len(places), block[-200:]
    width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last)))
    limits.check_sheet(height, width)
    return height * width > max(limits.CHUNK_CELLS, 20 * filled)


def _check_ods(content: IO[bytes]) -> bool:
    """OpenDocument gives no cell its place, which follows from the repeats of those before it."""
    row = column = width = 0
    for event, node in ElementTree.iterparse(content, ("start", "end")):
        tag = node.tag.removeprefix(_TABLE)
        count = node.get(
            f"{_TABLE}number-{'rows' if tag == 'table-row' else 'columns'}-repeated", ""
        )
        repeats = int(count[:20]) if count.isdecimal() else 1
        if event == "end":
            node.clear()
        elif tag == "table":
            row = width = 0
        elif tag == "table-row":
            row, column = row + repeats, 0
        elif tag in ("table-cell", "covered-table-cell"):
            column += repeats
            if any(":office:" in name for name in node.attrib):  # A value or its type.
                limits.check_sheet(row, width := max(width, column))
    return False
