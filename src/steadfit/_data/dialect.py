"""What is known about a file that its cells do not show one by one.

Readers leave text as text, since only a fitted model knows that `01` is a code. What else it
takes to read a cell travels in `frame.attrs`, which pandas keeps when rows or columns are picked.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit._data.cells import as_text, distinct, sample
from steadfit._data.dates import DATE_ORDERS, DAY_AND_MONTH, order_shown
from steadfit._data.numbers import decimal_shown, first_ambiguous, shared_unit, without_unit
from steadfit._data.options import ReadOptions
from steadfit._errors import listing

_KEY = "steadfit"
_MARKS = {"point": ".", "comma": ","}
_SAMPLE = 200
# Quick looks at a sample, one cell to a line, which settle most columns.
_DAY_AND_MONTH = re.compile(f"^{DAY_AND_MONTH}", re.MULTILINE)
_MARKED = re.compile(r"[0-9][.,][0-9]")
_FRACTION = re.compile(r"^-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))$", re.MULTILINE)


@dataclass
class Dialect:
    """The conventions of one file, as far as it has been read.

    Attributes:
        options: What the user said, which overrules the rest.
        folder: Where relative image paths start.
        separator: The separator, for delimited text.
        decimals: The decimal mark of each column whose cells prove one.
        date_orders: The date order of each column whose cells prove one.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    folder: Path = Path()
    separator: str | None = None
    decimals: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> "Dialect":
        return self  # pandas copies `attrs` on every access to a column.

    def attach(self, frame: pd.DataFrame) -> None:
        """Let the dialect travel with the frame."""
        frame.attrs[_KEY] = self

    def path(self, cell: str) -> str:
        """Where the file that a cell names is, whichever slashes it is written with."""
        return os.path.join(self.folder, cell.replace("\\", "/"))

    def decimal(self, name: str) -> str | None:
        """A column's decimal mark: as told, as it shows, or as the rest of the file does."""
        if self.options.decimal:
            return _MARKS[self.options.decimal]
        return _own_or_shared(self.decimals, name) or ("." if self.separator == "," else None)

    def reads_points(self, name: str) -> bool:
        """Whether `1.234` in this column is surely a little over one."""
        mark = self.decimal(name)
        return mark == "." or (mark is None and self.separator != ";")

    def date_order(self, name: str) -> str | None:
        """A column's date order: as told, as it shows, or as the rest of the file does."""
        return self.options.date_order or _own_or_shared(self.date_orders, name)

    def learn(self, frame: pd.DataFrame) -> list[str]:
        """Take in what more rows show, keeping earlier findings, and describe the new guesses."""
        commas, grouped, notes = [], [], []
        for name, dtype in frame.dtypes.items():
            if dtype.kind != "O" or name in self.decimals or name in self.date_orders:
                continue
            cells = sample(frame[name], _SAMPLE)
            joined = "\n".join(cell for cell in cells.tolist() if isinstance(cell, str))
            if _DAY_AND_MONTH.search(joined):
                notes += self._learn_order(name, frame[name])
            if self.options.decimal or not _MARKED.search(joined):
                continue
            if "," not in joined and _FRACTION.search(joined):
                self.decimals[name] = "."
                continue
            texts = as_text(cells)
            texts = without_unit(texts, shared_unit(texts))
            mark, example = decimal_shown(texts), first_ambiguous(texts)
            if mark:
                self.decimals[name] = mark
            if mark == ",":
                commas.append(name)
            elif example:
                grouped.append((name, example))
        if commas:
            notes.append(
                f"Read the comma as the decimal mark in {listing(commas, most=4)} "
                "(--decimal overrides this)."
            )
        return notes + [
            f"Read {example!r} in {name!r} as having a thousands mark (--decimal overrides this)."
            for name, example in grouped
            if (mark := self.decimal(name)) and mark not in example
        ]

    def _learn_order(self, name: str, column: pd.Series) -> list[str]:
        if self.options.date_order or not (order := order_shown(distinct(column)[1])):
            return []
        self.date_orders[name] = order
        return [f"Read the dates in {name!r} {DATE_ORDERS[order]} (--date-order overrides this)."]


def _own_or_shared(findings: dict[str, str], name: str) -> str | None:
    if name in findings:
        return findings[name]
    shared = set(findings.values())
    return shared.pop() if len(shared) == 1 else None


def dialect_of(frame: pd.DataFrame) -> Dialect:
    """The dialect that a reader attached, or for a user's own frame the one that it shows."""
    dialect = frame.attrs.get(_KEY)
    if not isinstance(dialect, Dialect):
        dialect = Dialect()
        dialect.learn(frame)
    return dialect
