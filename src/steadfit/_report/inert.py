"""Showing users' text without letting it steer a terminal, a page or a spreadsheet."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Control characters, direction marks, and the halves of characters that cannot be encoded.
_UNSEEN = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A formula does harm through a call, a pipe to another program, or a cell of another file.
_LIVE = r"(?s:\s*(?:=|[-+@].*?(?:\w\s*\(|\||!\$?[A-Za-z]+\$?\d)))"
# An apostrophe before this is taken off in reading, so one that was there all along is doubled.
_GUARDED = r"'*(?:\s*[-=+@]|[\t\r])"
_GUARD, _UNGUARD = re.compile(f"^(?={_LIVE}|'{_GUARDED})"), re.compile(f"^'(?={_GUARDED})")


def inert(text: object, *, keep: str = "") -> str:
    r"""Spell out the characters that act instead of showing, except those in `keep`.

    Examples:
        >>> inert("a\x1b[31m\n"), inert("a\tb\n", keep="\n")
        ('a\\x1b[31m\\n', 'a\\tb\n')
    """
    return _UNSEEN.sub(lambda hit: hit[0] if hit[0] in keep else ascii(hit[0])[1:-1], str(text))


def as_text_cell(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return _GUARD.sub("'", cell)


def as_text_cells(cells: "pd.Series") -> "pd.Series":
    """Do that for a column.

    Examples:
        >>> import pandas as pd
        >>> as_text_cells(pd.Series(["=1+1", "@SUM(A1)", "-1", "+A", "@name", "a=b"])).tolist()
        ["'=1+1", "'@SUM(A1)", '-1', '+A', '@name', 'a=b']
    """
    return cells.astype(object).map(as_text_cell, na_action="ignore")


def from_text_cells(cells: "pd.Series") -> "pd.Series":
    """Undo `as_text_cells`. A cell whose apostrophe the spreadsheet removed is left as it is."""
    plain = cells.astype(object).map(lambda cell: _UNGUARD.sub("", cell), na_action="ignore")
    return plain.astype(object)


def inert_csv(
    table: "pd.DataFrame",
    *,
    header: bool = True,
    shown: bool = False,
    line_end: str = "\r\n",
    separator: str = ",",
) -> str:
    """Write a table as CSV in which no name and no cell runs as a formula.

    Args:
        table: Columns of text, and of numbers, which are written with six digits.
        header: Whether to write the names.
        shown: Whether it may reach a terminal, so that control characters are spelt out.
        line_end: What ends a row.
        separator: What stands between cells.
    """

    def guarded(cells: "pd.Series") -> "pd.Series":
        cells = as_text_cells(cells)
        return (
            cells.map(lambda cell: inert(cell, keep="\t\n"), na_action="ignore") if shown else cells
        )

    safe = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, guarded(table.iloc[:, position]))
    names = guarded(table.columns.to_series()).tolist() if header else False
    return safe.to_csv(
        index=False, header=names, sep=separator, lineterminator=line_end, float_format="%.6g"
    )
