"""CNLCU (Xia et al., 2022): rank rows by a lower bound on their recent losses.

`history` holds a row's losses along its last dimension and `seen` marks the filled places.
`trials` is one more than the number of times the row was selected (n).
"""

import math

import torch
from torch import Tensor

_LOSS_BOUND = 2.0  # L
_FEWEST_FOR_OUTLIERS = 5  # Among fewer losses, an outlier cannot be told from the rest.


def soft_bound(history: Tensor, seen: Tensor, trials: Tensor, variance: float) -> Tensor:
    """Average the losses with the large ones damped, less a bonus for seldom selected rows."""
    t = seen.sum(-1)
    damped = torch.log1p(history + history.square() / 2).where(seen, 0)
    bonus = variance * (t + variance * (2 * t).log() / t**2) / (trials - variance)
    return damped.sum(-1) / t - bonus


def hard_bound(history: Tensor, seen: Tensor, trials: Tensor, tau_min: float) -> Tensor:
    """Average the losses without their outlier, less a bonus for seldom selected rows.

    The outlier is the loss farthest from its second-nearest neighbour (the later one in a tie).
    One is the right number for the windows of up to 11 losses that are used.
    """
    t = seen.sum(-1)
    n_outliers = (t >= _FEWEST_FOR_OUTLIERS).long()
    gaps = (history[..., None] - history[..., None, :]).abs().where(seen[..., None, :], math.inf)
    isolation = gaps.sort().values[..., 2].where(seen, -math.inf)  # Place 0 is the loss itself.
    places = torch.arange(history.shape[-1], device=history.device)
    outlier = places == places[-1] - isolation.flip(-1).argmax(-1, keepdim=True)
    inliers = seen & ~(outlier & n_outliers[..., None].bool())
    width = (t + math.sqrt(2) * n_outliers) / ((t - n_outliers) * t.sqrt())
    bonus = 2 * math.sqrt(2 * tau_min) * _LOSS_BOUND * width * ((4 * t).log() / trials).sqrt()
    return history.where(inliers, 0).sum(-1) / (t - n_outliers) - bonus
