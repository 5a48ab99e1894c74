"""The rows of one fit: checked, with their columns and their classes frozen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from steadfit._data.classes import as_column, class_indices, find_classes
from steadfit._data.features import Features, fit_features, select_columns
from steadfit._data.folds import related_rows
from steadfit._data.sparse import SparseFeatures, is_sparse
from steadfit._data.target import label_notes
from steadfit._errors import InputError, listing
from steadfit._notes import note
from steadfit.noise.internal import TINY_CLASS, Labels


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labelled rows, and those without a label.

    Attributes:
        frame: The labelled rows.
        features: The frozen columns.
        classes: The user's labels, in the order of the class indices.
        labels: Those of the labelled rows. Their weights have a mean of 1.
        groups: Numbers the sets of rows that must stay together: copies, and the user's groups.
        positions: Where the labelled rows stand among all that were passed in.
        unlabelled: The rows without a label.
    """

    frame: pd.DataFrame
    features: Features
    classes: np.ndarray
    labels: Labels
    groups: np.ndarray
    positions: np.ndarray
    unlabelled: pd.DataFrame


def make_dataset(
    frame: pd.DataFrame,
    y: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    checked: Any = None,
    encoder: str | None = None,
    columns: list[str] | None = None,
) -> Dataset:
    """Check what the user gave. Whatever is wrong with it is raised here, before any training.

    Features are made of `columns`, by default all. With none, the frame serves only as it is.
    """
    n_rows = len(frame)
    y, weights = as_column(y, n_rows, "y"), row_weights(weights, n_rows)
    y = y if weights.all() else y[weights > 0]
    classes = find_classes(y)
    given, trusted = np.full(n_rows, -1), np.full(n_rows, -1)
    given[y.index] = class_indices(y, classes, "y")
    if checked is not None:
        checked = as_column(checked, n_rows, "checked")[y.index]
        trusted[y.index] = class_indices(checked, classes, "The checked column")
        given = np.where(given < 0, trusted, given)
    positions, unlabelled = np.flatnonzero(given >= 0), frame[(given < 0) & (weights > 0)]
    frame = frame if len(positions) == n_rows else frame.iloc[positions]
    given, trusted, weights = given[positions], trusted[positions], weights[positions]
    labels = Labels(len(classes), *map(torch.tensor, (given, trusted, weights / weights.mean())))
    source = frame if columns is None or len(columns) == frame.shape[1] else frame[columns]
    if is_sparse(frame):
        features: Features = SparseFeatures.fit(frame)
    else:
        features = Features([]) if columns == [] else fit_features(source, encoder=encoder)
    groups = None if groups is None else _group_codes(groups, n_rows)[positions]
    used = select_columns(frame, features.columns) if features.columns else frame
    note(*features.notes)
    types = [] if is_sparse(frame) else features.types
    note(*label_notes(used, classes[given], types), caution=True)
    note(*_tiny_class_note(classes, labels.counts.numpy()), caution=True)
    related = related_rows(used, given, groups)
    return Dataset(frame, features, classes, labels, related, positions, unlabelled)


def row_weights(weights: Any, n_rows: int) -> np.ndarray:
    """Check the user's weights; None means 1 for every row."""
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
    return values


def _group_codes(groups: Any, n_rows: int) -> np.ndarray:
    """Number the groups; a row with no group is one of its own."""
    codes = pd.factorize(as_column(groups, n_rows, "groups"))[0]
    return np.where(codes < 0, n_rows + np.arange(n_rows), codes)


def _tiny_class_note(classes: np.ndarray, counts: np.ndarray) -> list[str]:
    tiny = np.flatnonzero(counts < TINY_CLASS)
    if not len(tiny):
        return []
    named = [f"{listing([classes[index]])} ({counts[index]})" for index in tiny[:12]]
    more = f" and {len(tiny) - 12} more" if len(tiny) > 12 else ""
    return [
        f"Too small to judge, with under {TINY_CLASS} rows: {', '.join(named)}{more}. Such a class "
        "can be predicted, but its labels are taken on trust and it is left out of worst-case "
        "objectives. Add rows of it if it matters."
    ]
