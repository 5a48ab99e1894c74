"""Cells of any type as text, and the marks that mean "missing"."""

import json
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)  # What pandas 3 calls "str".
# "None" is absent: in a column of categories it is usually an answer, not a gap.
MISSING_MARKS = frozenset(
    {"", "?", "-", "--", "---", ".", "..", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
    | {"na", "n/a", "n.a.", "nan", "nat", "null", "(null)", "<na>", "(blank)"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_PADDING = "\0 \t\r\n\v\f\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
# Arrow takes far longer to convert a Python value than to handle a short column.
_EMPTY, NULL = pa.scalar("", pa.large_string()), pa.scalar(None, pa.large_string())


def clean(text: str) -> str:
    """Strip the spaces around a cell, invisible ones included."""
    return text.strip(_PADDING)


def tidy_name(name: str) -> str:
    """A column name with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(clean(name).split()))


def essence(name: object) -> str:
    """A column name without its case, spacing and underscores."""
    return tidy_name(str(name).replace("_", " ")).casefold()


def columns_called(names: Collection[str], present: Collection[Any]) -> dict[str, list[Any]]:
    """Find the columns for each name. Failing an exact match, case and spacing are overlooked.

    Examples:
        >>> columns_called(["order_id", "x", "y"], ["Order Id", "x", "X"])
        {'order_id': ['Order Id'], 'x': ['x'], 'y': []}
    """
    wanted, exact = set(names), set(present)
    similar: dict[str, list[Any]] = {}
    for name in () if wanted <= exact else present:
        if name not in wanted:
            similar.setdefault(essence(name), []).append(name)
    return {name: [name] if name in exact else similar.pop(essence(name), []) for name in names}


def plain(value: Any) -> Any:
    """An array or one of NumPy's numbers as Python's own; anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def cell_text(value: Any) -> str:
    """Write one typed value as a text file would hold it.

    Examples:
        >>> [cell_text(value) for value in (3.0, 0.25, True, None, [1, 2])]
        ['3', '0.25', 'true', '', '[1, 2]']
    """
    if isinstance(value, str):  # Python and JSON can spell half a character, which Arrow refuses.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | dict | np.ndarray):
        return cell_text(json.dumps(value, default=plain, ensure_ascii=False, skipkeys=True))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


def arrow_text(column: pd.Series) -> pa.Array:
    """Any column as Arrow strings."""
    if isinstance(column.dtype, pd.StringDtype):
        cells = pa.array(column.array, _EMPTY.type)
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        return pa.array([cell_text(value) for value in column], pa.large_string())
    codes, values = column.factorize()
    texts = pa.array([cell_text(value) for value in values.array], pa.large_string())
    return texts.take(pa.array(codes, mask=codes < 0))


def as_text(column: pd.Series) -> pd.Series:
    """Any column as stripped text, missing only where empty."""
    cells = pc.utf8_trim(arrow_text(column), _PADDING)
    cells = pc.if_else(pc.equal(cells, _EMPTY), NULL, cells)
    return pd.Series(pd.array(cells, dtype=TEXT), index=column.index)


def distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Reduce a column to its distinct texts, so that each is parsed once.

    Returns:
        For each row the position of its text, -1 if it is missing; and the texts.
    """
    found = arrow_text(column).dictionary_encode(null_encoding="encode")
    kept: dict[str, int] = {}
    codes = [
        -1 if text.lower() in MISSING_MARKS else kept.setdefault(text, len(kept))
        for text in (clean(cell or "") for cell in found.dictionary.to_pylist())
    ]
    return np.array(codes, np.intp)[found.indices.to_numpy()], list(kept)


def spread(values: np.ndarray, codes: np.ndarray, missing: float | str) -> np.ndarray:
    """Undo `distinct`: give each row the value found for its text."""
    return np.append(values, np.array(missing, values.dtype))[codes]


def sample(column: pd.Series, size: int) -> pd.Series:
    """A long column cut to at most `size` filled cells, evenly spaced."""
    if len(column) <= size:
        return column
    filled = column.dropna() if column.hasnans else column
    return filled.iloc[:: -(-len(filled) // size) or 1]
