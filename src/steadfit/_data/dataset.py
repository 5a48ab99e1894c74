"""The rows of one fit: checked, with their columns and their classes frozen."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import torch

from steadfit._data.checks import read_checks
from steadfit._data.classes import as_column, class_indices, find_classes
from steadfit._data.features import Features, fit_features, select_columns
from steadfit._data.folds import group_codes, oversampled, related_rows
from steadfit._data.sparse import SparseFeatures, is_sparse
from steadfit._data.target import label_notes
from steadfit._data.votes import class_votes, read_votes, with_given, with_winners
from steadfit._data.weights import relative_weights, row_weights, weight_cautions
from steadfit._errors import InputError, listing
from steadfit._notes import note
from steadfit.noise.internal import TINY_CLASS, Draw, Labels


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

    def take(self, rows: np.ndarray) -> "Dataset":
        """Pick labelled rows by position."""
        by_row = self.labels.take(rows), self.groups[rows], self.positions[rows]
        return Dataset(self.frame.iloc[rows], self.features, self.classes, *by_row, self.unlabelled)


def make_dataset(
    frame: pd.DataFrame,
    y: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    checked: Any = None,
    votes: Any = None,
    encoder: str | None = None,
    larger_encoder: bool = False,
    columns: list[str] | None = None,
) -> Dataset:
    """Check what the user gave. Whatever is wrong with it is raised here, before any training.

    Features are made of `columns`, by default all. With none, the frame serves only as it is.
    """
    n_rows = len(frame)
    y = pd.Series(None, range(n_rows), dtype=object) if y is None else as_column(y, n_rows, "y")
    weights, lines = row_weights(weights, n_rows), None
    if votes is not None:
        lines = with_given(read_votes(votes, y, frame.index), y)
        lines = lines[weights[lines["row"]] > 0]
        y = with_winners(y, lines)
    y, checked, drawn, rounds = read_checks(checked, y, frame.index)
    classes = _all_classes(y[weights > 0], checked[weights > 0])
    given, true = (class_indices(each.where(weights > 0), classes, "y") for each in (y, checked))
    if (given >= 0).any():
        drawn[(given < 0) & (true >= 0)] = Draw.TRUSTED
    given = np.where(given < 0, true, given)
    positions, unlabelled = np.flatnonzero(given >= 0), frame[(given < 0) & (weights > 0)]
    frame = frame if len(positions) == n_rows else frame.iloc[positions]
    given, weights = given[positions], relative_weights(weights[positions])
    by_row = true[positions], weights, drawn[positions], rounds[positions]
    labels = Labels.of(torch.tensor(given), len(classes), *map(torch.tensor, by_row))
    if lines is not None and len(lines):
        labels = replace(labels, votes=class_votes(lines, classes, n_rows)[positions])
    source = frame if columns is None or len(columns) == frame.shape[1] else frame[columns]
    if is_sparse(frame):
        features: Features = SparseFeatures.fit(frame)
    elif columns == []:
        features = Features([])
    else:
        features = fit_features(source, encoder=encoder, larger=larger_encoder)
    if groups is not None:
        groups = as_column(groups, n_rows, "groups").iloc[positions]
        _check_groups(groups, labels, classes)
    used = select_columns(frame, features.columns) if features.columns else frame
    note(*features.notes)
    types = [] if is_sparse(frame) else features.types
    note(*label_notes(used, classes[given], types), caution=True)
    note(*_tiny_class_note(classes, labels.sizes.numpy()), caution=True)
    note(*weight_cautions(weights, given, classes), caution=True)
    related = related_rows(features.by_content(used), given, groups)
    if groups is not None and related.max() == 0:
        raise InputError(
            "All rows are in one group, or in groups linked by equal rows, so none can be held "
            "out. Give at least two separate groups, or none."
        )
    if groups is None and len(copied := classes[np.flatnonzero(oversampled(related, given))]):
        note(
            f"Nearly every row of {listing(copied)} has copies, which were held out together. If "
            "they were made to balance the classes, fit the original rows instead: steadfit needs "
            "no resampling, and precision and accuracy depend on the classes' real shares.",
            caution=True,
        )
    return Dataset(frame, features, classes, labels, related, positions, unlabelled)


def _all_classes(y: pd.Series, checked: pd.Series) -> np.ndarray:
    """A check may name a class that no given label has."""
    new = checked.dropna()[~checked.dropna().isin(y.dropna().unique())]
    if new.empty:
        return find_classes(y)
    if y.notna().any():
        note(
            f"The checked labels {listing(new.unique())} are not among the given ones, and count "
            "as new classes. If they are slips, correct them.",
            caution=True,
        )
    return find_classes(pd.concat([y.dropna().astype(object), new]).infer_objects())


def _check_groups(groups: pd.Series, labels: Labels, classes: np.ndarray) -> None:
    """A class that lies in one group is never learnt while that group is held out."""
    spread = pd.Series(group_codes(groups)).groupby(labels.given.numpy()).nunique()
    confined = [label for label in spread.index[spread == 1] if not labels.tiny[label]]
    if not confined or groups.nunique() == 1:
        return
    column = "" if groups.name is None else f" of {groups.name!r}"
    own = groups[np.isin(labels.given.numpy(), confined)].unique()
    text = (
        f"Every row of the class {listing(classes[confined])} lies in one group{column} "
        f"({listing(own)}), so it cannot be learnt while that group is held out, and its figures "
        "mean nothing. Group by something finer, or add groups that have the class."
    )
    if len(confined) >= int((~labels.tiny).sum()) - 1:
        raise InputError(text)
    note(text, caution=True)


def _tiny_class_note(classes: np.ndarray, counts: np.ndarray) -> list[str]:
    tiny = np.flatnonzero(counts < TINY_CLASS)
    if not len(tiny):
        return []
    named = [f"{listing([classes[index]])} ({counts[index]})" for index in tiny[:12]]
    more = f" and {len(tiny) - 12} more" if len(tiny) > 12 else ""
    large = [str(each) for each in classes[counts >= TINY_CLASS]]
    close = {str(classes[at]): get_close_matches(str(classes[at]), large, 1) for at in tiny[:12]}
    slips = "".join(f" {name!r} may be a typo for {to[0]!r}." for name, to in close.items() if to)
    slips = slips or " A label that occurs once or twice may be a typo." * bool(
        large and counts.min() <= 2
    )
    return [
        f"Too small to judge, with under {TINY_CLASS} rows: {', '.join(named)}{more}. Such a class "
        "can be predicted, but its labels are taken on trust and it is left out of worst-case "
        f"objectives. Add rows of it if it matters.{slips}"
    ]
