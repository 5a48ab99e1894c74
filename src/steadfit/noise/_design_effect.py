"""How many rows are worth one independent row, where copies and rows of one group fare alike."""

import torch
from scipy.special import stdtrit
from torch import Tensor


def design_effect(right: Tensor, groups: Tensor) -> float:
    """How much more an accuracy varies than it would if the rows were independent.

    Examples:
        >>> design_effect(torch.tensor([True, True, False, False]), torch.tensor([0, 0, 1, 1]))
        2.0
    """
    residuals = right.double() - right.double().mean()
    ratio = groups.bincount(residuals).square().sum() / residuals.square().sum()
    return float(ratio.nan_to_num(1.0).clamp(min=1))


def class_effects(labels: Tensor, predictions: Tensor, groups: Tensor, n_classes: int) -> Tensor:
    """The same for each class's recall: a rare class may lie in far fewer groups than the others.

    Few misses show little of how groups behave, so each class gets one more group of misses, as
    alike as those of all classes together. None is below the accuracy's effect, since a group may
    be hard in all its classes.
    """
    right, sizes = predictions == labels, labels.bincount(minlength=n_classes).clamp(min=1)
    residuals = right.double() - (labels.bincount(right.double(), n_classes) / sizes)[labels]
    cells, place, rows = (groups * n_classes + labels).unique(
        return_inverse=True, return_counts=True
    )
    apart = labels.bincount(residuals.square(), n_classes)
    together = (cells % n_classes).bincount(place.bincount(residuals).square(), n_classes)
    mates = labels.bincount((rows[place] - 1).double(), n_classes) / sizes  # A row's, on average.
    # The correlation within groups. With no miss to go by, it is 1.
    correlation = ((together - apart).sum() + mates.max()) / (mates @ apart + mates.max())
    expected = 1 + mates * correlation.nan_to_num(0).clamp(0, 1)
    own = (together + expected.square()) / (apart + expected)
    widened = own * (_quantile(sizes / (1 + mates)) / _quantile(sizes.double())).square()
    return own.maximum(widened.minimum(1 + mates)).clamp(min=design_effect(right, groups))


def _quantile(n: Tensor) -> Tensor:
    """Student's, for a 90% interval: a spread that was seen in few groups is itself unsure."""
    return torch.from_numpy(stdtrit((n - 1).clamp(min=1).numpy(), 0.95))
