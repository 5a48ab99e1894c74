"""Sizes past which input is refused, and the size of the pieces in which it is read."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from steadfit._errors import InputError

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_PIXELS = 80_000_000

# Compressed data may always unpack to FREE_BYTES, and beyond that to MAX_RATIO times its own size.
FREE_BYTES = 64 * 2**20
MAX_RATIO = 200
# What is held in memory whole: a workbook or a JSON array.
MAX_WHOLE_BYTES = 2**30
MAX_SHEET_CELLS = 50_000_000

CHUNK_ROWS = 20_000
CHUNK_CELLS = 1_000_000
CHUNK_CHARACTERS = 32_000_000


def check_columns(count: int) -> None:
    """Refuse a table that is too wide."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns or more; the limit is {MAX_COLUMNS:,}. "
            "Check that each example is a row, or keep fewer columns."
        )


def check_unpacked(unpacked: int, packed: int) -> None:
    """Refuse compressed data that grows out of all proportion."""
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"The file unpacks to over {FREE_BYTES >> 20} MB and over {MAX_RATIO} times its size, "
            "which is the limit. If it really is a table, unpack it or save it as CSV first."
        )


def check_whole(size: int) -> None:
    """Refuse a file that cannot be read in pieces and is too large to be read at once."""
    if size > MAX_WHOLE_BYTES:
        raise InputError(
            f"A file of this kind is read whole, and the limit is {MAX_WHOLE_BYTES >> 20:,} MB "
            "unpacked. Save the table as a CSV, JSON Lines or Parquet file."
        )


def check_cell(row: object, length: int) -> None:
    """Refuse a row whose longest cell is too long."""
    if length > MAX_CELL_CHARACTERS:
        raise InputError(
            f"Row {row} has a cell of over {MAX_CELL_CHARACTERS:,} characters, which is the limit. "
            "Shorten it, or look there for a quote that is never closed."
        )


def chunk_rows(columns: int) -> int:
    """How many rows of this width make one piece."""
    return min(CHUNK_ROWS, max(200, CHUNK_CELLS // max(1, columns)))


def take(items: Iterator[Any], most: int, room: int, size: Callable[[Any], int]) -> Iterator[Any]:
    """Yield the next items, until there are `most` or their sizes fill the room."""
    for item in islice(items, most):
        yield item
        if (room := room - size(item)) <= 0:
            return


def check_sheet(height: int, width: int) -> None:
    """Refuse a sheet whose filled cells lie too far apart."""
    if height * width > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet spans {height:,} rows and {width:,} columns; the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
        )
