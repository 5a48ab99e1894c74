"""What is known about a file that its cells do not show one by one.

Readers leave text as text, since only a fitted model knows that `01` is a code. What else it
takes to read a cell is settled once for the whole file, and travels in `frame.attrs`, which pandas
keeps when rows or columns are picked.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from steadfit._data.cells import arrow_text, clean
from steadfit._data.dates import DATE_ORDERS, DAY_AND_MONTH, order_shown
from steadfit._data.numbers import decimal_shown, is_ambiguous, is_number, shared_unit, without_unit
from steadfit._data.options import ReadOptions
from steadfit._errors import listing

_KEY = "steadfit"
_MARKS = {"point": ".", "comma": ",", None: None}
_SAMPLE = 200  # Cells of a column. Enough to show how it writes numbers and dates.
_TIME_OR_END = r"(?=[Tt,\s]*?(?:[0-9]{1,2}:[0-9]|\n|$))"
# Quick looks at a column, one cell to a line, which settle most.
_DAY_AND_MONTH = re.compile(f"\n *({DAY_AND_MONTH}(?:[0-9]{{2}})?){_TIME_OR_END}")
_DIGIT_FIRST = re.compile(r"\n *[0-9]")
_MARKED = re.compile(r"[.,][0-9]")
_FRACTION = re.compile(r"^-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))$", re.MULTILINE)


@dataclass
class Dialect:
    """The conventions of one file or frame.

    Attributes:
        options: What the user said, which overrules the rest.
        folder: Where relative image paths start.
        separator: The separator, for delimited text.
        from_file: Whether it is a file's, whose guesses are told to the user.
        as_in_training: Whether a model's conventions hold wherever a column proves none.
        decimals: The decimal mark of each column whose cells prove one.
        date_orders: The date order of each column whose cells prove one.
        proved: The values of those two.
        doubts: For other columns, a cell such as `1,234`.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    folder: Path = Path()
    separator: str | None = None
    from_file: bool = False
    as_in_training: bool = False
    decimals: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    proved: frozenset[str] = frozenset()
    doubts: dict[str, str] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> "Dialect":
        return self  # pandas copies `attrs` on every access to a column.

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Let the dialect travel with the frame."""
        frame.attrs[_KEY] = self
        return frame

    def path(self, cell: str) -> str:
        """Where the file that a cell names is, whichever slashes it is written with."""
        return os.path.join(self.folder, cell.replace("\\", "/"))

    def decimal(self, name: str, trained: str | None = None) -> str | None:
        """A column's decimal mark: as told, as it shows, as in training, or as the file shows."""
        return (
            _MARKS[self.options.decimal]
            or self.decimals.get(name)
            or (trained if self.as_in_training else None)
            or self._shared(".", ",")
            or ("." if self.separator == "," else "," if trained == "," else None)
        )

    def date_order(self, name: str, trained: str | None = None) -> str | None:
        """A column's date order, found likewise."""
        own = self.options.date_order or self.date_orders.get(name)
        return own or (self.as_in_training and trained) or self._shared("dmy", "mdy") or trained

    def _shared(self, *conventions: str) -> str | None:
        proved = set(conventions) & self.proved
        return proved.pop() if len(proved) == 1 else None

    def reads_points(self, mark: str | None) -> bool:
        """Whether `1.234` is surely a little over one, in a column with this decimal mark."""
        return mark == "." or (mark is None and self.separator != ";")

    def learn(self, frame: pd.DataFrame, skipped: Collection[str] = ()) -> None:
        """Take in what more rows prove about the columns that are still open."""
        closed = {*skipped, *self.decimals, *self.date_orders}
        for name, column in frame.items():
            if name in closed or not (texts := _clues(column)):
                continue
            joined = "\n" + "\n".join(texts)
            days = [] if self.options.date_order else _DAY_AND_MONTH.findall(joined)
            # Free text, of which a cell or two is a date, proves nothing.
            is_dates = days and 10 * len(_DIGIT_FIRST.findall(joined)) >= len(texts)
            if is_dates and (order := order_shown(list(set(days)))):
                self.date_orders[name] = order
            elif not self.options.decimal and _MARKED.search(joined):
                self._learn_decimal(name, texts, joined)
        self.proved = frozenset([*self.decimals.values(), *self.date_orders.values()])

    def _learn_decimal(self, name: str, texts: list[str], joined: str) -> None:
        if "," not in joined and _FRACTION.search(joined):
            self.decimals[name] = "."
            return
        texts, step = list(map(clean, texts)), -(-len(texts) // _SAMPLE)
        texts = without_unit(texts, shared_unit(texts[::step]))
        if 2 * sum(map(is_number, some := texts[::step])) < len(some):
            return
        if mark := decimal_shown(some) or decimal_shown(texts):
            self.decimals[name] = mark
        elif example := next(filter(is_ambiguous, texts), None):
            self.doubts.setdefault(name, example)

    def notes(self) -> list[str]:
        """Say what the cells proved, unless it is the usual decimal point."""
        found = {"Read the comma as the decimal mark in {} (--decimal": (self.decimals, ",")} | {
            f"Read the dates in {{}} {words} (--date-order": (self.date_orders, order)
            for order, words in DATE_ORDERS.items()
        }
        return [
            f"{note.format(listing(names, most=4))} overrides this)."
            for note, (findings, value) in found.items()
            if (names := [name for name in findings if findings[name] == value])
        ]


def _clues(column: pd.Series) -> list[str]:
    """A column's distinct texts, or none if a quick look at a long one finds no mark and digit."""
    if len(column) > _SAMPLE and isinstance(column.dtype, pd.StringDtype):
        found = arrow_text(column).drop_null().unique()
        marked = pc.match_substring_regex(found, "[-/.,] ?[0-9]").true_count
        return found.to_numpy(zero_copy_only=False).tolist() if marked else []
    cells = np.asarray(column.array) if column.dtype.kind == "O" else ()
    return list(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))


def attached_dialect(frame: pd.DataFrame) -> Dialect:
    """The dialect that a reader attached. A user's own frame has none, so it follows training."""
    dialect = frame.attrs.get(_KEY)
    return dialect if isinstance(dialect, Dialect) else Dialect()


def dialect_of(frame: pd.DataFrame) -> Dialect:
    """The dialect of training rows: their file's, or the one that the user's own frame shows."""
    dialect = attached_dialect(frame)
    if not dialect.from_file:
        dialect.learn(frame)
    return dialect
