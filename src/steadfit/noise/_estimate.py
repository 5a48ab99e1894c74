"""Estimating label noise from predictions for rows that the learners did not see."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._errors import InputError
from steadfit.noise._checked import checked_weights, count
from steadfit.noise._gate import choose_transition
from steadfit.noise._likelihood import (
    Evidence,
    Fit,
    blend_log_probs,
    fit_blend,
    fit_given_labels,
    fit_transition,
    floored_log_probs,
    joint_log_probs,
    safe_log,
    with_unmixed,
)
from steadfit.noise._transition import as_transition, forget_rates, is_noisy

TINY_CLASS = 10  # A class with fewer rows is taken on trust.
_CHANCE = 2.5  # Standard errors.
_MOST_CELLS = 1_000_000  # Rows times classes; the few parameters need no more.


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
            T is near the identity, 1 - p(given | x).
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


def estimate_noise(
    logits: Tensor,
    labels: Tensor,
    *,
    noise: Literal["auto"] | float | Tensor = "auto",
    weights: Tensor | None = None,
    checked: Tensor | None = None,
) -> NoiseEstimate:
    """Estimate the transition matrix, the true prior and each row's true class.

    One likelihood fits the matrix together with a blend of the learners, which also calibrates
    them. Labels of a class with under 10 rows are taken as right.

    Args:
        logits: Logits or log-probabilities from models that did not see these rows, shape
            `(rows, classes)`, or `(learners, rows, classes)` to blend several.
        labels: The given class indices.
        noise: "auto", or the known rate or matrix T[true, given].
        weights: How often each row counts.
        checked: The trusted class where someone has checked the row, and -1 elsewhere. If these
            include a random sample, they measure T directly.

    Examples:
        >>> from steadfit.noise import flip_labels
        >>> generator = torch.Generator().manual_seed(0)
        >>> true = torch.randint(3, (3000,), generator=generator)
        >>> logits = 3 * one_hot(true) + torch.randn(3000, 3, generator=generator)
        >>> given = flip_labels(true, 0.2, generator=generator).labels
        >>> round(estimate_noise(logits, given).rate, 1)
        0.2
    """
    return NoiseModel(logits, labels, noise=noise, weights=weights, checked=checked).estimate()


class NoiseModel:
    """The fitted likelihood behind `estimate_noise`, which describes the arguments.

    Attributes:
        fit: The transition matrix and the blend. With `unmix`, that is a blend of the learners as
            `with_unmixed` extends them; without, it keeps a linear model linear.
        believed: Whether noise could be told from overlap. If not, T is the identity, or with
            `hedge` a cautious estimate, where the labels call for one. To pass such an estimate
            back as `noise`, give `believed=False`.
        evidence: The rows, as the likelihood takes them.
    """

    def __init__(
        self,
        logits: Tensor,
        labels: Tensor,
        *,
        noise: Literal["auto"] | float | Tensor = "auto",
        weights: Tensor | None = None,
        checked: Tensor | None = None,
        unmix: bool = True,
        hedge: bool = False,
        believed: bool = True,
    ) -> None:
        self._unmix = unmix
        self._checked = torch.full((len(labels),), -1) if checked is None else checked.cpu().long()
        self.evidence = _evidence(logits, labels, weights, self._checked)
        n_rows, n_classes = self.evidence.allowed.shape
        self._sample = torch.randperm(n_rows, generator=torch.Generator().manual_seed(0))
        self._sample = self._sample[: max(_MOST_CELLS // n_classes, 20 * n_classes)].sort().values
        self.believed = believed
        if not (isinstance(noise, str) and noise == "auto"):
            self._transition = as_transition(noise, n_classes)
        elif self._counted is not None:
            self._transition = self._transition_from_checks(self._counted)
        else:
            self._transition, self.believed = self._transition_from_learners(hedge=hedge)
        self.fit = fit_blend(self._unmixed(self._sample), self._transition)

    def estimate(self) -> NoiseEstimate:
        """Apply the fit to every row."""
        evidence, transition = self.evidence, self._transition
        log_true = self._log_true(self.fit, torch.arange(len(evidence.labels)))
        posterior = joint_log_probs(evidence, log_true, safe_log(transition)).softmax(1)
        own = one_hot(evidence.labels, len(transition)).bool()
        prior = evidence.weights @ posterior / evidence.weights.sum()
        # Checked rows also show the consistent mistakes, which the learners take for right.
        counted = evidence.weights if self._counted is None else self._counted
        rate = float(counted @ posterior.masked_fill(own, 0).sum(1) / counted.sum())
        # With T near the identity, q only repeats the label, and the features alone must decide.
        verdict = posterior
        if not is_noisy(transition, prior):
            verdict = (log_true + evidence.allowed.log()).softmax(1)
        p_wrong = verdict.masked_fill(own, 0).sum(1)
        if not self.believed and is_noisy(transition, prior):
            # A hedge may have the wrong shape, so how unexpected the label is counts as much.
            surprise = 1 - (log_true.exp() @ transition)[own]
            p_wrong = p_wrong.lerp(surprise, 0.5 * (evidence.allowed.sum(1) > 1).double())
        return NoiseEstimate(
            rate=rate if self.believed else math.nan,
            transition=transition,
            prior=prior,
            probabilities=log_true.exp(),
            posterior=posterior,
            p_wrong=p_wrong,
            suggested=verdict.argmax(1),
        )

    def unseen_probabilities(self, folds: Tensor) -> Tensor:
        """Give p(true | x) for each fold's rows from a blend fitted to the other folds alone."""
        unseen = torch.zeros_like(self.evidence.allowed)
        for fold in torch.unique(folds):
            others = self._sample[folds[self._sample] != fold]
            fit = fit_blend(self._unmixed(others), self._transition, start=self.fit)
            rows = (folds == fold).nonzero()[:, 0]
            unseen[rows] = self._log_true(fit, rows).exp()
        return unseen

    @cached_property
    def stands_for(self) -> Tensor | None:
        """How many rows each checked row stands for, if they can stand for all."""
        if (self._checked < 0).all():
            return None
        log_probs, labels, *_ = self.evidence
        log_given = blend_log_probs(log_probs, self._plain.blend, self._plain.bias)
        return checked_weights(self._checked, labels, -log_given.gather(1, labels[:, None])[:, 0])

    @cached_property
    def _plain(self) -> Fit:
        return fit_given_labels(self.evidence.take(self._sample))

    @property
    def _counted(self) -> Tensor | None:
        return None if self.stands_for is None else self.stands_for * self.evidence.weights

    def _transition_from_checks(self, weights: Tensor) -> Tensor:
        """Count T, unless the checked rows bear out the learners', which rests on far more rows."""
        n_classes = self.evidence.allowed.shape[1]
        counts = count(self._checked.clamp(min=0), self.evidence.labels, n_classes, weights)
        counts *= weights.sum() / weights.square().sum()  # To their effective number (Kish).
        transition, believed = self._transition_from_learners(hedge=False)
        kept = transition.diagonal()
        error = (counts.sum(1) @ (kept * (1 - kept))).sqrt()
        agrees = (counts.trace() - counts.sum(1) @ kept).abs() <= _CHANCE * error
        return transition if believed and agrees else fit_transition(counts)

    def _transition_from_learners(self, *, hedge: bool) -> tuple[Tensor, bool]:
        sample = self.evidence.take(self._sample)
        identity = torch.eye(sample.allowed.shape[1]).double()
        if not (sample.allowed.sum(1) > 1).any():  # No row is open to doubt.
            return identity, False
        transition, believed = choose_transition(sample, self._plain)
        if not (believed or hedge):
            return identity, False
        tiny = self.evidence.labels.bincount(minlength=len(identity)) < TINY_CLASS
        trusting = torch.where(tiny | tiny[:, None], identity, transition)
        return trusting / trusting.sum(1, keepdim=True), believed

    def _unmixed(self, rows: Tensor) -> Evidence:
        evidence = self.evidence.take(rows)
        if not self._unmix:
            return evidence
        return evidence._replace(log_probs=with_unmixed(evidence.log_probs, self._transition))

    def _log_true(self, fit: Fit, rows: Tensor) -> Tensor:
        chunks = (self._unmixed(chunk).log_probs for chunk in rows.split(len(self._sample)))
        return torch.cat([blend_log_probs(chunk, fit.blend, fit.bias) for chunk in chunks])


def _evidence(logits: Tensor, labels: Tensor, weights: Tensor | None, checked: Tensor) -> Evidence:
    log_probs = floored_log_probs(logits.detach().cpu())
    log_probs = log_probs[None] if log_probs.ndim == 2 else log_probs
    labels = labels.cpu().long()
    weights = torch.ones(len(labels)).double() if weights is None else weights.cpu().double()
    if log_probs.ndim != 3 or {labels.shape, weights.shape, checked.shape} != {
        log_probs.shape[1:2]
    }:
        raise InputError(
            f"logits has the shape {tuple(logits.shape)} and labels {tuple(labels.shape)}. Pass "
            "(rows, classes), with one label, and any weight or checked label, for each row."
        )
    n_classes = log_probs.shape[2]
    if (
        n_classes < 2
        or not len(labels)
        or labels.min() < 0
        or labels.maximum(checked).max() >= n_classes
    ):
        raise InputError(
            f"Labels must be indices of the {n_classes} columns of logits, of which there must be "
            "at least two. For one logit s, pass the columns (0, s)."
        )
    if log_probs.isnan().any():
        raise InputError("logits holds NaN or infinity. Check the model that gave them.")
    tiny = labels.bincount(minlength=n_classes) < TINY_CLASS
    known = torch.where(checked >= 0, checked, torch.where(tiny[labels], labels, -1))[:, None]
    possible = torch.where(known >= 0, known == torch.arange(n_classes), ~tiny)
    return Evidence(log_probs, labels, weights, possible.double())
