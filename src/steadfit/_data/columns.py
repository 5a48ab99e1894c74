"""A column's frozen type, and how its cells become numbers or codes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from steadfit._data.cells import as_text, cell_text, distinct, spread
from steadfit._data.dates import DATE_ORDERS, calendar, needing_order, parse_dates, seconds
from steadfit._data.dialect import Dialect
from steadfit._data.encoded import Problems, tally
from steadfit._data.numbers import (
    AMBIGUOUS,
    BOOLEANS,
    GAP_WORDS,
    decimal_shown,
    first_ambiguous,
    parse_number,
    parse_numbers,
    plain_numbers,
    without_unit,
)
from steadfit._errors import InputError

Kind = Literal["number", "boolean", "date", "category", "text", "image"]
CALENDAR_PARTS = ("month", "weekday", "hour")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@dataclass(frozen=True)
class Column:
    """What was decided about one column in training.

    Attributes:
        name: Its name in the table.
        kind: What it holds.
        levels: The categories that have a code of their own.
        rare: The categories that share the last code.
        parts: The calendar features given beside a date.
        unit: What the cells have after the number, such as "kg".
        decimal_comma: Whether the training file used it; counts where a later file does not show.
        date_order: Likewise, the order of the training file's dates.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    unit: str = ""
    decimal_comma: bool = False
    date_order: str | None = None

    @property
    def number_names(self) -> list[str]:
        """The names of the numbers that the column turns into."""
        if self.kind not in ("number", "boolean", "date"):
            return []
        return [self.name, *(f"{self.name} ({part})" for part in self.parts)]


def encode_numbers(
    column: Column, cells: pd.Series, dialect: Dialect, problems: Problems
) -> np.ndarray:
    """Encode a numeric, boolean or date column, shape `(rows, len(column.number_names))`."""
    if column.kind == "date":
        stamps = _read_dates(column, cells, dialect, problems)
        parts = [CALENDAR_PARTS.index(part) for part in column.parts]
        return np.column_stack([stamps, calendar(stamps)[:, parts]])
    values = _read_numbers(column, cells, dialect, problems)
    if infinite := int(np.isinf(values).sum()):
        problems[column.name, "held an infinite value and counted as missing", "inf"] += infinite
        values = np.where(np.isinf(values), np.nan, values)
    return values[:, None]


def typed_numbers(cells: pd.Series) -> np.ndarray | None:
    """The values of a column whose dtype is a number, a boolean or a duration."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind == "c":
        raise InputError(
            f"Complex data not supported: split {cells.name!r} into real and imaginary parts."
        )
    return cells.to_numpy(np.float64, na_value=np.nan) if cells.dtype.kind in "biuf" else None


def _read_numbers(
    column: Column, cells: pd.Series, dialect: Dialect, problems: Problems
) -> np.ndarray:
    if (values := typed_numbers(cells)) is not None:
        return values
    if cells.dtype == object:  # What is a number already owes nothing to the decimal mark.
        typed = np.array([isinstance(cell, Real) for cell in cells], bool)
        values = np.empty(len(cells))
        values[typed] = cells[typed].to_numpy(float)
        values[~typed] = _read_numbers(column, as_text(cells[~typed]), dialect, problems)
        return values
    points = dialect.reads_points(column.name) and not column.decimal_comma
    if points and (values := plain_numbers(cells)) is not None:
        return values
    codes, written = distinct(cells)
    texts = without_unit(written, column.unit)
    mark = dialect.decimal(column.name) or ("," if column.decimal_comma else None)
    if mark is None and (example := first_ambiguous(texts)) and not (mark := decimal_shown(texts)):
        if dialect.separator == ";" or (dialect.separator and "," in example):
            raise InputError(
                f"{_place(cells, codes, texts, example)} holds {example!r}, and nothing in the "
                "file shows whether that is a decimal mark or a thousands mark. "
                "Pass --decimal point or --decimal comma."
            )
        fault = "had a comma read as a thousands mark (--decimal overrides this)"
        grouped = texts.str.fullmatch(AMBIGUOUS) & texts.str.contains(",")
        problems.update(_count(column, fault, codes, written, grouped.to_numpy()))
    values = parse_numbers(texts, mark or ".")
    answers = BOOLEANS if column.kind == "boolean" else {"true": 1.0, "false": 0.0}
    unread = np.isnan(values)
    values[unread] = [answers.get(text.lower(), np.nan) for text in texts[unread].tolist()]
    fault = (
        f"held no {'yes or no' if column.kind == 'boolean' else 'number'} and counted as missing"
    )
    problems.update(_count(column, fault, codes, written, _unread(values, texts)))
    return spread(values, codes, np.nan)


def _read_dates(
    column: Column, cells: pd.Series, dialect: Dialect, problems: Problems
) -> np.ndarray:
    if cells.dtype.kind == "M" and not isinstance(cells.dtype, pd.ArrowDtype):
        return seconds(cells)
    codes, texts = distinct(cells)
    order = dialect.date_order(column.name)
    values = parse_dates(texts, order or column.date_order or "dmy")
    if order is None and len(needing_order(texts)):
        doubtful = np.nan_to_num(parse_dates(texts, "dmy") - parse_dates(texts, "mdy")) != 0
        if doubtful.any() and column.date_order is None:
            example = texts[doubtful].iloc[0]
            raise InputError(
                f"{_place(cells, codes, texts, example)} holds {example!r}, and no date there "
                "shows whether the day or the month comes first. Pass --date-order dmy or "
                "--date-order mdy (in Python, convert the column with pandas.to_datetime)."
            )
        assumed = DATE_ORDERS[column.date_order or "dmy"]
        fault = f"had the date read {assumed}, as in training (--date-order overrides this)"
        problems.update(_count(column, fault, codes, texts, doubtful))
    fault = "held no date and counted as missing"
    problems.update(_count(column, fault, codes, texts, _unread(values, texts)))
    return spread(values, codes, np.nan)


def _unread(values: np.ndarray, texts: pd.Series) -> np.ndarray:
    return np.isnan(values) & ~texts.str.lower().isin(GAP_WORDS).to_numpy()


def _place(cells: pd.Series, codes: np.ndarray, texts: pd.Series, text: str) -> str:
    row = cells.index[np.argmax(codes == np.argmax(texts == text))]
    return f"Row {row} of the column {cells.name!r}"


def _count(
    column: Column, fault: str, codes: np.ndarray, texts: pd.Series, faulty: np.ndarray
) -> Problems:
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    return tally(column.name, fault, texts[faulty].tolist(), counts[faulty].tolist())


def level(text: str) -> str:
    """A category or text with composed accents, single spaces and straight quotes and dashes."""
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(_STRAIGHT)


def _loosely(name: str) -> str:
    """What is left of a category after a spreadsheet has been at it: `01` is `1.0`, `A` is `a`."""
    if re.fullmatch(r"-?[0-9]{1,15}(?:[.,][0-9]+)?", name):
        return cell_text(parse_number(name.replace(",", "."), "."))
    return name.casefold()


def encode_category(column: Column, cells: pd.Series, problems: Problems) -> np.ndarray:
    """Give each cell its code. An unknown spelling counts if only one category resembles it."""
    known = {name: code for code, name in enumerate(column.levels)}
    known |= dict.fromkeys(column.rare, len(column.levels))
    codes, texts = distinct(cells)
    names = [level(text) for text in texts.tolist()]
    if unknown := [name for name in names if name not in known]:
        loose = {name: _loosely(name) for name in known}
        counts = Counter(loose.values())
        similar = {key: known[name] for name, key in loose.items() if counts[key] == 1}
        known |= {name: similar.get(_loosely(name), -1) for name in unknown}
    values = np.array([known[name] for name in names], np.int32)
    fault = "held a category not seen in training and counted as missing"
    problems.update(_count(column, fault, codes, texts, values < 0))
    return spread(values, codes, -1)
