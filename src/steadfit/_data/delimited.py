"""Proposing a text file's separator and style of quoting, and splitting it by them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from typing import Any

from steadfit._data import limits
from steadfit._data.numbers import PLAIN
from steadfit._data.options import SEPARATORS
from steadfit._errors import InputError

Record = tuple[int, list[str]]  # A row's number and its cells.

# The csv module's limit on a cell is shared by all who import it, so ours is set on a new instance.
_SPEC: Any = find_spec("_csv")
_SPEC.loader.exec_module(csv := module_from_spec(_SPEC))
csv.field_size_limit(limits.MAX_CELL_CHARACTERS)


def split_cells(
    blocks: Iterator[list[str]], separator: str | None, notes: list[str]
) -> tuple[str, Iterator[Record]]:
    """Find the separator unless it is given, and return it with the rows of the blocks of lines."""
    head = list(chain(*islice(filter(None, blocks), 2)))
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0]):  # As Excel understands it.
        separator, head[0] = separator or hint[1], "\n"
    if separator is None:
        separator = _propose_separator(head[:300])
        if separator != ",":
            name = next(name for name, mark in SEPARATORS.items() if mark == separator)
            notes.append(f"Split the cells at each {name} (--separator overrides this).")
    quoting = _propose_quoting(head, separator, notes)
    return separator, _records(chain(head, chain.from_iterable(blocks)), separator, quoting, notes)


def _rows(lines: Iterable[str], separator: str, **quoting: Any) -> Iterator[list[str]]:
    lines = map(str.strip, lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **quoting)


def _steadiness(lines: list[str], separator: str) -> float:
    """The share of rows that have the usual number of cells, or 0 if that is one."""
    widths, rows = Counter({1: 0}), _rows(lines, separator)
    with suppress(csv.Error):
        widths.update(len(row) for row in rows if any(row) and row[0][:2] != "# ")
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
    broken = False  # Whether any cell has a line break, which only strict quotes can hold.
    for escape in (None, "\\"):
        unread = iter([*lines, '"\n'])  # The quote closes a cell that runs on past these lines.
        with suppress(csv.Error):
            for row in _rows(unread, separator, strict=True, escapechar=escape):
                broken |= "\n" in "".join(row)
            if separator in "\t|" and not lines[-1].endswith("\n"):
                break  # The file ends inside that cell, so its quote was only text.
        if next(unread, None) is None:
            return {"strict": True, "escapechar": escape}
    if broken and separator not in "\t|":
        return {"strict": True}
    notes.append("Some quotes do not enclose a whole cell, so each line was read as one row.")
    return {"quoting": csv.QUOTE_NONE} if separator in "\t|" and '"' not in lines[0] else {}


def _records(
    lines: Iterator[str], separator: str, quoting: dict[str, Any], notes: list[str]
) -> Iterator[Record]:
    """Number the rows, and let no stray quote swallow those below it in silence."""
    number, noted = 0, False
    try:
        for cells in _rows(lines, separator, **quoting):
            if "\n" in (text := "".join(cells)) and not quoting:
                raise csv.Error
            number += 1
            # Two stray quotes that pair up break no rule, so this can only be pointed out.
            if "\n" in text and not noted and (noted := text.count(separator) >= len(cells) - 1):
                notes.append(f"Row {number} spans lines. If they are rows, mend its quotes.")
            yield number, cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.long_cell(number + 1) from None
        raise InputError(
            f"Row {number + 1} has a quote that is not closed where its cell ends. "
            'Close it, and write a quote inside a cell as "".'
        ) from None
