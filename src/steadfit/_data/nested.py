"""Giving vectors, objects and Arrow's types the plain columns that every source ends up with."""

from collections.abc import Collection
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit._data.cells import TEXT, cell_text, essence
from steadfit._data.limits import check_columns


def flat_cells(name: str, value: Any) -> dict[str, Any]:
    """Give each field of an object, and each number of a vector, its own column.

    Examples:
        >>> flat_cells("a", {"size": {"cm": 3}, "v": [0.5, None], "tags": ["x"]})
        {'a.size.cm': 3, 'a.v.0': 0.5, 'a.v.1': None, 'a.tags': '["x"]'}
    """
    if getattr(value, "ndim", 0):
        value = value.tolist()
    if isinstance(value, list | tuple):
        kinds = set(map(type, value)) - {type(None)}
        if bool in kinds or not all(issubclass(kind, Number) for kind in kinds):
            return {name: cell_text(value)}
        check_columns(len(value))
        return {f"{name}.{position}": item for position, item in enumerate(value)}
    if isinstance(value, dict):
        return {
            k: v
            for key, item in value.items()
            for k, v in flat_cells(f"{name}.{key}", item).items()
        }
    if isinstance(value, int) and abs(value) > 2**53:  # An ID, which a float would round.
        value = str(value)
    return {name: cell_text(value) if isinstance(value, str) else value}


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> pd.Series:
    """An Arrow column as pandas holds it without Arrow's types, and with no digit lost."""
    if isinstance(cells.type, pa.BaseExtensionType) and pa.types.is_nested(cells.type.storage_type):
        cells = cells.cast(cells.type.storage_type)
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pd.Series(pd.array(cells.cast(pa.large_string()), dtype=TEXT))
    return cells.to_pandas(integer_object_nulls=True)


def flatten(frame: pd.DataFrame, needed: Collection[str] = ()) -> pd.DataFrame:
    """Spread nested columns out, as `box.width` and `vector.0`. A plain frame is left as it is.

    Args:
        frame: Any frame.
        needed: A model's columns. They stay whole, and the parts that no row has are missing.
    """
    whole = set(needed)
    parts: dict[str, list[str]] = {}
    for name in (name for name in needed if "." in name):
        for end in (end for end, mark in enumerate(name) if mark == "."):
            parts.setdefault(essence(name[:end]), []).append(name)
    changed = {}
    typed = zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
    for position, (name, dtype) in enumerate(typed):
        arrow, own = isinstance(dtype, pd.ArrowDtype), parts and parts.get(essence(name))
        if arrow or own or isinstance(dtype, np.dtypes.ObjectDType):
            cells = frame.iloc[:, position]
            cells = from_arrow(pa.array(cells.array)) if arrow else cells
            if name not in whole and (_is_nested(cells) or (own and cells.isna().all())):
                changed[position] = _spread(name, cells, [p for p in own or () if p not in frame])
            elif arrow:
                changed[position] = cells.to_frame(name)
    if not changed:
        return frame
    columns = [changed.get(k, frame.iloc[:, k : k + 1]) for k in range(frame.shape[1])]
    flat = pd.concat([each.reset_index(drop=True) for each in columns], axis=1)
    flat.index, flat.attrs = frame.index, frame.attrs
    return flat


def _is_nested(cells: pd.Series) -> bool:
    mixed = pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer", "unknown-array")
    return mixed and any(isinstance(c, list | tuple | dict) or getattr(c, "ndim", 0) for c in cells)


def _spread(name: str, cells: pd.Series, needed: list[str]) -> pd.DataFrame:
    shapes = {c.shape if isinstance(c, np.ndarray) and c.dtype.kind in "fiu" else () for c in cells}
    if len(shapes) == 1 and len(shapes.pop()) == 1:
        check_columns(len(cells.iloc[0]))
        flat = pd.DataFrame(np.stack(cells.tolist())).add_prefix(f"{name}.")
    else:
        rows = [{} if pd.isna(cell) is True else flat_cells(name, cell) for cell in cells]
        check_columns(len({key for row in rows for key in row}))
        flat = pd.DataFrame(rows, index=range(len(rows)), dtype=object).infer_objects()
    present = set(map(essence, flat.columns))
    return flat.reindex(columns=[*flat, *(part for part in needed if essence(part) not in present)])
