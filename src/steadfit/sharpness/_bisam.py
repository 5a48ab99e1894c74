"""BiSAM's ascent loss: a smooth lower bound of the classification error."""

import math
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from steadfit._arrays import Array, as_floats, as_labels
from steadfit._errors import InputError, suggest

Phi = Literal["log", "tanh", "mix"]
IGNORE_INDEX = -100

_SHIFT = math.log(math.e - 1)  # The paper's gamma, which makes the shifted log 0 at 0.
_MU = {"log": 1.0, "tanh": 10.0}  # These and the next are the paper's.
_ALPHA = 0.1


def bisam_loss(
    logits: Array,
    targets: Array,
    *,
    phi: Phi = "log",
    reduction: Literal["mean", "sum", "none"] = "mean",
    weight: Array | None = None,
    sample_weight: Array | None = None,
    ignore_index: int = IGNORE_INDEX,
    mu: float | tuple[float, float] | None = None,
    alpha: float = _ALPHA,
) -> Tensor:
    """The loss that BiSAM climbs in the first pass (Xie et al., 2024).

    Per row it is `log(sum_j exp(mu * phi(z_j - z_y))) / mu`, over all classes `j`, the true one
    included. Unlike cross-entropy it flattens out on rows that are confidently wrong, so likely
    mislabelled rows hardly steer the perturbation. Keep the training loss for the second pass.

    Args:
        logits: Shape `(batch, classes, ...)`, as for `cross_entropy`. Shape `(batch,)` or one
            class means a single logit for class 1 against class 0; flatten multi-label logits
            and targets to use that per label.
        targets: Class indices, shape `(batch, ...)`, or probabilities shaped like `logits`,
            which weight each class's loss. Pass them unsmoothed: the cost grows with the number
            of non-zero entries.
        phi: "log" (the shifted log, which the authors recommend), "tanh", or the experimental
            "mix": whichever gives the larger batch mean after subtracting `log(classes) / mu`,
            the constant that makes each a lower bound. "mix" returns that shifted value.
        reduction: "mean", "sum" or "none". The mean of no valid rows is 0.
        weight: One weight per class, applied as `cross_entropy` applies it.
        sample_weight: One weight per target; "mean" is then the weighted mean.
        ignore_index: Targets with this index count for nothing.
        mu: Sharpness of the soft maximum over classes: by default 1 for "log" and 10 for
            "tanh". A pair gives both, in that order.
        alpha: Slope of "tanh".

    Returns:
        The loss, in float32 or better; with "none", one per target.

    Examples:
        >>> bisam_loss(torch.tensor([[0.0, 3.0, 1.0]]), torch.tensor([0]))
        tensor(1.6428)
    """
    mus = _check_options(phi, reduction, mu, alpha)
    logits = widened(as_floats(logits, "logits"))
    logits, targets = _classes_last(logits, as_labels(targets, "targets", like=logits))
    weight = None if weight is None else as_floats(weight, "weight", like=logits)
    if sample_weight is not None:
        sample_weight = as_floats(sample_weight, "sample_weight", like=logits)
    shape, n_classes = logits.shape[:-1], logits.shape[-1]
    if weight is not None and weight.shape != (n_classes,):
        raise InputError(f"weight needs one entry per class, {n_classes}; got {[*weight.shape]}.")
    if sample_weight is not None and sample_weight.shape != shape:
        raise InputError(f"sample_weight needs shape {[*shape]}, got {[*sample_weight.shape]}.")

    if targets.is_floating_point():
        targets = targets if weight is None else targets * weight
        factors = logits.new_ones(shape) if sample_weight is None else sample_weight
    else:
        valid = targets != ignore_index
        targets = targets * valid
        factors = valid if weight is None else weight[targets.long()] * valid
        factors = factors if sample_weight is None else factors * sample_weight
    if logits.ndim > 2:
        logits, factors = logits.flatten(0, -2), factors.flatten()
        targets = targets.flatten(0, len(shape) - 1)
    factors = factors.to(logits.dtype)
    if reduction == "mean":
        factors = factors / nonzero(factors.sum())
    losses = _row_losses(logits, targets, factors, phi, mus, alpha)
    if reduction == "none":
        return (losses * factors).view(shape)
    return losses.dot(factors)


def ascent_losses(logits: Tensor, targets: Tensor, weights: Tensor, phi: Phi) -> Tensor:
    """Give unweighted per-row losses for logits of shape `([peers,] batch, classes)`."""
    logits = widened(logits)
    if logits.ndim < 3:
        logits, targets = _classes_last(logits, targets)
    elif targets.is_floating_point():
        targets = targets.expand_as(logits)
    else:
        targets = targets.expand(logits.shape[:-1])
    if not targets.is_floating_point():
        targets = targets.clamp(min=0)  # Ignored rows have weight 0.
    return _row_losses(logits, targets, weights, phi, _MU, _ALPHA)


def widened(logits: Tensor) -> Tensor:
    """Bring half-precision logits to float32."""
    return logits if logits.dtype in (torch.float32, torch.float64) else logits.float()


def nonzero(total: Tensor) -> Tensor:
    """Replace a zero denominator by 1, so that the mean of nothing is 0."""
    return total + total.logical_not()


def _row_losses(
    logits: Tensor, targets: Tensor, weights: Tensor, phi: str, mus: dict[str, float], alpha: float
) -> Tensor:
    if phi != "mix":
        return _expected(logits, targets, phi, mus[phi], alpha)
    mass = targets.sum(-1) if targets.is_floating_point() else 1
    log, tanh = (
        _expected(logits, targets, name, mu, alpha) - mass * math.log(logits.shape[-1]) / mu
        for name, mu in mus.items()
    )
    return torch.where(((log - tanh) * weights).sum(-1, keepdim=True) >= 0, log, tanh)


def _expected(logits: Tensor, targets: Tensor, phi: str, mu: float, alpha: float) -> Tensor:
    if not targets.is_floating_point():
        return _bound(logits, targets.long(), phi, mu, alpha)
    # Visiting only the non-zero labels keeps mixup linear in the number of classes.
    flat_logits, flat_targets = logits.flatten(0, -2), targets.flatten(0, -2).to(logits.dtype)
    rows, classes = flat_targets.nonzero(as_tuple=True)
    terms = flat_targets[rows, classes] * _bound(flat_logits[rows], classes, phi, mu, alpha)
    return logits.new_zeros(len(flat_logits)).index_add(0, rows, terms).view(logits.shape[:-1])


def _bound(logits: Tensor, classes: Tensor, phi: str, mu: float, alpha: float) -> Tensor:
    own = logits.gather(-1, classes.unsqueeze(-1))
    if phi == "tanh":
        return (mu * torch.tanh(alpha * (logits - own))).logsumexp(-1) / mu
    shifted = logits - (own + _SHIFT)
    if mu == 1:  # exp(phi) is e times a sigmoid, and the true class keeps the sum above 1 / e.
        return shifted.sigmoid_().sum(-1).log().add_(1)
    return (mu * F.logsigmoid(shifted)).logsumexp(-1) / mu + 1


def _classes_last(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Move the classes to the last dimension, and spell a single logit out as two classes."""
    seen = logits.shape, targets.shape
    if logits.ndim == 1 or (logits.ndim > 1 and logits.shape[1] == 1):
        if logits.ndim > 1:
            targets = targets.squeeze(1) if targets.shape == logits.shape else targets
            logits = logits.squeeze(1)
        logits = torch.stack([torch.zeros_like(logits), logits], -1)
        if targets.is_floating_point():
            targets = torch.stack([1 - targets, targets], -1)
    elif logits.ndim > 2:
        soft = targets.is_floating_point() and targets.shape == logits.shape
        logits, targets = logits.movedim(1, -1), targets.movedim(1, -1) if soft else targets
    expected = logits.shape if targets.is_floating_point() else logits.shape[:-1]
    if logits.ndim == 0 or targets.shape != expected:
        raise InputError(
            f"Logits of shape {[*seen[0]]} do not match {targets.dtype} targets of shape "
            f"{[*seen[1]]}. Pass logits as (batch, classes, ...), with integer targets "
            "(batch, ...) or with probabilities shaped like the logits."
        )
    return logits, targets


def _check_options(
    phi: str, reduction: str, mu: float | tuple[float, float] | None, alpha: float
) -> dict[str, float]:
    """Check the scalar options, and give mu for each kind of phi."""
    if phi != "mix" and phi not in _MU:
        raise InputError(f"Unknown phi {phi!r}. {suggest(phi, get_args(Phi))}")
    if reduction not in (reductions := ("mean", "sum", "none")):
        raise InputError(f"Unknown reduction {reduction!r}. {suggest(reduction, reductions)}")
    mus = _MU
    if mu is not None:
        mus = dict(zip(_MU, mu if isinstance(mu, tuple) else (mu, mu), strict=True))
    if not all(0 < number < math.inf for number in (*mus.values(), alpha)):
        raise InputError(f"mu and alpha must be positive and finite, got {mu=} and {alpha=}.")
    return mus
