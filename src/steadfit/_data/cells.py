"""Cells of any type as text, and the marks that mean "missing"."""

import json
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# "None" is absent: in a column of categories it is usually an answer, not a gap.
MISSING_MARKS = frozenset(
    {"", "?", "-", "--", "---", ".", "..", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
    | {"na", "n/a", "n.a.", "nan", "nat", "null", "(null)", "<na>", "(blank)"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_PADDING = "\0 \t\r\n\v\f\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"


def clean(text: str) -> str:
    """Strip the spaces around a cell, invisible ones included."""
    return text.strip(_PADDING)


def tidy_name(name: str) -> str:
    """A column name with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(clean(name).split()))


def columns_called(names: Collection[str], present: Collection[Any]) -> dict[str, list[Any]]:
    """Find the columns for each name. Failing an exact match, case and spacing are overlooked.

    Examples:
        >>> columns_called(["order_id", "x", "y"], ["Order Id", "x", "X"])
        {'order_id': ['Order Id'], 'x': ['x'], 'y': []}
    """

    def essence(name: object) -> str:
        return tidy_name(str(name).replace("_", " ")).casefold()

    wanted, exact = set(names), set(present)
    similar: dict[str, list[Any]] = {}
    for name in present:
        if name not in wanted:
            similar.setdefault(essence(name), []).append(name)
    return {name: [name] if name in exact else similar.pop(essence(name), []) for name in names}


def cell_text(value: Any) -> str:
    """Write one typed value as a text file would hold it.

    Examples:
        >>> [cell_text(value) for value in (3.0, 0.25, True, None, [1, 2])]
        ['3', '0.25', 'true', '', '[1, 2]']
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | dict | np.ndarray):
        plain = value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(plain, default=str, ensure_ascii=False, skipkeys=True)
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


def text_series(cells: pa.Array, index: pd.Index) -> pd.Series:
    """Wrap Arrow strings as a column: stripped, and missing only where empty."""
    cells = pc.utf8_trim(cells, _PADDING)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return pd.Series(pd.array(cells, dtype="str"), index=index)


def as_text(column: pd.Series) -> pd.Series:
    """Any column as stripped text, missing only where empty."""
    if isinstance(column.dtype, pd.StringDtype):
        return text_series(pa.array(column, pa.large_string()), column.index)
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        cells = pa.array([cell_text(value) for value in column], pa.large_string())
    else:
        codes, values = column.factorize()
        texts = pa.array([cell_text(value) for value in values.array], pa.large_string())
        cells = texts.take(pa.array(codes, mask=codes < 0))
    return text_series(cells, column.index)


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Reduce a column to its distinct texts, so that each is parsed once.

    Returns:
        For each row the position of its text, -1 if it is missing; and the texts.
    """
    text = as_text(column)
    codes, values = text.mask(text.str.lower().isin(MISSING_MARKS)).factorize()
    return codes, pd.Series(values, dtype="str")


def spread(values: np.ndarray, codes: np.ndarray, missing: float | str) -> np.ndarray:
    """Undo `distinct`: give each row the value found for its text."""
    return np.append(values, np.array(missing, values.dtype))[codes]


def sample(column: pd.Series, size: int) -> pd.Series:
    """At most `size` filled cells, evenly spaced."""
    filled = column.dropna() if column.hasnans else column
    return filled.iloc[:: -(-len(filled) // size) or 1]
