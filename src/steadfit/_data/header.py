"""Finding the column names among a file's first rows."""

import math
from collections import Counter
from collections.abc import Collection
from itertools import accumulate, compress
from typing import NamedTuple

from steadfit._data.cells import MISSING_MARKS, clean, essence, tidy_name
from steadfit._data.limits import check_columns
from steadfit._data.numbers import GAP_WORDS, is_number, parse_number
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError

Record = tuple[int, list[str]]  # A row's number and its cells.
Rows = list[list[str]]
_GAPS = MISSING_MARKS | GAP_WORDS


class Layout(NamedTuple):
    """Where a table starts and what shape it has."""

    names: list[str]
    headers: Rows  # To know these rows when they come again.
    start: int  # The number of the first row that may hold data.
    filled: int  # How many columns are filled in most rows.


def find_layout(
    head: list[Record], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Layout:
    """Work out the layout from the first rows that are not blank, and names to expect there."""
    check_columns(max(len(cells) for _, cells in head))
    numbers, rows = [n for n, _ in head], [list(map(clean, cells)) for _, cells in head]
    known = set(map(essence, expected))
    body = rows[len(rows) // 2 :]  # Clear of any title.
    fills = Counter(column for row in body for column, cell in enumerate(row) if cell)
    dense = sorted(column for column, count in fills.items() if 2 * count >= len(body))
    top = 0 if options.header_row else _first_full_row(rows, dense, known)
    first, below = rows[top], rows[top + 1 :]
    usual = Counter(map(len, below or [first])).most_common(1)[0][0]
    told = True if options.header_row else options.header
    named = _holds(first, known) or not _looks_like_data(first, below) if told is None else told
    end = top + named
    several = named and not options.header
    if several and top and numbers[top - 1] == numbers[top] - 1 and _groups(rows[top - 1], first):
        top -= 1
    while several and end < top + 3 and _holds_more_names(rows[end - 1], rows[end:]):
        end += 1
    if top:
        notes.append(
            f"Skipped what is above row {numbers[top]} as a title, starting "
            f"{' '.join(filter(None, rows[0]))[:60]!r} (--header-row overrides this)."
        )
    if not named and told is None:
        notes.append(
            f"Row {numbers[top]} looks like data, so the columns are called 'column 1', "
            "'column 2' and so on (--header overrides this)."
        )
    if not named:
        return Layout(_unique([""] * max(usual, len(first)), notes), [], numbers[top], len(dense))
    if end > top + 1:
        notes.append(
            f"Read rows {numbers[top]} to {numbers[end - 1]} as one header of names, groups "
            "or units (--header keeps it to one row, and --header-row picks the first)."
        )
        first = _joined(rows[top], rows[top + 1], known)
    if usual > len(first) and dense and dense[-1] >= len(first):
        if usual > len(first) + 1 or len({row[0] for row in below}) < len(below):
            raise InputError(
                f"Row {numbers[top]} has {len(first)} column names, but the rows below have {usual}"
                " cells. Add the names, or pass --header-row, --no-header or --separator."
            )
        notes.append("The header is one name short, so the first column was taken as row names.")
        first = ["row", *first]
    return Layout(_unique(first, notes), rows[top:end], numbers[end - 1] + 1, len(dense))


def _holds(row: list[str], known: set[str]) -> bool:
    return not known.isdisjoint(map(essence, row))


def _first_full_row(rows: Rows, dense: list[int], known: set[str]) -> int:
    """The first row that fills the usual columns. The corner above row names may be blank."""
    for position, row in enumerate(rows):
        if row[0].startswith("# ") and len(row) <= max(dense, default=0):
            continue
        named = sum(column < len(row) and bool(row[column]) for column in dense)
        blank_corner = bool(dense) and dense[0] < len(row) and not row[dense[0]]
        enough = named + blank_corner >= min(len(dense), max(2, math.ceil(0.6 * len(dense))))
        if enough or (named > 1 and _holds(row, known)):
            # A title with a few commas in it is still followed by the real names.
            later = (p for p in range(position, len(rows))[:10] if _holds(rows[p], known))
            found = next(later, position)
            return found if sum(map(bool, rows[found])) >= sum(map(bool, row)) else position
    return 0


def _groups(upper: list[str], lower: list[str]) -> bool:
    """Whether a row of several names has gaps, and the row below has names there."""
    gaps = (member and not group for group, member in zip(upper[1:], lower[1:], strict=False))
    return len(upper) == len(lower) and sum(map(bool, upper)) > 1 and any(gaps)


def _compare(row: list[str], below: Rows) -> Counter[str]:
    """Count how a row's first 50 cells stand to their columns.

    One is `alike` if it recurs or is a number among numbers. Other text is a `unit` above numbers,
    a `stranger` above values that recur, and `text` above anything else.
    """
    kinds = Counter[str]()
    for k, cell in enumerate(row[:50]):
        others = [r[k] for r in below if k < len(r) and r[k].lower() not in _GAPS]
        if others and cell.lower() not in _GAPS:
            numeric = 2 * sum(map(is_number, others)) > len(others)
            recur = 4 * len(set(others)) <= len(others)
            alike = cell in others or (numeric and is_number(cell))
            kinds["alike" if alike else "unit" if numeric else "stranger" if recur else "text"] += 1
    return kinds


def _looks_like_data(row: list[str], below: Rows) -> bool:
    numbers = [parse_number(cell, ".") for cell in row if is_number(cell)]
    if len(numbers) > 2 and numbers == [numbers[0] + step for step in range(len(numbers))]:
        return False  # Columns called 0, 1, 2 or 2021, 2022, 2023.
    kinds = _compare(row, [other for other in below if other != row])
    return not kinds["unit"] + kinds["stranger"] and 2 * kinds["alike"] >= len(row[:50])


def _holds_more_names(upper: list[str], rows: Rows) -> bool:
    """Whether the first of the rows holds units, questions or the members of groups."""
    if len(rows) < 2 or any(map(is_number, rows[0])):
        return False
    row, below = rows[0], rows[min(2, len(rows) - 1) : 42]  # A third row of names may follow.
    kinds, no_id = _compare(row, below), not row[0] and all(other[0] for other in below)
    if _groups(upper, row) and (kinds["unit"] or kinds["stranger"] > kinds["text"] or no_id):
        return True  # As in a survey, which repeats an answer's name wherever it was ticked.
    foreign = kinds["unit"] > (kinds.total() > kinds["unit"]) or kinds["stranger"] > 2
    return len(rows) > 3 and foreign and not kinds["alike"]


def _joined(upper: list[str], lower: list[str], known: set[str]) -> list[str]:
    """One name from two rows: the upper one, unless it is shared. An expected name wins."""
    width = max(len(upper), len(lower))
    upper, lower = (row + [""] * (width - len(row)) for row in (upper, lower))
    groups = list(accumulate(upper, lambda before, cell: cell or before, initial=""))[1:]
    spans, repeats = Counter(compress(groups, lower)), Counter(lower)
    complete = _groups(upper, lower) and all(
        repeats[b] == 1 if b else not a for a, b in zip(upper, lower, strict=True)
    )
    names = []
    for own, group, member in zip(upper, groups, lower, strict=True):
        if member and (complete or not own or spans[group] > 1):
            own = member if repeats[member] == 1 else f"{group} {member}"
        names.append(own)
    wanted = known - set(map(essence, names))
    return [
        next((other for other in others if essence(other) in wanted), name)
        for name, *others in zip(names, _unique(upper, []), _unique(lower, []), strict=True)
    ]


def _unique(cells: list[str], notes: list[str]) -> list[str]:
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
