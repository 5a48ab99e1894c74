"""Counting predictions against labels, and never against the posterior q.

A score counted with q favours the model that made q.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit.noise._labels import Labels
from steadfit.noise._transition import unmix_confusion

_PER_STRATUM = 5
_LEAST_UNSUSPECTED = 15
_LEAST_COVERED = 0.9


def count(labels: Tensor, others: Tensor, n_classes: int, weights: Tensor) -> Tensor:
    """Add up weights by [label, other], where the other is a prediction or a second label."""
    cells = (labels * n_classes + others).bincount(weights.double(), n_classes**2)
    return cells.reshape(n_classes, n_classes)


def checked_weights(checked: Tensor, labels: Tensor, suspicion: Tensor) -> Tensor | None:
    """Give each checked row the number of rows it stands for, and the others 0.

    People check suspects first. So the rows of each given label are ranked by suspicion and cut
    into strata of a few checked rows each, which share out their stratum. That is fair to any mix
    of top suspects and random rows, but it cannot speak for ranks at which nobody looked.

    Args:
        checked: The trusted class of each row, or -1.
        labels: The given labels.
        suspicion: Higher for the rows that were likelier to be checked.

    Returns:
        None if too few of the unsuspected rows were checked.
    """
    weights = torch.zeros(len(labels), dtype=torch.float64)
    unsuspected = covered = 0
    for label in labels[checked >= 0].unique():
        rows = (labels == label).nonzero()[:, 0]
        rows = rows[suspicion[rows].argsort(stable=True)]
        ranks = (checked[rows] >= 0).nonzero()[:, 0]
        in_lower_half = int((2 * ranks < len(rows)).sum())
        unsuspected += in_lower_half
        covered += len(rows) if in_lower_half else 0
        # A stratum reaches up to its last checked row, so sparse checks below a block of fully
        # checked suspects do not pass their rows on to it.
        block = int((ranks != len(rows) - len(ranks) + torch.arange(len(ranks))).sum())
        weights[rows[ranks[block:]]] = 1
        strata = ranks[:block].tensor_split(max(1, block // _PER_STRATUM)) if block else ()
        start = 0
        for stratum in strata:
            end = len(rows) - len(ranks) + block if stratum is strata[-1] else int(stratum[-1]) + 1
            weights[rows[stratum]] = (end - start) / len(stratum)
            start = end
    enough = unsuspected >= _LEAST_UNSUSPECTED and covered >= _LEAST_COVERED * len(labels)
    return weights if enough else None


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum((-2, -1), keepdim=True).clamp(min=1e-300)


class Tally(NamedTuple):
    """Rows by [label, prediction], and the map from such counts to shares by true class."""

    counts: Tensor
    to_confusion: Callable[[Tensor], Tensor] = _shares

    @property
    def confusion(self) -> Tensor:
        """C[true, predicted]."""
        return self.to_confusion(self.counts)


def tally_given(labels: Labels, predictions: Tensor, transition: Tensor | None = None) -> Tally:
    """Count against the given labels, to be corrected by a transition matrix if there is one."""
    counts = count(labels.given, predictions, labels.n_classes, labels.weights)
    if transition is None:
        return Tally(counts)
    return Tally(counts, partial(unmix_confusion, inverse=torch.linalg.pinv(transition.T)))


def tally_checked(labels: Labels, predictions: Tensor, stands_for: Tensor) -> Tally:
    """Count against the checked labels, each as often as the rows that it stands for."""
    weights = labels.weights * stands_for
    counts = count(labels.best, predictions, labels.n_classes, weights)
    # Each class is shrunk to its effective number of rows (Kish), so that intervals are honest.
    squares = labels.best.bincount(weights.square(), labels.n_classes)
    scale = torch.where(squares > 0, squares / counts.sum(1), 1.0)[:, None]
    return Tally(counts / scale, lambda drawn: _shares(drawn * scale))
