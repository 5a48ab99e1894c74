"""Counting held-out predictions against the best labels there are, which are never q.

A score counted with the posterior q favours the model that made q. Checked rows are used where
they can stand for all rows, else the given labels, corrected by one frozen transition matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from steadfit.noise.internal import count, is_noisy, unmix_confusion
from steadfit.objectives.internal import shares
from steadfit.pipeline._held_out import HeldOut

_MENDED = 0.1  # Of the errors. All folds together see a quarter more rows than one does.

Labels = Literal["checked", "corrected", "given"]


class Tally(NamedTuple):
    """Rows by [label, prediction], and the map from such counts to shares by true class."""

    counts: Tensor
    to_confusion: Callable[[Tensor], Tensor] = shares

    @property
    def confusion(self) -> Tensor:
        """C[true, predicted]."""
        return self.to_confusion(self.counts)


def best_labels(held: HeldOut) -> Labels:
    """Choose the labels to judge by."""
    if held.checked_weights is not None:
        return "checked"
    return "corrected" if is_noisy(held.transition, held.prior) and not held.in_doubt else "given"


def is_fair(held: HeldOut, labels: Labels) -> bool:
    """Tell whether a figure counted with these labels estimates the true one."""
    return labels != "given" or not (held.in_doubt or is_noisy(held.transition, held.prior))


def tally(held: HeldOut, predictions: Tensor, labels: Labels, rows: Tensor | None = None) -> Tally:
    """Count predictions for the held-out rows, or for those that the mask `rows` marks."""
    n_classes, weights = len(held.prior), held.weights if rows is None else held.weights * rows
    if labels == "checked" and held.checked_weights is not None:
        weights, trusted = weights * held.checked_weights, held.checked.clamp(min=0)
        counts = count(trusted, predictions, n_classes, weights)
        # Each class is shrunk to its effective number of rows (Kish), so that intervals are honest.
        squares = trusted.bincount(weights.square(), n_classes)
        stands_for = torch.where(squares > 0, squares / counts.sum(1), 1.0)[:, None]
        return Tally(counts / stands_for, lambda drawn: shares(drawn * stands_for))
    counts = count(held.given, predictions, n_classes, weights / held.design_effect)
    if labels == "corrected":
        return Tally(counts, partial(unmix_confusion, inverse=torch.linalg.pinv(held.transition.T)))
    return Tally(counts)


def averaged(counted: Tally) -> Tally:
    """What the mean of the folds might reach, as each row was predicted by one fold alone."""
    return counted._replace(counts=counted.counts.lerp(counted.counts.sum(1).diag(), _MENDED))
