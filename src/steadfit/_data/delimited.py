"""Splitting lines of text into cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from steadfit._data import limits
from steadfit._data.numbers import PLAIN
from steadfit._data.options import SEPARATORS
from steadfit._errors import InputError

Record = tuple[int, list[str]]  # A row's number and its cells.

# Ways to read a line whose quotes break the rules, in the order tried.
_REPAIRS: tuple[dict[str, Any], ...] = (
    {"escapechar": "\\", "strict": True},
    {"quoting": csv.QUOTE_NONE},
    {},
)


def split_lines(
    lines: Iterator[str], separator: str | None, notes: list[str]
) -> tuple[str, Iterator[Record]]:
    """Find the separator unless it is given, and return it with the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == 300 or size > 2**20:
            break
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # As Excel understands it.
        separator, head[0] = separator or hint[1], "\n"
    if separator is None:
        separator = _guess_separator(head)
        if separator != ",":
            name = next(name for name, mark in SEPARATORS.items() if mark == separator)
            notes.append(f"Split the cells at each {name} (--separator overrides this).")
    width, _ = _usual_width(_sample(head, separator))
    return separator, _records(chain(head, lines), separator, width, notes)


def _sample(lines: list[str], separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if any(row) and not row[0].startswith("# "):
                rows.append(row)
    except csv.Error:  # Reported, with its row, when the file is read.
        pass
    return rows


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The most common number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(1, len(rows))


def _guess_separator(lines: list[str]) -> str:
    """The one that gives the steadiest number of cells. Commas lose ties: numbers hold them."""
    scores = {}
    for separator in "\t;|,":
        rows = _sample(lines, separator)
        width, share = _usual_width(rows)
        if width > 1:
            scores[separator] = share
    if scores:
        return max(scores, key=scores.__getitem__)
    rows = _sample([line.strip() for line in lines], " ")
    width, share = _usual_width(rows)
    numeric = [bool(re.fullmatch(PLAIN, cell)) for row in rows[-20:] for cell in row[:50]]
    return " " if width > 1 and share > 0.9 and 2 * sum(numeric) >= len(numeric) else ","


def _records(
    lines: Iterator[str], separator: str, width: int, notes: list[str]
) -> Iterator[Record]:
    """Parse strictly, so that a stray quote cannot swallow the rows below it."""
    taken: list[str] = []
    returned: deque[str] = deque()

    def feed() -> Iterator[str]:
        size = 0
        while (line := returned.popleft() if returned else next(lines, None)) is not None:
            size = size + len(line) if taken else len(line)
            if size > limits.MAX_LINE_CHARACTERS:
                raise limits.long_cell(number)
            if len(line) > limits.MAX_CELL_CHARACTERS and '"' not in line:
                limits.check_columns(line.count(separator))
            taken.append(line)
            yield line.strip() + "\n" if separator == " " else line

    style: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    number, repaired, first_repair = 1, 0, 0
    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **style):
                if sum(map(len, taken)) > limits.MAX_CELL_CHARACTERS:
                    limits.check_cells(number, cells)
                taken.clear()
                yield number, cells
                number += 1
            break
        except csv.Error:
            yield number, _repair(number, taken, width, style)
            returned.extendleft(reversed(taken[1:]))
            taken.clear()
            first_repair, repaired, number = first_repair or number, repaired + 1, number + 1
    if repaired:
        notes.append(
            f"Kept stray quotes as text in {repaired:,} row(s), first in row {first_repair}."
        )


def _repair(number: int, lines: list[str], width: int, style: dict[str, Any]) -> list[str]:
    """Read the first line alone, in a way that gives the usual number of cells."""
    for repair in _REPAIRS:
        try:
            cells = next(csv.reader([lines[0].rstrip("\n")], **style, **repair))
        except csv.Error:
            continue
        if len(cells) == width:
            limits.check_cells(number, cells)
            return cells
    if sum(map(len, lines)) > limits.MAX_CELL_CHARACTERS:
        raise limits.long_cell(number)
    raise InputError(
        f"Row {number} has a quote that is not closed where its cell ends: "
        f'{lines[0].strip()[:60]!r}. Close it, and write a quote inside a cell as "".'
    )
