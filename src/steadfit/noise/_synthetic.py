"""Flipping clean labels in a known way, so that methods can be scored."""

from numbers import Real
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._arrays import Array, as_floats, as_labels
from steadfit._errors import InputError, suggest
from steadfit._torch_defaults import cpu_by_default
from steadfit.noise._transition import as_transition, symmetric_transition

Kind = Literal["symmetric", "pair", "tridiagonal", "frequency", "instance"]
_INSTANCE_SPREAD = 0.1  # Standard deviation of the per-row flip rate.


class NoisyLabels(NamedTuple):
    """The result of `flip_labels`.

    Attributes:
        labels: The given labels, shape `(rows,)`.
        flipped: Which of them are wrong; its mean is the realised rate.
        transition: The T[true, given] they were drawn from; for instance noise, its class means.
    """

    labels: Tensor
    flipped: Tensor
    transition: Tensor


@cpu_by_default()
def flip_labels(
    labels: Array,
    noise: float | Array,
    *,
    kind: Kind = "symmetric",
    n_classes: int | None = None,
    features: Array | None = None,
    generator: torch.Generator | None = None,
) -> NoisyLabels:
    """Draw wrong labels independently for each row. The input is left as it is.

    Args:
        labels: True class indices, shape `(rows,)`.
        noise: The expected share of labels that end up wrong, or any matrix T[true, given].
        kind: Where a flipped label goes, given a rate. "symmetric": to any other class alike.
            "pair": to the next class. "tridiagonal": to the next or the previous, wrapping round.
            "frequency": to another class in proportion to its size. "instance": to a class that
            depends on the row's features (Xia et al., 2020), with a rate per row that is normal
            around `noise` and truncated to [0, 1], which raises the mean of rates below 0.2.
        n_classes: Defaults to the largest label plus one.
        features: For "instance", shape `(rows, ...)`. Large values make the target deterministic.
        generator: A CPU generator; the global one by default.

    Examples:
        >>> flip_labels(torch.arange(3), 0.25, kind="pair").transition[2].tolist()
        [0.25, 0.0, 0.75]
    """
    labels = as_labels(labels, "labels")
    true = labels.cpu().long()
    if true.ndim != 1 or not len(true) or (true != labels.cpu()).any():
        raise InputError(
            f"labels is {labels.dtype} of shape {tuple(labels.shape)}. Give one whole number for "
            "each of one or more rows: the index of its class."
        )
    n_classes = int(true.max()) + 1 if n_classes is None else n_classes
    if n_classes < 2 or true.min() < 0 or true.max() >= n_classes:
        raise InputError(
            f"Labels must be indices of at least 2 classes, from 0 to n_classes - 1; got "
            f"{int(true.min())} to {int(true.max())} with n_classes={n_classes}."
        )
    if kind not in get_args(Kind):
        raise InputError(f"Unknown kind of noise {kind!r}. {suggest(kind, get_args(Kind))}")
    counts = true.bincount(minlength=n_classes).double()
    noise = float(noise) if isinstance(noise, Real) else noise
    if not isinstance(noise, float):
        transition = as_transition(noise, n_classes)
        chances = transition[true]
    elif not 0 <= noise <= 1:
        raise InputError(f"The noise rate must be in [0, 1], got {noise}; for 20% pass 0.2.")
    elif kind == "instance" and noise > 0:
        chances = _draw_instance_chances(true, noise, n_classes, features, generator)
        means = one_hot(true, n_classes).double().T @ chances / counts[:, None]
        transition = torch.where(counts[:, None] > 0, means, torch.eye(n_classes))
    else:
        transition = _class_transition(kind, noise, counts)
        chances = transition[true]
    given = torch.multinomial(chances, 1, generator=generator)[:, 0].to(labels)
    return NoisyLabels(given, given != labels, transition)


def _class_transition(kind: Kind, rate: float, counts: Tensor) -> Tensor:
    same = torch.eye(len(counts), dtype=torch.float64)
    if kind == "pair":
        targets = same.roll(1, dims=1)
    elif kind == "tridiagonal":
        targets = same.roll(1, dims=1) + same.roll(-1, dims=1)
    elif kind == "frequency":
        targets = (1 - same) * counts.clamp(min=1e-12)
    else:
        return symmetric_transition(rate, len(counts))
    return (1 - rate) * same + rate * targets / targets.sum(1, keepdim=True)


def _draw_instance_chances(
    labels: Tensor,
    rate: float,
    n_classes: int,
    features: Array | None,
    generator: torch.Generator | None,
) -> Tensor:
    features = None if features is None else as_floats(features, "features")
    if features is None or len(features) != len(labels):
        raise InputError('kind="instance" needs features= with one row per label.')
    flat = features.reshape(len(labels), -1).cpu()
    rates = torch.empty(len(labels), dtype=torch.float64)
    torch.nn.init.trunc_normal_(rates, rate, _INSTANCE_SPREAD, 0, 1, generator=generator)
    scores = torch.empty(len(labels), n_classes, dtype=torch.float64)
    for true in range(n_classes):
        projection = torch.randn(flat.shape[1], n_classes, dtype=scores.dtype, generator=generator)
        scores[labels == true] = flat[labels == true].double() @ projection
    return instance_chances(scores, labels, rates)


def instance_chances(scores: Tensor, labels: Tensor, rates: Tensor) -> Tensor:
    """Share each row's flip rate among the other classes by the softmax of its scores."""
    own = one_hot(labels, scores.shape[1]).bool()
    others = scores.masked_fill(own, -torch.inf).softmax(1)
    return torch.where(own, 1 - rates[:, None], rates[:, None] * others)
