"""From rows of cells, with their titles, blank rows and footers, to frames of text."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, dropwhile

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit._data import limits
from steadfit._data.cells import clean, text_series
from steadfit._data.delimited import Record
from steadfit._data.header import Layout, find_layout
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_BLANK = "Skipped {count} blank row(s): {rows}."
_HEADER = "Skipped {count} repeat(s) of the header: {rows}."
_REMARK = "Skipped {count} row(s) holding a title, a remark or a total: {rows}."
_SHORT = "{count} row(s) had too few cells, so the last ones count as missing: {rows}."


class _Oddities:
    """Counts the rows of each odd kind, and remembers the first few."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.rows: dict[str, list[int]] = {}

    def add(self, kind: str, numbers: Sequence[int]) -> None:
        if numbers:
            self.counts[kind] += len(numbers)
            self.rows[kind] = [*self.rows.get(kind, []), *numbers[:5]][:5]

    def notes(self) -> list[str]:
        return [
            kind.format(
                count=f"{count:,}",
                rows="row " + ", ".join(map(str, self.rows[kind])) + " and more" * (count > 5),
            )
            for kind, count in self.counts.items()
        ]


def frames_from_rows(
    records: Iterator[Record], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield the table in pieces, indexed by row number. See `find_layout` for the arguments."""
    records = dropwhile(lambda record: record[0] < (options.header_row or 1), records)
    head, size = [], 0
    for record in records:
        if clean(text := "".join(record[1])):
            head.append(record)
            size += len(text) + len(record[1])
        if len(head) == 200 or size > limits.MAX_LINE_CHARACTERS // 4:
            break
    if not head:
        return
    layout = find_layout(head, options, expected, notes)
    body = dropwhile(lambda record: record[0] < layout.start, chain(head, records))
    oddities = _Oddities()
    most = limits.chunk_rows(len(layout.names))
    piece: list[Record] = []
    size = 0
    for record in _data_rows(body, layout, oddities):
        if len(piece) == most or size > limits.CHUNK_CHARACTERS:
            yield _frame(piece, layout.names)
            piece, size = [], 0
        piece.append(record)
        size += len("".join(record[1]))
    notes += oddities.notes()
    if piece:
        yield _frame(piece, layout.names)


def _data_rows(records: Iterator[Record], layout: Layout, odd: _Oddities) -> Iterator[Record]:
    """Keep the rows that hold data, each at the table's width.

    A total or a lone piece of text waits for what follows. Before more data it is data; before a
    repeated header or the end of the file it is not.
    """
    width = len(layout.names)
    header = _without_trailing_blanks(layout.header)
    waiting: list[Record] = []
    previous = layout.start - 1
    for number, cells in records:
        first, last = clean(cells[0]) if cells else "", clean(cells[-1]) if cells else ""
        plain = first and last and len(cells) == width and [first] != header[:1]
        filled = cells if plain else _without_trailing_blanks([clean(cell) for cell in cells])
        if not filled:
            continue
        odd.add(_BLANK, range(previous + 1, number))
        set_apart, previous = number > previous + 1, number
        if filled == header:
            odd.add(_HEADER, [number])
            odd.add(_REMARK, [row for row, _ in waiting])
            waiting.clear()
            continue
        lone = len(filled) - filled.count("") == 1 and re.search(r"[^-+\d\s.,]", filled[-1])
        if lone and layout.filled > 2 and len(cells) == 1:
            odd.add(_REMARK, [number])
        elif len(waiting) < 20 and (
            (lone and (layout.filled > 2 or (layout.filled == 2 and (set_apart or waiting))))
            or (not plain and width > 1 and _TOTAL.fullmatch(first))
        ):
            waiting.append((number, cells))
        else:
            for record in (*waiting, (number, cells)):
                yield record if len(record[1]) == width else _fit(record, width, odd)
            waiting.clear()
    odd.add(_REMARK, [row for row, _ in waiting])


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _fit(record: Record, width: int, odd: _Oddities) -> Record:
    number, cells = record
    if extra := clean("".join(cells[width:])):
        raise InputError(
            f"Row {number} has {len(cells)} cells where the table has {width} columns; "
            f"{extra[:40]!r} is left over. Put quotes around a cell that holds the separator, "
            "or pass --separator or --header-row."
        )
    if len(cells) < width:
        odd.add(_SHORT, [number])
    return number, cells[:width] + [""] * (width - len(cells))


def _frame(records: list[Record], names: list[str]) -> pd.DataFrame:
    index = pd.Index([number for number, _ in records])
    cells = pa.array([row for _, row in records], pa.large_list(pa.large_string())).flatten()
    by_column = np.arange(len(cells)).reshape(len(index), len(names)).T.ravel()
    stacked = text_series(cells.take(by_column), pd.RangeIndex(len(cells))).array
    columns = {name: stacked[k * len(index) : (k + 1) * len(index)] for k, name in enumerate(names)}
    return pd.DataFrame(columns, index=index, copy=False)
