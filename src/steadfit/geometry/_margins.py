"""The normalised margin of a linear model, clean or under attack."""

import math

import torch
from torch import Tensor

from steadfit._arrays import Array, as_labels, as_tensor
from steadfit._errors import InputError
from steadfit.geometry._norms import check_norm, dual_norm
from steadfit.geometry._scores import check_targets, class_distances, per_class, rival_scores


def margin(
    weight: Array,
    bias: Array | None,
    inputs: Array,
    targets: Array,
    *,
    weight_norm: float,
    threat_norm: float = math.inf,
    radius: float = 0.0,
) -> float:
    """Give the smallest lead of a true class over any other, divided by the size of the model.

    That is the least z_y - z_j - radius * |w_y - w_j|_q over rows and classes, with q the dual of
    `threat_norm`, over the `weight_norm` of all parameters as one vector. The bias is part of that
    vector, as it is for an optimiser. The margin is positive when every row withstands the threat,
    and 0 for a model that is all zero.

    Args:
        weight: Shape `(classes, features)` as in `nn.Linear`; for one logit, which is positive
            for class 1, `(1, features)` or `(features,)`.
        bias: One per logit, or None.
        inputs: Shape `(rows, features)`.
        targets: Class indices, shape `(rows,)`.
        weight_norm: The norm r that measures the model, from 1 to `math.inf`. Papers disagree on
            whether an "l-infinity margin" names this norm or its dual.
        threat_norm: The norm p that measures changes to a row, from 1 to `math.inf`.
        radius: The largest such change (epsilon); 0 gives the clean margin.

    Examples:
        >>> weight, inputs = torch.tensor([3.0, 4.0]), torch.tensor([[2.0, 1.0], [0.0, -5.0]])
        >>> margin(weight, None, inputs, torch.tensor([1, 0]), weight_norm=2)
        2.0
    """
    inputs, targets = read_rows(inputs, targets)
    check_problem(inputs, weight_norm, threat_norm, radius)
    weight, bias = _in_double(weight, "weight"), None if bias is None else _in_double(bias, "bias")
    parameters = torch.cat([part.flatten() for part in (weight, bias) if part is not None])
    size = torch.linalg.vector_norm(parameters, weight_norm)
    leads, distances = leads_and_distances(weight, bias, inputs, targets, threat_norm)
    return float((leads - radius * distances).min() / size) if size else 0.0


def leads_and_distances(
    weight: Tensor, bias: Tensor | None, inputs: Tensor, targets: Tensor, threat_norm: float
) -> tuple[Tensor, Tensor]:
    """Give z_y - z_j (infinite for j = y), and how much of it a threat of radius 1 takes away."""
    weight, bias = per_class(weight, bias, inputs)
    check_targets(targets, len(inputs), len(weight))
    leads = -rival_scores(inputs @ weight.T + bias, targets.long())
    return leads, class_distances(weight, targets.long(), dual_norm(threat_norm))


def read_rows(inputs: Array, targets: Array) -> tuple[Tensor, Tensor]:
    """Give the rows as tensors on the CPU."""
    return _in_double(inputs, "inputs"), as_labels(targets, "targets").cpu()


def _in_double(values: Array, name: str) -> Tensor:
    """Copy to the CPU in float64: a margin is a small difference of large numbers."""
    return as_tensor(values, name).detach().cpu().double()


def check_problem(inputs: Tensor, weight_norm: float, threat_norm: float, radius: float) -> None:
    """Raise unless these describe a margin."""
    check_norm("weight_norm", weight_norm)
    check_norm("threat_norm", threat_norm)
    if not 0 <= radius < math.inf:
        raise InputError(f"radius must be a finite number, 0 or more; got {radius!r}.")
    if inputs.ndim != 2 or not inputs.numel():
        raise InputError(
            f"inputs must be non-empty, of shape (rows, features); got {tuple(inputs.shape)}."
        )
    if not inputs.isfinite().all():
        raise InputError("inputs hold NaN or infinite values. Fill them in or drop those rows.")
