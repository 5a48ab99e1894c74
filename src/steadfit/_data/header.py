"""Finding the column names among a file's first rows."""

import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from steadfit._data.cells import MISSING_MARKS, clean, tidy_name
from steadfit._data.delimited import Record
from steadfit._data.limits import check_columns
from steadfit._data.numbers import GAP_WORDS, parse_number
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError


class Layout(NamedTuple):
    """Where a table starts and what shape it has.

    Attributes:
        names: One unique name for each column.
        header: The header's cells, to know it when it comes again; empty if there is none.
        start: The number of the first row that may hold data.
        filled: How many columns are filled in most rows.
    """

    names: list[str]
    header: list[str]
    start: int
    filled: int


def find_layout(
    head: list[Record], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Layout:
    """Work out the layout from the first rows that are not blank.

    Args:
        head: Those rows.
        options: What the user said.
        expected: Names that the header is likely to hold.
        notes: Receives each guess.
    """
    check_columns(max(len(cells) for _, cells in head))
    rows = [[clean(cell) for cell in cells] for _, cells in head]
    body = rows[len(rows) // 2 :]  # Clear of any title.
    fills = Counter(column for row in body for column, cell in enumerate(row) if cell)
    dense = sorted(column for column, count in fills.items() if 2 * count >= len(body))
    top = 0 if options.header_row else _first_full_row(rows, dense, expected)
    if top:
        title = " ".join(filter(None, rows[0]))[:60]
        notes.append(
            f"Skipped what is above row {head[top][0]} as a title, starting {title!r} "
            "(--header-row overrides this)."
        )
    first, below = rows[top], rows[top + 1 :]
    has_header = True if options.header_row else options.header
    if has_header is None:
        has_header = bool(set(first) & set(expected)) or not _looks_like_data(first, below)
        if not has_header:
            notes.append(
                f"Row {head[top][0]} looks like data, so the columns are called 'column 1', "
                "'column 2' and so on (--header overrides this)."
            )
    usual = Counter(map(len, below or [first])).most_common(1)[0][0]
    if not has_header:
        width = max(usual, len(first))
        return Layout(_names([""] * width, notes), [], head[top][0], len(dense))
    cells = first
    if usual == len(first) + 1 and usual - 1 in dense and _all_differ([row[0] for row in below]):
        notes.append("The header is one name short, so the first column was taken as row names.")
        cells = ["row", *first]
    elif usual > len(first) and dense and dense[-1] >= len(first):
        raise InputError(
            f"Row {head[top][0]} has {len(first)} column names, but the rows below have {usual} "
            "cells. Add the names, or pass --header-row, --no-header or --separator."
        )
    start = head[top][0] + 1
    if len(below) > 3 and _holds_units(below[0], below[1:]):
        notes.append(f"Skipped row {head[top + 1][0]}, which holds units or more column names.")
        start = head[top + 1][0] + 1
    return Layout(_names(cells, notes), first, start, len(dense))


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _first_full_row(rows: list[list[str]], dense: list[int], expected: Collection[str]) -> int:
    """The first row that fills the usual columns. The corner above row names may be blank."""
    for position, row in enumerate(rows):
        if row[0].startswith("# ") and len(row) <= max(dense, default=0):
            continue
        named = sum(column < len(row) and bool(row[column]) for column in dense)
        blank_corner = bool(dense) and dense[0] < len(row) and not row[dense[0]]
        enough = named + blank_corner >= min(len(dense), max(2, math.ceil(0.6 * len(dense))))
        if enough or (named > 1 and set(row) & set(expected)):
            # A title with a few commas in it is still followed by the real names.
            later = (p for p in range(position, len(rows)) if set(rows[p]) & set(expected))
            known = next(later, position)
            fuller = sum(map(bool, rows[known])) >= sum(map(bool, row))
            return known if fuller and known < position + 10 else position
    return 0


def _is_number(cell: str) -> bool:
    return not math.isnan(parse_number(cell, "."))


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row is numbers above numbers, and recurring values above recurring values."""
    numbers = [parse_number(cell, ".") for cell in row if _is_number(cell)]
    if len(numbers) > 2 and numbers == [numbers[0] + step for step in range(len(numbers))]:
        return False  # Columns called 0, 1, 2 or 2021, 2022, 2023.
    below = [other for other in below if other != row]  # A header may be repeated.
    alike = 0
    for column, cell in enumerate(row[:50]):
        others = _column(below, column)
        if cell.lower() in MISSING_MARKS or not others:
            continue
        if 2 * sum(map(_is_number, others)) > len(others):
            if not _is_number(cell):
                return False
            alike += 1
        elif cell in others:
            alike += 1
        elif 4 * len(set(others)) <= len(others):
            return False
    return 2 * alike >= len(row[:50])


def _holds_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has words above numbers, and nothing that could be data."""
    above_numbers = above_text = 0
    for column, cell in enumerate(row[:50]):
        others = _column(below[:20], column)
        if cell.lower() in MISSING_MARKS or cell.lower() in GAP_WORDS or not others:
            continue
        if _is_number(cell) or cell in others:
            return False
        if all(map(_is_number, others)):
            above_numbers += 1
        else:
            above_text += 1
    return above_numbers > (1 if above_text else 0)


def _column(rows: list[list[str]], column: int) -> list[str]:
    cells = (row[column] for row in rows if column < len(row))
    return [cell for cell in cells if cell.lower() not in MISSING_MARKS]


def _names(cells: list[str], notes: list[str]) -> list[str]:
    """Name the nameless by position, and number the repeats."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = tidy_name(cell) or f"column {position}"
        if name in names:
            notes.append(f"{name!r} names two columns; the later is now '{name} ({position})'.")
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
