"""What is known about a file that its cells do not show one by one.

Readers leave text as text, since only a fitted model knows that `01` is a code. What else it
takes to read a cell travels in `frame.attrs`, which pandas keeps when rows or columns are picked.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit._errors import listing
from steadfit.data._cells import as_text, distinct, sample
from steadfit.data._dates import DATE_ORDERS, needing_order, order_shown
from steadfit.data._numbers import decimal_shown, first_ambiguous
from steadfit.data._options import ReadOptions

_KEY = "steadfit"
_MARKS = {"point": ".", "comma": ","}
_SAMPLE = 200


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

    def decimal(self, name: str) -> str | None:
        """A column's decimal mark: as told, as it shows, or as the rest of the file does."""
        if self.options.decimal:
            return _MARKS[self.options.decimal]
        return _own_or_shared(self.decimals, name) or ("." if self.separator == "," else None)

    def date_order(self, name: str) -> str | None:
        """A column's date order: as told, as it shows, or as the rest of the file does."""
        return self.options.date_order or _own_or_shared(self.date_orders, name)

    def learn(self, frame: pd.DataFrame) -> list[str]:
        """Take in what more rows show, keeping earlier findings, and describe the new guesses."""
        commas, grouped, notes = [], [], []
        for name, dtype in frame.dtypes.items():
            if dtype.kind != "O" or name in self.decimals or name in self.date_orders:
                continue
            texts = as_text(sample(frame[name], _SAMPLE))
            if 2 * len(needing_order(texts)) > len(texts):
                notes += self._learn_order(name, frame[name])
            elif self.options.decimal is None and texts.str.contains("[0-9][.,][0-9]").any():
                example = first_ambiguous(texts)
                mark = decimal_shown(texts)
                if example and not mark:
                    mark = decimal_shown(distinct(frame[name])[1])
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
