"""Objectives as differentiable functions of the confusion matrix C[true, predicted].

Each takes shares or counts of shape `(..., classes, classes)` and returns shape `(...)`, higher
being better. A class with no true rows has no recall, and is left out of every mean and minimum.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._arrays import (
    Array,
    as_floats,
    as_labels,
    as_matrix,
    as_tensor,
    in_float64,
    moved,
    text_classes,
)
from steadfit._crowded import diagonal, sums, with_values
from steadfit._errors import InputError


def confusion_matrix(
    targets: Array, predictions: Array, n_classes: int, *, weights: Array | None = None
) -> Tensor:
    """Count C[true, predicted] as float64 shares that sum to 1.

    They are on the device of `targets`, or on the CPU if that has no float64. Labels may be text if
    every class occurs; the classes are then in sorted order.

    Args:
        targets: Class indices, shape `(rows,)`, or class probabilities, shape `(rows, classes)`.
        predictions: Class indices, shape `(rows,)`.
        n_classes: The number of classes, whether or not all of them occur.
        weights: How often each row counts, shape `(rows,)`.

    Examples:
        >>> confusion_matrix(torch.tensor([0, 0, 0, 1]), torch.tensor([0, 0, 1, 1]), 2).tolist()
        [[0.5, 0.25], [0.0, 0.25]]
    """
    classes = text_classes(n_classes, [targets, predictions], targets)
    targets = as_labels(targets, "targets", classes=classes)
    predictions = as_labels(predictions, "predictions", classes=classes)
    if predictions.ndim != 1 or targets.shape not in [
        predictions.shape,
        (*predictions.shape, n_classes),
    ]:
        raise InputError(
            f"targets has shape {tuple(targets.shape)} and predictions {tuple(predictions.shape)}. "
            f"Give one prediction and one class, or {n_classes} probabilities, for each row."
        )
    for indices in (predictions, targets):
        if indices.ndim == 1:
            _check_indices(indices, n_classes)
    counts = in_float64(targets.new_zeros(())).new_zeros(n_classes, n_classes)
    weights = counts.new_ones(len(targets)) if weights is None else as_tensor(weights, "weights")
    if weights.shape != predictions.shape:
        raise InputError(
            f"weights has shape {tuple(weights.shape)}. Give one for each of {len(targets)} rows."
        )
    targets, predictions = targets.to(counts.device), predictions.to(counts.device)
    weights = weights.to(counts.device).double()
    if targets.ndim == 1:
        counts.index_put_((targets.long(), predictions.long()), weights, accumulate=True)
    else:
        counts.index_add_(1, predictions.long(), (targets * weights[:, None]).T)
    return shares(counts)


def _check_indices(indices: Tensor, n_classes: int) -> None:
    whole = indices.long()
    if (unfit := (whole < 0) | (whole >= n_classes) | (whole != indices)).any():
        raise InputError(
            f"Found class {indices[unfit][0].item()}; number them from 0 to {n_classes - 1}."
        )


def soft_targets(targets: Tensor, n_classes: int) -> Tensor:
    """Give float64 class probabilities for either class indices or probabilities."""
    return in_float64(one_hot(targets.long(), n_classes) if targets.ndim == 1 else targets)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, giving 0 and a finite gradient where the denominator is 0."""
    defined = denominator > 0
    return numerator * defined / denominator.where(defined, 1)


def shares(confusion: Tensor) -> Tensor:
    """Scale counts to sum to 1."""
    if confusion.is_sparse:
        return with_values(confusion, ratio(confusion.values(), confusion.values().sum()))
    return ratio(confusion, confusion.sum((-2, -1), keepdim=True))


def present(confusion: Tensor) -> Tensor:
    """Mark the classes that have true rows."""
    return sums(confusion, -1) > 0


def mean_over(values: Tensor, members: Tensor) -> Tensor:
    """Average over the marked classes. An empty group gives infinity, which no minimum picks."""
    mean = ratio((values * members).sum(-1), members.sum(-1))
    return mean.where(members.any(-1), torch.inf)


def recall(confusion: Array) -> Tensor:
    """For each class, the share of its rows that are found."""
    confusion = as_matrix(confusion, "confusion")
    return ratio(diagonal(confusion), sums(confusion, -1))


def precision(confusion: Array) -> Tensor:
    """For each class, the share of its predictions that are right; 0 if there are none."""
    confusion = as_matrix(confusion, "confusion")
    return ratio(diagonal(confusion), sums(confusion, -2))


def coverage(confusion: Array) -> Tensor:
    """For each class, the share of all predictions that name it."""
    confusion = as_matrix(confusion, "confusion")
    return sums(shares(confusion), -2)


def accuracy(confusion: Array) -> Tensor:
    """The share of rows that are right."""
    confusion = as_matrix(confusion, "confusion")
    return diagonal(shares(confusion)).sum(-1)


def balanced_accuracy(confusion: Array) -> Tensor:
    """The mean of the recalls."""
    confusion = as_matrix(confusion, "confusion")
    return mean_over(recall(confusion), present(confusion))


def class_recalls(confusion: Tensor) -> Tensor:
    """The recalls, with infinity for a class that has no rows."""
    return recall(confusion).where(present(confusion), torch.inf)


def min_recall(confusion: Array) -> Tensor:
    """The recall of the worst class."""
    confusion = as_matrix(confusion, "confusion")
    return class_recalls(confusion).amin(-1)


def group_recalls(confusion: Tensor, tail: Sequence[int]) -> Tensor:
    """The mean recall of the head and that of the tail, shape `(..., 2)`."""
    in_tail = torch.zeros(confusion.shape[-1], dtype=torch.bool, device=confusion.device)
    in_tail[[int(index) for index in tail]] = True
    groups = torch.stack([~in_tail, in_tail]) & present(confusion)[..., None, :]
    return mean_over(recall(confusion)[..., None, :], groups)


def head_tail_recall(confusion: Array, *, tail: Sequence[int]) -> Tensor:
    """The lower of two mean recalls: of the classes indexed by `tail`, and of all the others."""
    confusion = as_matrix(confusion, "confusion")
    return group_recalls(confusion, tail).amin(-1)


def g_mean(confusion: Array) -> Tensor:
    """The geometric mean of the recalls: 0.577 for recalls of 1 and 1/3."""
    confusion = as_matrix(confusion, "confusion")
    recalls = recall(confusion)
    mean_log = mean_over(recalls.where(recalls > 0, 1).log(), present(confusion))
    return mean_log.exp() * (min_recall(confusion) > 0)


def h_mean(confusion: Array) -> Tensor:
    """The harmonic mean of the recalls."""
    confusion = as_matrix(confusion, "confusion")
    recalls = recall(confusion)
    mean_inverse = mean_over(1 / recalls.where(recalls > 0, 1), present(confusion))
    return (min_recall(confusion) > 0) / mean_inverse


def macro_f1(confusion: Array) -> Tensor:
    """The mean F1 of the classes that occur or are predicted."""
    confusion = as_matrix(confusion, "confusion")
    size = sums(confusion, -1) + sums(confusion, -2)
    return mean_over(ratio(2 * diagonal(confusion), size), size > 0)


def mcc(confusion: Array) -> Tensor:
    """Matthews' correlation coefficient; 0 if only one class occurs or is predicted."""
    confusion = as_matrix(confusion, "confusion")
    prior, predicted = sums(shares(confusion), -1), coverage(confusion)
    covariance = accuracy(confusion) - (prior * predicted).sum(-1)
    variance = (1 - prior.square().sum(-1)) * (1 - predicted.square().sum(-1))
    varies = ((prior > 0).sum(-1) > 1) & ((predicted > 0).sum(-1) > 1) & (variance > 0)
    return varies * covariance / variance.where(varies, 1).sqrt()


def squared_distances(ranks: Tensor) -> Tensor:
    """The cost matrix of an ordinal scale."""
    return (ranks[:, None] - ranks).square()


def quadratic_kappa(confusion: Array, *, ranks: Array | None = None) -> Tensor:
    """Cohen's kappa with quadratic weights. `ranks` places the classes; by default, in order."""
    confusion = as_matrix(confusion, "confusion")
    ranks = torch.arange(confusion.shape[-1]) if ranks is None else as_floats(ranks, "ranks")
    distances = squared_distances(ranks)
    chance = sums(shares(confusion), -1)[..., None] * coverage(confusion)[..., None, :]
    observed = -negative_cost(confusion, costs=distances)
    expected = -negative_cost(chance, costs=distances)
    return ratio(expected - observed, expected)


def negative_cost(confusion: Array, *, costs: Array) -> Tensor:
    """Minus the mean cost of a row, given `costs[true, predicted]`."""
    confusion = as_matrix(confusion, "confusion")
    confusion, costs = shares(confusion), as_matrix(costs, "costs")
    if costs.shape[-1] != confusion.shape[-1]:
        raise InputError(
            f"The costs or ranks are for {costs.shape[-1]} classes, and the confusion matrix has "
            f"{confusion.shape[-1]}. Give both the same classes, in the same order."
        )
    if confusion.is_sparse:
        return -confusion.values() @ costs[tuple(confusion.indices())].to(confusion.dtype)
    return -(confusion * moved(costs, confusion.device).to(confusion.dtype)).sum((-2, -1))
