"""Estimating label noise from predictions for rows that the learners did not see."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._errors import InputError
from steadfit.noise._likelihood import (
    Evidence,
    Fit,
    blend_log_probs,
    fit_blend,
    fit_blend_and_transition,
    joint_log_probs,
    safe_log,
)
from steadfit.noise._transition import as_transition, forget_rates

TINY_CLASS = 10
_ANCHOR_SHARE = 0.25
_SEPARATION_GATE = 0.8


@dataclass(frozen=True)
class NoiseEstimate:
    """What `estimate_noise` found. All tensors are float64, on the CPU."""

    rate: float
    transition: Tensor
    prior: Tensor
    probabilities: Tensor
    posterior: Tensor
    p_wrong: Tensor
    suggested: Tensor
    blend: Tensor
    bias: Tensor

    @property
    def forget_rates(self) -> Tensor:
        """For each given label, the share of its rows that are wrong: co-teaching's rates."""
        return forget_rates(self.transition, self.prior)


def estimate_noise(
    logits: Tensor,
    labels: Tensor,
    *,
    noise: Literal["auto"] | float | Tensor = "auto",
    weights: Tensor | None = None,
    checked: Tensor | None = None,
) -> NoiseEstimate:
    """Estimate the transition matrix, the true prior and each row's true class."""
    evidence = _evidence(logits, labels, weights, checked)
    n_classes = logits.shape[-1]
    believed = True
    if isinstance(noise, str) and noise == "auto":
        plain = fit_blend(evidence, torch.eye(n_classes, dtype=torch.float64))
        fit = fit_blend_and_transition(evidence, _anchors(evidence, plain))
        believed = _separation(evidence, fit) >= _SEPARATION_GATE
        fit = fit if believed else plain
    else:
        fit = fit_blend(evidence, as_transition(noise, n_classes))
    log_true = blend_log_probs(evidence.log_probs, fit.blend, fit.bias)
    posterior = joint_log_probs(evidence, log_true, safe_log(fit.transition)).softmax(1)
    share = evidence.weights / evidence.weights.sum()
    given = evidence.labels[:, None]
    wrong = 1 - posterior.gather(1, given)[:, 0]
    return NoiseEstimate(
        rate=float(share @ wrong) if believed else float("nan"),
        transition=fit.transition,
        prior=share @ posterior,
        probabilities=log_true.exp(),
        posterior=posterior,
        p_wrong=wrong if believed else 1 - log_true.exp().gather(1, given)[:, 0],
        suggested=log_true.argmax(1),
        blend=fit.blend,
        bias=fit.bias,
    )


def unseen_probabilities(logits, labels, transition, folds, *, weights, checked):
    evidence = _evidence(logits, labels, weights, checked)
    out = torch.zeros_like(evidence.log_probs[0])
    for fold in folds.unique():
        held = folds == fold
        fit = fit_blend(evidence._replace(weights=evidence.weights * ~held), transition)
        out[held] = blend_log_probs(evidence.log_probs[:, held], fit.blend, fit.bias).exp()
    return out


def _evidence(
    logits: Tensor, labels: Tensor, weights: Tensor | None, checked: Tensor | None
) -> Evidence:
    log_probs = logits.detach().cpu().double().log_softmax(-1).clamp(min=-14)
    log_probs = log_probs[None] if log_probs.ndim == 2 else log_probs
    labels = labels.cpu().long()
    if log_probs.ndim != 3 or labels.shape != log_probs.shape[1:2]:
        raise InputError("logits must have shape (rows, classes), with one label per row.")
    n_classes = log_probs.shape[2]
    weights = torch.ones(len(labels)).double() if weights is None else weights.cpu().double()
    tiny = labels.bincount(minlength=n_classes) < TINY_CLASS
    known = torch.where(tiny[labels], labels, -1)
    if checked is not None:
        known = torch.where(checked.cpu() >= 0, checked.cpu(), known)
    possible = one_hot(known.clamp(min=0), n_classes).bool() | (known < 0)[:, None]
    return Evidence(log_probs, labels, weights, possible.double().log())


def _anchors(evidence: Evidence, plain: Fit) -> Tensor:
    confidence, predicted = blend_log_probs(evidence.log_probs, plain.blend, plain.bias).max(1)
    counts = torch.zeros_like(plain.transition)
    for true in range(len(counts)):
        rows = (predicted == true).nonzero()[:, 0]
        order = confidence[rows].argsort(descending=True, stable=True)
        rows = rows[order[: int(len(rows) * _ANCHOR_SHARE)]]
        counts[true].index_add_(0, evidence.labels[rows], evidence.weights[rows] / _ANCHOR_SHARE)
    return counts


def _separation(evidence: Evidence, fit: Fit) -> float:
    confidence, predicted = blend_log_probs(evidence.log_probs, fit.blend, fit.bias).exp().max(1)
    sizes = predicted.bincount()
    return float((predicted.bincount(confidence)[sizes > 0] / sizes[sizes > 0]).mean())
