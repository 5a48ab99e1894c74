"""The largest margin and the largest radius that a linear model can reach on a data set."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._arrays import Array
from steadfit._errors import InputError
from steadfit.geometry._margins import check_problem, leads_and_distances, margin, read_rows
from steadfit.geometry._norms import dual_norm
from steadfit.geometry._programmes import pose, solve
from steadfit.geometry._scores import check_targets


class MaxMargin(NamedTuple):
    """A linear model of norm 1, in float64 on the CPU, and its margin."""

    weight: Tensor
    bias: Tensor | None
    margin: float


def max_margin(
    inputs: Array,
    targets: Array,
    *,
    weight_norm: float,
    threat_norm: float = math.inf,
    radius: float = 0.0,
    bias: bool = False,
    n_logits: int | None = None,
) -> MaxMargin:
    """Solve for the linear model with the largest `margin`: where steepest descent is heading.

    Norms of 1 and infinity make one linear programme. `weight_norm=2` makes a quadratic one if
    the radius is 0, or with one logit and `threat_norm=math.inf`. The rest take a series of linear
    programmes, which brings the margin within about a millionth of the largest. Expect seconds for
    hundreds of rows and features. Several models may share the largest margin.

    Args:
        inputs: Shape `(rows, features)`.
        targets: Class indices, shape `(rows,)`.
        weight_norm: As for `margin`.
        threat_norm: As for `margin`.
        radius: As for `margin`.
        bias: Give the model a bias, which counts in its norm.
        n_logits: Rows of the weight; by default 1 for two classes, else one per class.

    Returns:
        The `weight` and `bias` of a model of norm 1, in float64 on the CPU, and its `margin`.

    Raises:
        InputError: If no linear model has a positive margin.

    Examples:
        >>> inputs = torch.tensor([[3.0, 1.0, 0.0], [1.0, 2.0, 1.0], [-2.0, 1.0, -2.0]])
        >>> best = max_margin(inputs, torch.tensor([1, 1, 0]), weight_norm=1)
        >>> round(best.margin, 6)
        1.25
    """
    inputs, targets = read_rows(inputs, targets)
    check_problem(inputs, weight_norm, threat_norm, radius)
    targets, n_logits = _prepared(inputs, targets, n_logits)
    problem = pose(inputs.numpy(), targets.numpy(), n_logits, bias)
    solution = solve(problem, weight_norm, dual_norm(threat_norm), radius, free_bias=False)
    model = torch.nn.functional.normalize(torch.from_numpy(solution), weight_norm, 0, eps=1e-300)
    weight, offsets = _unpacked(model, n_logits, inputs.shape[1])
    norms = {"weight_norm": weight_norm, "threat_norm": threat_norm}
    reached = margin(weight, offsets, inputs, targets, radius=radius, **norms)
    if reached <= 0:
        raise InputError(
            f"No linear model {'with' if bias else 'without'} a bias separates these rows"
            + (f" at radius {radius:g}; largest_radius gives the limit." if radius else ".")
        )
    return MaxMargin(weight, offsets, reached)


def largest_radius(
    inputs: Array, targets: Array, *, threat_norm: float = math.inf, bias: bool = False
) -> float:
    """Give the radius below which some linear model withstands the threat on every row.

    This is the epsilon* of "The Price of Implicit Bias in Adversarially Robust Generalization".
    It is 0 if the rows are not linearly separable. Two classes take one solve; more take a
    bisection, to five digits. The arguments are those of `max_margin`.

    Examples:
        >>> inputs = torch.tensor([[1.0], [4.0]])
        >>> round(largest_radius(inputs, torch.tensor([0, 1]), bias=True), 6)
        1.5
    """
    inputs, targets = read_rows(inputs, targets)
    check_problem(inputs, 1, threat_norm, 0)
    targets, n_logits = _prepared(inputs, targets, None)
    if bias and len(targets.unique()) == 1:
        return math.inf
    problem, charged = pose(inputs.numpy(), targets.numpy(), n_logits, bias), dual_norm(threat_norm)

    def withstood(weight_norm: float, radius: float) -> float:
        """Solve at this radius, and give the radius up to which that solution holds."""
        solution = solve(problem, weight_norm, charged, radius, free_bias=True)
        weight, offsets = _unpacked(torch.from_numpy(solution), n_logits, inputs.shape[1])
        leads, distances = leads_and_distances(weight, offsets, inputs, targets, threat_norm)
        return float((leads / distances).min().clamp_min(0)) if solution.any() else 0.0

    if n_logits == 1:  # The radius withstood is then the clean margin in the dual norm.
        return withstood(charged, 0)
    low = withstood(math.inf, 0)
    high = float(torch.linalg.vector_norm(inputs, threat_norm, 1).max())  # All rows reach zero.
    while low and high - low > 1e-5 * high:
        middle = (low + high) / 2
        reached = withstood(math.inf, middle)
        low, high = max(low, reached), high if reached > middle else middle
    return low


def _prepared(inputs: Tensor, targets: Tensor, n_logits: int | None) -> tuple[Tensor, int]:
    if n_logits is None:
        n_classes = int(targets.nan_to_num(0).max()) + 1 if targets.numel() else 0
        n_logits = n_classes if n_classes > 2 else 1
    if n_logits < 1:
        raise InputError(f"n_logits must be 1 or more, got {n_logits}.")
    check_targets(targets, len(inputs), max(n_logits, 2))
    return targets.long(), n_logits


def _unpacked(model: Tensor, n_logits: int, n_features: int) -> tuple[Tensor, Tensor | None]:
    weight, bias = model.tensor_split([n_logits * n_features])
    return weight.view(n_logits, n_features), bias if len(bias) else None
