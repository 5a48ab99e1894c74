"""The user's row weights: checked, brought to a safe scale, and queried if they are lopsided."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit._data.classes import as_column
from steadfit._errors import InputError, listing

_LIGHTEST = 1e-12  # Of the mean. It counts for nothing, yet its square is still a float32.
_STARVED = 0.01  # Of what a class would hold with equal rows or with equal classes, the lesser.
_FEW_ROWS, _NEARLY_ALL = 0.05, 0.9  # Shares of the rows and of the weight.


def row_weights(weights: Any, n_rows: int) -> np.ndarray:
    """Check the user's weights, and scale them so that sums stay finite. None means 1 for all."""
    if weights is None:
        return np.ones(n_rows)
    column = pd.to_numeric(as_column(weights, n_rows, "sample_weight"), errors="coerce")
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            "sample_weight must hold finite numbers of 0 or more. Use 0 to drop a row."
        )
    if not values.any():
        raise InputError("Every sample_weight is zero, so no row is left. Give some rows weight.")
    with np.errstate(under="ignore"):
        scaled = np.ldexp(values, 1 - np.frexp(values.max())[1])  # A power of 2 rounds nothing.
    return np.where(values > 0, scaled.clip(min=np.finfo(float).tiny), 0)


def relative_weights(weights: np.ndarray) -> np.ndarray:
    """Give positive weights a mean of 1."""
    return (weights / weights.mean()).clip(min=_LIGHTEST)


def weight_cautions(weights: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> list[str]:
    """Point out weights under which some classes, or most rows, teach next to nothing.

    Weights that merely balance the classes pass.
    """
    counts = np.bincount(labels, minlength=len(classes))
    shares = np.bincount(labels, weights, len(classes)) / weights.sum()
    order = np.argsort(-weights, kind="stable")
    heavy = order[: np.searchsorted(weights[order].cumsum(), _NEARLY_ALL * weights.sum()) + 1]
    if len(heavy) <= min(_FEW_ROWS * len(weights), counts[np.unique(labels[heavy])].sum() / 2):
        return [
            f"sample_weight puts nearly all of the weight on {len(heavy):,} of the "
            f"{len(weights):,} rows, so the model and its figures rest on those alone. Check the "
            "weights, or cap the largest."
        ]
    starved = shares < _STARVED * np.minimum(counts / len(labels), 1 / len(classes))
    if not starved.any():
        return []
    return [
        f"sample_weight lets the class {listing([classes[shares.argmax()]])} outweigh "
        f"{listing(classes[starved])} so far that the model may never predict the latter. Use "
        "milder weights; to favour a class, name an objective, a rule or costs instead."
    ]
