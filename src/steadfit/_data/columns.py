"""A column's frozen type, and how its cells become numbers or codes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from steadfit._data.cells import as_text, cell_text, distinct, spread
from steadfit._data.dates import (
    DATE_ORDERS,
    DAY_AND_MONTH,
    calendar,
    is_dotted,
    parse_dates,
    parse_serials,
    seconds,
)
from steadfit._data.dialect import Dialect
from steadfit._data.encoded import Problems, tally
from steadfit._data.numbers import (
    BOOLEANS,
    GAP_WORDS,
    is_ambiguous,
    parse_number,
    parse_numbers,
    plain_columns,
    plain_numbers,
    without_unit,
)
from steadfit._errors import InputError

Kind = Literal["number", "boolean", "date", "category", "text", "image"]
CALENDAR_PARTS = ("month", "weekday", "hour")
_DAY_AND_MONTH = re.compile(DAY_AND_MONTH)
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
        separator: The training file's, for a number. A later file with another may write its
            numbers in another way too.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    unit: str = ""
    decimal_comma: bool = False
    date_order: str | None = None
    separator: str | None = None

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


def quick_numbers(
    types: list[Column], frame: pd.DataFrame, dialect: Dialect
) -> dict[str, np.ndarray]:
    """What `encode_numbers` gives, for the columns that can be read in bulk."""
    numeric = (column for column in types if column.kind == "number")
    return plain_columns(
        frame, [c.name for c in numeric if dialect.reads_points(_mark(c, dialect))]
    )


def _mark(column: Column, dialect: Dialect) -> str | None:
    return dialect.decimal(column.name, "," if column.decimal_comma else ".")


def typed_numbers(cells: pd.Series) -> np.ndarray | None:
    """The values of a column whose dtype is a number, a boolean or a duration."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind == "c":
        raise InputError(
            f"Complex data not supported: split {cells.name!r} into real and imaginary parts."
        )
    if cells.dtype.kind not in "biuf":
        return None
    if isinstance(cells.dtype, np.dtype):  # Its gaps are NaN already, and the search is slow.
        return cells.to_numpy(np.float64)
    return cells.to_numpy(np.float64, na_value=np.nan)


def _read_numbers(
    column: Column, cells: pd.Series, dialect: Dialect, problems: Problems
) -> np.ndarray:
    if (values := typed_numbers(cells)) is not None:
        return values
    if not isinstance(cells.dtype, pd.StringDtype):  # A number owes nothing to the decimal mark.
        cells = cells.astype(object)
        typed = np.array([isinstance(cell, Real | Decimal) for cell in cells], bool)
        values = np.empty(len(cells))
        values[typed] = cells[typed].to_numpy(float)
        values[~typed] = _read_numbers(column, as_text(cells[~typed]), dialect, problems)
        return values
    mark = _mark(column, dialect)
    if dialect.reads_points(mark) and (values := plain_numbers(cells)) is not None:
        return values
    codes, written = distinct(cells)
    texts = without_unit(written, column.unit)
    guessed = column.name in dialect.doubts and column.name not in dialect.decimals
    if mark is None or (dialect.from_file and guessed):
        doubtful = np.array([is_ambiguous(text) for text in texts], bool)
        commas = doubtful & np.array(["," in text for text in texts], bool)
        unsettled = doubtful if dialect.separator == ";" else commas
        if mark is None and dialect.separator and unsettled.any():
            raise InputError(
                f"{_first(cells, codes, written, unsettled)}, and nothing in the file shows "
                "whether that is a decimal mark or a thousands mark. "
                "Pass --decimal point or --decimal comma, or rewrite it, as in 1234 or 1,2340."
            )
        role = "decimal" if mark == "," else "thousands"
        fault = f"had a comma taken for the {role} mark (--decimal overrides this)"
        problems.update(_count(column, fault, codes, written, commas))
        if mark == ",":
            fault = "had a point taken for the thousands mark (--decimal overrides this)"
            problems.update(_count(column, fault, codes, written, doubtful & ~commas))
    values = parse_numbers(texts, mark or ".")
    answers = BOOLEANS if column.kind == "boolean" else {"true": 1.0, "false": 0.0}
    for position in np.flatnonzero(np.isnan(values)):
        values[position] = answers.get(texts[position].lower(), np.nan)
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
    order = dialect.date_order(column.name, column.date_order)
    values = parse_dates(texts, order or "dmy")
    if order is None or (dialect.from_file and not dialect.date_order(column.name)):
        other = values.copy()
        numeric = [k for k, text in enumerate(texts) if _DAY_AND_MONTH.match(text)]
        other[numeric] = parse_dates(
            [texts[k] for k in numeric], "dmy" if order == "mdy" else "mdy"
        )
        doubtful = np.nan_to_num(values - other) != 0
        if order is None:
            doubtful &= ~np.array([is_dotted(text) for text in texts], bool)
            values = np.where(np.isnan(values), other, values)
        if order is None and doubtful.any():
            raise InputError(
                f"{_first(cells, codes, texts, doubtful)}, and nothing settles whether the day or "
                "the month comes first. Pass --date-order dmy or --date-order mdy "
                "(in Python, convert the column with pandas.to_datetime)."
            )
        assumed = DATE_ORDERS[order or "dmy"]
        fault = f"had the date read {assumed}, as in training (--date-order overrides this)"
        problems.update(_count(column, fault, codes, texts, doubtful))
    if (unread := np.isnan(values)).any():
        values = np.where(unread, parse_serials(texts), values)
        fault = "held a number that was read as a spreadsheet's count of days"
        problems.update(_count(column, fault, codes, texts, unread & ~np.isnan(values)))
    fault = (
        f"held no date{f' written {DATE_ORDERS[order]}' if order else ''} and counted as missing"
    )
    problems.update(_count(column, fault, codes, texts, _unread(values, texts)))
    return spread(values, codes, np.nan)


def _unread(values: np.ndarray, texts: list[str]) -> np.ndarray:
    unread = np.isnan(values)
    unread[unread] = [texts[k].lower() not in GAP_WORDS for k in np.flatnonzero(unread)]
    return unread


def _first(cells: pd.Series, codes: np.ndarray, texts: list[str], faulty: np.ndarray) -> str:
    row = cells.index[np.argmax(codes == faulty.argmax())]
    return f"Row {row} of the column {cells.name!r} holds {texts[faulty.argmax()]!r}"


def _count(
    column: Column, fault: str, codes: np.ndarray, texts: list[str], faulty: np.ndarray
) -> Problems:
    if not faulty.any():
        return Counter()
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))[faulty].tolist()
    return tally(column.name, fault, [texts[k] for k in np.flatnonzero(faulty)], counts)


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
    names = [level(text) for text in texts]
    if unknown := [name for name in names if name not in known]:
        loose = {name: _loosely(name) for name in known}
        counts = Counter(loose.values())
        similar = {key: known[name] for name, key in loose.items() if counts[key] == 1}
        known |= {name: similar.get(_loosely(name), -1) for name in unknown}
    values = np.array([known[name] for name in names], np.int32)
    fault = "held a category not seen in training and counted as missing"
    problems.update(_count(column, fault, codes, texts, values < 0))
    return spread(values, codes, -1)
