"""Norms from 1 to infinity: their duals and their steepest directions."""

import math
from numbers import Real

import torch
from torch import Tensor

from steadfit._errors import InputError


def check_norm(name: str, norm: float) -> None:
    """Raise unless `norm` is a number from 1 to infinity."""
    if not isinstance(norm, Real) or not norm >= 1:
        raise InputError(f"{name} must be a number from 1 to math.inf, got {norm!r}.")


def dual_norm(norm: float) -> float:
    """Give the q with 1/p + 1/q = 1: the weight norm that a threat in the norm p charges for.

    Examples:
        >>> dual_norm(math.inf), dual_norm(2), dual_norm(1)
        (1.0, 2.0, inf)
    """
    check_norm("norm", norm)
    if norm == math.inf:
        return 1.0
    return math.inf if norm == 1 else norm / (norm - 1)


def rescaled(vectors: Tensor) -> Tensor:
    """Divide by the largest magnitude along the last axis, so that powers cannot overflow."""
    largest = vectors.abs().amax(-1, keepdim=True)
    return vectors / largest.masked_fill(largest == 0, 1)


def steepest_direction(gradient: Tensor, norm: float) -> Tensor:
    """Find the u of norm 1 that maximises u . gradient, along the last axis.

    A zero gradient gives zero. In the 1-norm, ties go to the lowest index.

    Examples:
        >>> steepest_direction(torch.tensor([3.0, -4.0, 1.0]), 1).tolist()
        [0.0, -1.0, 0.0]
    """
    if norm == math.inf:
        return gradient.sign()
    if norm == 1:
        largest = gradient.abs().argmax(-1, keepdim=True)
        return torch.zeros_like(gradient).scatter_(-1, largest, gradient.gather(-1, largest).sign())
    direction = gradient.sign() * rescaled(gradient).abs() ** (dual_norm(norm) - 1)
    # The largest entry is 1, so the floor only ever meets a zero gradient.
    return direction / torch.linalg.vector_norm(direction, norm, -1, keepdim=True).clamp_min(1)
