"""Which transition matrix the learners' predictions support, and whether to believe it.

Classes that overlap give the same labels as separable classes with flips, so a clean but hard
problem reads as noisy. The two can only be told apart where most rows are beyond doubt.
"""

import torch
from torch import Tensor

from steadfit._crowded import zeros
from steadfit.noise._combiner import Combiner
from steadfit.noise._evidence import Evidence, safe_log
from steadfit.noise._likelihood import (
    fit_combiner,
    fit_even_flips,
    fit_free_flips,
    log_likelihood,
)
from steadfit.noise._transition import Source

_CONFIDENT_SHARE = 0.25  # Few enough to be beyond doubt, and enough to count flips in.
_LEAST_SEPARATION = 0.8  # Below it, overlap could pass for flips. The benchmark `claims` tests it.
_LEAST_PREDICTED = 10  # Rows, for a class to count as one that is predicted.
_LEAST_SIGNAL = 15.0  # In log-likelihood, over knowing nothing but the shares of the labels.
_LEAST_GAIN = 2.0  # In log-likelihood, for flips over none.
_LIKE_RATES = 0.7  # An even rate below this share of the free one has missed flips.


def choose_transition(evidence: Evidence, plain: Combiner) -> tuple[Tensor, Source]:
    """Give T, and whether it is "estimated", a cautious guess ("uncertain"), or "none".

    Even flips have few parameters, so they estimate a rare class's row far better than a free
    matrix does. The free one must gain more than its cells would by chance. Under overlap it takes
    hard rows for flips, so only half of it is used.

    Args:
        evidence: The rows.
        plain: The combiner that predicts the given labels as they are.
    """
    identity = plain.transition
    if (free := fit_without_overlap(evidence, plain)) is None:
        return identity, "none"

    even = fit_even_flips(evidence, free)
    of_none, of_even, of_free = (log_likelihood(evidence, each) for each in (plain, even, free))
    uneven = of_free - of_even > len(identity) * (len(identity) - 1) / 2 + 2
    if _is_separable(evidence, free):
        # Flips that go one way gain little likelihood. They show in the confident counts alone.
        uneven |= _rate(evidence, even) < _LIKE_RATES * _rate(evidence, free)
        return (free if uneven else even).transition, "estimated"
    guess, gained = (free, of_free) if uneven else (even, of_even)
    if gained - of_none < _LEAST_GAIN or len(_confidence_by_class(evidence, guess)) < 2:
        return identity, "none"
    return _softened(guess.transition, 0.5 if uneven else 0), "uncertain"


def fit_without_overlap(evidence: Evidence, plain: Combiner) -> Combiner | None:
    """Take every class's surest rows to be beyond doubt. None if the learners know next to nothing.

    Where the classes do overlap, this finds too many flips.
    """
    free = fit_free_flips(evidence, confident_counts(evidence, plain))
    sizes = evidence.labels.bincount(evidence.weights, len(plain.transition))
    chance = evidence.weights @ safe_log(sizes / evidence.weights.sum())[evidence.labels]
    return None if log_likelihood(evidence, free) - chance < _LEAST_SIGNAL else free


def confident_counts(evidence: Evidence, plain: Combiner) -> Tensor:
    """Count the labels of the surest rows of each predicted class, scaled up to all its rows.

    A flexible learner absorbs flips that go one way as a shift in probability, which the
    likelihood alone then reads as no noise. They show here, where the class is not in doubt.
    """
    confidence, predicted = evidence.top(evidence.log_true(plain).exp())
    counts = zeros(*plain.transition.shape)
    for true in predicted.unique().tolist():
        rows = (predicted == true).nonzero()[:, 0]
        order = confidence[rows].argsort(descending=True, stable=True)
        rows = rows[order[: int(len(rows) * _CONFIDENT_SHARE)]]
        counts[true].index_add_(0, evidence.labels[rows], evidence.weights[rows] / _CONFIDENT_SHARE)
    return counts


def _is_separable(evidence: Evidence, fit: Combiner) -> bool:
    """Require a top probability of 0.8 when averaged by predicted class.

    A higher rate always makes the classes look more separable, so they must look so at a rate one
    standard error lower. And two classes must be predicted: otherwise a rare class that is hard to
    find is explained away as flips from the common one.
    """
    rate, n_classes = _rate(evidence, fit), len(fit.transition)
    # Two classes are told apart by the surest quarter of their own rows alone.
    error = (rate * (1 - rate) / (float(evidence.weights.sum()) * 2 / n_classes / 4)) ** 0.5
    cautious = _softened(fit.transition, min(error / rate, 1))
    means = _confidence_by_class(evidence, fit_combiner(evidence, cautious, start=fit))
    return len(means) >= 2 and bool(means.mean() >= _LEAST_SEPARATION)


def _softened(transition: Tensor, share: float) -> Tensor:
    """Move T a share of the way to the identity."""
    softened = torch.mul(transition, 1 - share, out=zeros(*transition.shape))
    softened.diagonal().add_(share)
    return softened


def _confidence_by_class(evidence: Evidence, fit: Combiner) -> Tensor:
    """The mean top probability of each class that is predicted often enough to count."""
    confidence, predicted = evidence.top(evidence.log_true(fit).exp())
    sizes = predicted.bincount()
    return (predicted.bincount(confidence) / sizes)[sizes >= _LEAST_PREDICTED]


def _rate(evidence: Evidence, fit: Combiner) -> float:
    prior = evidence.mean(evidence.log_true(fit).exp())
    return max(float(prior @ (1 - fit.transition.diagonal())), 1e-12)
