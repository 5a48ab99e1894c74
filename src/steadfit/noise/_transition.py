"""What follows from a known transition matrix T[true, given]."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from steadfit._arrays import Array, as_matrix, moved
from steadfit._errors import InputError
from steadfit.noise._inverse import unmix_cells

NEGLIGIBLE = 0.02  # So few wrong labels do not pay for a second round of learners.

Source = Literal["stated", "checked", "estimated", "uncertain", "none"]


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """What is known of the wrong labels, and how it is known.

    Attributes:
        source: "stated" by the user; measured on "checked" rows; "estimated" from the labels
            alone; "uncertain" where some seem wrong but the classes overlap too much to tell how
            many; or "none" where nothing could be told.
        transition: T[true, given].
        prior: The share of each true class.
        rate: The share of wrong labels; None if the source is "uncertain" or "none".
        interval: Its 90% interval, if checked rows measured it.
    """

    source: Source
    transition: Tensor
    prior: Tensor
    rate: float | None
    interval: tuple[float, float] | None = None

    @property
    def flipped(self) -> float:
        """The share of the labels that T changes."""
        return float(self.prior @ (1 - self.transition.diagonal()))

    @property
    def looks_clean(self) -> bool:
        """Whether a sample, and not one of all rows, found next to no wrong labels."""
        low, high = self.interval or (0, 0)
        return low < high and (self.rate or 0) < NEGLIGIBLE

    @property
    def matters(self) -> bool:
        """Whether T flips enough of the labels to be worth correcting for."""
        return self.flipped >= NEGLIGIBLE


def symmetric_transition(rate: float, n_classes: int) -> Tensor:
    """The matrix in which a share `rate` of each class is spread evenly over the others."""
    transition = torch.full((n_classes, n_classes), rate / (n_classes - 1), dtype=torch.float64)
    return transition.fill_diagonal_(1 - rate)


def stated_transition(noise: str | float | ArrayLike | Tensor, n_classes: int) -> Tensor | None:
    """The matrix that a user's `noise` states, or None for "auto"."""
    return None if isinstance(noise, str) and noise == "auto" else as_transition(noise, n_classes)


def as_transition(noise: float | ArrayLike | Tensor, n_classes: int) -> Tensor:
    """Check a user's noise rate or matrix, and return it as a float64 matrix on the CPU."""
    if isinstance(noise, Real):
        limit = (n_classes - 1) / n_classes
        if not 0 <= float(noise) < limit:
            raise InputError(
                f"A noise rate for {n_classes} classes must be at least 0 and below {limit:.3g}, "
                f"got {noise}. For 20% wrong labels pass 0.2, or 'auto' to have it estimated."
            )
        return symmetric_transition(float(noise), n_classes)
    try:
        values = noise.detach().cpu() if isinstance(noise, Tensor) else np.array(noise, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"noise must be 'auto', a rate such as 0.2, or a matrix T[true, given]; got {noise!r}."
        ) from None
    matrix = torch.as_tensor(values, dtype=torch.float64)
    if matrix.shape != (n_classes, n_classes):
        raise InputError(
            f"The noise matrix has shape {tuple(matrix.shape)}, but there are {n_classes} classes. "
            "Give one row per true class and one column per given label, in the classes' order."
        )
    sums = matrix.sum(1, keepdim=True)
    if not ((matrix >= 0).all() and ((sums - 1).abs() < 1e-3).all()):
        raise InputError(
            "Each row of the noise matrix T[true, given] must be non-negative and sum to 1. "
            "If its columns sum to 1, transpose it."
        )
    return matrix / sums


def corrected_confusion(confusion: Array, transition: Array) -> Tensor:
    """Turn a confusion matrix counted with wrong labels into one for the true labels.

    Solves T' C = C_given, which holds when a label's error depends on the true class alone. It
    favours no model, so it is the fair way to compare two. Sampling error can make cells negative.
    Each class's misses are then rescaled rather than only clipped, which would understate recall.
    The level of a rare class's recall is rough all the same.

    Args:
        confusion: C[given, predicted], shape `(..., classes, classes)`.
        transition: T[true, given], shape `(classes, classes)`.

    Returns:
        C[true, predicted], summing to 1.

    Examples:
        >>> transition = torch.tensor([[0.8, 0.2], [0.0, 1.0]])
        >>> given = torch.tensor([[0.4, 0.0], [0.1, 0.5]])
        >>> corrected_confusion(given, transition).round(decimals=2)
        tensor([[0.5000, 0.0000],
                [0.0000, 0.5000]])
    """
    confusion, transition = as_matrix(confusion, "confusion"), as_matrix(transition, "transition")
    if transition.shape != confusion.shape[-2:]:
        raise InputError(
            f"transition has shape {tuple(transition.shape)} and confusion "
            f"{tuple(confusion.shape)}. Give both a row and a column for every class."
        )
    confusion = confusion if confusion.is_floating_point() else confusion.float()
    transition = moved(transition, confusion.device).to(confusion.dtype)
    # The pseudo-inverse also serves a singular T, whose classes cannot be told apart.
    return unmix_confusion(confusion, torch.linalg.pinv(transition.T))


def unmix_confusion(confusion: Tensor, inverse: Tensor) -> Tensor:
    """Do the work of `corrected_confusion`, given the inverse of T's transpose."""
    if confusion.is_sparse:
        return unmix_cells(confusion, inverse)
    solved = inverse @ confusion
    own = torch.eye(len(inverse), dtype=torch.bool, device=confusion.device)
    hits, misses = solved.clamp(min=0) * own, solved.clamp(min=0) * ~own
    missed = (solved * ~own).sum(-1, keepdim=True).clamp(min=0)
    solved = hits + misses * missed / misses.sum(-1, keepdim=True).clamp(min=1e-30)
    return solved / solved.sum((-2, -1), keepdim=True)


def forget_rates(transition: Tensor, prior: Tensor) -> Tensor:
    """For each given label, the share of the rows carrying it that belong to another class."""
    joint = prior[:, None] * transition
    carried = joint.sum(0)
    return torch.where(carried > 0, 1 - joint.diagonal() / carried, 0.0)


def forward_corrected_loss(logits: Tensor, labels: Tensor, transition: Tensor) -> Tensor:
    """Per-row negative log-likelihood of the given labels, for logits of the true class.

    This is the forward correction of Patrini et al. (2017). `logits` has shape
    `(..., rows, classes)` and `labels` shape `(rows,)`.
    """
    likelihood = transition.T.to(logits).index_select(0, labels).clamp_(min=1e-12)
    return -(logits.softmax(-1) * likelihood).sum(-1).log()
