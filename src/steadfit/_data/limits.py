"""Sizes past which input is refused, and the size of the pieces in which it is read."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from steadfit._errors import InputError


class Limit(NamedTuple):
    """The most that there may be of something, and what to do about more."""

    most: int
    unit: str
    remedy: str

    def check(self, size: int, subject: str = "The table") -> None:
        """Refuse the subject if its size is over the limit."""
        if size > self.most:
            raise InputError(
                f"{subject} has over {self.most:,} {self.unit}, which is the limit. {self.remedy}"
            )


COLUMNS = Limit(20_000, "columns", "Check that each example is a row, or keep fewer columns.")
CELL = Limit(10**6, "characters in a cell", "Shorten it, or look there for an unclosed quote.")
LINE = Limit(16 * 10**6, "characters", "Check that the file is a table with one example to a line.")
SHEET = Limit(50 * 10**6, "cells", "Delete stray cells, or save it as CSV.")
WHOLE = Limit(2**30, "bytes", "It is read whole, so save it as CSV, JSON Lines or Parquet.")
MAX_PIXELS = 80_000_000  # 240 MB once decoded, and just under Pillow's own warning.
check_columns = COLUMNS.check

# Compressed data may always unpack to FREE_BYTES, and beyond that to MAX_RATIO times its own size.
FREE_BYTES = 64 * 2**20
MAX_RATIO = 200

CHUNK_ROWS = 20_000  # A piece ends at the first of these, which bounds the memory of streaming.
CHUNK_CELLS = 1_000_000
CHUNK_CHARACTERS = 32_000_000


def check_unpacked(unpacked: int, packed: int) -> None:
    """Refuse compressed data that grows out of all proportion."""
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"The file unpacks to over {FREE_BYTES >> 20} MB and over {MAX_RATIO} times its size, "
            "which is the limit. If it really is a table, unpack it or save it as CSV first."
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
