"""Proposing a text file's separator, and splitting its lines into cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from itertools import chain, count, tee
from typing import Any

from steadfit._data import limits
from steadfit._data.grid import note_rows
from steadfit._data.header import Record
from steadfit._data.numbers import PLAIN
from steadfit._data.options import SEPARATORS
from steadfit._errors import InputError

# The csv module's limit on a cell is shared by all who import it, so ours is set on a new instance.
_SPEC: Any = find_spec("_csv")
_SPEC.loader.exec_module(csv := module_from_spec(_SPEC))
csv.field_size_limit(limits.CELL.most)
_BARE = "\t|"  # Files with these separators are often written with no quoting at all.


def split_cells(
    lines: Iterator[str], separator: str | None, notes: list[str]
) -> tuple[str, Iterator[Record]]:
    """Find the separator unless it is given, and return it with the rows."""
    head = list(limits.take(lines, 300, 2**21, len)) or [""]
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0]):  # As Excel understands it.
        separator, head[0] = separator or hint[1], "\n"
    guessed, separator = separator is None, separator or _propose_separator(head)
    if guessed and separator != ",":
        name = next(name for name, mark in SEPARATORS.items() if mark == separator)
        notes.append(f"Split the cells at each {name} (--separator overrides this).")
    return separator, _records(chain(head, lines), separator, _shape(head, separator)[1], notes)


def _rows(lines: Iterable[str], separator: str, **quoting: Any) -> Any:
    lines = map(str.strip, lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **quoting)


def _shape(lines: list[str], separator: str) -> tuple[float, int]:
    """The share of rows that have the usual number of cells, 0 if that is one; and that number."""
    widths, rows = Counter({1: 0}), _rows(lines, separator)
    with suppress(csv.Error):
        widths.update(len(row) for row in rows if any(row) and row[0][:2] != "# ")
    usual = max(widths, key=lambda width: (widths[width], width))
    return widths[usual] / widths.total() if usual > 1 else 0, usual


def _propose_separator(lines: list[str]) -> str:
    """The one that gives the steadiest number of cells. Commas lose ties: numbers hold them."""
    scores = {separator: _shape(lines, separator)[0] for separator in "\t;|,"}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    words = [word for line in lines[-20:] for word in line.split(maxsplit=50)[:50]]
    numeric = 2 * sum(bool(re.fullmatch(PLAIN, word)) for word in words) >= len(words)
    return " " if numeric and _shape(lines, " ")[0] > 0.9 else ","


def _records(
    lines: Iterator[str], separator: str, width: int, notes: list[str]
) -> Iterator[Record]:
    """Read each row by the rules if it keeps them, so that a stray quote swallows no others."""
    mended, spanning, reread = list[int](), list[int](), 0
    rows = _rows(lines := tee(lines)[0], separator, strict=True)
    for number in count(1):
        start, place = tee(lines)[1], rows.line_num
        try:
            if (cells := next(rows, None)) is None:
                break
            if mended and separator in _BARE and _spans_rows(cells, separator):
                raise csv.Error
        except csv.Error:
            # Stray quotes in every line could each send the reader to the end of the file.
            reread += rows.line_num - place
            hopeless = reread > number + limits.CELL.most
            if hopeless or not (found := _mend(number, start, separator, width)):
                raise InputError(
                    f"Row {number} has a quote that is not closed where its cell ends. "
                    'Close it, and write a quote inside a cell as "".'
                ) from None
            cells, lines = found
            rows = _rows(lines, separator, strict=True)
            mended.append(number)
        if _spans_rows(cells, separator):
            spanning.append(number)
        yield number, cells
    note_rows(notes, "Kept stray quotes as text in {:,} row(s)", mended)
    note_rows(notes, "{:,} row(s) span lines. If those are rows, mend the quotes", spanning)


def _spans_rows(cells: list[str], separator: str) -> bool:
    """Two stray quotes that pair up break no rule, but enclose the separators of a whole row."""
    return "\n" in (text := "".join(cells)) and text.count(separator) >= len(cells) - 1


def _mend(
    number: int, lines: Iterator[str], separator: str, width: int
) -> tuple[list[str], Iterator[str]] | None:
    """Read a row in the first way that gives the usual width, and return the lines after it."""
    lines, rest = tee(lines)
    with suppress(csv.Error):
        cells = next(_rows(rest, separator, strict=True, escapechar="\\"))
        if len(cells) == width and not (separator in _BARE and _spans_rows(cells, separator)):
            return cells, rest
    limits.CELL.check(len(line := next(lines).rstrip("\n")), f"Row {number}")
    as_written = [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in line.split(separator)]
    readings = as_written, next(_rows([line], separator))
    return next(((cells, lines) for cells in readings if len(cells) == width), None)
