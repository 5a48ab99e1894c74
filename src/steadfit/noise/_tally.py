"""Counting predictions against labels, and never against the posterior q.

A score counted with q favours the model that made q.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._crowded import compact, in_full, with_values, zeros
from steadfit.noise._inverse import inverse_of
from steadfit.noise._labels import Labels
from steadfit.noise._transition import unmix_confusion


def count(labels: Tensor, others: Tensor, n_classes: int, weights: Tensor) -> Tensor:
    """Add up weights by [label, other], where the other is a prediction or a second label."""
    cells = zeros(n_classes**2).index_add_(0, labels * n_classes + others, weights.double())
    return cells.view(n_classes, n_classes)


def _shares(counts: Tensor) -> Tensor:
    if counts.is_sparse:
        counts = counts.coalesce()
        return with_values(counts, _shares(counts.values()[None])[0])
    return counts / counts.sum((-2, -1), keepdim=True).clamp(min=1e-300)


class Tally(NamedTuple):
    """Rows by [label, prediction], and the map from such counts to shares by true class."""

    counts: Tensor
    to_confusion: Callable[[Tensor], Tensor] = _shares

    @classmethod
    def of(cls, counts: Tensor, transition: Tensor | None) -> "Tally":
        """Counts against the given labels, to be corrected by T if there is one."""
        if transition is None:
            return cls(counts)
        return cls(counts, partial(unmix_confusion, inverse=inverse_of(transition).T))

    @property
    def confusion(self) -> Tensor:
        """C[true, predicted]."""
        return in_full(self.to_confusion(compact(self.counts)))

    def thinned(self, factors: Tensor) -> "Tally":
        """The same shares, known as if from so many times fewer rows of each label."""
        if (factors == 1).all():
            return self
        scale, to_confusion = factors[:, None], self.to_confusion
        return Tally(self.counts / scale, lambda drawn: to_confusion(drawn * scale))

    def effective(self, squares: Tensor) -> "Tally":
        """From sums of weights to each label's effective number of rows (Kish).

        Otherwise a rare class would look well measured for having large weights. `squares` holds
        each label's sum of squared weights.
        """
        return self.thinned(torch.where(squares > 0, squares / self.counts.sum(1), 1.0))


def tally_given(labels: Labels, predictions: Tensor, transition: Tensor | None = None) -> Tally:
    """Count against the given labels, to be corrected by a transition matrix if there is one."""
    return _tally(labels.given, predictions, labels.n_classes, labels.weights, transition)


def tally_checked(labels: Labels, predictions: Tensor, stands_for: Tensor) -> Tally:
    """Count against the checked labels, each as often as the rows that it stands for."""
    return _tally(labels.best, predictions, labels.n_classes, labels.weights * stands_for, None)


def _tally(
    labels: Tensor, predictions: Tensor, n_classes: int, weights: Tensor, transition: Tensor | None
) -> Tally:
    tally = Tally.of(count(labels, predictions, n_classes, weights), transition)
    return tally.effective(labels.bincount(weights.double().square(), n_classes))
