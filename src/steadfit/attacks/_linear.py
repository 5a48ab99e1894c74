"""The worst case of a linear model, which needs no search."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from steadfit._arrays import Array, as_floats, as_labels, moved
from steadfit._errors import InputError, suggest
from steadfit.attacks._losses import log_odds
from steadfit.attacks._region import Region
from steadfit.attacks._threat import Threat
from steadfit.geometry.internal import (
    check_targets,
    class_distances,
    dual_norm,
    per_class,
    rival_scores,
    rows_per_chunk,
)

_REDUCTIONS: dict[str, Callable] = {"mean": torch.mean, "sum": torch.sum, "none": torch.clone}


def linear_robust_logits(
    weight: Tensor, bias: Tensor | None, inputs: Tensor, targets: Tensor, threat: Threat
) -> Tensor:
    """Raise each wrong class's logit by the most that the threat can add to its lead.

    Without bounds that is radius * |w_j - w_y|_q, with q the dual of the threat's norm; with
    bounds it is still exact. A row withstands every attack if and only if its true class is
    strictly ahead here. The result is differentiable in `weight` and `bias`: put it into any loss.
    The arguments are those of `linear_robust_loss`.

    Returns:
        Shape `(rows, classes)`; two columns for a model with one logit.

    Examples:
        >>> weight, inputs = torch.tensor([1, -2, 0.5]), torch.tensor([[2, -0.5, 1]])
        >>> linear_robust_logits(weight, None, inputs, torch.tensor([1]), Threat(1, 0.25))
        tensor([[0.5000, 3.5000]])
    """
    region = Region(inputs, threat)
    weight, bias = per_class(weight, bias, inputs)
    check_targets(targets, len(inputs), len(weight))
    targets = targets.long()
    logits = functional.linear(inputs.nan_to_num(0), weight, bias)
    if len(inputs) and not threat.bounds and not inputs.isnan().any():  # One table serves all rows.
        return logits + class_distances(weight * region.radius[0], targets, dual_norm(threat.norm))
    size = rows_per_chunk(weight)
    chunks = zip(inputs.split(size), targets.split(size), strict=True)
    return logits + torch.cat([_gains(weight, Region(x, threat), y) for x, y in chunks])


def _as_tensors(
    weight: Array, bias: Array | None, inputs: Array, targets: Array
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Give arrays the type and device of the tensors among them."""
    tensors = (part for part in (weight, inputs, bias) if isinstance(part, Tensor))
    like = next(tensors, torch.empty(0, dtype=torch.float64))
    return (
        as_floats(weight, "weight", like=like),
        None if bias is None else as_floats(bias, "bias", like=like),
        as_floats(inputs, "inputs", like=like),
        moved(as_labels(targets, "targets"), like.device),
    )


def _gains(weight: Tensor, region: Region, targets: Tensor) -> Tensor:
    slopes = (weight[:, None] - weight[targets]) * region.radius  # (classes, rows, features)
    # The worst change is optimal, so holding it constant leaves the gradient right.
    return (slopes * region.farthest(slopes.detach())).sum(-1).T


def linear_robust_loss(
    weight: Array,
    bias: Array | None,
    inputs: Array,
    targets: Array,
    threat: Threat,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Give a linear model's cross-entropy at its worst: adversarial training without an attack.

    With two classes this is exactly the worst loss within the threat. With more it is an upper
    bound, since each wrong class gets its own worst input.

    Args:
        weight: Shape `(classes, features)` as in `nn.Linear`; for one logit, which is positive
            for class 1, `(1, features)` or `(features,)`.
        bias: One per logit, or None.
        inputs: Shape `(rows, features)`. A NaN cell counts as 0 and cannot be changed.
        targets: Class indices, shape `(rows,)`.
        threat: What may be changed.
        reduction: As in torch.
    """
    if reduction not in _REDUCTIONS:
        raise InputError(f"{reduction!r} is not a reduction. {suggest(reduction, _REDUCTIONS)}")
    weight, bias, inputs, targets = _as_tensors(weight, bias, inputs, targets)
    logits = linear_robust_logits(weight, bias, inputs, targets, threat)
    # Torch's cross-entropy loses the true class's gradient to rounding once it is far ahead, and a
    # normalised step would then be taken, at full length, in the wrong direction.
    return _REDUCTIONS[reduction](functional.softplus(log_odds(logits, targets.long())))


@torch.no_grad()
def linear_worst_case(
    weight: Array, bias: Array | None, inputs: Array, targets: Array, threat: Threat
) -> Tensor:
    """Give, for each row, the input within the threat at which its margin is smallest.

    The arguments are those of `linear_robust_loss`.

    Examples:
        >>> weight, inputs = torch.tensor([1, -2, 0.5]), torch.tensor([[2, -0.5, 1]])
        >>> linear_worst_case(weight, None, inputs, torch.tensor([1]), Threat(1, 0.25))
        tensor([[ 2.0000, -0.2500,  1.0000]])
    """
    weight, bias, inputs, targets = _as_tensors(weight, bias, inputs, targets)
    logits = linear_robust_logits(weight, bias, inputs, targets, threat)
    weight, _ = per_class(weight, bias, inputs)
    targets, region = targets.long(), Region(inputs, threat)
    rivals = rival_scores(logits, targets).argmax(1)
    return region.inputs_at(region.farthest((weight[rivals] - weight[targets]) * region.radius))
