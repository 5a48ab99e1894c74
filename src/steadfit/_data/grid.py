"""From rows of cells, with their titles, blank rows and footers, to frames of text."""

import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, dropwhile

import pandas as pd
import pyarrow as pa

from steadfit._data import limits
from steadfit._data.cells import TEXT, as_text, clean
from steadfit._data.header import Layout, Record, find_layout
from steadfit._data.numbers import is_number
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def frames_from_rows(
    records: Iterator[Record], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yield the table in pieces, indexed by row number."""
    first = options.header_row or 1
    records = (record for record in records if record[0] >= first and clean("".join(record[1])))
    if head := list(limits.take(records, 200, limits.LINE.most // 4, _size)):
        layout = find_layout(head, options, expected, notes)
        body = dropwhile(lambda record: record[0] < layout.start, chain(head, records))
        rows, most = _data_rows(body, layout, notes), limits.chunk_rows(len(layout.names))
        for row in rows:
            piece = limits.take(chain([row], rows), most, limits.CHUNK_CHARACTERS, _size)
            yield _frame(piece, layout.names)


def note_rows(notes: list[str], remark: str, rows: Sequence[int]) -> None:
    """If there are such rows, say how many and name the first few."""
    if rows:
        some = ", ".join(map(str, rows[:5])) + " and more" * (len(rows) > 5)
        notes.append(f"{remark.format(len(rows))}: row {some}.")


def _size(record: Record) -> int:
    return len(",".join(record[1]))


def _data_rows(records: Iterator[Record], layout: Layout, notes: list[str]) -> Iterator[Record]:
    """Keep the rows that hold data, each at the table's width.

    A total or a lone piece of text waits for what follows. Before more data it is data; before a
    repeated header or the end of the file it is not.
    """
    width, usual, headers = len(layout.names), layout.filled, list(map(_filled, layout.headers))
    corners, named = {header[0] for header in headers}, max(map(len, headers), default=width)
    blank, repeats, remarks, short = (array("q") for _ in range(4))
    waiting: dict[int, list[str]] = {}
    previous, totals = layout.start - 1, 0
    for number, cells in records:
        if set_apart := number > previous + 1:
            blank.extend(range(previous + 1, number))
        previous, first = number, clean(cells[0])
        plain = first and len(cells) == width and clean(cells[-1]) and first not in corners
        if total := width > 1 and bool(_TOTAL.fullmatch(first)):
            totals += 1  # In a full row, the word may also be a name, which would recur.
            total = not plain or (totals == 1 and is_number(clean(cells[-1])))
        if plain and not waiting and not total:
            yield number, cells
            continue
        filled = _filled(cells)
        alone = len(filled) - filled.count("") == 1
        remark = alone and (re.search(r"[^-+\d\s.,]", filled[-1]) or len(filled) > named)
        if filled in headers:
            repeats.append(number)
            remarks.extend(waiting)
            waiting.clear()
        elif remark and usual > 2 and len(cells) == 1:
            remarks.append(number)
        elif len(waiting) < 20 and (
            total or (remark and (usual > 2 or (usual == 2 and (set_apart or waiting))))
        ):
            waiting[number] = cells
        else:
            yield from (_fit(*row, width, short) for row in (*waiting.items(), (number, cells)))
            waiting.clear()
    remarks.extend(waiting)
    note_rows(notes, "Skipped {:,} blank row(s)", blank)
    note_rows(notes, "Skipped {:,} repeat(s) of the header", repeats)
    note_rows(notes, "Skipped {:,} row(s) holding a title, a remark or a total", remarks)
    note_rows(notes, "{:,} row(s) had too few cells, so the last ones count as missing", short)


def _filled(cells: list[str]) -> list[str]:
    """The cells without their spaces, up to the last that is not blank."""
    cells = list(map(clean, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _fit(number: int, cells: list[str], width: int, short: array) -> Record:
    if extra := clean("".join(cells[width:])):
        raise InputError(
            f"Row {number} has {len(cells)} cells where the table has {width} columns; "
            f"{extra[:40]!r} is left over. Put quotes around a cell that holds the separator, "
            "or pass --separator or --header-row."
        )
    if len(cells) < width:
        short.append(number)
    return number, cells[:width] + [""] * (width - len(cells))


def _frame(records: Iterator[Record], names: list[str]) -> pd.DataFrame:
    numbers, texts = [], []  # One flat list, since many small ones keep the collector busy.
    for number, row in records:
        numbers.append(number)
        texts += row
    cells = as_text(pd.Series(pa.array(texts, pa.large_string()), dtype=TEXT)).array
    columns = {name: cells[k :: len(names)] for k, name in enumerate(names)}
    return pd.DataFrame(columns, index=numbers, copy=False)
