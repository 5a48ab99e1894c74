"""Letting rows that someone checked stand for all rows, although they are no random sample."""

import torch
from torch import Tensor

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
