"""Step 1: check what the user gave, and freeze the columns and the classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.features import Features, fit_features
from steadfit._data.target import label_notes
from steadfit._errors import InputError, listing
from steadfit.noise.internal import TINY_CLASS, as_transition
from steadfit.objectives.internal import Goal, bind_goal
from steadfit.pipeline._folds import related_rows
from steadfit.pipeline._labels import as_column, class_indices, find_classes
from steadfit.pipeline._recipe import Recipe


@dataclass(frozen=True, eq=False)
class Task:
    """One fit's problem. Tensors have one entry for each labelled row.

    Attributes:
        recipe: The user's choices.
        features: The frozen columns.
        classes: The user's labels, in the order of the class indices.
        goal: The objective and its rules, with tiny classes left out of worst cases.
        frame: The labelled rows.
        positions: Where those stand among all the rows that were passed in.
        unlabelled: The rows without a label.
        given: The given labels.
        checked: The trusted labels, or -1.
        weights: Row weights with a mean of 1.
        related: Numbers the sets of rows that must stay together: copies, and the user's groups.
        transition: The noise matrix, if the user stated the noise.
        cautions: What may be wrong with the labels.
    """

    recipe: Recipe
    features: Features
    classes: np.ndarray
    goal: Goal
    frame: pd.DataFrame
    positions: np.ndarray
    unlabelled: pd.DataFrame
    given: Tensor
    checked: Tensor
    weights: Tensor
    related: np.ndarray
    transition: Tensor | None
    cautions: list[str]

    @property
    def labels(self) -> Tensor:
        """The best label known for each row: the checked one, else the given one."""
        return torch.where(self.checked >= 0, self.checked, self.given)


def prepare(
    frame: pd.DataFrame,
    labels: Any,
    recipe: Recipe,
    *,
    weights: Any = None,
    groups: Any = None,
    checked: Any = None,
) -> Task:
    """Build the task. Whatever is wrong with the input is raised here, before any training."""
    n_rows = len(frame)
    labels, weights = as_column(labels, n_rows, "y"), row_weights(weights, n_rows)
    if not weights.all():
        labels = labels[weights > 0]
    classes = find_classes(labels)
    given, trusted = np.full(n_rows, -1), np.full(n_rows, -1)
    given[labels.index] = class_indices(labels, classes, "y")
    if checked is not None:
        checked = as_column(checked, n_rows, "checked")[labels.index]
        trusted[labels.index] = class_indices(checked, classes, "The checked column")
        given = np.where(given < 0, trusted, given)
    positions = np.flatnonzero(given >= 0)
    unlabelled = frame[(given < 0) & (weights > 0)]
    frame = frame if len(positions) == n_rows else frame.iloc[positions]
    counts = np.bincount(given[positions], minlength=len(classes))
    goal = bind_goal(recipe.objective, recipe.require, classes, torch.tensor(counts))
    automatic = isinstance(recipe.noise, str) and recipe.noise == "auto"
    transition = None if automatic else as_transition(recipe.noise, len(classes))
    features = fit_features(frame, encoder=recipe.encoder)
    groups = None if groups is None else _group_codes(groups, n_rows)[positions]
    used = frame[features.columns]
    cautions = label_notes(used, classes[given[positions]])
    return Task(
        recipe=recipe,
        features=features,
        classes=classes,
        goal=goal.without(counts < TINY_CLASS),
        frame=frame,
        positions=positions,
        unlabelled=unlabelled,
        given=torch.tensor(given[positions]),
        checked=torch.tensor(trusted[positions]),
        weights=torch.tensor(weights[positions] / weights[positions].mean()),
        related=related_rows(used, given[positions], groups),
        transition=transition,
        cautions=cautions + _tiny_class_note(classes, counts),
    )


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
