"""Learning from checked rows how consistent mistakes are undone.

A transition matrix takes a wrong label for an accident. People and rules err on the same kind of
row each time, so the learners predict the mistakes, and the likelihood of the given labels favours
those that do it best. Here p(true | x, given) is fitted to the checked rows alone, and

    p(true | x) = sum over labels of p(label | x) p(true | x, label).

Suspects are picked by x and the given label, so checking them first does not bias that fit.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from steadfit._crowded import identity
from steadfit.noise._combiner import Combiner, Relabeller, floored_log_probs
from steadfit.noise._draws import LEAST_SAMPLE
from steadfit.noise._evidence import Evidence
from steadfit.noise._labels import Labels
from steadfit.noise._likelihood import fit_given_labels
from steadfit.noise._minimise import minimise, normal_cost

_LEAST_WRONG = 5
_LEAST_UNSUSPECTED = 5
_MOST_CLASSES = 100  # Beyond it, the two parameters with a cell for each pair of classes stay put.
_MOST_ROWS = 20_000  # For the combiner of the given labels, which has few parameters.
_USUAL_TRUST = 2.0  # What the given label adds to its own class's logit, before any check.
_SPREADS = (1.0, 1.0, 1.0, 0.15, 2.0, 1.0)  # Of the priors, in the order of `_fit`'s parameters.


class CrossFitted(NamedTuple):
    """For each row, from a relabeller that saw no check of the row's fold."""

    probabilities: Tensor  # p(true | x)
    posterior: Tensor  # p(true | x, given label)


def cross_fit_relabeller(evidence: Evidence, labels: Labels, folds: Tensor) -> CrossFitted:
    """Predict what a check of each row would find, without looking at that check."""
    found = CrossFitted(*torch.zeros(2, *evidence.allowed.shape, dtype=torch.float64))
    plain = _fit_given(evidence, labels, torch.ones_like(labels.is_checked))
    for fold in folds == folds.unique()[:, None]:
        others, log_probs = ~fold & labels.is_checked, evidence.log_probs[:, fold]
        without = _fit_given(evidence, labels, ~fold, plain)
        relabeller = _fit(evidence.log_probs[:, others], labels.take(others), without)
        found.probabilities[fold] = relabeller.probabilities(log_probs)
        found.posterior[fold] = _log_checked(relabeller, log_probs, labels.take(fold)).exp()
    return found


def better_relabeller(
    evidence: Evidence, labels: Labels, own: CrossFitted, combiner: Combiner, rival: Tensor
) -> Relabeller | None:
    """Fit a relabeller, if it predicts the checks of other folds better than T does.

    Args:
        evidence: The rows.
        labels: Their labels.
        own: From `cross_fit_relabeller`.
        combiner: The one that goes by T.
        rival: Its cross-fitted p(true | x).
    """
    known, expected = labels.is_checked, rival.gather(1, labels.given[:, None])[:, 0]
    telling = labels.is_wrong.sum() >= _LEAST_WRONG or labels.is_trusted.sum() >= LEAST_SAMPLE
    broad = (known & (expected >= expected.median())).sum() >= _LEAST_UNSUSPECTED
    if labels.n_classes > _MOST_CLASSES or not (telling and broad):
        return None
    checks = labels.take(known)
    likelihood = combiner.transition.T[checks.given].masked_fill(checks.is_trusted[:, None], 1)
    before, after = (
        cross_entropy(each.clamp(min=1e-12).log(), checks.checked)
        for each in (rival[known] * likelihood, own.posterior[known])
    )
    if after >= before:
        return None
    plain = _fit_given(evidence, labels, torch.ones_like(known))
    return _fit(evidence.log_probs[:, known], checks, plain)


def revise_posterior(start: Tensor, probabilities: Tensor, labels: Labels, fresh: Tensor) -> Tensor:
    """Move a posterior as far as the `fresh` checks, which it has not seen, speak against it.

    Args:
        start: Each row's p(true | x, given label) so far.
        probabilities: Its p(true | x).
        labels: The rows' labels.
        fresh: Marks the checked rows to learn from.
    """
    log_probs, n_classes = (
        floored_log_probs(torch.stack([start, probabilities]).log()),
        labels.n_classes,
    )
    as_it_is = Combiner(start.new_tensor([1, 0]), start.new_zeros(n_classes), identity(n_classes))
    relabeller = _fit(log_probs[:, fresh], labels.take(fresh), as_it_is, usual_trust=0)
    return relabeller.logits(log_probs, labels.given).softmax(1)


def _fit_given(
    evidence: Evidence, labels: Labels, rows: Tensor, start: Combiner | None = None
) -> Combiner:
    sample = torch.arange(len(labels)) % -(-len(labels) // _MOST_ROWS) == 0
    return fit_given_labels(evidence.take(rows & sample & ~labels.is_trusted), start)


def _log_checked(relabeller: Relabeller, log_probs: Tensor, labels: Labels) -> Tensor:
    """Give log p(true | x, given label); a trusted row has no label to go by."""
    found = relabeller.logits(log_probs, labels.given).log_softmax(1)
    if not labels.is_trusted.any():
        return found
    unlabelled = relabeller.probabilities(log_probs).clamp(min=1e-300).log()
    return unlabelled.where(labels.is_trusted[:, None], found)


def _fit(
    log_probs: Tensor, checks: Labels, plain: Combiner, usual_trust: float = _USUAL_TRUST
) -> Relabeller:
    """With no rows, this gives the combiner of the given labels back."""
    eye = plain.transition
    pairs = eye.shape if checks.n_classes <= _MOST_CLASSES else ()
    shapes = (), plain.weights.shape, plain.bias.shape, pairs, (), pairs
    free = [eye.new_zeros(shape, requires_grad=True) for shape in shapes]

    def model() -> Relabeller:
        sharpness, weights, bias, mix, trust, cells = free
        mix, by_label = mix + (1 + sharpness) * eye, cells + (usual_trust + trust) * eye
        return Relabeller(plain.weights, plain.bias, weights, bias, mix, by_label)

    def cost() -> Tensor:
        misfit = nll_loss(_log_checked(model(), log_probs, checks), checks.checked, reduction="sum")
        return misfit + sum(map(normal_cost, free, _SPREADS))

    minimise(cost, free, torch.tensor(len(checks)))
    return Relabeller(*(each.detach() for each in model()))
