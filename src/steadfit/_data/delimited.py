"""Proposing a text file's separator and style of quoting, and splitting it by them."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import Any

from steadfit._data import limits
from steadfit._data.numbers import PLAIN
from steadfit._data.options import SEPARATORS
from steadfit._errors import InputError

Record = tuple[int, list[str]]  # A row's number and its cells.
_FIELD_LIMIT = threading.Lock()


def split_cells(
    lines: Iterator[str], separator: str | None, notes: list[str]
) -> tuple[str, Iterator[Record]]:
    """Find the separator unless it is given, and return it with the rows."""
    head, size = [], 0
    while size < 2**21 and (line := next(lines, None)):
        head.append(line)
        size += len(line)
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # As Excel understands it.
        separator, head[0] = separator or hint[1], "\n"
    if separator is None:
        separator = _propose_separator(head[:300])
        if separator != ",":
            name = next(name for name, mark in SEPARATORS.items() if mark == separator)
            notes.append(f"Split the cells at each {name} (--separator overrides this).")
    quoting = _propose_quoting(head, separator, notes)
    return separator, _records(chain(head, lines), separator, quoting)


def _rows(lines: Iterable[str], separator: str, **quoting: Any) -> Iterator[list[str]]:
    """Parse under our limit on a cell, which is the whole process's and so is put back."""
    lines = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **quoting)
    while True:
        with _FIELD_LIMIT:
            before = csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
            try:
                row = next(reader, None)
            finally:
                csv.field_size_limit(before)
        if row is None:
            return
        yield row


def _steadiness(lines: list[str], separator: str) -> float:
    """The share of rows that have the usual number of cells, or 0 if that is one."""
    widths = Counter({1: 0})
    with suppress(csv.Error):
        widths.update(
            len(row) for row in _rows(lines, separator) if any(row) and row[0][:2] != "# "
        )
    usual = max(widths, key=lambda width: (widths[width], width))
    return widths[usual] / widths.total() if usual > 1 else 0


def _propose_separator(lines: list[str]) -> str:
    """The one that gives the steadiest number of cells. Commas lose ties: numbers hold them."""
    scores = {separator: _steadiness(lines, separator) for separator in "\t;|,"}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    words = [word for line in lines[-20:] for word in line.split(maxsplit=50)[:50]]
    numeric = 2 * sum(bool(re.fullmatch(PLAIN, word)) for word in words) >= len(words)
    return " " if numeric and _steadiness(lines, " ") > 0.9 else ","


def _propose_quoting(lines: list[str], separator: str, notes: list[str]) -> dict[str, Any]:
    """The first style whose rules the lines keep: doubled quotes, backslashes, or neither."""
    styles: list[dict[str, Any]] = [{"strict": True}, {"strict": True, "escapechar": "\\"}]
    broken = False  # Whether any cell has a line break, which only strict quotes can hold.
    for style in styles:
        unread = iter([*lines, '"\n'])  # The quote closes a cell that runs on past these lines.
        with suppress(csv.Error):
            for row in _rows(unread, separator, **style):
                broken |= "\n" in "".join(row)
        if next(unread, None) is None:
            return style
    if broken and separator not in "\t|":
        return styles[0]
    notes.append("Some quotes do not enclose a whole cell, so each line was read as one row.")
    bare = separator in "\t|" and '"' not in lines[0]
    return {"quoting": csv.QUOTE_NONE} if bare else {}


def _records(lines: Iterator[str], separator: str, quoting: dict[str, Any]) -> Iterator[Record]:
    """Number the rows, and let no stray quote swallow those below it."""
    rows = _rows(lines, separator, **quoting)
    for number in count(1):
        try:
            cells = next(rows, None)
            if cells is None:
                return
            if not quoting and "\n" in "".join(cells):
                raise csv.Error
        except csv.Error as error:
            if "field limit" in str(error):
                raise limits.long_cell(number) from None
            raise InputError(
                f"Row {number} has a quote that is not closed where its cell ends. "
                'Close it, and write a quote inside a cell as "".'
            ) from None
        yield number, cells
