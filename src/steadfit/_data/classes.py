"""The user's labels, of any type, as class indices."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit._data.target import looks_continuous
from steadfit._errors import InputError, listing, suggest
from steadfit.objectives.internal import as_number

MOST_CLASSES = 5000  # A matrix over pairs of classes then takes 200 MB.


def as_column(values: Any, n_rows: int, name: str) -> pd.Series:
    """Take one value a row, by position."""
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | list):
        values = np.asarray(values)
        if values.ndim != 1:
            raise InputError(f"{name} must hold one value a row, got the shape {values.shape}.")
    column = pd.Series(values).reset_index(drop=True)
    if len(column) != n_rows:
        raise InputError(f"{name} has {len(column)} values for {n_rows} rows. Give one a row.")
    return column


def find_classes(labels: pd.Series) -> np.ndarray:
    """The distinct labels, in order and in their own type. Missing labels are no class."""
    known = labels.dropna()
    if known.empty:
        raise InputError("Every label is missing. Label some rows, or name another target.")
    classes = np.asarray(known.unique())
    if classes.dtype.kind == "c" or any(value in (np.inf, -np.inf) for value in classes.tolist()):
        raise InputError("The labels hold infinity or complex numbers. Use whole numbers or text.")
    if looks_continuous(known):
        raise InputError(
            f"Unknown label type: the target looks continuous, with {len(classes):,} different "
            "numbers. steadfit predicts classes: cut it into ranges, or name another target."
        )
    if len(classes) == 1:
        raise InputError(
            f"The labels hold only one class, {listing(classes)}, so there is nothing to tell "
            "apart. Add rows of another class, or name another target."
        )
    if len(classes) > MOST_CLASSES or len(classes) > max(20, 0.9 * len(known)):
        raise InputError(
            f"The target has {len(classes):,} different labels in {len(known):,} rows, such as "
            f"{listing(classes[:3])}. At most {MOST_CLASSES:,} classes can be learnt, and they "
            "need several rows each. Merge classes, or name another target."
        )
    if classes.dtype != object:
        return np.sort(classes)
    classes = classes[sorted(range(len(classes)), key=lambda index: _order(classes[index]))]
    if len(set(map(str, classes))) < len(classes):
        raise InputError(
            f"The labels mix types that read the same: {listing(classes)}. Use one type."
        )
    return classes


def class_indices(labels: pd.Series, classes: np.ndarray, what: str) -> np.ndarray:
    """The position of each label among the classes, or -1 where it is missing."""
    indices = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels.astype(object)))
    unknown = labels[(indices < 0) & labels.notna().to_numpy()]
    if len(unknown):
        raise InputError(
            f"{what} holds {listing(unknown.unique())}, which the training labels do not. "
            f"{suggest(unknown.iloc[0], classes)}"
        )
    return indices


def _order(label: object) -> tuple[bool, float, str]:
    """Numbers in text sort by value, so that 10 follows 9."""
    number = as_number(str(label))
    is_text = number is None or np.isnan(number)
    return is_text, 0.0 if is_text else number or 0.0, str(label)
