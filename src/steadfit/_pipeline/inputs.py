"""Whatever Python passes as X, as the frame that a fit or a predictor takes."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from steadfit._data.limits import check_columns
from steadfit._data.sparse import SparseFeatures, sparse_frame
from steadfit._errors import InputError, listing
from steadfit._notes import note
from steadfit._pipeline.predictor import Naming
from steadfit._pipeline.result import FitResult


def training_frame(X: Any, *, keep_sparse: bool) -> tuple[pd.DataFrame, Naming]:
    """Give X with text as column names, and how it named them. Columns 0, 1, ... are x0, x1, ..."""
    table = _as_table(X)
    if sparse.issparse(table) and keep_sparse:
        return sparse_frame(table), "position"
    if not isinstance(table, pd.DataFrame):
        return _by_position(table, _positional_names(table.shape[1])), "position"
    if _is_counted(table):
        return _by_position(table, _positional_names(table.shape[1])), "number"
    return table.set_axis(_names(table), axis=1), "name"


def prediction_frame(X: Any, result: FitResult) -> pd.DataFrame:
    """Give X with the model's column names: by its own names if both have any, else by order."""
    # A user's own learner may tell 3 from 3.0.
    quick = not result.predictor.model.raw_columns and _is_row_of_numbers(X)
    table = _row_of_floats(X) if quick else _as_table(X)
    naming, width = naming_of(result), n_columns(result)
    columns = result.predictor.input_columns
    was_sparse = isinstance(result.predictor.features, SparseFeatures)
    one_is_named = naming == "name"
    if isinstance(table, pd.DataFrame):
        names, labels = _names(table), table.columns.tolist()
        numbered = all(isinstance(label, Integral) for label in labels)
        names = [f"x{name}" for name in names] if numbered and naming != "name" else names
        known = _positional_names(width) if was_sparse and len(names) == width else columns
        if naming == "position":  # Or a format 1 folder's frame whose columns were x0, x1, ...
            by_name = set(known) == set(names) or (set(known) < set(names) and not numbered)
        elif naming == "number":
            by_name = numbered or not set(known).isdisjoint(names)
        else:
            by_name = not _is_counted(table) or not set(known).isdisjoint(names)
        if by_name and not was_sparse:
            return table if names == labels else table.set_axis(names, axis=1)
        table = table.set_axis(names, axis=1)[known] if by_name else table
        one_is_named = not by_name
    if table.shape[1] != width:
        raise InputError(
            f"X has {table.shape[1]} features, but SteadfitClassifier is expecting "
            f"{width} features as input. Pass the columns that it was fitted on."
        )
    if one_is_named:
        note("Only one of X and the training data has column names; going by order.")
    if was_sparse:
        return sparse_frame(check_array(table, accept_sparse="csr", ensure_all_finite=False))
    return _by_position(table, columns)


def naming_of(result: FitResult) -> Naming:
    """How the training data named its columns. Where that is not stored, the names tell."""
    predictor, columns = result.predictor, result.predictor.input_columns
    unnamed = result.summary.origin is None and columns == _positional_names(len(columns))
    return predictor.naming or ("position" if unnamed else "name")


def n_columns(result: FitResult) -> int:
    """The width of the training data."""
    features, columns = result.predictor.features, result.predictor.input_columns
    return features.width if isinstance(features, SparseFeatures) else len(columns)


def _as_table(X: Any) -> Any:
    """A DataFrame, an array or a sparse matrix. Tables of other libraries are converted."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        X = pd.DataFrame(X if _holds_columns(X) else [X])
    elif isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        X = pd.DataFrame(list(X))
    if not isinstance(X, pd.DataFrame):
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not sparse.issparse(X) and _is_list_of_texts(X):
        X = pd.DataFrame({0: X})
    if not isinstance(X, pd.DataFrame):
        X = np.array(X, dtype=object) if isinstance(X, list) and _is_ragged_in_type(X) else X
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if 0 in X.shape:
        raise InputError(f"X has the shape {X.shape}. It needs at least one row and one column.")
    return X


def _is_row_of_numbers(X: Any) -> bool:
    """Tell whether floats can hold each cell of a dict exactly."""
    cells = X.values() if type(X) is dict else ()  # A sparse matrix can be a subclass.
    exact = (isinstance(cell, float) or (type(cell) is int and abs(cell) < 2**53) for cell in cells)
    return bool(cells) and all(exact)


def _row_of_floats(row: dict) -> pd.DataFrame:
    """Left to find each cell's type, pandas takes as long as a compact model does to answer."""
    names = pd.Index([*row], dtype=object, tupleize_cols=False)
    return pd.DataFrame(np.array([[*row.values()]], float), columns=names, copy=False)


def _by_position(table: Any, names: list[str]) -> pd.DataFrame:
    if sparse.issparse(table):
        check_columns(table.shape[1])
        table = table.toarray()
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(table, copy=False).infer_objects()
    return table.set_axis(names, axis=1)


def _names(frame: pd.DataFrame) -> list[str]:
    names = list(map(str, frame.columns.tolist()))
    if len(set(names)) < len(names):
        twice = listing(name for name, count in Counter(names).items() if count > 1)
        raise InputError(f"X has more than one column named {twice}. Rename or drop them.")
    return names


def _positional_names(width: int) -> list[str]:
    return [f"x{index}" for index in range(width)]


def _is_counted(frame: pd.DataFrame) -> bool:
    """Tell whether the columns are 0, 1, ..., as pandas calls those of an array."""
    return frame.columns.tolist() == list(range(frame.shape[1]))


def _holds_columns(X: Mapping) -> bool:
    """Tell a dict of equally long columns from one row."""
    lengths = {
        len(each) if isinstance(each, list | np.ndarray | pd.Series) else 0 for each in X.values()
    }
    return len(lengths) == 1 and 0 not in lengths


def _is_list_of_texts(X: Any) -> bool:
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", 2) == 1
    return flat and any(isinstance(cell, str) for cell in X)


def _is_ragged_in_type(rows: list) -> bool:
    """NumPy would turn the numbers of such rows into text."""
    return bool(rows) and isinstance(rows[0], list | tuple) and str in map(type, rows[0])
