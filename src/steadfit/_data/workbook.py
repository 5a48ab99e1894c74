"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, Any
from xml.parsers import expat

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit._data import limits
from steadfit._data.cells import cell_text
from steadfit._data.grid import frames_from_rows
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError, listing, suggest

_FILLED_CELL = re.compile(rb'[<:]c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>/]*>')


def read_workbook(
    stream: IO[bytes], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield one sheet in pieces. Cells that the workbook holds as numbers stay numbers."""
    if zipfile.is_zipfile(stream):
        _check_extent(stream)
    stream.seek(0)
    try:
        with CalamineWorkbook.from_filelike(stream) as book:
            rows = _choose_sheet(book, options.sheet, expected, notes)
    except CalamineError as error:
        raise InputError(
            f"The workbook cannot be opened ({error}). Remove any password and save it again."
        ) from None
    for number, row in enumerate(rows, 1):
        limits.check_cells(number, row)
    records = ((number, [cell_text(cell) for cell in row]) for number, row in enumerate(rows, 1))
    for frame in frames_from_rows(records, options, expected, notes):
        kept = [rows[number - 1] for number in frame.index]
        for name, cells in zip(list(frame.columns), zip(*kept, strict=True), strict=False):
            if any(type(cell) in (int, float) for cell in cells):
                values = [None if cell == "" else cell for cell in cells]
                frame[name] = pd.Series(values, frame.index)
        yield frame


def _check_extent(stream: IO[bytes]) -> None:
    """A sheet is loaded as a full rectangle, so one far-off cell could fill the memory."""
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if "worksheets/" in name or name == "content.xml":
                with archive.open(name) as part:
                    (_OpenDocumentExtent().check if name == "content.xml" else _check_excel)(part)


def _check_size(height: int, width: int) -> None:
    if height * width > limits.MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet spans {height:,} rows and {width:,} columns; the limit is "
            f"{limits.MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
        )


def _check_excel(sheet: IO[bytes]) -> None:
    height, width, tail = 0, 0, b""
    while block := sheet.read(2**20):
        places = _FILLED_CELL.findall(tail + block)
        height = max([height, *(int(row) for _, row in places)])
        width = max([width, *map(_column_number, {column for column, _ in places})])
        tail = block[-200:]
    _check_size(height, width)


class _OpenDocumentExtent:
    """OpenDocument gives no cell its place, which follows from the repeats of those before it."""

    row = column = width = 0

    def check(self, content: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._enter
        try:
            parser.ParseFile(content)
        except expat.ExpatError as error:
            raise InputError(f"The workbook is damaged ({error}). Save it again.") from None

    def _enter(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self.row = self.width = 0
        elif tag == "table:table-row":
            self.row, self.column = self.row + _repeats(attributes, "rows"), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self.column += _repeats(attributes, "columns")
            if any(name.startswith("office:") for name in attributes):  # A value or its type.
                self.width = max(self.width, self.column)
                _check_size(self.row, self.width)


def _repeats(attributes: dict[str, str], what: str) -> int:
    count = attributes.get(f"table:number-{what}-repeated", "")
    return int(count[:20]) if count.isdecimal() else 1


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _choose_sheet(
    book: CalamineWorkbook, wanted: str | None, expected: Collection[str], notes: list[str]
) -> list[list[Any]]:
    """The sheet asked for; else the largest, preferring those with an expected column name."""

    def cells(name: str) -> list[list[Any]]:
        return book.get_sheet_by_name(name).to_python(skip_empty_area=False)

    def merit(name: str) -> tuple[bool, int]:
        sheet = book.get_sheet_by_name(name)
        top = {cell_text(cell).strip() for row in sheet.to_python(nrows=20) for cell in row}
        return bool(top & set(expected)), sheet.height * sheet.width

    if wanted is not None:
        numbered = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
        name = wanted if wanted in book.sheet_names else numbered.get(wanted)
        if name is None:
            raise InputError(f"There is no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
        return cells(name)
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if len(names) < 2:
        return cells(names[0]) if names else []
    name = max(names, key=merit)
    notes.append(f"Read the sheet {name!r} of {listing(names)} (--sheet overrides this).")
    return cells(name)
