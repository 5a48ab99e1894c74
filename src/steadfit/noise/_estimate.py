"""Estimating label noise from predictions for rows that the learners did not see."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from steadfit._arrays import Array, as_checked, as_floats, as_labels, text_classes
from steadfit._errors import InputError, SteadfitWarning
from steadfit._torch_defaults import cpu_by_default
from steadfit.noise._labels import Labels
from steadfit.noise._model import NoiseModel
from steadfit.noise._transition import as_transition, forget_rates, stated_transition

_ROUNDING = 0.02  # Of probabilities that were stored with two decimals.


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """What `estimate_noise` found. Its tensors are on the CPU.

    Attributes:
        rate: The share of wrong labels. Unless checked rows measure it, it can be far too low,
            since a learner absorbs mistakes that are made consistently.
            NaN if noise cannot be told from overlap; T is then the identity.
        transition: T[true, given].
        prior: The share of each true class.
        probabilities: p(true | x), shape `(rows, classes)`.
        posterior: q = p(true | x, given label), of the same shape.
        p_wrong: How likely each label is wrong, to rank suspects by. It is 1 - q[given], and where
            T is near the identity, how unexpected the label is for a class of its size.
        suggested: The likeliest class of each row.
    """

    rate: float
    transition: Tensor
    prior: Tensor
    probabilities: Tensor
    posterior: Tensor
    p_wrong: Tensor
    suggested: Tensor

    @property
    def forget_rates(self) -> Tensor:
        """For each given label, the share of its rows that are wrong: co-teaching's rates."""
        return forget_rates(self.transition, self.prior)


@cpu_by_default()
def estimate_noise(
    logits: Array,
    labels: Array,
    *,
    noise: Literal["auto"] | float | Array = "auto",
    weights: Array | None = None,
    checked: Array | None = None,
) -> NoiseEstimate:
    """Estimate the transition matrix, the true prior and each row's true class.

    One likelihood fits the matrix together with a weighting of the learners, which also calibrates
    them. Labels of a class with under 10 rows are taken as right.

    Args:
        logits: Logits or log-probabilities from models that did not see these rows, shape
            `(rows, classes)`, or `(learners, rows, classes)` to combine several. Probabilities
            are noticed, and their logarithm is taken with a warning.
        labels: The given class indices, or text. The columns of `logits` are then in sorted order,
            as in scikit-learn's `predict_proba`, unless a frame names them after the classes.
        noise: "auto", or the known rate or matrix T[true, given].
        weights: How often each row counts.
        checked: The trusted class where someone has checked the row, and -1 or nothing elsewhere.
            If these include a random sample, they measure T directly.

    Examples:
        >>> from steadfit.noise import flip_labels
        >>> generator = torch.Generator().manual_seed(0)
        >>> true = torch.randint(3, (3000,), generator=generator)
        >>> logits = 3 * torch.eye(3)[true] + torch.randn(3000, 3, generator=generator)
        >>> given = flip_labels(true, 0.2, generator=generator).labels
        >>> round(estimate_noise(logits, given).rate, 1)
        0.2
    """
    logits, known = _read(logits, labels, checked, weights)
    with torch.inference_mode(False):  # The fit follows gradients, even in a validation loop.
        known = known.take(torch.arange(len(known)))  # Copies, which autograd may save.
        model = NoiseModel(logits if logits.ndim == 3 else logits[None], known)
        stated = stated_transition(noise, known.n_classes)
        transition, source = model.identify() if stated is None else (stated, "stated")
        if source == "uncertain":
            transition = as_transition(0, known.n_classes)
        found, rows = model.infer(model.fit(transition), source)
    rate = math.nan if found.rate is None else found.rate
    return NoiseEstimate(rate, found.transition, found.prior, *rows)


def _read(
    scores: Array, labels: Array, checked: Array | None, weights: Array | None
) -> tuple[Tensor, Labels]:
    logits = as_floats(scores, "logits").detach().cpu()
    if logits.ndim not in (2, 3):
        raise InputError(
            f"logits has the shape {tuple(logits.shape)}. Pass (rows, classes); for one logit s, "
            "the columns (0, s)."
        )
    logits = logits if logits.is_floating_point() else logits.double()
    classes = text_classes(logits.shape[-1], [labels], scores)
    given = as_labels(labels, "labels", classes=classes)
    checked = None if checked is None else as_checked(checked, "checked", classes=classes)
    for indices in (given, checked):
        if indices is not None and (unfit := indices != indices.long()).any():
            raise InputError(
                f"Labels must be indices of the columns of logits, got {indices[unfit][0].item()}. "
                "Give each row one whole number, and drop the rows that have no label."
            )
    weights = None if weights is None else as_floats(weights, "weights").detach()
    known = Labels.of(given, logits.shape[-1], checked, weights)
    _check(logits, known)
    return _logarithms(logits), known


def _logarithms(logits: Tensor) -> Tensor:
    """Take the logarithm for each learner that gave probabilities."""
    summing = ((logits.sum(-1) - 1).abs() <= _ROUNDING) & (logits >= 0).all(-1)
    mistaken = summing.all(-1)
    if not mistaken.any():
        return logits
    warnings.warn(
        "logits holds probabilities, since every row sums to 1, so their logarithm is used. Pass "
        "logits or log-probabilities.",
        SteadfitWarning,
        stacklevel=5,
    )
    return logits.log().where(mistaken[..., None, None], logits)


def _check(logits: Tensor, labels: Labels) -> None:
    shapes = {labels.given.shape, labels.weights.shape, labels.checked.shape}
    if shapes != {logits.shape[-2:-1]}:
        raise InputError(
            f"logits has the shape {tuple(logits.shape)} and labels {tuple(labels.given.shape)}. "
            "Pass (rows, classes), with one label, and any weight or checked label, for each row."
        )
    indices = (labels.given >= 0) & (labels.given.maximum(labels.checked) < labels.n_classes)
    if labels.n_classes < 2 or not len(labels) or not indices.all():
        raise InputError(
            f"Labels must be indices of the {labels.n_classes} columns of logits, of which there "
            "must be at least two. For one logit s, pass the columns (0, s)."
        )
    if logits.log_softmax(-1).isnan().any():
        raise InputError("logits holds NaN or infinity. Check the model that gave them.")
